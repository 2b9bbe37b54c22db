//! A source of values that the program already holds.

use std::sync::Arc;

use tidemill_engine::connector::{
    JobContext, Progress, Read, Records, Source, Split, SplitCheckpoint, SplitContext, SplitReader,
    async_trait,
};
use tidemill_engine::{Cause, Data, Timestamp};

const VALUES_PER_READ: usize = 1024;

/// A bounded source of the given values.
pub struct Create<T> {
    values: Arc<[(T, Timestamp)]>,
    has_event_time: bool,
}

impl<T> Create<T> {
    /// Values with no event time.
    pub fn of(values: impl IntoIterator<Item = T>) -> Self {
        let values = values.into_iter().map(|value| (value, Timestamp::MIN)).collect();
        Self { values, has_event_time: false }
    }

    /// Values, each with its event time.
    pub fn timestamped(values: impl IntoIterator<Item = (T, Timestamp)>) -> Self {
        Self { values: values.into_iter().collect(), has_event_time: true }
    }
}

#[async_trait]
impl<T: Data + Sync> Source for Create<T> {
    type Item = T;

    fn identity(&self, _: Option<&str>) -> Result<String, Cause> {
        Ok("values from the program".to_owned())
    }

    fn is_bounded(&self) -> bool {
        true
    }

    fn has_event_time(&self) -> bool {
        self.has_event_time
    }

    async fn open(&mut self, _: &JobContext) -> Result<Vec<Split>, Cause> {
        Ok(vec![Split { name: "values".to_owned(), bytes: None }])
    }

    fn reader(&self, split: SplitContext<'_>) -> Result<Box<dyn SplitReader<T>>, Cause> {
        Ok(Box::new(Reader { values: self.values.clone(), next: split.position()?.unwrap_or(0) }))
    }
}

struct Reader<T> {
    values: Arc<[(T, Timestamp)]>,
    next: usize,
}

impl<T: Clone> SplitReader<T> for Reader<T> {
    fn read(&mut self, out: &mut Records<T>) -> Result<Read, Cause> {
        for (value, timestamp) in self.values.iter().skip(self.next).take(VALUES_PER_READ) {
            out.push(value.clone(), *timestamp, size_of::<T>());
            self.next += 1;
        }
        Ok(if self.next < self.values.len() { Read::More } else { Read::End })
    }

    fn progress(&mut self) -> Progress {
        Progress::default()
    }

    fn checkpoint(&mut self, checkpoint: &mut SplitCheckpoint<'_>) -> Result<(), Cause> {
        Ok(checkpoint.set_position(&self.next)?)
    }
}
