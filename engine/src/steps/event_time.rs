//! Event time read from the elements, with a watermark for each split that they came from.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use crate::connector::TrailingMinimum;
use crate::exec::agreement::{Agreement, Mark};
use crate::exec::assembly::SplitTimes;
use crate::exec::chain::{Output, Receiver, Signal, SplitReport};
use crate::exec::tally::Tally;
use crate::model::batch::SplitId;
use crate::{Batch, Element, PCollection, Result, Timestamp};

/// How a watermark follows event times. Made by [`max_delay`].
#[derive(Debug, Clone, Copy)]
pub struct WatermarkPolicy {
    delay: Duration,
}

/// Expects no record more than `delay` older than one that came before it in its split.
pub fn max_delay(delay: Duration) -> WatermarkPolicy {
    WatermarkPolicy { delay }
}

impl<T: Element> PCollection<T> {
    /// Gives each element the event time that `time` reads from it.
    ///
    /// Before any grouping, the watermark follows these times, split by split. After one, it
    /// is the grouping's own watermark less the policy's delay.
    pub fn event_time<Time: Into<Timestamp>>(
        &self,
        name: &str,
        time: impl Fn(&T) -> Time + Send + Sync + 'static,
        policy: WatermarkPolicy,
    ) -> PCollection<T> {
        let input = self.with_windows_assigned();
        let (time, follows_splits) = (Arc::new(time), input.is_fused_to_source());
        let mut timed = input.fuse(name, move |assembly| {
            let follower = follows_splits.then(|| SplitFollower {
                splits: HashMap::default(),
                latest: Timestamp::MIN,
                times: assembly.split_times(),
                agreement: assembly.agreement(),
            });
            let (time, tally, output) = (time.clone(), assembly.tally(), assembly.output());
            assembly
                .attach::<T>(0, EventTime { time, delay: policy.delay, follower, tally, output });
            Ok(())
        });
        timed.traits.has_event_time = true;
        timed.traits.windows_follow_time = timed.traits.strategy.is_global();
        timed
    }
}

struct EventTime<T, F> {
    time: Arc<F>,
    delay: Duration,
    follower: Option<SplitFollower>,
    tally: Tally,
    output: Output<T>,
}

impl<T: Clone, Time: Into<Timestamp>, F: Fn(&T) -> Time> Receiver<T> for EventTime<T, F> {
    fn push(&mut self, mut batch: Batch<T>) -> Result<()> {
        let (mut least, mut latest) = (Timestamp::MAX, Timestamp::MIN);
        self.tally.guard(batch.labels.origin.as_ref(), |tally| {
            for (value, tag) in batch.values.iter().zip(&mut batch.labels.tags) {
                tally.record = tag.record;
                tag.timestamp = (self.time)(value).into();
                (least, latest) = (least.min(tag.timestamp), latest.max(tag.timestamp));
            }
            Ok(())
        })?;
        if let (Some(follower), Some(split)) = (&mut self.follower, batch.labels.split) {
            follower.observe(split, least, latest);
        }
        let (counts, elements) = (&mut self.tally.counts, batch.len() as u64);
        counts.received += elements;
        counts.consumed += elements;
        counts.emitted += elements;
        self.output.push(batch)
    }

    fn signal(&mut self, signal: &mut Signal<'_>) -> Result<()> {
        match (&mut *signal, &mut self.follower) {
            (Signal::Splits(report), Some(follower)) => {
                let mark = follower.mark(report, self.delay);
                follower.agreement.post(mark, &mut self.output)?;
            }
            (Signal::Watermark(Timestamp::MAX), Some(follower)) => {
                return follower.agreement.raise(Timestamp::MAX, &mut self.output);
            }
            (Signal::Watermark(_), Some(_)) => return Ok(()),
            (Signal::Watermark(upstream), None) if *upstream < Timestamp::MAX => {
                return self.output.signal(&mut Signal::Watermark(*upstream - self.delay));
            }
            (Signal::EndEpoch(snapshot), follower) => {
                follower.iter().for_each(|follower| follower.agreement.end_epoch(snapshot));
                self.tally.end_epoch(snapshot);
            }
            _ => {}
        }
        self.output.signal(signal)
    }
}

struct SplitFollower {
    splits: HashMap<SplitId, Seen>,
    /// Over all splits, those that have ended too.
    latest: Timestamp,
    times: SplitTimes,
    agreement: Agreement,
}

#[derive(Default)]
struct Seen {
    latest: Option<Timestamp>,
    trailing: TrailingMinimum,
}

impl SplitFollower {
    fn observe(&mut self, split: SplitId, least: Timestamp, latest: Timestamp) {
        // The wall clock is the bound that keeps a wrong device clock from closing windows.
        let latest = latest.min(Timestamp::now());
        let seen = self.splits.entry(split).or_default();
        seen.trailing.observe(least);
        seen.latest = seen.latest.max(Some(latest));
        self.latest = self.latest.max(latest);
        let time = &mut self.times.borrow_mut()[split];
        *time = latest.max(*time);
    }

    fn mark(&mut self, report: &SplitReport, delay: Duration) -> Mark {
        let mut mark = Mark::new(report.ended);
        let mut may_catch_up = true;
        for (split, progress) in &report.splits {
            let seen = self.splits.entry(*split).or_default();
            let time = match progress.disorder {
                Some(disorder) => seen.trailing.estimate(disorder),
                None => Some(seen.latest.unwrap_or(Timestamp::MIN)),
            };
            match (progress.idle, time) {
                (true, _) => mark.reach(progress.idle_time.unwrap_or(Timestamp::MIN) - delay),
                (false, Some(time)) => mark.hold(time - delay),
                (false, None) => may_catch_up = false,
            }
            // With no order, the latest time says nothing until the split is known to be empty.
            may_catch_up &= progress.idle || progress.disorder.is_none();
        }
        if may_catch_up {
            mark.reach(self.latest - delay);
        }
        mark
    }
}
