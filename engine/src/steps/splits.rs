//! Which worker reads which split. The list only grows, so a split's place in it is its id.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::connector::Split;

/// One source's splits, shared by all the workers.
pub(super) struct Roster {
    list: Mutex<List>,
    /// The list's length, which workers look at before every read.
    len: AtomicUsize,
    ended: AtomicUsize,
}

struct List {
    /// Each split's name and worker.
    splits: Vec<(String, usize)>,
    loads: Vec<u64>,
    /// A worker has seen every split end, and may have stopped reading.
    is_sealed: bool,
}

impl Roster {
    pub fn new(workers: usize) -> Self {
        let list =
            Mutex::new(List { splits: Vec::new(), loads: vec![0; workers], is_sealed: false });
        Self { list, len: AtomicUsize::new(0), ended: AtomicUsize::new(0) }
    }

    /// Gives each split that is new, largest first, to the worker that has least.
    pub fn add(&self, mut found: Vec<Split>) {
        let List { splits, loads, is_sealed: false } = &mut *self.list.lock() else { return };
        let mut known: HashSet<String> = splits.iter().map(|(name, _)| name.clone()).collect();
        found.retain(|split| known.insert(split.name.clone()));
        found.sort_by_key(|split| Reverse(split.bytes));
        let first = splits.len();
        for split in found {
            let worker = (0..loads.len()).min_by_key(|worker| loads[*worker]).unwrap_or(0);
            loads[worker] += split.bytes.unwrap_or(0) + 1;
            splits.push((split.name, worker));
        }
        splits[first..].sort();
        self.len.store(splits.len(), Ordering::Release);
    }

    pub fn len(&self) -> usize {
        self.len.load(Ordering::Acquire)
    }

    /// The names and workers of the splits from id `first` on.
    pub fn since(&self, first: usize) -> Vec<(String, usize)> {
        self.list.lock().splits[first..].to_vec()
    }

    pub fn count_ended(&self) {
        self.ended.fetch_add(1, Ordering::Relaxed);
    }

    /// Once they have, no more are added.
    pub fn have_all_ended(&self) -> bool {
        let mut list = self.list.lock();
        list.is_sealed |= self.ended.load(Ordering::Relaxed) == list.splits.len();
        list.is_sealed
    }
}
