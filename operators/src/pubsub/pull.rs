//! The `StreamingPull` streams: opened as the load asks, pinged, watched and reopened for ever.
//!
//! A stream carries only pings towards the service. Ack ids belong to the subscription, so a
//! stream that ends takes no lease with it.

use std::pin::pin;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use futures::stream::{self, Stream, StreamExt};
use tidemill_engine::{Cause, millis, seconds};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use super::api::{StreamingPullRequest, StreamingPullResponse};
use super::client::{Client, Retry};
use super::flow::Shared;
use super::reply::Reply;
use crate::google::is_transient;

/// With two, messages flow while one reconnects, and one that hangs can be told from a service
/// that never answers pings.
const FIRST_STREAMS: usize = 2;
/// Half of what a stream can carry.
const BUSY_BYTES_PER_SECOND: u64 = 5_000_000;
const PING_TIMEOUT: Duration = seconds(15);
/// Where pings go unanswered, replacing a silent stream is the only guard against a dead one.
const UNWATCHED_SILENCE: Duration = seconds(90);
/// One empty reply could be a greeting.
const PINGS_TO_TRUST: usize = 2;
const HANG_UP_TIMEOUT: Duration = seconds(2);

/// Runs until the reader closes and every stream has ended.
pub(super) async fn run(shared: Arc<Shared>) {
    let (mut streams, mut wanted) = (JoinSet::new(), FIRST_STREAMS);
    let caution = Arc::new(Once::new());
    let mut closing = shared.is_closing.subscribe();
    let (mut measured, mut bytes_before) = (Instant::now(), 0);
    loop {
        while streams.len() < wanted.min(shared.settings.max_streams) {
            let index = shared.flow.lock().health.add_stream();
            streams.spawn(keep_open(shared.clone(), index, caution.clone()));
        }
        tokio::select! {
            _ = closing.wait_for(|is_closing| *is_closing) => break,
            () = shared.arrived.notified() => {}
            () = sleep(millis(500)) => {}
        }
        let (flow, now) = (shared.flow.lock(), Instant::now());
        let mut is_busy = false;
        if now - measured >= seconds(1) {
            let rate = (flow.health.bytes_received - bytes_before) / (now - measured).as_secs();
            is_busy = rate > BUSY_BYTES_PER_SECOND * streams.len() as u64;
            (measured, bytes_before) = (now, flow.health.bytes_received);
        }
        if is_busy || flow.health.is_crowded(now) {
            wanted = 2 * streams.len();
        }
        if streams.len() == shared.settings.max_streams && flow.health.is_full(now) {
            shared.due.notify_one();
        }
    }
    streams.join_all().await;
}

async fn keep_open(shared: Arc<Shared>, index: usize, caution: Arc<Once>) {
    let pulling = async {
        let client = shared.client.fork()?;
        let client_id = format!("{:032x}", rand::random::<u128>());
        Puller { shared: &shared, index, client, client_id, caution }.run().await
    };
    if let Err(cause) = pulling.await {
        shared.fail(cause);
    }
}

/// One logical stream, which keeps its id and its share of the limits across reconnects.
struct Puller<'a> {
    shared: &'a Shared,
    index: usize,
    client: Client,
    client_id: String,
    /// Shared, so that the streams warn once between them.
    caution: Arc<Once>,
}

impl Puller<'_> {
    async fn run(&self) -> Result<(), Cause> {
        let mut retry = Retry::new(&self.client, "pull from");
        loop {
            let (status, strays) = match self.one_call(&mut retry).await {
                Ok(()) => {
                    retry.succeeded();
                    (Status::unavailable("the stream was silent"), Duration::ZERO)
                }
                Err(status) => (status, self.shared.settings.lease),
            };
            self.shared.flow.lock().health.lose(Instant::now(), self.index, strays);
            tokio::select! {
                biased;
                () = self.closing() => return Ok(()),
                waited = retry.failed(status) => waited.map_err(|status| self.client.failure(&status))?,
            }
        }
    }

    /// Succeeds if we hung up and the service then ended the call, so that no message that it
    /// sent can have gone astray.
    async fn one_call(&self, retry: &mut Retry) -> Result<(), Status> {
        let (hang_up, hung_up) = oneshot::channel::<()>();
        let mut session = pin!(self.session(hung_up, retry));
        let began = Instant::now();
        tokio::select! {
            biased;
            () = self.closing() => {}
            outcome = &mut session => return outcome.and(Err(Status::unavailable("the stream ended"))),
            () = self.watchdog(began) => {}
        }
        drop(hang_up);
        let outcome = timeout(HANG_UP_TIMEOUT, session).await;
        outcome.unwrap_or_else(|_| Err(self.client.give_up(self.silent_since(began).elapsed())))
    }

    async fn closing(&self) {
        self.shared.is_closing.subscribe().wait_for(|is_closing| *is_closing).await.ok();
    }

    /// Reads one call to its end.
    async fn session(
        &self,
        hung_up: oneshot::Receiver<()>,
        retry: &mut Retry,
    ) -> Result<(), Status> {
        let Self { shared, client, .. } = self;
        let requests = self.requests().take_until(hung_up);
        let request = client.auth.request(requests, "subscription", &client.resource).await?;
        let mut stub = client.stub();
        let opened = tokio::select! {
            opened = stub.streaming_pull(request) => opened?,
            Err(status) = self.vouch_without_headers() => return Err(status),
        };
        let mut replies = opened.into_inner();
        shared.flow.lock().health.hear(Instant::now(), self.index);

        let mut empty_replies = 0;
        while let Some(reply) = replies.message().await? {
            retry.succeeded();
            empty_replies += usize::from(reply.received_messages.is_empty());
            self.take(reply, empty_replies >= PINGS_TO_TRUST);
            shared.released_until(|flow| !flow.health.is_overrun()).await;
        }
        Ok(())
    }

    fn requests(&self) -> impl Stream<Item = StreamingPullRequest> + use<> {
        let health = &self.shared.flow.lock().health;
        let first = StreamingPullRequest {
            subscription: self.client.resource.clone(),
            client_id: self.client_id.clone(),
            stream_ack_deadline_seconds: self.shared.settings.lease.as_secs() as i32,
            max_outstanding_messages: health.share.messages as i64,
            max_outstanding_bytes: health.share.bytes as i64,
            protocol_version: 1,
            ..Default::default()
        };
        let ping_every = health.ping_every;
        let pauses =
            stream::iter([Duration::ZERO; PINGS_TO_TRUST]).chain(stream::repeat(ping_every));
        stream::iter([first]).chain(pauses.then(sleep).map(|()| StreamingPullRequest::default()))
    }

    fn take(&self, reply: StreamingPullResponse, answers_pings: bool) {
        let shared = self.shared;
        if reply.subscription_properties.is_some_and(|it| it.exactly_once_delivery_enabled) {
            self.caution.call_once(|| {
                let name = &self.client.resource;
                tracing::warn!("{name} has exactly-once delivery, which is slower and which this job does not need");
            });
        }
        let has_messages = !reply.received_messages.is_empty();
        let reply = Reply::new(reply.received_messages, &shared.settings, shared.until());
        {
            let mut flow = shared.flow.lock();
            flow.health.hear(Instant::now(), self.index);
            flow.health.answers_pings |= answers_pings;
            flow.receive(self.index, reply, shared.settings.lease);
        }
        if has_messages {
            shared.arrived.notify_one();
            shared.reader.wake();
        }
    }

    /// Returns once the stream has been silent for longer than a live one would be.
    async fn watchdog(&self, mut listening_since: Instant) {
        loop {
            sleep(seconds(1)).await;
            let silence = self.silent_since(listening_since).elapsed();
            let health = &self.shared.flow.lock().health;
            let patience = match health.answers_pings {
                true => health.ping_every + PING_TIMEOUT,
                false => UNWATCHED_SILENCE,
            };
            if health.is_overrun() {
                listening_since = Instant::now();
            } else if silence > patience {
                return;
            }
        }
    }

    fn silent_since(&self, earliest: Instant) -> Instant {
        self.shared.flow.lock().health.heard(self.index).map_or(earliest, |at| at.max(earliest))
    }

    /// Google's emulator sends nothing, not even headers, until it has a message. Its stream
    /// counts as open once another call on the same connection has been answered.
    async fn vouch_without_headers(&self) -> Result<(), Status> {
        sleep(seconds(1)).await;
        if self.shared.flow.lock().health.answers_pings {
            return Ok(());
        }
        match self.client.get(PING_TIMEOUT).await {
            Err(status) if is_transient(&status) || status.code() == Code::Unauthenticated => {
                Err(status)
            }
            _ => {
                self.shared.flow.lock().health.hear(Instant::now(), self.index);
                Ok(())
            }
        }
    }
}
