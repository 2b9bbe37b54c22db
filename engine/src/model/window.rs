//! Windows of event time, and the panes that they emit.

use serde::{Deserialize, Serialize};

use super::{Timestamp, days, millis};

/// A half-open span of event time: it holds `start` and not `end`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Window {
    /// Its first instant.
    pub start: Timestamp,
    /// The first instant after it.
    pub end: Timestamp,
}

impl Window {
    /// The window that holds all of time. As in Beam, it ends a day before [`Timestamp::MAX`].
    pub const GLOBAL: Self = Self {
        start: Timestamp::MIN,
        end: Timestamp::from_millis(Timestamp::MAX.millis() - days(1).as_millis() as i64 + 1),
    };

    /// The window from `start` up to `end`, cut short where the global window ends.
    pub fn new(start: Timestamp, end: Timestamp) -> Self {
        Self { start, end: end.min(Self::GLOBAL.end) }
    }

    /// Whether `timestamp` lies in it.
    #[inline]
    pub fn contains(self, timestamp: Timestamp) -> bool {
        self.start <= timestamp && timestamp < self.end
    }

    /// Its last instant.
    pub fn max_timestamp(self) -> Timestamp {
        self.end - millis(1)
    }
}

/// When a pane was emitted, relative to the watermark's passing the end of its window.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Timing {
    /// Before it.
    Early,
    /// As it passed.
    OnTime,
    /// After it.
    Late,
    /// The element has not been through a grouping.
    Unknown,
}

/// One firing of one key's window.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pane {
    /// Whether it came before, with or after the end of the window.
    pub timing: Timing,
    /// How many panes came before it.
    pub index: u32,
    /// How many of those were not early; `None` for an early pane.
    pub nonspeculative_index: Option<u32>,
    /// Whether the window will certainly emit no more.
    pub is_last: bool,
    /// Whether a drain closed the window before the watermark had passed it, so that it may lack
    /// elements that had not been read yet.
    pub is_partial: bool,
}

impl Pane {
    /// The pane of an element that has not been through a grouping.
    pub const UNKNOWN: Self = Self { timing: Timing::Unknown, ..Self::ONLY };
    /// The pane of a window that fires once, on time.
    pub const ONLY: Self = Self {
        timing: Timing::OnTime,
        index: 0,
        nonspeculative_index: Some(0),
        is_last: true,
        is_partial: false,
    };

    /// Whether it is the window's first.
    pub fn is_first(self) -> bool {
        self.index == 0
    }
}

/// An element's place in time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Moment {
    /// Its event time.
    pub timestamp: Timestamp,
    /// The window that it is in.
    pub window: Window,
    /// The firing that made it.
    pub pane: Pane,
}
