//! A hash table shaped for folding many keys a batch at a time.
//!
//! With a hundred thousand keys nearly every lookup misses the processor's cache, and waiting
//! for each miss in turn costs more than parsing the record did. So entries lie densely, apart
//! from the index, and [`KeyTable::warm`] lets a run of lookups wait for its misses together.

use std::hash::{BuildHasher, Hash};
use std::hint::black_box;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry as Lookup;

/// How many lookups to warm at once. More would push one another out of the first-level cache.
pub(super) const RUN: usize = 128;

#[derive(Clone, Copy)]
pub(super) struct KeyHash(u32);

impl KeyHash {
    /// The index takes a place from the low bits and a tag from the high ones.
    #[inline]
    fn wide(self) -> u64 {
        u64::from(self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

/// Seeded at random, so that chosen keys cannot make lookups slow.
#[derive(Default)]
pub(super) struct KeyHasher(RandomState);

impl KeyHasher {
    #[inline]
    pub fn hash<K: Hash>(&self, key: &K) -> KeyHash {
        KeyHash(self.0.hash_one(key) as u32)
    }
}

pub(super) struct Entry<K, V> {
    pub key: K,
    pub value: V,
    hash: KeyHash,
    /// For the owner's use. It fills what would be padding.
    pub is_marked: bool,
}

pub(super) struct KeyTable<K, V> {
    index: HashTable<u32>,
    entries: Vec<Entry<K, V>>,
}

impl<K, V> Default for KeyTable<K, V> {
    fn default() -> Self {
        Self { index: HashTable::new(), entries: Vec::new() }
    }
}

impl<K: Eq, V> KeyTable<K, V> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn capacity(&self) -> usize {
        self.entries.capacity()
    }

    /// Starts loading the entry that `hash` probably names. No branch waits for it.
    #[inline]
    pub fn warm(&self, hash: KeyHash) {
        if let Some(place) = self.index.find(hash.wide(), |_| true) {
            black_box(self.entries[*place as usize].hash.0);
        }
    }

    /// The place of `key`'s entry, which is made from `seed` if there is none. Gives `seed` back
    /// if there is.
    #[inline]
    pub fn find_or_insert<S>(
        &mut self,
        hash: KeyHash,
        key: K,
        seed: S,
        make: impl FnOnce(S) -> V,
    ) -> (usize, Option<S>) {
        let entries = &mut self.entries;
        let is_key = |place: &u32| entries[*place as usize].key == key;
        match self.index.entry(hash.wide(), is_key, |place| entries[*place as usize].hash.wide()) {
            Lookup::Occupied(found) => (*found.get() as usize, Some(seed)),
            Lookup::Vacant(vacancy) => {
                vacancy.insert(entries.len() as u32);
                entries.push(Entry { key, value: make(seed), hash, is_marked: false });
                (entries.len() - 1, None)
            }
        }
    }

    #[inline]
    pub fn at(&mut self, place: usize) -> &mut Entry<K, V> {
        &mut self.entries[place]
    }

    /// Empties the table and keeps its memory.
    pub fn drain(&mut self) -> impl Iterator<Item = (K, V)> {
        self.index.clear();
        self.entries.drain(..).map(|entry| (entry.key, entry.value))
    }
}
