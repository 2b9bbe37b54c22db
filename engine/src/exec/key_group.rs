//! Which worker owns a key.
//!
//! A key belongs to one of a fixed number of groups, by the hash of its encoding, and a worker
//! owns a range of groups. State is stored by group, so it restores at any number of workers.

use std::ops::Range;

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use crate::codec::{self, CodecError};

pub(crate) type KeyGroup = u16;

pub(crate) const KEY_GROUPS: KeyGroup = 1024;

pub(crate) fn owner(group: KeyGroup, workers: usize) -> usize {
    group as usize * workers / KEY_GROUPS as usize
}

pub(crate) fn owned(worker: usize, workers: usize) -> Range<KeyGroup> {
    let first = |worker: usize| (worker * KEY_GROUPS as usize).div_ceil(workers) as KeyGroup;
    first(worker)..first(worker + 1)
}

/// Encodes keys into one reused buffer.
#[derive(Default)]
pub(crate) struct KeyEncoder(Vec<u8>);

impl KeyEncoder {
    #[inline]
    pub fn encode<K: Serialize>(&mut self, key: &K) -> Result<(KeyGroup, &[u8]), CodecError> {
        self.0.clear();
        codec::encode_into(&mut self.0, key)?;
        Ok(((xxh3_64(&self.0) % u64::from(KEY_GROUPS)) as KeyGroup, &self.0))
    }

    #[inline]
    pub fn owner<K: Serialize>(&mut self, key: &K, workers: usize) -> Result<usize, CodecError> {
        if workers == 1 {
            return Ok(0);
        }
        Ok(owner(self.encode(key)?.0, workers))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_restores_exactly_the_groups_that_are_sent_to_it() {
        for workers in [1, 2, 3, 7, 100, 1024] {
            for group in 0..KEY_GROUPS {
                let restorers: Vec<_> =
                    (0..workers).filter(|w| owned(*w, workers).contains(&group)).collect();
                assert_eq!(restorers, [owner(group, workers)]);
            }
        }
    }
}
