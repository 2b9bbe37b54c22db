//! Windows that tile time.

use std::fmt;
use std::time::Duration;

use humantime::format_duration;

use super::WindowFn;
use crate::model::time::span;
use crate::{Timestamp, Window};

/// One window for all of time. Every collection starts in it.
#[derive(Debug, Clone, Copy)]
pub struct Global;

impl WindowFn for Global {
    fn assign(&self, _: Timestamp) -> Window {
        Window::GLOBAL
    }
}

impl fmt::Display for Global {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the global window")
    }
}

/// Windows of one size, end to end, counted from 1970 UTC.
#[derive(Debug, Clone, Copy)]
pub struct Fixed {
    size: Duration,
    offset: Duration,
}

impl Fixed {
    /// Windows of `size`.
    pub fn of(size: Duration) -> Self {
        Self { size, offset: Duration::ZERO }
    }

    /// Starts each window `offset` later.
    pub fn with_offset(self, offset: Duration) -> Self {
        Self { offset, ..self }
    }
}

impl WindowFn for Fixed {
    fn assign(&self, timestamp: Timestamp) -> Window {
        let (time, size) = (timestamp.millis(), span(self.size));
        let start = time - (time - span(self.offset)).rem_euclid(size);
        Window::new(Timestamp::from_millis(start), Timestamp::from_millis(start + size))
    }

    fn check(&self) -> Result<(), String> {
        let is_whole = |duration: Duration| duration.subsec_nanos().is_multiple_of(1_000_000);
        if self.size.is_zero() || !is_whole(self.size) || !is_whole(self.offset) {
            return Err(format!(
                "{self} cannot be made; use whole milliseconds, and a size above 0"
            ));
        }
        if self.offset >= self.size {
            return Err(format!("{self} cannot be made; use an offset below the size"));
        }
        Ok(())
    }
}

impl fmt::Display for Fixed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "fixed windows of {}", format_duration(self.size))?;
        if !self.offset.is_zero() {
            write!(f, " offset by {}", format_duration(self.offset))?;
        }
        Ok(())
    }
}
