//! Extending leases, acknowledging, and giving messages back.
//!
//! These are unary calls: they have an outcome, and they work while the streams are down or
//! full. Extension has a task of its own, so that a slow acknowledgement cannot delay it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use futures::stream::{self, StreamExt};
use googleapis_tonic_google_rpc::google::rpc;
use prost::Message;
use tidemill_engine::{Cause, Timestamp, millis, seconds};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use super::client::{Client, Retry};
use super::flow::{Lease, ReplyNumber, Shared};
use super::pull;

/// The service takes 512 KB in one request.
const REQUEST_BYTES: usize = 500_000;
const REQUEST_IDS: usize = 1_000;
const CALLS_AT_ONCE: usize = 16;
const CLOSE_TIMEOUT: Duration = seconds(5);

/// All the I/O of one reader. Dropping it abandons the leases, as a crash would.
pub(super) struct Tasks {
    shared: Arc<Shared>,
    keepers: JoinSet<()>,
    streams: JoinHandle<()>,
}

impl Tasks {
    pub fn start(shared: Arc<Shared>, runtime: &tokio::runtime::Handle) -> Self {
        let mut keepers = JoinSet::new();
        let (extender, acker) = (shared.clone(), shared.clone());
        keepers.spawn_on(async move { extender.fail(keep_extending(&extender).await) }, runtime);
        keepers.spawn_on(async move { acker.fail(keep_acking(&acker).await) }, runtime);
        Self { streams: runtime.spawn(pull::run(shared.clone())), shared, keepers }
    }

    /// Stops pulling, finishes the acknowledgements and gives back the rest. In an outage it
    /// gives up, which loses nothing: the ids are in the checkpoint, and the leases will lapse.
    pub async fn close(mut self) {
        let shared = self.shared.clone();
        shared.is_closing.send_replace(true);
        (&mut self.streams).await.ok();
        let let_go = async {
            shared.released_until(|flow| flow.acked >= flow.durable).await;
            self.keepers.shutdown().await;
            give_back(&shared, |_| true).await
        };
        let is_tidy = matches!(timeout(CLOSE_TIMEOUT, let_go).await, Ok(Ok(())));
        self.keepers.shutdown().await;

        let mut flow = shared.flow.lock();
        let mut left = flow.health.strays_until.saturating_duration_since(Instant::now());
        if !is_tidy {
            let (messages, name) = (flow.health.held.messages, &shared.client.resource);
            tracing::warn!(
                "stopping with {messages} messages of {name} still leased; the next run will see to them"
            );
            left = left.max(shared.settings.lease);
        }
        flow.leases_end = Some(Timestamp::now() + left);
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        self.streams.abort();
    }
}

/// Returns only when the service has refused for good.
async fn keep_extending(shared: &Shared) -> Cause {
    let length = shared.settings.lease;
    loop {
        sleep(millis(500)).await;
        let asked = Instant::now();
        // A little before half time, so that a call that hangs can still be repeated.
        let is_due = |_, lease: &Lease| lease.ends < asked + length * 3 / 5;
        let (numbers, ack_ids) = shared.flow.lock().select(is_due);
        if let Err(cause) = insist(&shared.client, Verb::Extend(length), ack_ids).await {
            return cause;
        }
        let (mut flow, now) = (shared.flow.lock(), Instant::now());
        for number in numbers {
            if let Some(lease) = flow.leases.get_mut(&number) {
                lease.has_lapsed |= now > lease.ends;
                lease.ends = asked + length;
            }
        }
    }
}

/// Returns only when the service has refused for good.
async fn keep_acking(shared: &Shared) -> Cause {
    loop {
        shared.due.notified().await;
        if let Err(cause) = ack_durable(shared).await {
            return cause;
        }
        // Messages for the next run are kept out of the way until they are in the way.
        let is_full = shared.flow.lock().health.is_full(Instant::now());
        if is_full && let Err(cause) = give_back(shared, |lease| lease.is_for_later).await {
            return cause;
        }
    }
}

async fn ack_durable(shared: &Shared) -> Result<(), Cause> {
    let durable = shared.flow.lock().durable;
    let is_covered = |number: ReplyNumber, lease: &Lease| number <= durable && !lease.is_for_later;
    let (numbers, ack_ids) = shared.flow.lock().select(is_covered);
    let refused = insist(&shared.client, Verb::Ack, ack_ids).await?;

    let (mut flow, now) = (shared.flow.lock(), Instant::now());
    let leases = flow.release(&numbers);
    for Lease { claims, has_lapsed, ends, .. } in &leases {
        if *has_lapsed || now > *ends {
            flow.unconfirmed.extend(&claims.ids);
        } else if !refused.is_empty() {
            let pairs = claims.ack_ids.iter().zip(&claims.ids);
            flow.unconfirmed
                .extend(pairs.filter(|(ack_id, _)| refused.contains(*ack_id)).map(|(_, id)| id));
        }
    }
    flow.acked = durable;
    // Before the leases are freed, which takes a while.
    drop(flow);
    shared.released.notify_waiters();
    Ok(())
}

async fn give_back(shared: &Shared, wanted: impl Fn(&Lease) -> bool) -> Result<(), Cause> {
    let (numbers, ack_ids) = shared.flow.lock().select(|_, lease| wanted(lease));
    insist(&shared.client, Verb::Extend(Duration::ZERO), ack_ids).await?;
    shared.flow.lock().release(&numbers);
    shared.released.notify_waiters();
    Ok(())
}

#[derive(Clone, Copy)]
enum Verb {
    Ack,
    Extend(Duration),
}

/// Repeats `verb` until the service has taken or refused each id, and gives those it refused.
async fn insist(
    client: &Client,
    verb: Verb,
    mut ack_ids: Vec<String>,
) -> Result<HashSet<String>, Cause> {
    let action = match verb {
        Verb::Ack => "acknowledge messages of",
        Verb::Extend(_) => "change the leases of",
    };
    let (mut retry, mut refused) = (Retry::new(client, action), HashSet::default());
    while !ack_ids.is_empty() {
        let (patience, before) = (retry.patience(), ack_ids.len());
        let call = |ids: Vec<String>| async move {
            let outcome = match verb {
                Verb::Ack => client.ack(patience, ids.clone()).await,
                Verb::Extend(length) => client.extend(patience, ids.clone(), length).await,
            };
            (ids, outcome)
        };
        let requests = into_requests(std::mem::take(&mut ack_ids));
        let mut calls = stream::iter(requests).map(call).buffer_unordered(CALLS_AT_ONCE);
        let mut trouble = None;
        while let Some((ids, outcome)) = calls.next().await {
            if let Err(status) = outcome {
                trouble = sort_failure(status, ids, &mut ack_ids, &mut refused).or(trouble);
            }
        }
        if ack_ids.len() < before {
            retry.succeeded();
        }
        if let Some(status) = trouble {
            retry.failed(status).await.map_err(|status| client.failure(&status))?;
        }
    }
    Ok(refused)
}

fn into_requests(ack_ids: Vec<String>) -> Vec<Vec<String>> {
    let (mut requests, mut bytes) = (Vec::<Vec<String>>::new(), 0);
    for ack_id in ack_ids {
        // With its tag and length.
        let size = ack_id.len() + 4;
        bytes += size;
        match requests.last_mut().filter(|ids| ids.len() < REQUEST_IDS && bytes <= REQUEST_BYTES) {
            Some(ids) => ids.push(ack_id),
            None => {
                requests.push(vec![ack_id]);
                bytes = size;
            }
        }
    }
    requests
}

/// Sorts the ids of a failed call, and gives the reason if some are to be tried `again`.
fn sort_failure(
    status: Status,
    ids: Vec<String>,
    again: &mut Vec<String>,
    refused: &mut HashSet<String>,
) -> Option<Status> {
    let verdicts = verdicts(&status);
    if ids.iter().any(|id| verdicts.contains_key(id)) {
        let failed = ids.into_iter().filter(|id| verdicts.contains_key(id));
        let (transient, permanent): (Vec<_>, Vec<_>) =
            failed.partition(|id| verdicts[id].starts_with("TRANSIENT_"));
        let reason = transient.first().map(|id| Status::unavailable(&verdicts[id]));
        again.extend(transient);
        refused.extend(permanent);
        reason
    } else if status.code() == Code::InvalidArgument {
        refused.extend(ids);
        None
    } else {
        again.extend(ids);
        Some(status)
    }
}

/// Under exactly-once delivery, the ids that failed and why. The others succeeded.
fn verdicts(status: &Status) -> HashMap<String, String> {
    let details = rpc::Status::decode(status.details()).unwrap_or_default().details;
    let infos = details.iter().filter(|any| any.type_url.ends_with("/google.rpc.ErrorInfo"));
    let infos = infos.filter_map(|any| rpc::ErrorInfo::decode(any.value.as_slice()).ok());
    infos.flat_map(|info| info.metadata).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_cut_at_a_thousand_ids_or_half_a_megabyte() {
        for (id_bytes, lengths) in [(200, [1_000, 1_000, 100]), (600, [827, 827, 446])] {
            let requests = into_requests(vec!["x".repeat(id_bytes); 2_100]);
            assert_eq!(requests.iter().map(Vec::len).collect::<Vec<_>>(), lengths);
        }
    }
}
