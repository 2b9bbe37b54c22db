//! Ticks and backpressure: when a worker may read, and when it closes a tick.
//!
//! A worker reads a bounded number of bytes in a tick, and runs a bounded number of ticks ahead
//! of the probe. The bound on bytes adapts, so that slow steps do not queue seconds of work.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::stamp::Stamp;

const BUSY_TICK: Duration = Duration::from_millis(10);
const RESTING_TICK: Duration = Duration::from_millis(100);
const MOST_TICKS_AHEAD: usize = 8;
const LEAST_TICK_BYTES: usize = 64 << 10;
const MOST_TICK_BYTES: usize = 8 << 20;
/// A tick that takes longer than this to pass the probe was too large.
const SLOW_TICK: Duration = Duration::from_millis(200);

struct ClosedTick {
    stamp: Stamp,
    at: Instant,
    was_full: bool,
}

pub(super) struct Pace {
    opened: Instant,
    bytes: usize,
    allowance: usize,
    /// Ticks to go at the busy rate. A watermark needs one more than the data that raised it.
    busy_ticks: u8,
    in_flight: VecDeque<ClosedTick>,
}

impl Pace {
    pub fn new() -> Self {
        let (opened, in_flight) = (Instant::now(), VecDeque::new());
        Self { opened, bytes: 0, allowance: LEAST_TICK_BYTES, busy_ticks: 2, in_flight }
    }

    pub fn may_read(&self) -> bool {
        self.bytes < self.allowance
    }

    pub fn count_read(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.busy_ticks = 2;
    }

    pub fn has_read(&self) -> bool {
        self.bytes > 0
    }

    pub fn has_credit(&self) -> bool {
        self.in_flight.len() < MOST_TICKS_AHEAD
    }

    /// How long until this tick should close.
    pub fn remaining(&self) -> Duration {
        let length = match (self.may_read(), self.busy_ticks) {
            (false, _) => Duration::ZERO,
            (true, 0) => RESTING_TICK,
            (true, _) => BUSY_TICK,
        };
        length.saturating_sub(self.opened.elapsed())
    }

    /// How long to sleep while waiting for credit, which wakes the worker when it comes.
    pub fn rest() -> Duration {
        RESTING_TICK
    }

    pub fn close(&mut self, stamp: Stamp) {
        self.opened = Instant::now();
        self.in_flight.push_back(ClosedTick { stamp, at: self.opened, was_full: !self.may_read() });
        self.busy_ticks = self.busy_ticks.saturating_sub(1);
        self.bytes = 0;
    }

    /// Takes back the credit of the ticks that have passed the probe.
    pub fn settle(&mut self, has_passed: impl Fn(Stamp) -> bool) {
        while let Some(tick) = self.in_flight.pop_front_if(|tick| has_passed(tick.stamp)) {
            if tick.at.elapsed() > SLOW_TICK {
                self.allowance = LEAST_TICK_BYTES.max(self.allowance / 2);
            } else if tick.was_full {
                self.allowance = MOST_TICK_BYTES.min(self.allowance + self.allowance / 2);
            }
        }
    }
}
