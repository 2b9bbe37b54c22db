//! When a job has rejected too much to go on.
//!
//! The check comes before the checkpoint that would pass the limit. So those records stay
//! unread, and the mended job takes them as if nothing had happened.

use crate::pipeline::graph::Graph;
use crate::{DeadLetter, Error, Ledger, Result, StepKind};

const TRIAL_RECORDS: u64 = 1000;

pub(super) struct Verdict<'a> {
    pub graph: &'a Graph,
    pub limit: Option<u64>,
    pub before: &'a Ledger,
    pub after: &'a Ledger,
    pub letters: &'a [DeadLetter],
    pub input_has_ended: bool,
}

impl Verdict<'_> {
    pub fn check(&self) -> Result<()> {
        let Self { before, after, .. } = self;
        match self.limit {
            Some(limit) if after.dead_letters > limit.max(before.dead_letters) => Err(self.failure(
                format!("{} dead letters are more than --max-dead-letters {limit}", after.dead_letters),
                "Mend the cause or raise the limit, and run the job again: it takes up the records since its last checkpoint.",
            )),
            None if self.has_failed_its_trial() => Err(self.failure(
                format!("every record was rejected ({} of them)", after.read - after.duplicates),
                "Mend the cause and run the job again, or give --max-dead-letters to keep such records as dead letters.",
            )),
            _ => Ok(()),
        }
    }

    fn has_failed_its_trial(&self) -> bool {
        let distinct = |ledger: &Ledger| ledger.read - ledger.duplicates;
        // What becomes of a letter says nothing about the records: it is not a row written, and
        // refusing it does not refuse its record twice.
        let letter_steps = self.graph.letter_steps();
        let steps = self.after.steps.iter().filter(|step| !letter_steps.contains(&&*step.name));
        let (before, after) = (self.before, &Ledger::of(steps.cloned().collect()));
        let is_over = distinct(after) >= TRIAL_RECORDS || self.input_has_ended;
        let holds_some = after.steps.iter().any(|step| match step.kind {
            StepKind::Transform => step.counts.consumed > step.counts.emitted,
            _ => step.counts.pending > 0,
        });
        let took_some = holds_some || after.written + after.filtered + after.late > 0;
        let rejected_all =
            after.dead_letters > 0 && after.dead_letters == distinct(after) && !took_some;
        distinct(before) < TRIAL_RECORDS && is_over && rejected_all
    }

    fn failure(&self, summary: String, cure: &'static str) -> Error {
        let example = |letter: &DeadLetter| {
            let value: String = String::from_utf8_lossy(&letter.value).chars().take(120).collect();
            let position = letter.position.as_deref().unwrap_or("a record");
            format!(
                "  {position}, at step \"{}\": {}\n    {}",
                letter.step,
                letter.reason,
                printable(&value)
            )
        };
        let examples: Vec<String> = self.letters.iter().take(3).map(example).collect();
        let examples = match examples.is_empty() {
            true => "  (run `tidemill dead-letters` to see them)".to_owned(),
            false => examples.join("\n"),
        };
        Error::Rejections { summary, examples, cure }
    }
}

/// Data must not be able to drive the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
