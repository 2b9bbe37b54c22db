//! The sending half of a combine: partial results by window, on the worker that read the input.
//!
//! A partial is sent at the end of an epoch, and before this worker's watermark passes its
//! window. So it is never late, and a checkpoint never has to hold one.

use std::marker::PhantomData;
use std::sync::Arc;

use foldhash::HashMap;

use super::{CombineFn, Contribution, Straggler};
use crate::exec::assembly::Assembly;
use crate::exec::chain::{Receiver, Signal};
use crate::exec::key_group::KeyEncoder;
use crate::exec::parcel::Outbox;
use crate::exec::tally::Tally;
use crate::{Batch, Cause, Data, Key, Result, Timestamp, Window, WindowFn};

/// Past either bound all partials are sent early, which costs speed and never correctness.
const MOST_PARTIALS: usize = 1 << 19;
const MOST_WINDOWS: usize = 1 << 10;

struct Partials<K, A> {
    window: Window,
    table: HashMap<K, A>,
}

pub(super) struct Lift<K, V, C: CombineFn<V>> {
    combine: Arc<C>,
    windows: Arc<dyn WindowFn>,
    /// In order of time. There are few, as they span only the disorder of the input.
    open: Vec<Partials<K, C::Accumulator>>,
    /// An emptied table, whose size suits the next window.
    spare: HashMap<K, C::Accumulator>,
    watermark: Timestamp,
    keys: KeyEncoder,
    outbox: Outbox,
    tally: Tally,
    values: PhantomData<V>,
}

impl<K: Key, V: Data, C: CombineFn<V>> Lift<K, V, C> {
    pub fn new(assembly: &mut Assembly<'_>, combine: Arc<C>, windows: Arc<dyn WindowFn>) -> Self {
        Self {
            combine,
            windows,
            open: Vec::new(),
            spare: HashMap::default(),
            watermark: assembly.input_watermark(0),
            keys: KeyEncoder::default(),
            outbox: assembly.shuffle(0),
            tally: assembly.tally(),
            values: PhantomData,
        }
    }

    /// Sends the partials of the windows that end by `end`.
    fn flush(&mut self, end: Timestamp) -> Result<()> {
        let due = self.open.partition_point(|partials| partials.window.end <= end);
        let workers = self.outbox.workers;
        self.tally.guard(None, |_| {
            for Partials { window, mut table } in self.open.drain(..due) {
                let share = table.len() / workers * 9 / 8;
                let mut shares: Vec<_> = (0..workers).map(|_| Vec::with_capacity(share)).collect();
                let was_well_used = table.len() * 4 >= table.capacity();
                for entry in table.drain() {
                    shares[self.keys.owner(&entry.0, workers)?].push(entry);
                }
                for (to, entries) in shares.into_iter().enumerate().filter(|(_, s)| !s.is_empty()) {
                    let within = window.start;
                    self.outbox.send(to, Contribution::<K, V, _>::Partials { within, entries })?;
                }
                if was_well_used {
                    self.spare = table;
                }
            }
            Ok(())
        })
    }
}

/// The place in `open` of the window that holds `timestamp`, unless the watermark has passed it.
#[inline(never)]
fn find_or_open<K, A>(
    open: &mut Vec<Partials<K, A>>,
    spare: &mut HashMap<K, A>,
    windows: &dyn WindowFn,
    timestamp: Timestamp,
    watermark: Timestamp,
) -> Option<usize> {
    // The last window is cut short, and stands for all later times too.
    let timestamp = timestamp.min(Window::GLOBAL.max_timestamp());
    let place = open.partition_point(|partials| partials.window.end <= timestamp);
    if open.get(place).is_none_or(|partials| partials.window.start > timestamp) {
        let window = windows.assign(timestamp);
        if window.end <= watermark {
            return None;
        }
        open.insert(place, Partials { window, table: std::mem::take(spare) });
    }
    Some(place)
}

impl<K: Key, V: Data, C: CombineFn<V>> Receiver<(K, V)> for Lift<K, V, C> {
    fn push(&mut self, Batch { values, labels }: Batch<(K, V)>) -> Result<()> {
        let received = values.len() as u64;
        self.tally.guard(labels.origin.as_ref(), |tally| -> Result<(), Cause> {
            let mut stragglers = Vec::new();
            let mut place = 0;
            for (element, tag) in values.into_iter().zip(&labels.tags) {
                tally.record = tag.record;
                let timestamp = tag.timestamp;
                let holds =
                    |p: &Partials<K, _>| p.window.start <= timestamp && timestamp < p.window.end;
                if !self.open.get(place).is_some_and(holds) {
                    match find_or_open(
                        &mut self.open,
                        &mut self.spare,
                        &*self.windows,
                        timestamp,
                        self.watermark,
                    ) {
                        Some(found) => place = found,
                        None => {
                            stragglers.push(Straggler {
                                element,
                                timestamp,
                                trace: labels.provenance(*tag).trace(),
                            });
                            continue;
                        }
                    }
                }
                let (key, value) = element;
                let accumulator =
                    self.open[place].table.entry(key).or_insert_with(|| self.combine.create());
                self.combine.add(accumulator, value);
            }
            tally.counts.received += received;
            tally.counts.consumed += received - stragglers.len() as u64;

            let mut shares: Vec<Vec<_>> = (0..self.outbox.workers).map(|_| Vec::new()).collect();
            for straggler in stragglers {
                shares[self.keys.owner(&straggler.element.0, self.outbox.workers)?].push(straggler);
            }
            for (to, share) in shares.into_iter().enumerate().filter(|(_, s)| !s.is_empty()) {
                self.outbox.send(to, Contribution::<K, V, C::Accumulator>::Stragglers(share))?;
            }
            Ok(())
        })?;
        let partials: usize = self.open.iter().map(|partials| partials.table.len()).sum();
        if partials > MOST_PARTIALS || self.open.len() > MOST_WINDOWS {
            self.flush(Timestamp::MAX)?;
        }
        Ok(())
    }

    fn signal(&mut self, signal: &mut Signal<'_>) -> Result<()> {
        match signal {
            Signal::Watermark(watermark) => {
                self.watermark = self.watermark.max(*watermark);
                self.flush(self.watermark)?;
                self.outbox.announce(self.watermark);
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
