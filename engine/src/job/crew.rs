//! The worker threads, as the coordinator sees them.

use std::sync::Arc;

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use timely::communication::WorkerGuards;

use crate::exec::assembly::Blueprint;
use crate::exec::worker::{self, Command, Uplink};
use crate::{Error, Result};

/// Dropping it ends the workers and waits for them.
pub(super) struct Crew {
    commands: Vec<Sender<Command>>,
    threads: WorkerGuards<()>,
}

impl Crew {
    pub fn spawn(blueprint: Blueprint, uplink: Uplink) -> Result<Self> {
        let workers = blueprint.job.workers;
        let blueprint = Arc::new(blueprint);
        // At most a few commands are given before a worker must answer.
        let (commands, inboxes): (Vec<_>, Vec<_>) =
            (0..workers).map(|_| crossbeam_channel::bounded(8)).unzip();
        // Each worker takes its own, so that the restored bytes are freed once all have read them.
        let starts = inboxes.into_iter().map(|inbox| Mutex::new(Some((blueprint.clone(), inbox))));
        let starts: Vec<_> = starts.collect();
        let threads = timely::execute(timely::Config::process(workers), move |timely| {
            if let Some((blueprint, inbox)) = starts[timely.index()].lock().take() {
                worker::run(timely, blueprint, &inbox, &uplink);
            }
        });
        let failed = |problem| Error::System {
            action: "start the workers".to_owned(),
            cause: std::io::Error::other(problem),
        };
        Ok(Self { commands, threads: threads.map_err(failed)? })
    }

    pub fn command(&self, command: Command) {
        for (inbox, thread) in self.commands.iter().zip(self.threads.guards()) {
            // A worker that is gone has reported why.
            inbox.send(command).ok();
            thread.thread().unpark();
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.command(Command::Exit);
    }
}
