//! Seeded pipelines and input. Times are small, so that elements, watermarks and the edges of
//! windows often coincide.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tidemill::{PaneBehavior, TimestampCombiner};
use tidemill_tests::script::{
    Action, Event, Item, Mode, Operand, Operation, Program, Shift, Stage, Strategy, Target,
    Trigger, Windows,
};

use super::reference::MAX;

pub struct Dice(StdRng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    pub fn mode(&mut self) -> Mode {
        self.pick(&[Mode::Workers(1), Mode::Workers(2), Mode::Workers(3), Mode::Restoring])
    }

    /// Any grouping at all.
    pub fn grouping(&mut self) -> Vec<Stage> {
        vec![Stage { strategy: Some(self.strategy()), operation: self.grouping_operation() }]
    }

    /// A grouping of sessions, whose merges have the most rules.
    pub fn sessions(&mut self) -> Vec<Stage> {
        let (windows, lateness) = (Windows::Sessions(self.up_to(12)), self.pick(&[0, 8, 40, 40]));
        let mut strategy = Strategy { windows, lateness, ..self.strategy() };
        if self.one_in(3) {
            // Only a count that takes several bundles to reach is still pending in a merge.
            strategy.trigger = Trigger::Repeatedly(Box::new(Trigger::Count(2 + self.up_to(4))));
        }
        vec![Stage { strategy: Some(strategy), operation: self.grouping_operation() }]
    }

    /// A combine that is lifted before the shuffle. With no lateness it also fires from tables.
    pub fn lifted_combine(&mut self) -> Vec<Stage> {
        let (trigger, timestamps) = (self.watermark_trigger(), TimestampCombiner::EndOfWindow);
        let strategy = Strategy { trigger, timestamps, ..self.strategy() };
        vec![Stage { strategy: Some(strategy), operation: Operation::Sum }]
    }

    /// A stateful function, alone or after a combine.
    pub fn stateful(&mut self) -> Vec<Stage> {
        if !self.one_in(4) {
            return self.stateful_alone(true);
        }
        // Processing-time timers of its own would race with the combine's.
        let combine = Stage { strategy: Some(self.strategy()), operation: Operation::Sum };
        vec![combine, Stage { strategy: None, operation: Operation::Stateful(self.program(false)) }]
    }

    fn stateful_alone(&mut self, uses_clock: bool) -> Vec<Stage> {
        let mut strategy = self.strategy();
        while let Windows::Sessions(_) = strategy.windows {
            strategy.windows = self.windows();
        }
        let operation = Operation::Stateful(self.program(uses_clock));
        vec![Stage { strategy: Some(strategy), operation }]
    }

    /// A stage and then a grouping, in which the bundling between them cannot show. Either each
    /// window gets one pane at a time, or it fires only once, on time.
    pub fn two_stages(&mut self) -> Vec<Stage> {
        let mut stages = match self.up_to(4) {
            1 | 2 => self.grouping(),
            3 => self.lifted_combine(),
            // A processing-time timer can place a hold behind the watermark. The model leaves it
            // to the runner whether that holds, and here it depends on the worker's other keys.
            _ => self.stateful_alone(false),
        };
        let is_stateful = matches!(stages[0].operation, Operation::Stateful(_));
        let strategy = (is_stateful || self.one_in(2)).then(|| {
            stages[0].strategy.as_mut().unwrap().lateness = 0;
            Strategy { trigger: self.watermark_trigger(), lateness: 0, ..self.strategy() }
        });
        stages.push(Stage { strategy, operation: self.grouping_operation() });
        stages
    }

    /// Input around a rising watermark, a good part of it behind, and then the end.
    pub fn events(&mut self) -> Vec<Event> {
        let (keys, spread) = (self.pick(&[1, 1, 2, 5]), self.pick(&[4, 10, 25]));
        let mut watermark = self.0.random_range(-50..20);
        let mut events = Vec::from_iter(self.one_in(2).then_some(Event::Watermark(watermark)));
        for _ in 0..4 + self.up_to(16) {
            events.push(match self.up_to(10) {
                1..=5 => Event::Input(self.several(1, 5, |dice| Item {
                    key: format!("k{}", dice.up_to(keys)),
                    value: dice.up_to(999) as i64,
                    timestamp: watermark + dice.0.random_range(-spread..=spread),
                })),
                6..=8 => {
                    let stride = self.pick(&[2, 6, 6, 25]);
                    watermark += self.0.random_range(0..=stride);
                    Event::Watermark(watermark)
                }
                _ => Event::Clock(self.up_to(6)),
            });
        }
        events.push(Event::Watermark(MAX));
        events
    }

    fn grouping_operation(&mut self) -> Operation {
        self.pick(&[Operation::Group, Operation::Sum])
    }

    fn strategy(&mut self) -> Strategy {
        use TimestampCombiner::{Earliest, EndOfWindow, Latest};
        let behaviors = [PaneBehavior::FireAlways, PaneBehavior::FireIfNonEmpty];
        Strategy {
            windows: self.windows(),
            trigger: self.trigger(3),
            accumulates: self.one_in(2),
            lateness: self.pick(&[0, 0, 0, 1, 7, 30]),
            timestamps: self.pick(&[EndOfWindow, Earliest, Latest]),
            on_time: self.pick(&behaviors),
            closing: self.pick(&behaviors),
        }
    }

    fn windows(&mut self) -> Windows {
        let (size, period) = (self.up_to(16), self.up_to(9));
        match self.up_to(10) {
            1 => Windows::Global,
            2..=4 => Windows::Fixed(size, self.up_to(size) - 1),
            5..=8 => Windows::Sliding(size, period, self.up_to(period) - 1),
            _ => Windows::Sessions(size),
        }
    }

    /// A trigger that first fires when the watermark passes the window.
    fn watermark_trigger(&mut self) -> Trigger {
        match self.up_to(5) {
            1 | 2 => Trigger::Default,
            3 => Trigger::Watermark(None, None),
            4 => Trigger::Watermark(None, Some(Box::new(self.once(1)))),
            _ => Trigger::Repeatedly(Box::new(self.watermark_trigger())),
        }
    }

    /// Any tree that Beam's Java constructors take.
    fn trigger(&mut self, depth: u32) -> Trigger {
        let below = depth.saturating_sub(1);
        match self.up_to(if depth == 0 { 4 } else { 14 }) {
            1 => self.pick(&[Trigger::Default, Trigger::Default, Trigger::Always]),
            2..=4 => self.once(below),
            5..=7 => {
                let mut phase = || (!self.one_in(4)).then(|| Box::new(self.once(below)));
                Trigger::Watermark(phase(), phase())
            }
            8..=10 => Trigger::Repeatedly(Box::new(self.trigger(below))),
            11 | 12 => Trigger::Each(self.several(2, 3, |dice| dice.trigger(below))),
            _ => Trigger::OrFinally(Box::new(self.trigger(below)), Box::new(self.once(below))),
        }
    }

    /// A trigger that fires at most once.
    fn once(&mut self, depth: u32) -> Trigger {
        match self.up_to(if depth == 0 { 10 } else { 14 }) {
            1..=4 => Trigger::Count(self.up_to(4)),
            5..=7 => Trigger::ProcessingTime(self.several(0, 2, |dice| match dice.up_to(6) {
                period @ 2..=3 => Shift::Align(2 * period, dice.up_to(period)),
                delay => Shift::Delay(delay),
            })),
            8 | 9 => Trigger::Watermark(None, None),
            10 => self.pick(&[Trigger::Never, Trigger::Synchronized]),
            11 | 12 => Trigger::Any(self.several(2, 2, |dice| dice.once(depth - 1))),
            _ => Trigger::All(self.several(2, 2, |dice| dice.once(depth - 1))),
        }
    }

    /// A timer sets only those after it, so every chain ends.
    fn program(&mut self, uses_clock: bool) -> Program {
        const TIMERS: [&str; 3] = ["a", "b", "c"];
        let on_clock = (uses_clock && self.one_in(2)).then(|| self.pick(&TIMERS));
        let mut actions = |settable: &[&str], operands: &[Operand]| {
            self.several(1, 4, |dice| match dice.up_to(if settable.is_empty() { 4 } else { 8 }) {
                1 | 2 => Action::Emit(dice.pick(operands)),
                3 => Action::Add(dice.up_to(9) as i64),
                4 => Action::Clear(dice.pick(&TIMERS).to_owned()),
                _ => {
                    let (id, delay) = (dice.pick(settable), dice.up_to(8) - 1);
                    let target = match dice.one_in(2) {
                        _ if on_clock == Some(id) => Target::AfterClock(delay),
                        true => Target::AfterWatermark(delay),
                        false => Target::AfterElement(0),
                    };
                    Action::Set(id.to_owned(), target)
                }
            })
        };
        let on_timer = (1..).zip(TIMERS).map(|(next, id)| {
            let operands = [Operand::Counter, Operand::Number(-(next as i64))];
            (id.to_owned(), actions(&TIMERS[next..], &operands))
        });
        Program {
            on_timer: on_timer.collect(),
            on_element: actions(&TIMERS, &[Operand::Counter, Operand::Value]),
            on_expiry: vec![Action::Emit(Operand::Counter)],
        }
    }

    /// A number from 1 to `most`.
    fn up_to(&mut self, most: u64) -> u64 {
        self.0.random_range(1..=most)
    }

    fn one_in(&mut self, chances: u64) -> bool {
        self.up_to(chances) == 1
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.0).unwrap().clone()
    }

    fn several<T>(&mut self, least: u64, most: u64, make: impl Fn(&mut Self) -> T) -> Vec<T> {
        (0..self.0.random_range(least..=most)).map(|_| make(self)).collect()
    }
}
