//! The sending half of a combine: partial results by window, on the worker that read the input.
//!
//! A partial is sent at the end of an epoch, and before this worker's watermark passes its
//! window. So it is never late, and a checkpoint never has to hold one.

use std::marker::PhantomData;
use std::sync::Arc;

use super::key_table::{KeyHash, KeyHasher, KeyTable, RUN};
use super::{CombineFn, Contribution, Straggler};
use crate::exec::assembly::Assembly;
use crate::exec::chain::{Receiver, Signal};
use crate::exec::key_group::Router;
use crate::exec::tally::Tally;
use crate::{Batch, Data, Key, Result, Timestamp, Window, WindowFn};

/// Past either bound all partials are sent early, which costs speed and never correctness.
const MOST_PARTIALS: usize = 1 << 19;
const MOST_WINDOWS: usize = 1 << 10;

struct Partials<K, A> {
    window: Window,
    table: KeyTable<K, A>,
}

/// The windows that this worker is folding. There are few, as they span only the input's disorder.
struct OpenWindows<K, A> {
    windows: Arc<dyn WindowFn>,
    /// In order of time.
    open: Vec<Partials<K, A>>,
    /// An emptied table, whose size suits the next window.
    spare: KeyTable<K, A>,
    last_used: usize,
    watermark: Timestamp,
}

impl<K, A> OpenWindows<K, A> {
    /// The table of the window that holds `timestamp`, unless the watermark has passed it.
    #[inline]
    fn table(&mut self, timestamp: Timestamp) -> Option<&mut KeyTable<K, A>> {
        if !self.open.get(self.last_used).is_some_and(|last| last.window.contains(timestamp)) {
            self.last_used = self.find_or_open(timestamp)?;
        }
        Some(&mut self.open[self.last_used].table)
    }

    #[inline(never)]
    fn find_or_open(&mut self, timestamp: Timestamp) -> Option<usize> {
        // The last window is cut short, and stands for all later times too.
        let timestamp = timestamp.min(Window::GLOBAL.max_timestamp());
        let place = self.open.partition_point(|partials| partials.window.end <= timestamp);
        if self.open.get(place).is_none_or(|partials| partials.window.start > timestamp) {
            let window = self.windows.assign(timestamp);
            if window.end <= self.watermark {
                return None;
            }
            self.open.insert(place, Partials { window, table: std::mem::take(&mut self.spare) });
        }
        Some(place)
    }
}

pub(super) struct Lift<K, V, C: CombineFn<V>> {
    combine: Arc<C>,
    partials: OpenWindows<K, C::Accumulator>,
    hasher: KeyHasher,
    router: Router,
    tally: Tally,
    values: PhantomData<V>,
}

impl<K: Key, V: Data, C: CombineFn<V>> Lift<K, V, C> {
    pub fn new(assembly: &mut Assembly<'_>, combine: Arc<C>, windows: Arc<dyn WindowFn>) -> Self {
        let (open, spare, last_used, hasher) = Default::default();
        let watermark = assembly.input_watermark(0);
        let partials = OpenWindows { windows, open, spare, last_used, watermark };
        let (router, tally) = (Router::new(assembly.shuffle(0)), assembly.tally());
        Self { combine, partials, hasher, router, tally, values: PhantomData }
    }

    /// Sends the partials of the windows that end by `end`.
    fn flush(&mut self, end: Timestamp) -> Result<()> {
        let OpenWindows { open, spare, .. } = &mut self.partials;
        let due = open.partition_point(|partials| partials.window.end <= end);
        self.tally.guard(None, |_| {
            for Partials { window, mut table } in open.drain(..due) {
                let was_well_used = table.len() * 4 >= table.capacity();
                let wrap =
                    |entries| Contribution::<K, V, _>::Partials { within: window.start, entries };
                self.router.send(table.drain(), |(key, _)| key, wrap)?;
                if was_well_used {
                    *spare = table;
                }
            }
            Ok(())
        })
    }
}

impl<K: Key, V: Data, C: CombineFn<V>> Receiver<(K, V)> for Lift<K, V, C> {
    fn push(&mut self, Batch { values, labels }: Batch<(K, V)>) -> Result<()> {
        self.tally.counts.received += values.len() as u64;
        self.tally.guard(labels.origin.as_ref(), |tally| {
            let hashes: Vec<KeyHash> =
                values.iter().map(|(key, _)| self.hasher.hash(key)).collect();
            let (mut elements, mut stragglers) = (values.into_iter(), Vec::new());
            for (tags, hashes) in labels.tags.chunks(RUN).zip(hashes.chunks(RUN)) {
                for (tag, hash) in tags.iter().zip(hashes) {
                    if let Some(table) = self.partials.table(tag.timestamp) {
                        table.warm(*hash);
                    }
                }
                for ((tag, hash), element) in tags.iter().zip(hashes).zip(&mut elements) {
                    tally.record = tag.record;
                    let Some(table) = self.partials.table(tag.timestamp) else {
                        let trace = labels.provenance(*tag).trace();
                        stragglers.push(Straggler { element, timestamp: tag.timestamp, trace });
                        continue;
                    };
                    let (place, _) =
                        table.find_or_insert(*hash, element.0, (), |()| self.combine.create());
                    self.combine.add(&mut table.at(place).value, element.1);
                }
            }
            tally.counts.consumed += (hashes.len() - stragglers.len()) as u64;
            let wrap = Contribution::<K, V, C::Accumulator>::Stragglers;
            Ok(self.router.send(stragglers, |straggler| &straggler.element.0, wrap)?)
        })?;
        let open = &self.partials.open;
        let held: usize = open.iter().map(|partials| partials.table.len()).sum();
        if held > MOST_PARTIALS || open.len() > MOST_WINDOWS {
            self.flush(Timestamp::MAX)?;
        }
        Ok(())
    }

    fn signal(&mut self, signal: &mut Signal<'_>) -> Result<()> {
        match signal {
            Signal::Watermark(watermark) => {
                self.partials.watermark = self.partials.watermark.max(*watermark);
                self.flush(*watermark)?;
                self.router.announce(*watermark);
            }
            Signal::EndEpoch(snapshot) => {
                self.flush(Timestamp::MAX)?;
                self.tally.end_epoch(snapshot);
            }
            Signal::Splits(_) => {}
        }
        Ok(())
    }
}
