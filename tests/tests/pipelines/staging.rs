//! A sink that keeps its rows in its receipts.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use tidemill::connector::{
    BoxFuture, Epoch, JobContext, Prepared, Sink, SinkWriter, Staging, WriterContext, async_trait,
};
use tidemill::prelude::*;
use tidemill::{Batch, Ledger};

/// It has the rows of each epoch that was committed. One that is broken commits none.
#[derive(Clone, Default)]
struct Service {
    epochs: Arc<Mutex<BTreeMap<Epoch, String>>>,
    is_broken: bool,
}

#[async_trait]
impl Sink<Message> for Service {
    type Receipt = (Epoch, String);

    fn identity(&self, _: Option<&str>) -> Result<String, Cause> {
        Ok("service".to_owned())
    }

    async fn open(&mut self, _: &JobContext) -> Result<(), Cause> {
        Ok(())
    }

    async fn begin(&self, _: &JobContext) -> Result<(), Cause> {
        Ok(())
    }

    fn writer(
        &self,
        context: WriterContext<'_>,
    ) -> Result<Box<dyn SinkWriter<Message, Self::Receipt>>, Cause> {
        Ok(Box::new(Buffer(String::new(), Staging::new(context.job))))
    }

    async fn commit(&self, (epoch, rows): Self::Receipt) -> Result<Vec<Rejection>, Cause> {
        if self.is_broken {
            return Err("the service is broken".into());
        }
        self.epochs.lock().unwrap().insert(epoch, rows);
        Ok(Vec::new())
    }
}

struct Buffer(String, Staging);

impl SinkWriter<Message, (Epoch, String)> for Buffer {
    fn write(&mut self, batch: &Batch<Message>, _: &mut Vec<Rejection>) -> Result<(), Cause> {
        let before = self.0.len();
        for message in batch.values() {
            self.0.extend([str::from_utf8(&message.payload)?, "\n"]);
        }
        self.1.add(self.0.len() - before);
        Ok(())
    }

    fn prepare(
        &mut self,
        epoch: Epoch,
    ) -> BoxFuture<'static, Result<Prepared<(Epoch, String)>, Cause>> {
        let (text, _permit) = (std::mem::take(&mut self.0), self.1.take());
        let rows = text.lines().count() as u64;
        let receipt = (rows > 0).then_some((epoch, text));
        Box::pin(async move { Ok(Prepared { receipt, rows, rejected: Vec::new() }) })
    }
}

fn run(folder: &Path, service: Service) -> tidemill::Result<Ledger> {
    let pipeline = Pipeline::new();
    pipeline.read("Read", file::lines(folder.join("in"))).write("Store", service);
    let options = JobOptions {
        workers: Some(1),
        checkpoint_every: Some(hours(1)),
        ..JobOptions::with_state(folder.join("state"))
    };
    options.start(pipeline)?.wait()
}

#[test]
fn rows_past_the_memory_budget_are_staged_in_files_that_outlive_a_failure() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, service) = (folder.path(), Service::default());
    let input: String = (0..9000).map(|row| format!("{}{row}\n", "x".repeat(10_000))).collect();
    fs::write(folder.join("in"), &input).unwrap();
    let receipts = folder.join("state/receipts");
    let staged = || fs::read_dir(&receipts).unwrap().map(|file| file.unwrap().path());

    run(folder, Service { is_broken: true, ..service.clone() }).unwrap_err();
    let first = staged().min().unwrap();
    fs::rename(&first, folder.join("aside")).unwrap();
    assert!(run(folder, service.clone()).unwrap_err().to_string().contains("is missing"));
    fs::copy(folder.join("aside"), receipts.join("1-999")).unwrap();
    fs::rename(folder.join("aside"), &first).unwrap();

    assert_eq!(run(folder, service.clone()).unwrap().written, 9000);
    assert!(
        service.epochs.lock().unwrap().values().map(String::as_str).collect::<String>() == input
    );
    assert_eq!(staged().count(), 0);
}
