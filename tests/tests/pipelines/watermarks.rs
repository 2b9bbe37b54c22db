//! Watermarks from payload times, over splits that idle, lag and lie.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tidemill::connector::{
    JobContext, Progress, Read, Records, Source, Split, SplitCheckpoint, SplitContext, SplitReader,
    async_trait,
};
use tidemill::prelude::*;
use tidemill::testing::{TestPipeline, Watch, at};
use tidemill::{FAR_FUTURE_TIMES, Metric};

/// A partition whose records are their own event times.
#[derive(Clone, Default)]
struct Partition(Arc<Mutex<(Vec<i64>, Progress)>>);

impl SplitReader<i64> for Partition {
    fn read(&mut self, out: &mut Records<i64>) -> Result<Read, Cause> {
        self.0.lock().unwrap().0.drain(..).for_each(|time| out.push(time, Timestamp::MIN, 8));
        Ok(Read::Pending)
    }

    fn progress(&mut self) -> Progress {
        self.0.lock().unwrap().1
    }

    fn checkpoint(&mut self, _: &mut SplitCheckpoint<'_>) -> Result<(), Cause> {
        Ok(())
    }
}

#[derive(Clone, Default)]
struct Topic(Arc<Mutex<Vec<Partition>>>);

#[async_trait]
impl Source for Topic {
    type Item = i64;

    fn identity(&self, _: Option<&str>) -> Result<String, Cause> {
        Ok("topic".to_owned())
    }

    fn is_bounded(&self) -> bool {
        false
    }

    fn has_event_time(&self) -> bool {
        false
    }

    async fn open(&mut self, _: &JobContext) -> Result<Vec<Split>, Cause> {
        self.discover().await
    }

    fn discover_every(&self) -> Option<Duration> {
        Some(millis(1))
    }

    async fn discover(&self) -> Result<Vec<Split>, Cause> {
        let partitions = 0..self.0.lock().unwrap().len();
        Ok(partitions.map(|index| Split { name: index.to_string(), bytes: None }).collect())
    }

    fn reader(&self, split: SplitContext<'_>) -> Result<Box<dyn SplitReader<i64>>, Cause> {
        Ok(Box::new(self.0.lock().unwrap()[split.name.parse::<usize>()?].clone()))
    }
}

struct Counting {
    test: TestPipeline,
    topic: Topic,
    counts: Watch<((), u64)>,
}

const FLOWING: (bool, u64) = (false, 0);
const IDLE: (bool, u64) = (true, 0);
const BEHIND: (bool, u64) = (false, 1000);

impl Counting {
    fn new(partitions: usize) -> Self {
        let test = TestPipeline::new().workers(3);
        let topic = Topic::default();
        topic.0.lock().unwrap().resize_with(partitions, Partition::default);
        let timed = test.read("Read", topic.clone()).event_time(
            "Time",
            |time| at(*time),
            max_delay(millis(0)),
        );
        let keyed = timed.window(Fixed::of(minutes(1))).map("Key", |_| ((), ()));
        Self { counts: test.watch(&keyed.combine_per_key("Count", Count)), test, topic }
    }

    /// One step, in which a partition gives records and says how it stands.
    fn send(
        &self,
        partition: usize,
        times: impl IntoIterator<Item = i64>,
        (idle, backlog): (bool, u64),
    ) {
        let progress = Progress { idle, backlog_bytes: Some(backlog), ..Progress::default() };
        *self.topic.0.lock().unwrap()[partition].0.lock().unwrap() =
            (times.into_iter().collect(), progress);
        self.test.advance_clock(millis(1));
    }
}

#[test]
fn a_partition_that_never_held_a_record_holds_windows_only_until_it_is_idle() {
    let job = Counting::new(4);
    for partition in [0, 1, 3] {
        job.send(partition, [10, 61_000], FLOWING);
    }
    job.counts.assert_empty();
    job.send(2, [], IDLE);
    job.counts.on_time().assert_values([((), 3)]);

    // Once it speaks it counts again, and the watermark does not fall for it.
    job.send(2, [30_000, 62_000], FLOWING);
    [0, 1, 3].into_iter().for_each(|partition| job.send(partition, [200_000], FLOWING));
    assert_eq!((job.counts.values().len(), job.test.ledger().late), (1, 1));
}

#[test]
fn a_partition_found_while_running_holds_windows_until_it_is_read() {
    let job = Counting::new(1);
    job.send(0, [10], FLOWING);
    // It goes to another worker, whose last word was that it had nothing to hold.
    job.topic.0.lock().unwrap().push(Partition::default());
    job.send(0, [61_000], FLOWING);
    job.counts.assert_empty();
    job.send(1, [20, 62_000], FLOWING);
    job.counts.assert_values([((), 2)]);
    assert_eq!(job.test.ledger().late, 0);
}

#[test]
fn a_backlog_is_never_idle_however_long_it_waits() {
    let job = Counting::new(2);
    job.send(0, [10, 600_000], IDLE);
    job.send(1, [], BEHIND);
    job.test.advance_clock(hours(1));
    job.counts.assert_empty();
    job.send(1, [20, 60_000], FLOWING);
    job.counts.assert_values([((), 2)]);
    assert_eq!(job.test.ledger().late, 0);
}

#[test]
fn in_a_backlog_one_record_an_hour_ahead_moves_nothing() {
    let job = Counting::new(1);
    job.send(0, (0..100).chain([3_600_000]), BEHIND);
    job.send(0, (100..200).chain(60_000..60_100), BEHIND);
    job.counts.assert_values([((), 200)]);
    assert_eq!(job.test.ledger().late, 0);
}

#[test]
fn in_a_live_stream_no_number_of_future_records_passes_the_wall_clock() {
    let job = Counting::new(1);
    let now = Timestamp::now();
    let ahead = |by| (now + by).millis();
    job.send(0, [ahead(days(3))], FLOWING);
    job.send(0, std::iter::repeat_n(ahead(days(3)), 2000), IDLE);
    job.send(0, [ahead(hours(2))], FLOWING);
    job.send(0, [ahead(minutes(10))], FLOWING);
    let ledger = job.test.ledger();
    assert_eq!(
        (ledger.late, ledger.metric("Time", FAR_FUTURE_TIMES)),
        (0, Some(Metric::Counter(2001)))
    );
}

#[test]
fn a_backlog_of_small_batches_moves_the_watermark() {
    let job = Counting::new(1);
    for second in (0..100).step_by(2) {
        job.send(0, [second * 1000, second * 1000 + 1000], BEHIND);
    }
    job.counts.assert_values([((), 60)]);
}
