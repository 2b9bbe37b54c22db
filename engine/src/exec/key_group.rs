//! Which worker owns a key.
//!
//! A key belongs to one of a fixed number of groups, by the hash of its encoding, and a worker
//! owns a range of groups. State is stored by group, so it restores at any number of workers.

use std::ops::Range;

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::chain::BATCH_SIZE;
use super::parcel::Outbox;
use crate::Timestamp;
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
}

/// The sending end of a keyed shuffle.
pub(crate) struct Router {
    outbox: Outbox,
    keys: KeyEncoder,
}

impl Router {
    pub fn new(outbox: Outbox) -> Self {
        Self { outbox, keys: KeyEncoder::default() }
    }

    /// Sends each item to the owner of its key, in cargo that `wrap` makes. Each worker's share
    /// goes in pieces, small enough for the allocator to reuse.
    pub fn send<T, K: Serialize, C: Serialize + Send + 'static>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> &K,
        wrap: impl Fn(Vec<T>) -> C,
    ) -> Result<(), CodecError> {
        let (items, workers) = (items.into_iter(), self.outbox.workers);
        let expected = BATCH_SIZE.min(items.size_hint().0 * 9 / 8 / workers);
        let mut shares: Vec<Vec<T>> = (0..workers).map(|_| Vec::with_capacity(expected)).collect();
        for item in items {
            let to = if workers == 1 { 0 } else { owner(self.keys.encode(key(&item))?.0, workers) };
            if shares[to].len() == BATCH_SIZE {
                let full = std::mem::replace(&mut shares[to], Vec::with_capacity(expected));
                self.outbox.send(to, wrap(full))?;
            }
            shares[to].push(item);
        }
        let rest = shares.into_iter().enumerate().filter(|(_, share)| !share.is_empty());
        rest.into_iter().try_for_each(|(to, share)| self.outbox.send(to, wrap(share)))
    }

    pub fn announce(&self, watermark: Timestamp) {
        self.outbox.announce(watermark);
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
