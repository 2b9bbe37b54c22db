//! The receiving half of a combine: one table of accumulators for each open window.
//!
//! A window fires for all its keys at once, so there are no timers, and its table leaves the
//! checkpoint in one stroke. A window that opens and fires within an epoch is never stored.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use super::key_table::{KeyHash, KeyHasher, KeyTable, RUN};
use super::{CombineFn, Contribution, Straggler};
use crate::checkpoint::Changes;
use crate::exec::assembly::Assembly;
use crate::exec::chain::{BATCH_SIZE, Output, Signal, Snapshot};
use crate::exec::key_group::{self, KeyEncoder, KeyGroup};
use crate::exec::parcel::Cargo;
use crate::exec::shell::Operator;
use crate::exec::tally::Tally;
use crate::{
    Batch, Data, Key, Moment, Pane, Rejection, Result, Timestamp, Window, WindowFn, codec,
};

struct Table<K, A> {
    accumulators: KeyTable<K, A>,
    /// The places of those that have changed since the last checkpoint. Each is marked.
    changed: Vec<u32>,
    is_stored: bool,
}

impl<K, A> Default for Table<K, A> {
    fn default() -> Self {
        Self { accumulators: KeyTable::default(), changed: Vec::new(), is_stored: false }
    }
}

impl<K: Key, A> Table<K, A> {
    #[inline]
    fn merge<V>(
        &mut self,
        combine: &impl CombineFn<V, Accumulator = A>,
        hash: KeyHash,
        key: K,
        partial: A,
    ) {
        let (place, unmerged) =
            self.accumulators.find_or_insert(hash, key, partial, |partial| partial);
        let entry = self.accumulators.at(place);
        if let Some(partial) = unmerged {
            combine.merge(&mut entry.value, partial);
        }
        if !std::mem::replace(&mut entry.is_marked, true) {
            self.changed.push(place as u32);
        }
    }
}

pub(super) struct Tables<K, V, C: CombineFn<V>> {
    combine: Arc<C>,
    windows: Arc<dyn WindowFn>,
    /// A window's table is stored under the window's start.
    open: BTreeMap<Window, Table<K, C::Accumulator>>,
    /// An emptied table, whose size suits the next window.
    spare: Table<K, C::Accumulator>,
    hasher: KeyHasher,
    watermark: Timestamp,
    groups: Range<KeyGroup>,
    changes: Changes,
    tally: Tally,
    output: Output<(K, C::Output)>,
    values: PhantomData<V>,
}

impl<K: Key, V: Data, C: CombineFn<V>> Tables<K, V, C> {
    pub fn restore(
        assembly: &mut Assembly<'_>,
        combine: Arc<C>,
        windows: Arc<dyn WindowFn>,
    ) -> Result<Self> {
        let groups = key_group::owned(assembly.worker, assembly.job().workers);
        let (mut tally, hasher) = (assembly.tally(), KeyHasher::default());
        let mut open: BTreeMap<Window, Table<K, C::Accumulator>> = BTreeMap::new();
        tally.guard(None, |_| {
            for entry in
                assembly.tables(None).entries().filter(|entry| groups.contains(&entry.group))
            {
                let table =
                    open.entry(windows.assign(Timestamp::from_millis(entry.table))).or_default();
                let (key, accumulator) = (codec::decode(entry.key)?, codec::decode(entry.value)?);
                table.accumulators.find_or_insert(
                    hasher.hash(&key),
                    key,
                    accumulator,
                    |restored| restored,
                );
                table.is_stored = true;
            }
            Ok(())
        })?;
        let (watermark, changes, output) =
            (assembly.input_watermark(0), Changes::default(), assembly.output());
        Ok(Self {
            combine,
            windows,
            open,
            spare: Table::default(),
            hasher,
            watermark,
            groups,
            changes,
            tally,
            output,
            values: PhantomData,
        })
    }

    fn take_straggler(&mut self, Straggler { element, timestamp, trace }: Straggler<K, V>) {
        let window = self.windows.assign(timestamp.min(Window::GLOBAL.max_timestamp()));
        if window.end <= self.watermark {
            self.tally.counts.late += 1;
            self.tally.keep(Rejection::of("late", &element).traced(trace).event_time(timestamp));
            return;
        }
        let mut accumulator = self.combine.create();
        self.combine.add(&mut accumulator, element.1);
        let hash = self.hasher.hash(&element.0);
        self.open.entry(window).or_default().merge(&*self.combine, hash, element.0, accumulator);
        self.tally.counts.consumed += 1;
    }

    fn fire(&mut self, window: Window, mut table: Table<K, C::Accumulator>) -> Result<()> {
        if table.is_stored {
            self.changes.clear_groups(window.start.millis(), self.groups.clone());
        }
        self.tally.counts.emitted += table.accumulators.len() as u64;
        let was_well_used = table.accumulators.len() * 4 >= table.accumulators.capacity();
        let moment = Moment { timestamp: window.max_timestamp(), window, pane: Pane::ONLY };
        let mut batch = Batch::default();
        for (key, accumulator) in table.accumulators.drain() {
            let result = self.combine.extract(accumulator).map_err(|cause| {
                let key = serde_json::to_string(&key).unwrap_or_default();
                self.tally
                    .failure(format!("key {key}, in the window from {}: {cause}", window.start))
            })?;
            batch.push((key, result), moment);
            if batch.len() == BATCH_SIZE {
                self.output.push(std::mem::take(&mut batch))?;
            }
        }
        if was_well_used {
            table.changed.clear();
            self.spare = Table { is_stored: false, ..table };
        }
        self.output.push(batch)
    }
}

impl<K: Key, V: Data, C: CombineFn<V>> Operator for Tables<K, V, C> {
    fn receive(&mut self, _: usize, cargo: Cargo) -> Result<()> {
        match cargo.unpack().map_err(|cause| self.tally.failure(cause))? {
            Contribution::Partials { within, entries } => {
                let table = self
                    .open
                    .entry(self.windows.assign(within))
                    .or_insert_with(|| std::mem::take(&mut self.spare));
                let hashes: Vec<KeyHash> =
                    entries.iter().map(|(key, _)| self.hasher.hash(key)).collect();
                let mut entries = entries.into_iter();
                for run in hashes.chunks(RUN) {
                    run.iter().for_each(|hash| table.accumulators.warm(*hash));
                    for (hash, (key, partial)) in run.iter().zip(&mut entries) {
                        table.merge(&*self.combine, *hash, key, partial);
                    }
                }
            }
            Contribution::Stragglers(all) => {
                all.into_iter().for_each(|one| self.take_straggler(one))
            }
        }
        Ok(())
    }

    fn advance(&mut self, watermarks: &[Timestamp]) -> Result<()> {
        if watermarks[0] <= self.watermark {
            return Ok(());
        }
        self.watermark = watermarks[0];
        while let Some(first) =
            self.open.first_entry().filter(|first| first.key().end <= self.watermark)
        {
            let (window, table) = first.remove_entry();
            self.fire(window, table)?;
        }
        self.output.signal(&mut Signal::Watermark(self.watermark))
    }

    fn end_epoch(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        let (mut keys, mut value) = (KeyEncoder::default(), Vec::new());
        self.tally.guard(None, |_| {
            for (window, table) in &mut self.open {
                table.is_stored = true;
                for place in table.changed.drain(..) {
                    let entry = table.accumulators.at(place as usize);
                    entry.is_marked = false;
                    value.clear();
                    codec::encode_into(&mut value, &entry.value)?;
                    let (group, key) = keys.encode(&entry.key)?;
                    self.changes.put(window.start.millis(), group, key, &value);
                }
            }
            Ok(())
        })?;
        snapshot.sections.extend(self.changes.take(&self.tally.step, None));
        self.tally.end_epoch(snapshot);
        self.output.signal(&mut Signal::EndEpoch(snapshot))
    }
}
