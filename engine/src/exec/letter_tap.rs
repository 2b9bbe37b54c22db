//! Turns a step's dead letters into a collection, whatever kind of step it is.
//!
//! The tap sits on the step's output. So the letters get the step's own watermarks and epochs,
//! and are handed on before any signal that follows them.

use std::cell::RefCell;
use std::rc::Rc;

use super::chain::{Output, Receiver, Signal};
use crate::{Batch, DeadLetter, Moment, Pane, Result, Timestamp, Window};

/// Letters on their way from a step's tally to its tap.
#[derive(Clone, Default)]
pub(crate) struct TakenLetters(Rc<RefCell<Batch<DeadLetter>>>);

impl TakenLetters {
    pub fn push(&self, letter: DeadLetter) {
        let timestamp = letter.event_time.unwrap_or(Timestamp::MIN);
        let moment = Moment { timestamp, window: Window::GLOBAL, pane: Pane::UNKNOWN };
        self.0.borrow_mut().push(letter, moment);
    }
}

pub(super) struct LetterTap<T> {
    pub taken: TakenLetters,
    pub letters: Output<DeadLetter>,
    pub output: Output<T>,
}

impl<T: Clone> Receiver<T> for LetterTap<T> {
    fn push(&mut self, batch: Batch<T>) -> Result<()> {
        self.letters.push(self.taken.0.take())?;
        self.output.push(batch)
    }

    fn signal(&mut self, signal: &mut Signal<'_>) -> Result<()> {
        self.letters.push(self.taken.0.take())?;
        self.letters.signal(signal)?;
        self.output.signal(signal)
    }
}
