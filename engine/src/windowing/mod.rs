//! How elements are divided by event time, and when a window's result is emitted.

mod calendar;
mod periodic;
mod sessions;
mod strategy;
pub(crate) mod trigger;

use std::fmt::Display;
use std::time::Duration;

pub use calendar::Calendar;
pub use periodic::{Fixed, Global, Sliding};
pub use sessions::Sessions;
pub(crate) use strategy::LateData;
pub use strategy::{PaneBehavior, TimestampCombiner, Windowing, WindowingStrategy};

use crate::{Timestamp, Window};

/// Divides event time into windows.
///
/// Its `Display` text, such as `fixed windows of 1m`, names it in messages and is recorded in
/// the state, so it must show every parameter.
pub trait WindowFn: Display + Send + Sync + 'static {
    /// Adds the windows of an element at `timestamp` to `windows`. An element that gets none is
    /// counted as filtered.
    fn assign(&self, timestamp: Timestamp, windows: &mut Vec<Window>);

    /// What the engine may assume about these windows.
    fn layout(&self) -> Layout {
        Layout::Any
    }

    /// For [`Layout::Merging`]: says which of one key's windows become one. `windows` are
    /// distinct and sorted. By default those that overlap do, and those that only touch do not.
    fn merge(&self, windows: &[Window], merges: &mut Vec<Merge>) {
        let mut rest = windows;
        while let Some(&first) = rest.first() {
            let mut into = first;
            let overlaps = |next: &&Window| {
                let joins = next.start < into.end;
                into.end = if joins { into.end.max(next.end) } else { into.end };
                joins
            };
            let count = 1 + rest[1..].iter().take_while(overlaps).count();
            if count > 1 {
                merges.push(Merge { parts: rest[..count].to_vec(), into });
            }
            rest = &rest[count..];
        }
    }

    /// When these are a side input's windows: the one that an element in `main` reads. By
    /// default it is the first to end of those that hold `main`'s last instant.
    fn side_input_window(&self, main: Window) -> Option<Window> {
        let mut windows = Vec::new();
        self.assign(main.max_timestamp(), &mut windows);
        windows.into_iter().min_by_key(|window| window.end)
    }

    /// Collections can be flattened or joined only if their windows give the same text here.
    fn family(&self) -> String {
        self.to_string()
    }

    /// Says what is wrong with its parameters, if anything is.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }
}

/// What the engine may assume about a [`WindowFn`]. The more it knows, the less work it does.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Layout {
    /// Nothing, but that they never merge.
    Any,
    /// Every instant is in exactly one window, which contains it.
    Tiling,
    /// They are exactly these sliding windows.
    Sliding(Sliding),
    /// A grouping merges them, as [`WindowFn::merge`] says.
    Merging,
    /// They merge exactly where they overlap, as [`WindowFn::merge`] does by default.
    MergingOverlaps,
}

/// Windows that become one.
#[derive(Debug, Clone, PartialEq)]
pub struct Merge {
    /// The windows that go.
    pub parts: Vec<Window>,
    /// The window that takes their place. It must not end before any of them.
    pub into: Window,
}

/// Refuses spans that the engine's millisecond would silently change.
pub(crate) fn check_whole(subject: impl Display, spans: &[Duration]) -> Result<(), String> {
    match spans.iter().all(|span| span.subsec_nanos().is_multiple_of(1_000_000)) {
        true => Ok(()),
        false => Err(format!("{subject} cannot be made; use whole milliseconds")),
    }
}

fn require(subject: impl Display, holds: bool, cure: &str) -> Result<(), String> {
    holds.then_some(()).ok_or_else(|| format!("{subject} cannot be made; {cure}"))
}
