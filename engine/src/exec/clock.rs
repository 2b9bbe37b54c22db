//! Processing time.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use crate::Timestamp;

const RUNNING: i64 = i64::MIN;

/// The wall clock, unless it has been set: by a test's script, or at a stop, so that repeating
/// timers cannot keep a job from ending.
#[derive(Clone)]
pub(crate) struct Clock(Arc<AtomicI64>);

impl Clock {
    pub fn wall() -> Self {
        Self(Arc::new(AtomicI64::new(RUNNING)))
    }

    pub fn now(&self) -> Timestamp {
        match self.0.load(Ordering::Relaxed) {
            RUNNING => Timestamp::now(),
            millis => Timestamp::from_millis(millis),
        }
    }

    pub fn set(&self, time: Timestamp) {
        self.0.store(time.millis(), Ordering::Relaxed);
    }
}
