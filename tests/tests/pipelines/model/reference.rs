//! A whole pipeline of the plain model: its clocks, its windows, and one stage after another.

use tidemill::Pane;
use tidemill_tests::script::{Event, Item, Missed, Operation, Output, Stage, Strategy, Windows};

use super::grouping::Grouping;
use super::stateful::Stateful;
use super::trigger::continuation;

pub const MIN: i64 = -9_223_372_036_854_775;
pub const MAX: i64 = 9_223_372_036_854_775;
/// The global window's last instant.
const GLOBAL_MAX: i64 = 9_223_371_950_454_775;

/// A window's start and end.
pub type Window = (i64, i64);

/// A stage's view of time.
#[derive(Clone, Copy)]
pub struct Clocks {
    pub watermark: i64,
    pub processing: i64,
    /// Processing time, held back until the stages before have dealt with all that came earlier.
    pub synchronized: i64,
}

/// An element, with all of its windows.
pub struct Element {
    pub item: Item,
    pub windows: Vec<Window>,
    pub pane: Pane,
}

/// What the two kinds of stage have in common.
pub trait Operator {
    /// Takes one bundle, none of whose windows has expired, and gives for each element how many
    /// of its windows were closed.
    fn take(&mut self, bundle: &[Element], clocks: Clocks, out: &mut Vec<Output>) -> Vec<u64>;

    /// Runs the timers that are due, and then gives the least of the watermark and all holds.
    fn settle(&mut self, clocks: Clocks, out: &mut Vec<Output>) -> i64;
}

pub struct Reference {
    steps: Vec<Step>,
    watermark: i64,
    processing: i64,
}

struct Step {
    strategy: Strategy,
    assigns: bool,
    /// Whether an element in several windows counts as that many elements.
    splits: bool,
    operator: Box<dyn Operator>,
    clocks: Clocks,
    missed: Missed,
}

impl Reference {
    pub fn new(stages: &[Stage]) -> Self {
        let mut inherited: Option<Strategy> = None;
        let steps = stages.iter().map(|Stage { strategy: own, operation }| {
            let mut strategy = own.clone().or(inherited.clone()).unwrap();
            strategy.lateness = strategy.lateness.max(inherited.take().map_or(0, |it| it.lateness));
            let (assigns, mut next) = (own.is_some(), strategy.clone());
            let operator: Box<dyn Operator> = match operation {
                Operation::Stateful(program) => Box::new(Stateful::new(&strategy, program)),
                Operation::Group | Operation::Sum => {
                    next.trigger = continuation(&strategy.trigger);
                    let merges = assigns && matches!(strategy.windows, Windows::Sessions(_));
                    Box::new(Grouping::new(&strategy, merges, matches!(operation, Operation::Sum)))
                }
            };
            inherited = Some(next);
            let clocks = Clocks { watermark: MIN, processing: 0, synchronized: 0 };
            let splits = matches!(operation, Operation::Stateful(_));
            Step { strategy, assigns, splits, operator, clocks, missed: Missed::default() }
        });
        Self { steps: steps.collect(), watermark: MIN, processing: 0 }
    }

    /// What each stage emits for `event`. Its output is one bundle for the next stage, which gets
    /// that before its watermark.
    pub fn play(&mut self, event: &Event) -> Vec<Vec<Output>> {
        let mut bundle = Vec::new();
        match event {
            Event::Input(items) => bundle.extend(items.iter().cloned().map(|item| Element {
                item,
                windows: vec![],
                pane: Pane::UNKNOWN,
            })),
            Event::Watermark(time) => self.watermark = *time,
            Event::Clock(by) => self.processing += *by as i64,
        }
        let (mut watermark, mut outputs) = (self.watermark, Vec::new());
        for step in &mut self.steps {
            let mut out = Vec::new();
            step.clocks.processing = self.processing;
            if !bundle.is_empty() {
                step.take(bundle, &mut out);
            }
            step.clocks.synchronized = self.processing;
            step.clocks.watermark = step.clocks.watermark.max(watermark);
            watermark = step.operator.settle(step.clocks, &mut out);
            bundle = out.iter().flat_map(elements).collect();
            outputs.push(out);
        }
        outputs
    }

    pub fn missed(&self, index: usize) -> Missed {
        self.steps[index].missed
    }
}

impl Step {
    fn take(&mut self, mut bundle: Vec<Element>, out: &mut Vec<Output>) {
        let mut expired = Vec::new();
        for Element { item, windows, .. } in &mut bundle {
            if self.assigns {
                *windows = assign(self.strategy.windows, item.timestamp);
            }
            let gone = windows.extract_if(.., |it| has_expired(*it, &self.strategy, self.clocks));
            expired.push(gone.count() as u64);
        }
        let closed = self.operator.take(&bundle, self.clocks, out);
        self.operator.settle(self.clocks, out);
        for (expired, closed) in expired.into_iter().zip(closed) {
            self.missed.expired += expired;
            self.missed.closed += closed;
            self.missed.late += if self.splits { expired } else { (expired + closed).min(1) };
        }
    }
}

fn elements(output: &Output) -> impl Iterator<Item = Element> {
    output.values.iter().map(|&value| Element {
        item: Item { key: output.key.clone(), value, timestamp: output.timestamp },
        windows: vec![output.window],
        pane: output.pane,
    })
}

fn assign(windows: Windows, time: i64) -> Vec<Window> {
    let from = |start: i64, size: u64| (start.max(MIN), (start + size as i64).min(GLOBAL_MAX + 1));
    match windows {
        Windows::Global => vec![(MIN, GLOBAL_MAX + 1)],
        Windows::Fixed(size, offset) => assign(Windows::Sliding(size, size, offset), time),
        Windows::Sliding(size, period, offset) => (time - size as i64 + 1..=time)
            .filter(|start| (start - offset as i64) % period as i64 == 0)
            .map(|start| from(start, size))
            .collect(),
        Windows::Sessions(gap) => vec![from(time, gap)],
    }
}

pub fn last_instant((_, end): Window) -> i64 {
    end - 1
}

pub fn expiry(window: Window, strategy: &Strategy) -> i64 {
    (last_instant(window) + strategy.lateness as i64).min(GLOBAL_MAX)
}

pub fn has_expired(window: Window, strategy: &Strategy, clocks: Clocks) -> bool {
    clocks.watermark > expiry(window, strategy)
}
