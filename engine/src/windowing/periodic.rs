//! Windows that start at regular steps.

use std::fmt;
use std::time::Duration;

use humantime::format_duration;

use super::{Layout, WindowFn, check_whole, require};
use crate::model::time::span;
use crate::{Timestamp, Window};

/// An element is in at most this many sliding windows.
const MOST_OVERLAP: i64 = 10_000_000;

/// One window for all of time. Every collection starts in it.
#[derive(Debug, Clone, Copy)]
pub struct Global;

impl WindowFn for Global {
    fn assign(&self, _: Timestamp, windows: &mut Vec<Window>) {
        windows.push(Window::GLOBAL);
    }

    fn layout(&self) -> Layout {
        Layout::Tiling
    }
}

impl fmt::Display for Global {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the global window")
    }
}

/// Windows of one size, end to end, counted from 1970 UTC.
#[derive(Debug, Clone, Copy)]
pub struct Fixed(Sliding);

impl Fixed {
    /// Windows of `size`.
    pub fn of(size: Duration) -> Self {
        Self(Sliding::of(size).every(size))
    }

    /// Starts each window `offset` later.
    pub fn with_offset(self, offset: Duration) -> Self {
        Self(self.0.with_offset(offset))
    }
}

impl WindowFn for Fixed {
    fn assign(&self, timestamp: Timestamp, windows: &mut Vec<Window>) {
        self.0.assign(timestamp, windows);
    }

    fn layout(&self) -> Layout {
        Layout::Tiling
    }

    fn check(&self) -> Result<(), String> {
        self.0.check_as(self, "use an offset below the size")
    }
}

impl fmt::Display for Fixed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "fixed windows of {}", format_duration(self.0.size))?;
        self.0.write_offset(f)
    }
}

/// Windows of one size that start once a period, and so may overlap or leave gaps.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sliding {
    size: Duration,
    period: Duration,
    offset: Duration,
}

impl Sliding {
    /// Windows of `size`. As in Beam, the period is at first the largest of an hour, a minute,
    /// a second and a millisecond that is below the size.
    pub fn of(size: Duration) -> Self {
        let unit = [3_600_000, 60_000, 1000]
            .into_iter()
            .map(Duration::from_millis)
            .find(|unit| *unit < size);
        Self { size, period: unit.unwrap_or(Duration::from_millis(1)), offset: Duration::ZERO }
    }

    /// Starts a window every `period`.
    pub fn every(self, period: Duration) -> Self {
        Self { period, ..self }
    }

    /// Starts each window `offset` later.
    pub fn with_offset(self, offset: Duration) -> Self {
        Self { offset, ..self }
    }

    fn window(&self, start: i64) -> Window {
        Window::new(Timestamp::from_millis(start), Timestamp::from_millis(start + span(self.size)))
    }

    fn last_start(&self, time: i64) -> i64 {
        time - (time - span(self.offset)).rem_euclid(span(self.period))
    }

    /// The first window to end after `time`.
    pub(crate) fn first_ending_after(&self, time: Timestamp) -> Window {
        self.window(self.last_start(time.millis() - span(self.size)) + span(self.period))
    }

    /// `window`, and the later ones that end with it because all are cut short at the end of time.
    pub(crate) fn ending_with(&self, window: Window) -> impl Iterator<Item = Window> {
        std::iter::successors(Some(window), move |last| {
            let next = self.window(last.start.millis() + span(self.period));
            (next.end == window.end && next.start < next.end).then_some(next)
        })
    }

    /// The stretch around `timestamp` in which no window starts or ends. Every window is a run
    /// of such slices, and a period has at most two.
    pub(crate) fn slice(&self, timestamp: Timestamp) -> Window {
        let (time, size, period) = (timestamp.millis(), span(self.size), span(self.period));
        let (started, ended) = (self.last_start(time), self.last_start(time - size) + size);
        let (start, end) = (started.max(ended), started.min(ended) + period);
        Window::new(Timestamp::from_millis(start), Timestamp::from_millis(end))
    }

    /// How many of the windows that hold `time` end after `watermark`.
    pub(crate) fn count_ending_after(&self, time: Timestamp, watermark: Timestamp) -> i64 {
        if watermark >= Window::GLOBAL.end {
            return 0;
        }
        let (last, ended) =
            (self.last_start(time.millis()), time.max(watermark).millis() - span(self.size));
        ((last - self.last_start(ended)) / span(self.period)).max(0)
    }

    /// Whether there are times that no window holds.
    pub(crate) fn has_gaps(&self) -> bool {
        self.period > self.size
    }

    fn check_as(&self, subject: &dyn fmt::Display, offset_cure: &str) -> Result<(), String> {
        check_whole(subject, &[self.size, self.period, self.offset])?;
        require(subject, !self.size.is_zero(), "use a size above 0")?;
        require(subject, !self.period.is_zero(), "use a period above 0")?;
        require(subject, self.offset < self.period, offset_cure)?;
        let cure = format!(
            "each element would be in more than {MOST_OVERLAP} of them, so use a longer period"
        );
        require(subject, span(self.size) / span(self.period) <= MOST_OVERLAP, &cure)
    }

    fn write_offset(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.offset {
            Duration::ZERO => Ok(()),
            offset => write!(f, " offset by {}", format_duration(offset)),
        }
    }
}

impl WindowFn for Sliding {
    fn assign(&self, timestamp: Timestamp, windows: &mut Vec<Window>) {
        let time = timestamp.min(Window::GLOBAL.max_timestamp()).millis();
        let (size, period) = (span(self.size), span(self.period));
        let mut start = self.last_start(time - size) + period;
        while start <= time {
            windows.push(self.window(start));
            start += period;
        }
    }

    fn layout(&self) -> Layout {
        if self.size == self.period { Layout::Tiling } else { Layout::Sliding(*self) }
    }

    fn side_input_window(&self, main: Window) -> Option<Window> {
        Some(self.first_ending_after(main.max_timestamp()))
    }

    fn check(&self) -> Result<(), String> {
        self.check_as(self, "use an offset below the period")
    }
}

impl fmt::Display for Sliding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, period) = (format_duration(self.size), format_duration(self.period));
        write!(f, "sliding windows of {size} every {period}")?;
        self.write_offset(f)
    }
}
