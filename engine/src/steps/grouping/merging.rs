//! How a bundle's new windows merge with a key's live ones.

use super::cells::{Cell, Cells};
use super::panes::{Rules, WindowState};
use super::reducer::Reducer;
use crate::windowing::trigger::machine::TriggerState;
use crate::{
    Layout, Merge, Timestamp, TimestampCombiner, Trigger, Window, WindowFn, WindowingStrategy,
};

/// Merges windows. Its vectors are only scratch space.
#[derive(Default)]
pub(super) struct Merger {
    /// Whether a session that the watermark has not reached has no state that a merge would change.
    may_stretch: bool,
    candidates: Vec<Window>,
    merges: Vec<Merge>,
    sources: Vec<TriggerState>,
    renamed: Vec<(Window, Window)>,
}

impl Merger {
    pub fn new(strategy: &WindowingStrategy) -> Self {
        let may_stretch = strategy.windows().layout() == Layout::MergingOverlaps
            && strategy.root_trigger() == Trigger::default()
            && strategy.timestamps() == TimestampCombiner::EndOfWindow;
        Self { may_stretch, ..Self::default() }
    }

    /// Merges the `arriving` windows with one another and with the key's live ones, and rewrites
    /// each to the window that it ends up in. `retire` is told of each cell that goes.
    #[inline]
    pub fn merge<V, R: Reducer<V>>(
        &mut self,
        cells: &mut Cells<R::Buffer>,
        arriving: &mut [(Window, u32)],
        (windows, rules, reducer): (&dyn WindowFn, &Rules, &R),
        retire: impl FnMut(Option<Timestamp>, Option<u64>),
    ) {
        if !(self.may_stretch && stretch(cells, arriving, rules.input_watermark)) {
            self.merge_by_rule(cells, arriving, (windows, rules, reducer), retire);
        }
    }

    #[inline(never)]
    fn merge_by_rule<V, R: Reducer<V>>(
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
                let is_live =
                    cells.get_mut(part).is_some_and(|cell| !cell.state.trigger.is_closed());
                let Some(mut cell) = is_live.then(|| cells.remove(part)).flatten() else {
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
            // What is still there under that name has finished. It gives way only to live windows;
            // new ones alone that add up to it are too late.
            if let Some(closed) = merged.as_ref().and_then(|_| cells.remove(into)) {
                retire(closed.counted_hold, closed.stored_as);
            }
            cells.get_or_insert(into, || match merged {
                Some(cell) => Cell { state, is_changed: true, ..cell },
                None => Cell::new(state, reducer.create()),
            });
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
                let later = cells.ending_after(window.start).filter(is_live);
                let live = later.map(|cell| cell.state.window);
                self.candidates.extend(live.take_while(|live| live.start < window.end));
            }
        } else {
            self.candidates.extend(cells.iter().filter(is_live).map(|cell| cell.state.window));
        }
        self.candidates.sort_unstable();
        self.candidates.dedup();
    }
}

/// The usual case: a bundle's windows run together, and join at most one of the key's open
/// sessions, which then only grows where it stands. Says whether it was so.
#[inline]
fn stretch<B>(cells: &mut Cells<B>, arriving: &mut [(Window, u32)], watermark: Timestamp) -> bool {
    let join = |a: Window, b: Window| {
        (a.start < b.end && b.start < a.end)
            .then(|| Window { start: a.start.min(b.start), end: a.end.max(b.end) })
    };
    let Some(((first, _), rest)) = arriving.split_first() else { return true };
    let joined = rest.iter().try_fold(*first, |span, (window, _)| join(span, *window));
    let Some((mut span, listed)) = joined.filter(|span| span.end > watermark).zip(cells.listed())
    else {
        return false;
    };
    let later = listed.iter().rev().take_while(|cell| cell.state.window.end > span.start).count();
    let place = listed.len() - later;
    if let [cell, after @ ..] = &mut listed[place..] {
        let is_alone = after.first().is_none_or(|next| next.state.window.start >= span.end);
        if !is_alone || cell.state.window.end <= watermark {
            return false;
        }
        if let Some(grown) = join(span, cell.state.window) {
            (cell.state.window, span) = (grown, grown);
        }
    }
    arriving.iter_mut().for_each(|(window, _)| *window = span);
    true
}
