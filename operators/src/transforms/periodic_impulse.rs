//! A source of instants at a fixed interval of processing time.

use std::time::Duration;

use tidemill_engine::connector::{
    JobContext, Progress, Read, ReadLimit, Records, Source, Split, SplitCheckpoint, SplitContext,
    SplitReader, async_trait,
};
use tidemill_engine::{BadSetting, Cause, Timestamp, Window, millis};

const IMPULSES_PER_READ: usize = 1024;

/// Gives each instant of a schedule, with that event time, once processing time has reached it.
///
/// Its watermark is the next instant. The schedule is checkpointed, so a restart neither shifts
/// it nor repeats an impulse, and those that fell due meanwhile come at once.
#[derive(Debug, Clone, Copy)]
pub struct PeriodicImpulse {
    period: Duration,
    start: Option<Timestamp>,
    end: Option<Timestamp>,
    skips_missed: bool,
}

impl PeriodicImpulse {
    /// An impulse when the job first starts, and another every `period`.
    pub fn every(period: Duration) -> Self {
        Self { period, start: None, end: None, skips_missed: false }
    }

    /// Sets the first instant.
    pub fn starting_at(self, start: Timestamp) -> Self {
        Self { start: Some(start), ..self }
    }

    /// Gives only the instants before `end`, which makes the source bounded.
    pub fn until(self, end: Timestamp) -> Self {
        Self { end: Some(end), ..self }
    }

    /// Gives only the latest of the impulses that are due together, as suits a refresh.
    pub fn skip_missed(self) -> Self {
        Self { skips_missed: true, ..self }
    }
}

#[async_trait]
impl Source for PeriodicImpulse {
    type Item = Timestamp;

    fn identity(&self, _: Option<&str>) -> Result<String, Cause> {
        if self.period.is_zero() || !self.period.subsec_nanos().is_multiple_of(1_000_000) {
            let period = format!("{:?}", self.period);
            return Err(BadSetting::new("period", period, "use whole milliseconds, above 0").into());
        }
        Ok("periodic impulses".to_owned())
    }

    fn is_bounded(&self) -> bool {
        self.end.is_some()
    }

    fn has_event_time(&self) -> bool {
        true
    }

    async fn open(&mut self, _: &JobContext) -> Result<Vec<Split>, Cause> {
        Ok(vec![Split { name: "schedule".to_owned(), bytes: None }])
    }

    fn reader(&self, split: SplitContext<'_>) -> Result<Box<dyn SplitReader<Timestamp>>, Cause> {
        let now = split.job.now();
        let limit = match split.job.limit {
            ReadLimit::None => Window::GLOBAL.end,
            ReadLimit::End => now + millis(1),
            ReadLimit::Time(time) => time,
        };
        Ok(Box::new(Reader {
            next: split.position()?.or(self.start).unwrap_or(now),
            end: self.end.map_or(limit, |end| end.min(limit)),
            schedule: *self,
            job: split.job.clone(),
        }))
    }
}

struct Reader {
    next: Timestamp,
    end: Timestamp,
    schedule: PeriodicImpulse,
    job: JobContext,
}

impl SplitReader<Timestamp> for Reader {
    fn read(&mut self, out: &mut Records<Timestamp>) -> Result<Read, Cause> {
        let (last, period) = (self.job.now().min(self.end - millis(1)), self.schedule.period);
        if self.schedule.skips_missed && self.next < last {
            let behind = u128::from(last.millis().abs_diff(self.next.millis()));
            self.next = last - millis((behind % period.as_millis()) as u64);
        }
        for _ in 0..IMPULSES_PER_READ {
            if self.next > last {
                return Ok(if self.next >= self.end { Read::End } else { Read::Pending });
            }
            out.push(self.next, self.next, size_of::<Timestamp>());
            self.next = self.next + period;
        }
        Ok(Read::More)
    }

    fn progress(&mut self) -> Progress {
        // The very end of time would close every window for good.
        Progress { watermark: self.next.min(Window::GLOBAL.max_timestamp()), ..Progress::default() }
    }

    fn checkpoint(&mut self, checkpoint: &mut SplitCheckpoint<'_>) -> Result<(), Cause> {
        Ok(checkpoint.set_position(&self.next)?)
    }
}
