//! A stateful function as lists of actions, on timers and one counter.

use std::collections::BTreeMap;

use tidemill::prelude::*;
use tidemill::testing::at;

/// What a function does when it is called. Its counter starts at 0 for each key and window.
#[derive(Debug, Clone)]
pub struct Program {
    /// For each element.
    pub on_element: Vec<Action>,
    /// For each timer, by its id.
    pub on_timer: BTreeMap<String, Vec<Action>>,
    /// When a window expires.
    pub on_expiry: Vec<Action>,
}

/// One thing that a [`Program`] does.
#[derive(Debug, Clone)]
pub enum Action {
    /// Emits a value.
    Emit(Operand),
    /// Adds to the counter.
    Add(i64),
    /// Sets the timer with this id.
    Set(String, Target),
    /// Cancels the timer with this id.
    Clear(String),
}

/// A value to emit.
#[derive(Debug, Clone, Copy)]
pub enum Operand {
    /// This number.
    Number(i64),
    /// The element's value.
    Value,
    /// The counter.
    Counter,
}

/// The time for which a timer is set.
#[derive(Debug, Clone, Copy)]
pub enum Target {
    /// This event time.
    At(i64),
    /// This long after the timestamp of the element or timer at hand.
    AfterElement(i64),
    /// This long after the watermark.
    AfterWatermark(u64),
    /// This long from now, in processing time.
    AfterClock(u64),
}

type Counter = ValueState<i64>;
type Call<'a> = StatefulContext<'a, String, (String, i64)>;

impl StatefulDoFn<String, i64> for Program {
    type State = Counter;
    type Output = (String, i64);

    fn process(&mut self, value: i64, counter: &mut Counter, call: &mut Call) -> Result<(), Cause> {
        perform(&self.on_element, Some(value), counter, call)
    }

    fn on_timer(
        &mut self,
        timer: &Timer,
        counter: &mut Counter,
        call: &mut Call,
    ) -> Result<(), Cause> {
        perform(self.on_timer.get(timer.id()).map_or(&[], Vec::as_slice), None, counter, call)
    }

    fn on_window_expiry(&mut self, counter: &mut Counter, call: &mut Call) -> Result<(), Cause> {
        perform(&self.on_expiry, None, counter, call)
    }
}

fn perform(
    actions: &[Action],
    value: Option<i64>,
    counter: &mut Counter,
    call: &mut Call,
) -> Result<(), Cause> {
    let counter = counter.get_or_insert_with(|| 0);
    for action in actions {
        match action {
            Action::Emit(operand) => {
                let number = match operand {
                    Operand::Number(number) => *number,
                    Operand::Value => value.ok_or("only an element has a $value")?,
                    Operand::Counter => *counter,
                };
                call.output((call.key().clone(), number));
            }
            Action::Add(amount) => *counter += amount,
            Action::Set(id, target) => match *target {
                Target::At(time) => call.event_timer(id).set(at(time)),
                Target::AfterElement(delay) => {
                    let time = call.moment().timestamp.millis().saturating_add(delay);
                    call.event_timer(id).set(at(time))
                }
                Target::AfterWatermark(delay) => call.event_timer(id).set_relative(millis(delay)),
                Target::AfterClock(delay) => call.processing_timer(id).set_relative(millis(delay)),
            }?,
            Action::Clear(id) => call.event_timer(id).clear(),
        }
    }
    Ok(())
}
