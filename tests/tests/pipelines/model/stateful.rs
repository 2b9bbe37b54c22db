//! Beam's stateful `ParDo`, running a [`Program`].

use std::collections::BTreeMap;

use tidemill::Pane;
use tidemill_tests::script::{Action, Operand, Output, Program, Strategy, Target};

use super::reference::{Clocks, Element, Operator, Window, expiry, has_expired, last_instant};

pub struct Stateful {
    strategy: Strategy,
    program: Program,
    cells: BTreeMap<(String, Window), Cell>,
}

#[derive(Default)]
struct Cell {
    counter: i64,
    timers: Vec<Timer>,
}

/// Within a domain, these sort in the order of firing.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Timer {
    on_processing_time: bool,
    time: i64,
    output_timestamp: i64,
    id: String,
}

/// One call of the function.
#[derive(Clone, Copy)]
struct Call<'a> {
    key: &'a str,
    window: Window,
    timestamp: i64,
    pane: Pane,
    value: Option<i64>,
    clocks: Clocks,
    strategy: &'a Strategy,
}

impl Stateful {
    pub fn new(strategy: &Strategy, program: &Program) -> Self {
        Self { strategy: strategy.clone(), program: program.clone(), cells: BTreeMap::new() }
    }
}

impl Operator for Stateful {
    fn take(&mut self, bundle: &[Element], clocks: Clocks, out: &mut Vec<Output>) -> Vec<u64> {
        for &Element { ref item, ref windows, pane } in bundle {
            let (key, timestamp, value) = (&item.key, item.timestamp, Some(item.value));
            for &window in windows {
                let cell = self.cells.entry((key.clone(), window)).or_default();
                let strategy = &self.strategy;
                let call = Call { key, window, timestamp, pane, value, clocks, strategy };
                call.run(&self.program.on_element, cell, out);
            }
        }
        vec![0; bundle.len()]
    }

    fn settle(&mut self, clocks: Clocks, out: &mut Vec<Output>) -> i64 {
        let (strategy, mut least) = (&self.strategy, clocks.watermark);
        self.cells.retain(|&(ref key, window), cell| {
            let (timestamp, pane) = (last_instant(window), Pane::UNKNOWN);
            let call = Call { key, window, timestamp, pane, value: None, clocks, strategy };
            let is_over = has_expired(window, strategy, clocks);
            let is_due = |timer: &&Timer| match timer.on_processing_time {
                true => clocks.processing > timer.time && !is_over,
                false => clocks.watermark > timer.time,
            };
            while let Some(timer) = cell.timers.iter().filter(is_due).min().cloned() {
                cell.timers.retain(|other| *other != timer);
                let call = Call { timestamp: timer.output_timestamp, ..call };
                call.run(&self.program.on_timer[&timer.id], cell, out);
            }
            // The clean-up is itself a timer, set for just after the expiry.
            let is_cleaned_up = clocks.watermark > expiry(window, strategy) + 1;
            if is_cleaned_up {
                call.run(&self.program.on_expiry, cell, out);
            } else {
                let holds = cell.timers.iter().map(|timer| timer.output_timestamp);
                least = holds.fold(least.min(last_instant(window)), i64::min);
            }
            !is_cleaned_up
        });
        least
    }
}

impl Call<'_> {
    fn run(self, actions: &[Action], cell: &mut Cell, out: &mut Vec<Output>) {
        let Self { key, window, timestamp, pane, clocks, .. } = self;
        for action in actions {
            match action {
                Action::Emit(operand) => {
                    let values = vec![match operand {
                        Operand::Number(number) => *number,
                        Operand::Value => self.value.unwrap(),
                        Operand::Counter => cell.counter,
                    }];
                    out.push(Output { key: key.to_owned(), window, values, timestamp, pane });
                }
                Action::Add(amount) => cell.counter += amount,
                Action::Clear(id) => cell.timers.retain(|timer| timer.id != *id),
                Action::Set(id, target) => {
                    let time = match *target {
                        Target::At(time) => time,
                        Target::AfterElement(delay) => timestamp + delay,
                        Target::AfterWatermark(delay) => {
                            (clocks.watermark + delay as i64).min(expiry(window, self.strategy))
                        }
                        Target::AfterClock(delay) => clocks.processing + delay as i64,
                    };
                    let on_processing_time = matches!(target, Target::AfterClock(_));
                    let output_timestamp = if on_processing_time { timestamp } else { time };
                    let id = id.clone();
                    cell.timers.retain(|timer| timer.id != id);
                    cell.timers.push(Timer { on_processing_time, time, output_timestamp, id });
                }
            }
        }
    }
}
