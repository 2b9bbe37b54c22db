//! The cycle of checkpoints.
//!
//! One epoch is closed at a time: the workers snapshot, the sinks prepare, the manifest is
//! written. Only then are sources told to acknowledge, and sinks to commit.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::sync::{Mutex, Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::commits::{self, Committer, Due};
use super::crew::Crew;
use super::rejections::{Rejections, Verdict};
use super::start::Setting;
use super::status::Monitor;
use super::{Ending, JobConfig, discovery, start};
use crate::checkpoint::{Journal, Manifest, Owed};
use crate::connector::{Epoch, JobContext, ReadLimit};
use crate::exec::chain::Snapshot;
use crate::exec::clock::Clock;
use crate::exec::worker::{Command, Submission, Uplink};
use crate::pipeline::graph::Graph;
use crate::{Error, Ledger, Result};

pub(super) async fn run(
    graph: Graph,
    config: JobConfig,
    monitor: Arc<Monitor>,
    mut endings: watch::Receiver<Option<Ending>>,
) -> Result<()> {
    let setting = Setting { store: None, clock: Clock::wall(), is_stepped: false };
    let mut coordinator = tokio::select! {
        biased;
        started = Coordinator::start(graph, config, monitor, setting) => started?,
        // A start that waits out an outage can be given up at any point, as a crash could.
        () = stopped_for_a_while(&mut endings) => return Ok(()),
    };
    coordinator.unless_failed(async |coordinator| coordinator.run(endings).await).await
}

async fn stopped_for_a_while(endings: &mut watch::Receiver<Option<Ending>>) {
    endings.wait_for(|ending| *ending == Some(Ending::Stop)).await.ok();
    tokio::time::sleep(Duration::from_secs(2)).await;
}

/// A service that has stopped answering gives no error, and the job must not just look frozen.
async fn with_warning(work: impl Future<Output = Result<()>>) -> Result<()> {
    let (mut work, started) = (std::pin::pin!(work), Instant::now());
    let mut patience = Duration::from_secs(10);
    loop {
        if let Ok(outcome) = tokio::time::timeout(patience, &mut work).await {
            return outcome;
        }
        tracing::warn!(
            "a checkpoint has waited {} s for a step, a sink or the disk",
            started.elapsed().as_secs()
        );
        patience = Duration::from_secs(60);
    }
}

#[derive(PartialEq)]
enum Finish {
    Stop,
    Drain,
    InputEnded,
}

pub(super) struct Coordinator {
    // First, so that the workers have ended before the state's lock is released.
    crew: Crew,
    graph: Arc<Graph>,
    job: JobContext,
    config: JobConfig,
    journal: Journal,
    committer: Committer,
    uplink: Uplink,
    submissions: mpsc::UnboundedReceiver<Submission>,
    failures: Arc<Mutex<mpsc::Receiver<Error>>>,
    /// The last that was closed.
    epoch: Epoch,
    /// How many snapshots each worker submits for an epoch.
    stages: usize,
    input_has_ended: bool,
    rejections: Rejections,
}

impl Coordinator {
    pub async fn start(
        graph: Graph,
        config: JobConfig,
        monitor: Arc<Monitor>,
        setting: Setting,
    ) -> Result<Self> {
        let (journal, blueprint) = start::start(graph, &config, &monitor, setting).await?;
        let (submit, submissions) = mpsc::unbounded_channel();
        let (fail, failures) = mpsc::channel(1);
        let exhausted = Arc::new(Semaphore::new(0));
        let uplink = Uplink { submissions: submit, failures: fail, exhausted, monitor };
        let (graph, job) = (blueprint.graph.clone(), blueprint.job.clone());
        Ok(Self {
            epoch: journal.draft.epoch,
            stages: 1 + (0..graph.nodes.len()).filter(|node| graph.has_shell(*node)).count(),
            committer: Committer::spawn(
                graph.clone(),
                &journal.draft,
                job.budget.clone(),
                uplink.clone(),
            ),
            crew: Crew::spawn(blueprint, uplink.clone())?,
            failures: Arc::new(Mutex::new(failures)),
            input_has_ended: false,
            rejections: Rejections::new(config.max_dead_letters),
            graph,
            job,
            config,
            journal,
            uplink,
            submissions,
        })
    }

    /// Does `work`, unless a worker or a commit fails first. Then it would wait for ever.
    async fn unless_failed(
        &mut self,
        work: impl AsyncFnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut failures = self.failures.clone().lock_owned().await;
        tokio::select! {
            biased;
            Some(failure) = failures.recv() => Err(failure),
            outcome = work(self) => outcome,
        }
    }

    /// One step of a stepped job.
    pub async fn step(&mut self, reads: bool) -> Result<()> {
        if reads {
            try_join_all(self.graph.nodes.iter().map(discovery::discover)).await?;
            self.crew.command(Command::ReadAll);
        }
        // An epoch carries the data, one more the workers' marks, and a third those of dealt batches.
        self.unless_failed(async |coordinator| {
            for _ in 0..3 {
                coordinator.checkpoint().await?;
                coordinator.await_commits().await;
            }
            Ok(())
        })
        .await
    }

    pub async fn drain(&mut self) -> Result<()> {
        self.unless_failed(async |coordinator| coordinator.finish(Finish::Drain).await).await
    }

    pub fn ledger(&self) -> Ledger {
        self.journal.draft.ledger()
    }

    pub fn into_graph(self) -> Arc<Graph> {
        self.graph
    }

    async fn run(&mut self, mut endings: watch::Receiver<Option<Ending>>) -> Result<()> {
        discovery::spawn(&self.graph, &self.uplink);
        let (exhausted, early) = (self.uplink.exhausted.clone(), self.job.early_checkpoint.clone());
        let mut all_exhausted = Box::pin(exhausted.acquire_many(self.job.workers as u32));
        let mut last_checkpoint = Instant::now();
        let how = loop {
            tokio::select! {
                biased;
                _ = &mut all_exhausted => {
                    self.input_has_ended = true;
                    break match self.config.limit {
                        ReadLimit::None => Finish::InputEnded,
                        _ if self.config.drain => Finish::Drain,
                        _ => Finish::Stop,
                    };
                }
                Ok(ending) = endings.wait_for(Option::is_some) => {
                    break if *ending == Some(Ending::Drain) { Finish::Drain } else { Finish::Stop };
                }
                () = sleep_until(last_checkpoint + self.config.checkpoint_every) => {}
                () = early.notified() => {}
            }
            last_checkpoint = Instant::now();
            with_warning(self.checkpoint()).await?;
        };
        with_warning(self.finish(how)).await
    }

    /// Ends with a checkpoint that owes nothing.
    async fn finish(&mut self, how: Finish) -> Result<()> {
        self.job.clock.set(self.job.now());
        if how == Finish::Drain {
            // What the data itself has closed must fire first, so as not to be marked partial.
            self.crew.command(Command::StopReading { close_windows: false });
            self.checkpoint().await?;
            self.job.is_draining.store(true, Ordering::Relaxed);
        }
        self.crew.command(Command::StopReading { close_windows: how != Finish::Stop });
        self.checkpoint().await?;
        self.await_commits().await;
        self.announce_durable();
        self.crew.command(Command::CloseReaders);
        let mut closing = Vec::new();
        for _ in 0..self.job.workers {
            if let Submission::Closing(readers) = self.next_submission().await {
                closing.extend(readers);
            }
        }
        try_join_all(closing).await?;
        // Otherwise a job that only ever runs briefly would gather deltas without end.
        self.journal.await_compaction().await?;
        loop {
            self.await_commits().await;
            self.checkpoint().await?;
            if self.journal.draft.owed.is_empty() {
                return Ok(());
            }
        }
    }

    async fn await_commits(&mut self) {
        while !self.journal.draft.owed.is_empty() {
            match self.committer.done.recv().await {
                Some(committed) => committed.retire(&self.graph, &mut self.journal),
                // The commit failed, and that failure is about to end the job.
                None => std::future::pending().await,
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
                Some((encoded, receipt)) => {
                    counts.pending += rows;
                    let (epoch, stored) = (self.epoch, self.journal.keep_receipt(encoded));
                    let owed = Owed { epoch, step: step.to_string(), receipt: stored, rows };
                    receipts.push(Due { owed, receipt });
                }
                None => counts.consumed += rows,
            }
        }
        while let Ok(committed) = self.committer.done.try_recv() {
            committed.retire(&self.graph, &mut self.journal);
        }
        self.journal.draft.owed.extend(receipts.iter().map(|due| due.owed.clone()));

        let ledger = self.journal.draft.ledger();
        let verdict = Verdict {
            graph: &self.graph,
            before: &self.journal.durable().map(Manifest::ledger).unwrap_or_default(),
            after: &ledger,
            letters: &self.journal.letters,
            input_has_ended: self.input_has_ended,
        };
        self.rejections.check(&verdict)?;
        self.journal.commit(self.epoch).await?;

        self.committer.submit(receipts);
        self.announce_durable();
        self.uplink.monitor.publish(ledger);
        Ok(())
    }

    fn announce_durable(&self) {
        let first_owed = self.journal.draft.owed.iter().map(|owed| owed.epoch).min();
        let committed = first_owed.map_or(self.epoch, |Epoch(owed)| Epoch(owed - 1));
        self.crew.command(Command::Durable { epoch: self.epoch, committed });
    }

    fn record(&mut self, mut snapshot: Snapshot) {
        let draft = &mut self.journal.draft;
        for (step, counts) in snapshot.counts {
            *draft.counts(&step) += counts;
        }
        for (step, name, reading) in snapshot.metrics {
            let known = draft.account(&step).metrics.entry(name.to_owned());
            known.and_modify(|metric| metric.absorb(reading)).or_insert(reading);
        }
        // No worker's is ahead of the input, and the highest is kept so that none falls.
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
