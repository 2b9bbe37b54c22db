//! Commits receipts once their checkpoint is durable: in order, and beside the next checkpoints.

use std::sync::Arc;

use futures::future::try_join_all;
use tokio::sync::mpsc;

use crate::checkpoint::{Journal, Owed};
use crate::connector::{Budget, Permit};
use crate::exec::worker::Uplink;
use crate::pipeline::graph::{Graph, Role};
use crate::steps::write::{AnyReceipt, AnySink};
use crate::{Error, Rejection, Result};

/// What an epoch's receipts count against the budget. It makes reading pause when commits have
/// fallen a few hundred checkpoints behind, which bounds the queues here.
const EPOCH_WEIGHT: usize = 256 << 10;

/// A receipt to be committed, and its entry in the manifest.
pub(super) struct Due {
    pub owed: Owed,
    pub receipt: AnyReceipt,
}

impl Due {
    /// Reads back what an earlier run left owing.
    pub async fn load(
        owed: Owed,
        graph: &Graph,
        journal: &Journal,
        budget: &Budget,
    ) -> Result<Self> {
        let encoded = journal.load_receipt(&owed.receipt).await?;
        let receipt = sink(graph, &owed).decode(&encoded, budget);
        Ok(Self { receipt: receipt.map_err(|cause| Error::in_step(&owed.step, cause))?, owed })
    }
}

/// A receipt that has been committed.
pub(super) struct Committed {
    owed: Owed,
    refused: Vec<Rejection>,
}

impl Committed {
    /// Strikes the receipt from the next checkpoint, and counts its rows there.
    pub fn retire(self, graph: &Graph, journal: &mut Journal) {
        let Self { owed, refused } = self;
        if let Some(place) = journal.draft.owed.iter().position(|other| *other == owed) {
            journal.draft.owed.remove(place);
        }
        let counts = journal.draft.counts(&owed.step);
        counts.pending -= owed.rows;
        counts.consumed += owed.rows.saturating_sub(refused.len() as u64);
        keep_refused(graph, journal, &owed.step, refused);
    }
}

/// Counts rows that a sink's service refused, and keeps them as dead letters.
pub(super) fn keep_refused(
    graph: &Graph,
    journal: &mut Journal,
    step: &str,
    refused: Vec<Rejection>,
) {
    journal.draft.counts(step).dead_letters += refused.len() as u64;
    let letter = |rejection: Rejection| rejection.into_letter(step, graph.keeps_source_bytes);
    journal.letters.extend(refused.into_iter().map(letter));
}

/// Commits one epoch's receipts side by side.
pub(super) async fn commit(graph: &Graph, receipts: Vec<Due>) -> Result<Vec<Committed>> {
    let one = |Due { owed, receipt }| async move {
        let refused = sink(graph, &owed)
            .commit(receipt)
            .await
            .map_err(|cause| Error::in_step(&owed.step, cause))?;
        Ok(Committed { owed, refused })
    };
    try_join_all(receipts.into_iter().map(one)).await
}

fn sink<'a>(graph: &'a Graph, owed: &Owed) -> &'a dyn AnySink {
    match graph.find(&owed.step).map(|node| &node.role) {
        Some(Role::Sink(sink)) => &**sink,
        _ => unreachable!("a job starts only if it has every sink that is owed"),
    }
}

/// The task that commits while the job runs.
pub(super) struct Committer {
    queue: mpsc::UnboundedSender<(Vec<Due>, Permit)>,
    budget: Budget,
    pub done: mpsc::UnboundedReceiver<Committed>,
}

impl Committer {
    pub fn spawn(graph: Arc<Graph>, budget: Budget, uplink: Uplink) -> Self {
        let (queue, mut epochs) = mpsc::unbounded_channel::<(Vec<Due>, Permit)>();
        let (report, done) = mpsc::unbounded_channel();
        uplink.spawn("a sink's commit", async move {
            while let Some((receipts, _permit)) = epochs.recv().await {
                for committed in commit(&graph, receipts).await? {
                    report.send(committed).ok();
                }
            }
            Ok(())
        });
        Self { queue, budget, done }
    }

    pub fn submit(&self, receipts: Vec<Due>) {
        if !receipts.is_empty() {
            // The task ends early only by failing, which ends the job.
            self.queue.send((receipts, self.budget.hold(EPOCH_WEIGHT))).ok();
        }
    }
}
