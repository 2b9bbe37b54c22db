//! Takes a case's steps on the engine.

use super::case::{Case, Selection, Step};
use super::patterns::{Fields, compare, compare_in_order, describe, matches, records};
use crate::script::{Mode, Operation, Run};

/// Runs `case`, and says at which step it first went wrong.
pub(super) fn run(case: &Case, mode: Mode) -> Result<(), String> {
    let run = Run::start(std::slice::from_ref(&case.stage), mode);
    let mut checker = Checker { case, run, emitted: Vec::new(), listed: 0, is_owed: false };
    for (place, step) in &case.steps {
        checker.take(step).map_err(|problem| format!("step {place}: {problem}"))?;
    }
    checker.check_nothing_is_owed().map_err(|problem| format!("at the end: {problem}"))
}

struct Checker<'a> {
    case: &'a Case,
    run: Run,
    /// The output of each event so far.
    emitted: Vec<Vec<Fields>>,
    /// How many of those events came before the last `panes` step.
    listed: usize,
    /// Whether the last event's output has yet to be listed by an `expect` step.
    is_owed: bool,
}

impl Checker<'_> {
    fn take(&mut self, step: &Step) -> Result<(), String> {
        match step {
            Step::Play(event) => {
                self.check_nothing_is_owed()?;
                let is_group = matches!(self.case.stage.operation, Operation::Group);
                let outputs = self.run.play(event).concat();
                self.emitted.push(outputs.iter().map(|it| describe(it, is_group)).collect());
                self.is_owed = !self.case.is_scenario;
                Ok(())
            }
            Step::Expect(panes) => self.expect(panes),
            Step::Panes(panes) => {
                let since = std::mem::replace(&mut self.listed, self.emitted.len());
                compare_in_order(panes, &self.emitted[since..])
            }
            Step::Select(Selection { filter, records: listed }) => {
                let all = self.emitted.iter().flatten().flat_map(records);
                let is_selected = |it: &Fields| filter.iter().all(|filter| matches(filter, it));
                compare(listed, &all.filter(is_selected).collect::<Vec<_>>())
            }
            Step::DroppedClosed(listed) => match self.run.missed(0).closed {
                closed if closed == *listed => Ok(()),
                closed => Err(format!("dropped_closed is {closed}, not {listed}")),
            },
        }
    }

    fn expect(&mut self, panes: &[Fields]) -> Result<(), String> {
        let owed = self.emitted.last().filter(|_| std::mem::take(&mut self.is_owed));
        compare(panes, owed.map_or(&[], Vec::as_slice))
    }

    fn check_nothing_is_owed(&mut self) -> Result<(), String> {
        self.expect(&[])
    }
}
