//! The time that every service sees: real time plus an offset that a test can raise.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use tokio::sync::watch;

/// A handle to the sandbox's one clock.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    offset: watch::Sender<TimeDelta>,
}

impl Clock {
    /// The time now.
    pub fn now(&self) -> DateTime<Utc> {
        Utc::now() + *self.offset.borrow()
    }

    /// Moves the clock forward and wakes every sleeper whose time has come.
    pub fn advance(&self, by: Duration) {
        self.offset.send_modify(|offset| *offset += span(by));
    }

    /// Waits until the clock reads `time`, by the passing of real time or by a jump.
    pub async fn sleep_until(&self, time: DateTime<Utc>) {
        let mut jumps = self.offset.subscribe();
        while let Ok(left) = (time - self.now()).to_std() {
            tokio::select! {
                () = tokio::time::sleep(left) => {}
                _ = jumps.changed() => {}
            }
        }
    }
}

/// `duration` as something to add to a time. It is capped at a century, so that sums cannot overflow.
pub fn span(duration: Duration) -> TimeDelta {
    const CENTURY: TimeDelta = TimeDelta::days(36_525);
    TimeDelta::from_std(duration).map_or(CENTURY, |span| span.min(CENTURY))
}
