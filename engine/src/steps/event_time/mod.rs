//! Event time read from the elements, with a watermark for each split that they came from.

mod follower;

use std::sync::Arc;
use std::time::Duration;

use follower::Follower;

use crate::exec::agreement::Agreement;
use crate::exec::chain::{Output, Receiver, Signal};
use crate::exec::tally::Tally;
use crate::{Batch, Element, Metric, PCollection, Result, Timestamp, days};

/// The step metric that counts event times too far ahead to be believed.
pub const FAR_FUTURE_TIMES: &str = "far_future_times";

/// How a watermark follows event times. Made by [`max_delay`].
#[derive(Debug, Clone, Copy)]
pub struct WatermarkPolicy {
    delay: Duration,
    jump: Duration,
}

/// Expects no record more than `delay` older than one that came before it in its split.
pub fn max_delay(delay: Duration) -> WatermarkPolicy {
    WatermarkPolicy { delay, jump: days(1) }
}

impl WatermarkPolicy {
    /// Sets how far one record may be ahead of all before it and still move the watermark. The
    /// default is a day. A record past that goes to its window like any other, and is counted
    /// in the metric [`FAR_FUTURE_TIMES`].
    pub fn max_jump(self, jump: Duration) -> Self {
        Self { jump: jump.min(days(1 << 30)), ..self }
    }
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
        let (time, follows_splits, is_bounded) =
            (Arc::new(time), input.is_fused_to_source(), input.is_bounded());
        let mut timed = input.fuse(name, move |assembly| {
            let splits = follows_splits.then(|| {
                let agreement = assembly.agreement();
                (
                    Follower::new(policy, is_bounded, agreement.reached(), assembly.split_times()),
                    agreement,
                )
            });
            let (time, tally, output) = (time.clone(), assembly.tally(), assembly.output());
            let step =
                EventTime { time, delay: policy.delay, splits, has_warned: false, tally, output };
            assembly.attach::<T>(0, step);
            Ok(())
        });
        timed.traits.has_event_time = true;
        timed
    }
}

struct EventTime<T, F> {
    time: Arc<F>,
    delay: Duration,
    /// `None` after a shuffle, where splits are no longer known.
    splits: Option<(Follower, Agreement)>,
    has_warned: bool,
    tally: Tally,
    output: Output<T>,
}

impl<T, F> EventTime<T, F> {
    #[cold]
    fn report_outliers(&mut self, outliers: u64, position: Option<String>) {
        self.tally.measure(FAR_FUTURE_TIMES, Metric::Counter(outliers as i64));
        if !std::mem::replace(&mut self.has_warned, true) {
            let near = position.map(|at| format!(" at or before {at}"));
            tracing::warn!(
                "step \"{}\": an event time{} is far in the future; such records go to their windows without moving the watermark, and are counted as {FAR_FUTURE_TIMES}",
                self.tally.step,
                near.unwrap_or_default(),
            );
        }
    }
}

impl<T: Clone, Time: Into<Timestamp>, F: Fn(&T) -> Time> Receiver<T> for EventTime<T, F> {
    fn push(&mut self, mut batch: Batch<T>) -> Result<()> {
        self.tally.guard(batch.labels.origin.as_ref(), |tally| {
            for (value, tag) in batch.values.iter().zip(&mut batch.labels.tags) {
                tally.record = tag.record;
                tag.timestamp = (self.time)(value).into();
            }
            Ok(())
        })?;
        if let (Some((follower, _)), Some(split)) = (&mut self.splits, batch.labels.split)
            && let outliers @ 1.. = follower.observe(split, &batch.labels.tags)
        {
            let furthest = batch.labels.tags.iter().max_by_key(|tag| tag.timestamp);
            self.report_outliers(
                outliers,
                furthest.and_then(|tag| batch.labels.provenance(*tag).position()),
            );
        }
        self.tally.pass(batch.len());
        self.output.push(batch)
    }

    fn signal(&mut self, signal: &mut Signal<'_>) -> Result<()> {
        match (&mut *signal, &mut self.splits) {
            (Signal::Splits(report), Some((follower, agreement))) => {
                agreement.post(follower.mark(report), &mut self.output)?;
                if let outliers @ 1.. = follower.stranded_outliers(report) {
                    self.report_outliers(outliers, None);
                }
            }
            (Signal::Watermark(Timestamp::MAX), Some((_, agreement))) => {
                return agreement.raise(Timestamp::MAX, &mut self.output);
            }
            (Signal::Watermark(_), Some(_)) => return Ok(()),
            (Signal::Watermark(upstream), None) if *upstream < Timestamp::MAX => {
                return self.output.signal(&mut Signal::Watermark(*upstream - self.delay));
            }
            (Signal::EndEpoch(snapshot), splits) => {
                splits.iter().for_each(|(_, agreement)| agreement.end_epoch(snapshot));
                self.tally.end_epoch(snapshot);
            }
            _ => {}
        }
        self.output.signal(signal)
    }
}
