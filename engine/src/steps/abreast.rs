//! Keeps the workers abreast as they read a bounded source.
//!
//! Windows stay open until the slowest worker has passed them, so one that runs ahead only
//! piles up state. Waiting costs it nothing, since the job ends with the slowest anyway. The
//! measure is the part of its share that each has read, not event time: files that cover
//! different days must still be read side by side.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Enough that a checkpoint or a burst on one worker does not idle the others.
const MOST_BYTES_AHEAD: f64 = (16 << 20) as f64;

/// Each worker's part, from 0 to 1, as the bits of an `f64`.
pub(super) type Parts = Arc<[AtomicU64]>;

pub(super) struct Abreast {
    parts: Parts,
    worker: usize,
    /// The bytes that there were to read at the first report.
    share: Option<u64>,
}

impl Abreast {
    pub fn new(parts: Parts, worker: usize) -> Self {
        Self { parts, worker, share: None }
    }

    pub fn report(&mut self, backlog_bytes: u64) {
        let share = (*self.share.get_or_insert(backlog_bytes)).max(1);
        let part = 1.0 - backlog_bytes as f64 / share as f64;
        self.parts[self.worker].store(part.to_bits(), Ordering::Relaxed);
    }

    pub fn is_ahead(&self) -> bool {
        let part = |of: &AtomicU64| f64::from_bits(of.load(Ordering::Relaxed));
        let slowest = self.parts.iter().map(part).fold(1.0, f64::min);
        (part(&self.parts[self.worker]) - slowest) * self.share.unwrap_or(0) as f64
            > MOST_BYTES_AHEAD
    }
}
