//! Running a pipeline: the start, the cycle of checkpoints and commits, and the stop.

mod commits;
mod config;
mod coordinator;
mod crew;
mod discovery;
mod rejections;
mod start;
pub(crate) mod status;
mod stepped;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

pub use config::JobConfig;
use status::Monitor;
pub use status::Status;
pub use stepped::SteppedJob;
use tokio::sync::watch;

use crate::{Error, Ledger, Pipeline, Result};

/// Why a job is ending.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Stop,
    Drain,
}

/// A running pipeline. Dropping it stops the job and waits for that.
pub struct Job {
    control: JobControl,
    thread: Option<JoinHandle<Result<()>>>,
}

/// Watches and ends a [`Job`] from any thread.
#[derive(Clone)]
pub struct JobControl {
    monitor: Arc<Monitor>,
    ending: watch::Sender<Option<Ending>>,
}

impl Job {
    /// Checks the pipeline and starts it on threads of its own. Whatever needs the state or a
    /// service is checked there, before any record is read, and reported by [`wait`](Self::wait).
    pub fn start(pipeline: Pipeline, config: JobConfig) -> Result<Self> {
        let graph = pipeline.into_graph()?;
        config.check()?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(config.workers.clamp(2, 8))
            .thread_name("tidemill-io")
            .enable_all()
            .build()
            .map_err(Error::no_threads)?;
        let monitor = Arc::new(Monitor::new(config.workers, &graph));
        let (ending, endings) = watch::channel(None);
        let control = JobControl { monitor: monitor.clone(), ending };
        let run = move || {
            let outcome = runtime.block_on(coordinator::run(graph, config, monitor, endings));
            runtime.shutdown_timeout(Duration::from_secs(10));
            outcome
        };
        let thread = std::thread::Builder::new().name("tidemill".to_owned()).spawn(run);
        Ok(Self { control, thread: Some(thread.map_err(Error::no_threads)?) })
    }

    /// A handle for watching and ending the job.
    pub fn control(&self) -> JobControl {
        self.control.clone()
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Waits for the job to finish, be stopped or fail, and gives its ledger.
    pub fn wait(mut self) -> Result<Ledger> {
        if let Some(thread) = self.thread.take() {
            thread
                .join()
                .unwrap_or_else(|payload| Err(Error::panic("the job".to_owned(), &*payload)))?;
        }
        Ok(self.control.status().ledger)
    }

    /// Stops the job as [`JobControl::stop`] does, and waits for it.
    pub fn stop(self) -> Result<Ledger> {
        self.control.stop();
        self.wait()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.control.stop();
        // A test that is failing should report, not wait for a sink that it has broken.
        if let Some(thread) = self.thread.take().filter(|_| !std::thread::panicking()) {
            thread.join().ok();
        }
    }
}

impl JobControl {
    /// Asks the job to take a checkpoint, commit it and end. Open windows stay in the state.
    pub fn stop(&self) {
        self.end(Ending::Stop);
    }

    /// Asks the job to stop reading, close every window for good, commit and end.
    pub fn drain(&self) {
        self.end(Ending::Drain);
    }

    /// How the job is doing.
    pub fn status(&self) -> Status {
        self.monitor.status()
    }

    fn end(&self, how: Ending) {
        self.ending.send_modify(|ending| *ending = ending.or(Some(how)));
    }
}
