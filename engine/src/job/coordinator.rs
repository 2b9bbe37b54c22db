//! The cycle of checkpoints.
//!
//! One epoch is closed at a time: the workers snapshot, the sinks prepare, the manifest is
//! written. Only then are sources told to acknowledge, and sinks to commit.

use std::sync::Arc;

use futures::future::try_join_all;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::commits::{self, Committer};
use super::crew::Crew;
use super::rejections::Verdict;
use super::status::Monitor;
use super::{Ending, JobConfig, start};
use crate::Result;
use crate::checkpoint::{Journal, Manifest, Owed};
use crate::connector::{Epoch, JobContext, ReadLimit};
use crate::exec::chain::Snapshot;
use crate::exec::worker::{Command, Submission, Uplink};
use crate::pipeline::graph::Graph;

pub(super) async fn run(
    graph: Graph,
    config: JobConfig,
    monitor: Arc<Monitor>,
    mut endings: watch::Receiver<Option<Ending>>,
) -> Result<()> {
    let (journal, blueprint) = tokio::select! {
        biased;
        started = start::start(graph, &config, &monitor) => started?,
        // A start that waits out an outage can be given up at any point, as a crash could.
        () = stopped_for_a_while(&mut endings) => return Ok(()),
    };
    let (submit, submissions) = mpsc::unbounded_channel();
    let (fail, mut failures) = mpsc::channel(1);
    let exhausted = Arc::new(Semaphore::new(0));
    let uplink = Uplink { submissions: submit, failures: fail, exhausted, monitor };
    let (graph, job) = (blueprint.graph.clone(), blueprint.job.clone());
    let mut coordinator = Coordinator {
        epoch: journal.draft.epoch,
        stages: 1 + (0..graph.nodes.len()).filter(|node| graph.has_shell(*node)).count(),
        committer: Committer::spawn(graph.clone(), job.budget.clone(), uplink.clone()),
        crew: Crew::spawn(blueprint, uplink.clone())?,
        input_has_ended: false,
        graph,
        job,
        config,
        journal,
        uplink,
        submissions,
    };
    tokio::select! {
        biased;
        Some(failure) = failures.recv() => Err(failure),
        outcome = coordinator.run(endings) => outcome,
    }
}

async fn stopped_for_a_while(endings: &mut watch::Receiver<Option<Ending>>) {
    endings.wait_for(|ending| *ending == Some(Ending::Stop)).await.ok();
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
}

struct Coordinator {
    // First, so that the workers have ended before the state's lock is released.
    crew: Crew,
    graph: Arc<Graph>,
    job: JobContext,
    config: JobConfig,
    journal: Journal,
    committer: Committer,
    uplink: Uplink,
    submissions: mpsc::UnboundedReceiver<Submission>,
    /// The last that was closed.
    epoch: Epoch,
    /// How many snapshots each worker submits for an epoch.
    stages: usize,
    input_has_ended: bool,
}

impl Coordinator {
    async fn run(&mut self, mut endings: watch::Receiver<Option<Ending>>) -> Result<()> {
        let (exhausted, early) = (self.uplink.exhausted.clone(), self.job.early_checkpoint.clone());
        let mut all_exhausted = Box::pin(exhausted.acquire_many(self.job.workers as u32));
        let mut last_checkpoint = Instant::now();
        let close_windows = loop {
            tokio::select! {
                biased;
                _ = &mut all_exhausted => {
                    self.input_has_ended = true;
                    break self.config.drain || self.config.limit == ReadLimit::None;
                }
                Ok(ending) = endings.wait_for(Option::is_some) => break *ending == Some(Ending::Drain),
                () = sleep_until(last_checkpoint + self.config.checkpoint_every) => {}
                () = early.notified() => {}
            }
            last_checkpoint = Instant::now();
            self.checkpoint().await?;
        };
        self.finish(close_windows).await
    }

    /// Ends with a checkpoint that owes nothing.
    async fn finish(&mut self, close_windows: bool) -> Result<()> {
        self.crew.command(Command::StopReading { close_windows });
        self.checkpoint().await?;
        self.crew.command(Command::CloseReaders);
        let mut closing = Vec::new();
        for _ in 0..self.job.workers {
            if let Submission::Closing(readers) = self.next_submission().await {
                closing.extend(readers);
            }
        }
        try_join_all(closing).await?;
        loop {
            while !self.journal.draft.owed.is_empty() {
                match self.committer.done.recv().await {
                    Some(committed) => committed.retire(&self.graph, &mut self.journal),
                    // The commit failed, and that failure is about to end the job.
                    None => std::future::pending().await,
                }
            }
            self.checkpoint().await?;
            if self.journal.draft.owed.is_empty() {
                return Ok(());
            }
        }
    }

    async fn checkpoint(&mut self) -> Result<()> {
        self.epoch = self.epoch.next();
        self.crew.command(Command::EndEpoch);
        let (mut permits, mut preparing) = (Vec::new(), Vec::new());
        for _ in 0..self.job.workers * self.stages {
            if let Submission::Snapshot(mut snapshot) = self.next_submission().await {
                permits.append(&mut snapshot.permits);
                preparing.append(&mut snapshot.preparing);
                self.record(snapshot);
            }
        }

        let (steps, futures): (Vec<_>, Vec<_>) = preparing.into_iter().unzip();
        let mut receipts = Vec::new();
        for (step, prepared) in steps.iter().zip(try_join_all(futures).await?) {
            commits::keep_refused(&self.graph, &mut self.journal, step, prepared.rejected);
            let (counts, rows) = (self.journal.draft.counts(step), prepared.rows);
            match prepared.receipt {
                Some(receipt) => {
                    counts.pending += rows;
                    receipts.push(Owed {
                        epoch: self.epoch,
                        step: step.to_string(),
                        receipt,
                        rows,
                    });
                }
                None => counts.consumed += rows,
            }
        }
        while let Ok(committed) = self.committer.done.try_recv() {
            committed.retire(&self.graph, &mut self.journal);
        }
        self.journal.draft.owed.extend(receipts.iter().cloned());

        let ledger = self.journal.draft.ledger();
        let verdict = Verdict {
            limit: self.config.max_dead_letters,
            before: &self.journal.durable().map(Manifest::ledger).unwrap_or_default(),
            after: &ledger,
            letters: &self.journal.letters,
            input_has_ended: self.input_has_ended,
        };
        verdict.check()?;
        self.journal.commit(self.epoch).await?;

        self.committer.submit(receipts);
        self.crew.command(Command::Durable(self.epoch));
        self.uplink.monitor.publish(ledger);
        Ok(())
    }

    fn record(&mut self, mut snapshot: Snapshot) {
        let draft = &mut self.journal.draft;
        for (step, counts) in snapshot.counts {
            *draft.counts(&step) += counts;
        }
        // Each worker's is right for the whole step, so the highest is the most recent.
        for (step, watermarks) in snapshot.watermarks {
            let stored = draft.watermarks.entry(step.to_string()).or_default();
            stored.resize(watermarks.len(), crate::Timestamp::MIN);
            stored.iter_mut().zip(watermarks).for_each(|(stored, new)| *stored = new.max(*stored));
        }
        for (step, split, position) in snapshot.positions {
            draft.positions.entry(step.to_string()).or_default().insert(split, position);
        }
        self.journal.letters.append(&mut snapshot.letters);
        self.journal.sections.append(&mut snapshot.sections);
    }

    async fn next_submission(&mut self) -> Submission {
        self.submissions.recv().await.expect("the coordinator holds a sender")
    }
}
