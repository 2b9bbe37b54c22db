//! Beam's `GroupByKey`, with every key and window visited at every step.
//!
//! Beam also holds the output watermark at a window's expiry and at its pending timers. Those
//! are never behind the input watermark, so nothing can tell that they are left out here.

use std::collections::{BTreeMap, BTreeSet};

use tidemill::{Pane, PaneBehavior, TimestampCombiner, Timing};
use tidemill_tests::script::{Item, Output, Strategy};

use super::reference::{Clocks, Element, Operator, Window, has_expired, last_instant};
use super::trigger::{Node, Timers, View};

pub struct Grouping {
    strategy: Strategy,
    merges: bool,
    sums: bool,
    keys: BTreeMap<String, KeyState>,
}

struct KeyState {
    output_watermark: i64,
    windows: BTreeMap<Window, WindowState>,
}

#[derive(Clone)]
struct WindowState {
    values: Vec<i64>,
    is_fresh: bool,
    trigger: Node,
    timers: Timers,
    hold: Option<i64>,
    panes: Vec<Timing>,
}

/// One key's turn, during which the clocks and its output watermark stand still.
struct Turn<'a> {
    strategy: &'a Strategy,
    merges: bool,
    sums: bool,
    key: &'a str,
    clocks: Clocks,
    output_watermark: i64,
}

impl Grouping {
    pub fn new(strategy: &Strategy, merges: bool, sums: bool) -> Self {
        Self { strategy: strategy.clone(), merges, sums, keys: BTreeMap::new() }
    }

    fn turns(&mut self, clocks: Clocks) -> impl Iterator<Item = (Turn<'_>, &mut KeyState)> {
        let (strategy, merges, sums) = (&self.strategy, self.merges, self.sums);
        self.keys.iter_mut().map(move |(key, state)| {
            let output_watermark = state.output_watermark;
            (Turn { strategy, merges, sums, key, clocks, output_watermark }, state)
        })
    }
}

impl Operator for Grouping {
    fn take(&mut self, bundle: &[Element], clocks: Clocks, out: &mut Vec<Output>) -> Vec<u64> {
        for Element { item, .. } in bundle {
            let blank = KeyState { output_watermark: clocks.watermark, windows: BTreeMap::new() };
            self.keys.entry(item.key.clone()).or_insert(blank);
        }
        let mut closed = vec![0; bundle.len()];
        for (turn, KeyState { windows, .. }) in self.turns(clocks) {
            let own = || bundle.iter().enumerate().filter(|(_, it)| it.item.key == turn.key);
            let homes = turn.merge(windows, own().flat_map(|(_, it)| it.windows.clone()).collect());
            let mut touched = BTreeSet::new();
            for (index, element) in own() {
                for window in element.windows.iter().map(|it| *homes.get(it).unwrap_or(it)) {
                    let state = windows.entry(window).or_insert_with(|| turn.blank());
                    if state.trigger.is_finished {
                        closed[index] += 1;
                    } else {
                        turn.add(window, state, &element.item);
                        touched.insert(window);
                    }
                }
            }
            for window in touched {
                out.extend(turn.fire_if_ready(window, windows.get_mut(&window).unwrap()));
            }
        }
        closed
    }

    fn settle(&mut self, clocks: Clocks, out: &mut Vec<Output>) -> i64 {
        let mut least = clocks.watermark;
        for (turn, key) in self.turns(clocks) {
            for (&window, state) in &mut key.windows {
                out.extend(turn.wake(window, state));
            }
            key.windows.retain(|&window, _| !has_expired(window, turn.strategy, clocks));
            let holds = key.windows.values().filter_map(|state| state.hold);
            key.output_watermark = key.output_watermark.max(holds.fold(clocks.watermark, i64::min));
            least = least.min(key.output_watermark);
        }
        least
    }
}

impl Turn<'_> {
    fn blank(&self) -> WindowState {
        WindowState {
            values: vec![],
            is_fresh: false,
            trigger: Node::new(&self.strategy.trigger),
            timers: Timers::default(),
            hold: None,
            panes: vec![],
        }
    }

    fn view(&self, window: Window) -> View {
        let is_past = self.clocks.watermark > last_instant(window);
        View { clocks: self.clocks, is_past, can_merge: self.merges }
    }

    /// Merges the `new` windows with the live ones, and says where each has gone.
    fn merge(
        &self,
        windows: &mut BTreeMap<Window, WindowState>,
        mut new: BTreeSet<Window>,
    ) -> BTreeMap<Window, Window> {
        let live = windows.iter().filter(|(_, state)| !state.trigger.is_finished);
        let live: Vec<Window> = live.map(|(window, _)| *window).collect();
        new.extend(&live);
        let mut spans: Vec<(Window, Vec<Window>)> = Vec::new();
        for (start, end) in new.into_iter().filter(|_| self.merges) {
            match spans.last_mut() {
                Some((span, parts)) if start < span.1 => {
                    span.1 = span.1.max(end);
                    parts.push((start, end));
                }
                _ => spans.push(((start, end), vec![(start, end)])),
            }
        }
        let mut homes = BTreeMap::new();
        for (span, parts) in spans.into_iter().filter(|(_, parts)| parts.len() > 1) {
            homes.extend(parts.iter().map(|&part| (part, span)));
            let own = windows.get(&span).filter(|_| live.contains(&span));
            let mut merged = own.cloned().unwrap_or_else(|| self.blank());
            let sources = parts.iter().filter(|part| live.contains(part));
            let sources: Vec<_> = sources.map(|part| windows.remove(part).unwrap()).collect();
            // A finished window turns away new elements, but not the contents of live windows.
            if sources.is_empty() && windows.contains_key(&span) {
                continue;
            }
            merged.values = sources.iter().flat_map(|source| source.values.clone()).collect();
            merged.is_fresh = sources.iter().any(|source| source.is_fresh);
            merged.hold = match self.strategy.timestamps {
                TimestampCombiner::EndOfWindow => self.proposed_hold(span, last_instant(span)),
                _ => self.combined_hold(sources.iter().filter_map(|source| source.hold)),
            };
            let triggers: Vec<_> = sources.iter().map(|source| &source.trigger).collect();
            merged.trigger.merge(&triggers, self.view(span), &mut merged.timers);
            merged.hold.take_if(|_| merged.trigger.is_finished);
            windows.insert(span, merged);
        }
        homes
    }

    fn proposed_hold(&self, window: Window, timestamp: i64) -> Option<i64> {
        let hold = match self.strategy.timestamps {
            TimestampCombiner::EndOfWindow => last_instant(window),
            _ => timestamp,
        };
        (hold >= self.output_watermark && !self.view(window).is_past).then_some(hold)
    }

    fn combined_hold(&self, holds: impl Iterator<Item = i64>) -> Option<i64> {
        match self.strategy.timestamps {
            TimestampCombiner::Latest => holds.max(),
            _ => holds.min(),
        }
    }

    fn add(&self, window: Window, state: &mut WindowState, item: &Item) {
        let proposed = self.proposed_hold(window, item.timestamp);
        state.hold = self.combined_hold(state.hold.into_iter().chain(proposed));
        state.is_fresh = true;
        state.values.push(item.value);
        state.trigger.element(self.view(window), &mut state.timers);
    }

    fn wake(&self, window: Window, state: &mut WindowState) -> Option<Output> {
        if state.trigger.is_finished {
            return None;
        }
        if has_expired(window, self.strategy, self.clocks) {
            return self.pane(window, state, true);
        }
        let Timers { at_end_of_window, processing, synchronized } = &mut state.timers;
        let is_due = (self.view(window).is_past && std::mem::take(at_end_of_window))
            | (processing.extract_if(..self.clocks.processing, |_| true).count() > 0)
            | (synchronized.extract_if(..self.clocks.synchronized, |_| true).count() > 0);
        if is_due { self.fire_if_ready(window, state) } else { None }
    }

    fn fire_if_ready(&self, window: Window, state: &mut WindowState) -> Option<Output> {
        if !state.trigger.is_ready(self.view(window)) {
            return None;
        }
        state.trigger.fire(self.view(window));
        self.pane(window, state, state.trigger.is_finished)
    }

    fn pane(&self, window: Window, state: &mut WindowState, is_last: bool) -> Option<Output> {
        let max = last_instant(window);
        let nonspeculative = state.panes.iter().filter(|&&timing| timing != Timing::Early).count();
        let timing = if self.output_watermark > max || nonspeculative > 0 {
            Timing::Late
        } else if self.clocks.watermark <= max {
            Timing::Early
        } else {
            Timing::OnTime
        };
        let is_emitted = std::mem::take(&mut state.is_fresh)
            || (timing == Timing::OnTime && self.strategy.on_time == PaneBehavior::FireAlways)
            || (is_last && self.strategy.closing == PaneBehavior::FireAlways);
        let timestamp = state.hold.take().unwrap_or(max).min(max);
        let mut values = state.values.clone();
        values.sort();
        if !self.strategy.accumulates {
            state.values.clear();
        }
        if !is_emitted {
            return None;
        }
        let pane = Pane {
            timing,
            index: state.panes.len() as u32,
            nonspeculative_index: (timing != Timing::Early).then_some(nonspeculative as u32),
            is_last,
            is_partial: false,
        };
        state.panes.push(timing);
        let values = if self.sums { vec![values.iter().sum()] } else { values };
        Some(Output { key: self.key.to_owned(), window, values, timestamp, pane })
    }
}
