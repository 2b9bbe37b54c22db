//! A source that a test scripts.

use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use parking_lot::Mutex;
use tidemill_engine::connector::{
    JobContext, Progress, Read, Records, Source, Split, SplitCheckpoint, SplitContext, SplitReader,
    async_trait,
};
use tidemill_engine::{Cause, Data, PCollection, Pipeline, Timestamp};

use super::Harness;

/// An unbounded collection whose elements and watermark a test scripts. Each call is one step.
pub struct TestStream<T> {
    collection: PCollection<T>,
    script: Script<T>,
    harness: Rc<Harness>,
}

impl<T> Deref for TestStream<T> {
    type Target = PCollection<T>;

    fn deref(&self) -> &PCollection<T> {
        &self.collection
    }
}

impl<T: Data> TestStream<T> {
    pub(super) fn new(pipeline: &Pipeline, name: &str, harness: Rc<Harness>) -> Self {
        let next = Next { bundle: Vec::new(), watermark: Timestamp::MIN, has_ended: false };
        let script = Script(Arc::new(Mutex::new(next)));
        let ending = script.clone();
        harness.endings.borrow_mut().push(Box::new(move || ending.0.lock().has_ended = true));
        Self { collection: pipeline.read(name, script.clone()), script, harness }
    }

    /// Sends one bundle of elements, each with its event time.
    #[track_caller]
    pub fn add(&self, elements: impl IntoIterator<Item = (T, Timestamp)>) -> &Self {
        let bundle: Vec<_> = elements.into_iter().collect();
        assert!(
            !self.script.0.lock().has_ended,
            "the stream has ended, and takes no more elements"
        );
        assert!(
            bundle.iter().all(|(_, time)| *time < Timestamp::MAX),
            "an element cannot be at the end of time"
        );
        self.step(|next| next.bundle = bundle)
    }

    /// Sends one bundle of elements whose event time is the watermark.
    #[track_caller]
    pub fn add_values(&self, values: impl IntoIterator<Item = T>) -> &Self {
        let watermark = self.script.0.lock().watermark;
        self.add(values.into_iter().map(|value| (value, watermark)))
    }

    /// Raises the watermark. A window fires on time when the watermark reaches its end.
    #[track_caller]
    pub fn advance_watermark_to(&self, watermark: Timestamp) -> &Self {
        let current = self.script.0.lock().watermark;
        assert!(
            watermark >= current,
            "a watermark never falls, and {watermark} is before {current}"
        );
        self.step(|next| {
            (next.watermark, next.has_ended) =
                (watermark, next.has_ended || watermark == Timestamp::MAX)
        })
    }

    /// Ends the stream, which closes every window.
    pub fn end(&self) -> &Self {
        self.advance_watermark_to(Timestamp::MAX)
    }

    fn step(&self, change: impl FnOnce(&mut Next<T>)) -> &Self {
        self.harness.step(|job| {
            change(&mut self.script.0.lock());
            job.step()
        });
        self
    }
}

/// What the source gives at its next read. It needs no position, as every step is checkpointed.
struct Next<T> {
    bundle: Vec<(T, Timestamp)>,
    watermark: Timestamp,
    has_ended: bool,
}

#[derive(Clone)]
struct Script<T>(Arc<Mutex<Next<T>>>);

#[async_trait]
impl<T: Data> Source for Script<T> {
    type Item = T;

    fn identity(&self, _: Option<&str>) -> Result<String, Cause> {
        Ok("a test's script".to_owned())
    }

    fn is_bounded(&self) -> bool {
        false
    }

    fn has_event_time(&self) -> bool {
        true
    }

    async fn open(&mut self, _: &JobContext) -> Result<Vec<Split>, Cause> {
        Ok(vec![Split { name: "script".to_owned(), bytes: None }])
    }

    fn reader(&self, _: SplitContext<'_>) -> Result<Box<dyn SplitReader<T>>, Cause> {
        Ok(Box::new(self.clone()))
    }
}

impl<T> SplitReader<T> for Script<T> {
    fn read(&mut self, out: &mut Records<T>) -> Result<Read, Cause> {
        let mut next = self.0.lock();
        next.bundle.drain(..).for_each(|(value, timestamp)| out.push(value, timestamp, 0));
        Ok(if next.has_ended { Read::End } else { Read::Pending })
    }

    fn progress(&mut self) -> Progress {
        Progress { watermark: self.0.lock().watermark, ..Progress::default() }
    }

    fn checkpoint(&mut self, _: &mut SplitCheckpoint<'_>) -> Result<(), Cause> {
        Ok(())
    }
}
