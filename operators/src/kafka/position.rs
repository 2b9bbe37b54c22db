//! Where a partition is read from.

use rdkafka::Offset;
use serde::{Deserialize, Serialize};
use tidemill_engine::Timestamp;
use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    /// The next offset to read. With `None` it is the partition's oldest.
    pub next: Option<i64>,
    pub last: Option<Witness>,
}

/// The last record that was read. Reading resumes by fetching it again: another record in its
/// place shows that the topic was recreated, even if it has since grown past the position.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Witness {
    pub offset: i64,
    digest: u64,
}

impl Position {
    pub fn fetch_from(self) -> Offset {
        self.last.map(|last| last.offset).or(self.next).map_or(Offset::Beginning, Offset::Offset)
    }
}

impl Witness {
    pub fn new(offset: i64, time: Option<Timestamp>, key: Option<&[u8]>, payload: &[u8]) -> Self {
        let seed =
            xxh3_64_with_seed(key.unwrap_or_default(), time.map_or(0, Timestamp::millis) as u64);
        Self { offset, digest: xxh3_64_with_seed(payload, seed) }
    }
}
