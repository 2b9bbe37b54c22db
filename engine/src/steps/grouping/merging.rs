//! One key's windows, and how a bundle's new windows merge with them.

use std::collections::VecDeque;

use super::panes::{Rules, WindowState};
use super::reducer::Reducer;
use crate::windowing::trigger::machine::TriggerState;
use crate::{Layout, Merge, Timestamp, Window, WindowFn};

/// One window of one key.
pub(super) struct Cell<B> {
    pub state: WindowState,
    pub buffer: B,
    /// The hold that the operator has on record for it.
    pub counted_hold: Option<Timestamp>,
    /// The number that the last checkpoint holds it under, if any. A session keeps its number
    /// while it grows, so that its values are not written again.
    pub stored_as: Option<u64>,
    /// How many of the buffer's values that checkpoint holds.
    pub stored_values: usize,
    pub is_changed: bool,
}

impl<B> Cell<B> {
    /// Reads fields that lie far apart, to bring the cell into the cache.
    #[inline]
    pub fn warm(&self) {
        let WindowState { window, trigger, .. } = &self.state;
        std::hint::black_box((
            window.end,
            trigger.alarms.len(),
            self.counted_hold.is_some(),
            self.is_changed,
        ));
    }

    pub fn new(state: WindowState, buffer: B) -> Self {
        Self {
            state,
            buffer,
            counted_hold: None,
            stored_as: None,
            stored_values: 0,
            is_changed: true,
        }
    }
}

/// Sorted by end and then start, so that the windows which the watermark has passed come first.
pub(super) struct Cells<B>(pub VecDeque<Cell<B>>);

impl<B> Cells<B> {
    #[inline]
    pub fn find(&self, window: Window) -> Result<usize, usize> {
        self.0.binary_search_by_key(&(window.end, window.start), |cell| {
            (cell.state.window.end, cell.state.window.start)
        })
    }

    /// The place of the first window that ends after `time`.
    #[inline]
    pub fn first_ending_after(&self, time: Timestamp) -> usize {
        self.0.partition_point(|cell| cell.state.window.end <= time)
    }

    #[inline]
    pub fn insert(&mut self, place: usize, cell: Cell<B>) {
        // Most keys have one window, and a queue would start with room for four.
        if self.0.capacity() == 0 {
            self.0.reserve_exact(1);
        }
        self.0.insert(place, cell);
    }
}

/// Merges windows. Its vectors are only scratch space.
#[derive(Default)]
pub(super) struct Merger {
    candidates: Vec<Window>,
    merges: Vec<Merge>,
    sources: Vec<TriggerState>,
    renamed: Vec<(Window, Window)>,
}

impl Merger {
    /// Merges the `arriving` windows with one another and with the key's live ones, and rewrites
    /// each to the window that it ends up in. `retire` is told of each cell that goes.
    pub fn merge<V, R: Reducer<V>>(
        &mut self,
        cells: &mut Cells<R::Buffer>,
        arriving: &mut [(Window, u32)],
        (windows, rules, reducer): (&dyn WindowFn, &Rules, &R),
        mut retire: impl FnMut(Option<Timestamp>, Option<u64>),
    ) {
        self.gather(cells, arriving, windows.layout());
        if self.candidates.len() < 2 {
            return;
        }
        windows.merge(&self.candidates, &mut self.merges);
        self.renamed.clear();
        for Merge { parts, into } in self.merges.drain(..) {
            let mut merged: Option<Cell<R::Buffer>> = None;
            let mut state = WindowState::new(into);
            self.sources.clear();
            let also = (!parts.contains(&into)).then_some(into);
            for part in parts.into_iter().chain(also) {
                self.renamed.push((part, into));
                let is_live = |place: &usize| !cells.0[*place].state.trigger.is_closed();
                let Some(mut cell) =
                    cells.find(part).ok().filter(is_live).and_then(|place| cells.0.remove(place))
                else {
                    continue;
                };
                self.sources.push(
                    state.absorb(std::mem::replace(&mut cell.state, WindowState::new(into)), rules),
                );
                match &mut merged {
                    None => merged = Some(cell),
                    Some(first) => {
                        retire(cell.counted_hold, cell.stored_as);
                        reducer.merge(&mut first.buffer, cell.buffer);
                        first.stored_values = 0;
                    }
                }
            }
            rules.trigger.merge(&mut state.trigger, &self.sources, rules.now(into));
            match (cells.find(into), merged) {
                // The result is exactly a window that has finished, so its elements are too late.
                (Ok(_), None) => {}
                (Ok(place), Some(cell)) => {
                    let closed = std::mem::replace(
                        &mut cells.0[place],
                        Cell { state, is_changed: true, ..cell },
                    );
                    retire(closed.counted_hold, closed.stored_as);
                }
                (Err(place), Some(cell)) => {
                    cells.insert(place, Cell { state, is_changed: true, ..cell })
                }
                (Err(place), None) => cells.insert(place, Cell::new(state, reducer.create())),
            }
        }
        self.renamed.sort_unstable();
        for (window, _) in arriving {
            if let Ok(found) = self.renamed.binary_search_by_key(window, |(part, _)| *part) {
                *window = self.renamed[found].1;
            }
        }
    }

    /// Lists the arriving windows and the live ones that could merge with them.
    fn gather<B>(&mut self, cells: &Cells<B>, arriving: &[(Window, u32)], layout: Layout) {
        self.candidates.clear();
        self.candidates.extend(arriving.iter().map(|(window, _)| *window));
        let is_live = |cell: &&Cell<B>| !cell.state.trigger.is_closed();
        if layout == Layout::MergingOverlaps {
            // Live windows do not overlap one another, so their starts rise with their ends.
            for (window, _) in arriving {
                let later = cells.0.range(cells.first_ending_after(window.start)..).filter(is_live);
                let live = later.map(|cell| cell.state.window);
                self.candidates.extend(live.take_while(|live| live.start < window.end));
            }
        } else {
            self.candidates.extend(cells.0.iter().filter(is_live).map(|cell| cell.state.window));
        }
        self.candidates.sort_unstable();
        self.candidates.dedup();
    }
}
