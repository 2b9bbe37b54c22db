//! One step's running account on one worker.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::chain::Snapshot;
use crate::connector::{JobContext, Permit};
use crate::{Cause, Counts, DeadLetter, Error, Origin, Rejection, Result};

/// A flood of dead letters is checkpointed in pieces of about this size.
const LETTER_BYTES_PER_CHECKPOINT: usize = 4 << 20;

pub(crate) struct Tally {
    pub step: Arc<str>,
    /// Since the last checkpoint.
    pub counts: Counts,
    /// The source record being worked on, for the report of a failure.
    pub record: u32,
    letters: Vec<DeadLetter>,
    permits: Vec<Permit>,
    letter_bytes: usize,
    keep_source_bytes: bool,
    job: JobContext,
}

impl Tally {
    pub fn new(step: Arc<str>, job: JobContext, keep_source_bytes: bool) -> Self {
        let (counts, letters, permits) = Default::default();
        Self { step, counts, record: 0, letters, permits, letter_bytes: 0, keep_source_bytes, job }
    }

    pub fn reject(&mut self, rejection: Rejection) {
        self.counts.dead_letters += 1;
        self.keep(rejection);
    }

    /// Keeps a dead letter whose fate the caller counts.
    pub fn keep(&mut self, rejection: Rejection) {
        let letter = rejection.into_letter(&self.step, self.keep_source_bytes);
        let bytes = size_of::<DeadLetter>() + letter.value.len() + letter.reason.len();
        self.letters.push(letter);
        self.permits.push(self.job.budget.hold(bytes));
        self.letter_bytes += bytes;
        if self.letter_bytes > LETTER_BYTES_PER_CHECKPOINT {
            self.letter_bytes = 0;
            self.job.request_checkpoint();
        }
    }

    pub fn end_epoch(&mut self, snapshot: &mut Snapshot) {
        snapshot.counts.push((self.step.clone(), std::mem::take(&mut self.counts)));
        snapshot.letters.append(&mut self.letters);
        snapshot.permits.append(&mut self.permits);
        self.letter_bytes = 0;
    }

    pub fn failure(&self, cause: impl Into<Cause>) -> Error {
        Error::in_step(&self.step, cause)
    }

    /// Runs users' code, so that its failure or panic names this step and the source position.
    pub fn guard<R>(
        &mut self,
        origin: Option<&Arc<dyn Origin>>,
        work: impl FnOnce(&mut Self) -> Result<R, Cause>,
    ) -> Result<R> {
        let outcome = catch_unwind(AssertUnwindSafe(|| work(self)));
        let position = || origin.map(|origin| origin.position(self.record as usize));
        match outcome {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(cause)) => Err(match position() {
                Some(at) => self.failure(format!("at {at}: {}", crate::with_causes(&*cause))),
                None => self.failure(cause),
            }),
            Err(payload) => {
                let at = position().map(|at| format!(", at {at},")).unwrap_or_default();
                Err(Error::panic(format!("step \"{}\"{at}", self.step), &*payload))
            }
        }
    }
}
