//! The receiving half of a combine: one table of accumulators for each open window.
//!
//! A window fires for all its keys at once, so there are no timers, and its table leaves the
//! checkpoint in one stroke. A window that opens and fires within an epoch is never stored.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use indexmap::map::Entry;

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

struct Cell<A> {
    accumulator: A,
    is_changed: bool,
}

struct Table<K, A> {
    cells: IndexMap<K, Cell<A>, RandomState>,
    /// The places of the cells that the last checkpoint does not hold as they are.
    changed: Vec<usize>,
    is_stored: bool,
}

impl<K, A> Default for Table<K, A> {
    fn default() -> Self {
        Self { cells: IndexMap::default(), changed: Vec::new(), is_stored: false }
    }
}

impl<K: Key, A> Table<K, A> {
    #[inline]
    fn merge<V>(&mut self, combine: &impl CombineFn<V, Accumulator = A>, key: K, accumulator: A) {
        match self.cells.entry(key) {
            Entry::Occupied(mut entry) => {
                if !std::mem::replace(&mut entry.get_mut().is_changed, true) {
                    self.changed.push(entry.index());
                }
                combine.merge(&mut entry.get_mut().accumulator, accumulator);
            }
            Entry::Vacant(entry) => {
                self.changed.push(entry.index());
                entry.insert(Cell { accumulator, is_changed: true });
            }
        }
    }
}

pub(super) struct Tables<K, V, C: CombineFn<V>> {
    combine: Arc<C>,
    windows: Arc<dyn WindowFn>,
    /// A window's table is stored under the window's start.
    open: BTreeMap<Window, Table<K, C::Accumulator>>,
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
        let mut tally = assembly.tally();
        let mut open: BTreeMap<Window, Table<K, C::Accumulator>> = BTreeMap::new();
        tally.guard(None, |_| {
            for entry in
                assembly.tables(None).entries().filter(|entry| groups.contains(&entry.group))
            {
                let table =
                    open.entry(windows.assign(Timestamp::from_millis(entry.table))).or_default();
                let cell = Cell { accumulator: codec::decode(entry.value)?, is_changed: false };
                table.cells.insert(codec::decode(entry.key)?, cell);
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
        self.open.entry(window).or_default().merge(&*self.combine, element.0, accumulator);
        self.tally.counts.consumed += 1;
    }

    fn fire(&mut self, window: Window, table: Table<K, C::Accumulator>) -> Result<()> {
        if table.is_stored {
            self.changes.clear_groups(window.start.millis(), self.groups.clone());
        }
        self.tally.counts.emitted += table.cells.len() as u64;
        let moment = Moment { timestamp: window.max_timestamp(), window, pane: Pane::ONLY };
        let mut batch = Batch::default();
        for (key, cell) in table.cells {
            let result = self.combine.extract(cell.accumulator).map_err(|cause| {
                let key = serde_json::to_string(&key).unwrap_or_default();
                self.tally
                    .failure(format!("key {key}, in the window from {}: {cause}", window.start))
            })?;
            batch.push((key, result), moment);
            if batch.len() == BATCH_SIZE {
                self.output.push(std::mem::take(&mut batch))?;
            }
        }
        self.output.push(batch)
    }
}

impl<K: Key, V: Data, C: CombineFn<V>> Operator for Tables<K, V, C> {
    fn receive(&mut self, _: usize, cargo: Cargo) -> Result<()> {
        match cargo.unpack().map_err(|cause| self.tally.failure(cause))? {
            Contribution::Partials { within, entries } => {
                let table = self.open.entry(self.windows.assign(within)).or_default();
                if table.cells.is_empty() {
                    table.cells.reserve(entries.len() + entries.len() / 4);
                }
                for (key, accumulator) in entries {
                    table.merge(&*self.combine, key, accumulator);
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
                    let (key, cell) =
                        table.cells.get_index_mut(place).expect("cells are never removed");
                    cell.is_changed = false;
                    value.clear();
                    codec::encode_into(&mut value, &cell.accumulator)?;
                    let (group, key) = keys.encode(key)?;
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
