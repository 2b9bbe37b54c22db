//! What the user should know of a run's rows, and the rows cannot say.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::expr::fields::{Field, Record};

/// A job that never ends is warned once this many records have lacked a field.
const TRIAL_RECORDS: u64 = 1000;

/// What an [`Aggregate`](super::Aggregate) has noticed in this process: fields that no record
/// had, which may be misspelt, and windows that a drain cut short.
#[derive(Debug)]
pub struct Caveats {
    /// Each with whether a record has had it.
    fields: Vec<(Field, AtomicBool)>,
    /// Counted only up to [`TRIAL_RECORDS`].
    records: AtomicU64,
    partial_rows: AtomicU64,
}

impl Caveats {
    pub(super) fn new(mentions: &[Field]) -> Self {
        let by_slot: BTreeMap<_, _> = mentions.iter().map(|field| (field.slot, field)).collect();
        let fields = by_slot.into_values().map(|field| (field.clone(), false.into())).collect();
        Self { fields, records: 0.into(), partial_rows: 0.into() }
    }

    /// What there is to say when the job has stopped.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings: Vec<String> = self.unseen_fields().collect();
        if let rows @ 1.. = self.partial_rows.load(Relaxed) {
            warnings.push(format!(
                "the drain closed windows before their time, so {rows} of the rows are partial: \
                 they lack any records that had not been read yet"
            ));
        }
        warnings
    }

    /// Notes which fields `record` has, and says whether all have now been seen.
    pub(super) fn look_for_fields(&self, record: &Record<'_>) -> bool {
        let mut has_seen_all = true;
        for (field, is_seen) in self.fields.iter().filter(|(_, is_seen)| !is_seen.load(Relaxed)) {
            match record.json(field.slot) {
                Some(_) => is_seen.store(true, Relaxed),
                None => has_seen_all = false,
            }
        }
        if self.records.load(Relaxed) < TRIAL_RECORDS
            && self.records.fetch_add(1, Relaxed) + 1 == TRIAL_RECORDS
        {
            self.unseen_fields().for_each(|warning| tracing::warn!("{warning}"));
        }
        has_seen_all
    }

    pub(super) fn count_partial_row(&self) {
        self.partial_rows.fetch_add(1, Relaxed);
    }

    fn unseen_fields(&self) -> impl Iterator<Item = String> {
        let has_read = self.records.load(Relaxed) > 0;
        let unseen = self.fields.iter().filter(move |(_, seen)| has_read && !seen.load(Relaxed));
        unseen.map(|(field, _)| {
            format!(
                "no record of this run has had the field `{}`, so --by and --select took it as \
                 null; check its spelling and case",
                field.written
            )
        })
    }
}
