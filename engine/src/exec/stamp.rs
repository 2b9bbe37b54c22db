//! Timely's timestamp: an epoch and a tick in one `u64`.

use serde::{Deserialize, Serialize};

use crate::connector::Epoch;

const TICK_BITS: u32 = 32;

/// Epochs are counted from the restore here, so that time 0 is always the start of a run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Stamp(pub u64);

impl Stamp {
    /// Where the frontier of a finished input stands.
    pub const END: Self = Self(u64::MAX);

    pub fn next_tick(self) -> Self {
        Self(self.0 + 1)
    }

    pub fn next_epoch(self) -> Self {
        Self(((self.0 >> TICK_BITS) + 1) << TICK_BITS)
    }

    pub fn epoch(self, first: Epoch) -> Epoch {
        Epoch(first.0 + (self.0 >> TICK_BITS))
    }
}
