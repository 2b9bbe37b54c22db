//! Windows that last as long as a key stays active.

use std::fmt;
use std::time::Duration;

use super::{Layout, WindowFn, check_whole, require};
use crate::{Timestamp, Window};

/// Each key's elements, split wherever a gap passes without one.
///
/// A session runs from its first element to its last plus the gap. Two elements exactly one gap
/// apart are in different sessions.
#[derive(Debug, Clone, Copy)]
pub struct Sessions {
    gap: Duration,
}

impl Sessions {
    /// Sessions that end after `gap` without an element.
    pub fn with_gap(gap: Duration) -> Self {
        Self { gap }
    }
}

impl WindowFn for Sessions {
    #[inline]
    fn assign(&self, timestamp: Timestamp, windows: &mut Vec<Window>) {
        let start = timestamp.min(Window::GLOBAL.max_timestamp());
        windows.push(Window::new(start, start + self.gap));
    }

    fn layout(&self) -> Layout {
        Layout::MergingOverlaps
    }

    fn family(&self) -> String {
        "sessions".to_owned()
    }

    fn check(&self) -> Result<(), String> {
        check_whole(self, &[self.gap])?;
        require(self, !self.gap.is_zero(), "use a gap above 0")
    }
}

impl fmt::Display for Sessions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sessions with a gap of {}", humantime::format_duration(self.gap))
    }
}
