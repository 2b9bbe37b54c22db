//! One `StreamingPull`. It is a task of its own, so that acks are taken even while the client is
//! not reading replies.

use std::collections::VecDeque;
use std::io;

use axum::body::Body;
use axum::response::Response;
use chrono::TimeDelta;
use futures::StreamExt;
use http_body_util::{BodyStream, StreamBody};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::metadata::MetadataValue;
use tonic::{Status, Streaming};

use super::api::streaming_pull_response::{
    AcknowledgeConfirmation, ModifyAckDeadlineConfirmation, SubscriptionProperties,
};
use super::api::{StreamingPullRequest as Request, StreamingPullResponse as Reply};
use super::backlog::{Backlog, Receiver, Refusal, Verb};
use super::broker::{Broker, not_found};
use super::rules::{self, Checked};
use super::server::Server;
use super::{Ending, Fault, Time};
use crate::clock::span;

/// Requests are left unread while the client has this many answers still to collect.
const MAX_OWED: usize = 64;
/// Marks a status that [`honour_resets`] is to turn into an HTTP/2 reset.
const RESET: &str = "sandbox-reset";

pub(super) type Replies = ReceiverStream<Checked<Reply>>;
type Sender = mpsc::Sender<Checked<Reply>>;

/// Why a stream is over.
enum Stop {
    Failed(Status),
    Ended(Ending),
}

impl From<Status> for Stop {
    fn from(status: Status) -> Self {
        Self::Failed(status)
    }
}

pub(super) async fn open(server: Server, mut requests: Streaming<Request>) -> Checked<Replies> {
    let mut session = None;
    if server.faults.strikes(&Fault::HoldHeaders) {
        session = Some(Session::start(server.clone(), &mut requests).await?);
    }
    let (sender, replies) = mpsc::channel(1);
    tokio::spawn(async move {
        let Err(stop) = async {
            let mut session = match session {
                Some(session) => session,
                None => Session::start(server, &mut requests).await?,
            };
            session.run(&mut requests, &sender).await
        }
        .await;
        let status = match stop {
            Stop::Failed(status) => status,
            Stop::Ended(Ending::Clean) => return,
            Stop::Ended(Ending::Status(code)) => Status::new(code, "the sandbox ended this stream"),
            Stop::Ended(Ending::Reset) => {
                let mut status = Status::internal("");
                status.metadata_mut().insert(RESET, MetadataValue::from_static("1"));
                status
            }
            Stop::Ended(Ending::Silence) => {
                while let Ok(Some(_)) = requests.message().await {}
                return sender.closed().await;
            }
        };
        // The client may have gone already.
        let _ = sender.send(Err(status)).await;
    });
    Ok(ReceiverStream::new(replies))
}

/// Tonic can end a stream only with a status. A body that fails is what makes hyper reset it.
pub(super) async fn honour_resets(response: Response) -> Response {
    response.map(|body| {
        if axum::body::HttpBody::is_end_stream(&body) {
            return body;
        }
        Body::new(StreamBody::new(BodyStream::new(body).map(|frame| match frame {
            Ok(frame)
                if frame.trailers_ref().is_some_and(|trailers| trailers.contains_key(RESET)) =>
            {
                Err(axum::Error::new(io::Error::from(io::ErrorKind::ConnectionReset)))
            }
            frame => frame,
        })))
    })
}

struct Session {
    server: Server,
    subscription: String,
    receiver: Receiver,
    properties: SubscriptionProperties,
    answers_pings: bool,
    /// Answers to pings, and confirmations, that have yet to be sent.
    owed: VecDeque<Reply>,
    last_request: Time,
    quiet_limit: Option<TimeDelta>,
}

impl Session {
    async fn start(server: Server, requests: &mut Streaming<Request>) -> Checked<Self> {
        let first = requests.message().await?.unwrap_or_default();
        rules::require(!first.subscription.is_empty(), || {
            "the first request must name a subscription".to_owned()
        })?;
        rules::stream_deadline(first.stream_ack_deadline_seconds)?;
        let last_request = server.clock.now();
        let (stream, owner, properties) = server.view(|broker| {
            let (stream, owner) = (broker.new_receiver(), broker.owner(&first.client_id));
            let backlog = broker.attached(&first.subscription)?;
            backlog.open_stream(stream);
            let properties = SubscriptionProperties {
                exactly_once_delivery_enabled: backlog.settings.enable_exactly_once_delivery,
                message_ordering_enabled: backlog.settings.enable_message_ordering,
            };
            Checked::Ok((stream, owner, properties))
        })?;
        let hidden_cap = server.faults.pick(|fault| match fault {
            Fault::HiddenCap(cap) => Some(*cap),
            _ => None,
        });
        let quiet_limit = server.faults.pick(|fault| match fault {
            Fault::CloseWhenQuiet(limit) => Some(span(*limit)),
            _ => None,
        });
        let limit = |asked: i64| if asked > 0 { asked as u64 } else { u64::MAX };
        let mut session = Self {
            server,
            subscription: first.subscription.clone(),
            receiver: Receiver {
                stream,
                owner,
                lease_seconds: first.stream_ack_deadline_seconds,
                max_messages: limit(first.max_outstanding_messages)
                    .min(hidden_cap.unwrap_or(u64::MAX)),
                max_bytes: limit(first.max_outstanding_bytes),
            },
            properties,
            answers_pings: first.protocol_version >= 1,
            owed: VecDeque::new(),
            last_request,
            quiet_limit,
        };
        session.take_acks(first)?;
        Ok(session)
    }

    async fn run(
        &mut self,
        requests: &mut Streaming<Request>,
        sender: &Sender,
    ) -> Result<std::convert::Infallible, Stop> {
        let clock = self.server.clock.clone();
        loop {
            let change = self.server.next_change();
            let has_reply = self.can_deliver()? || !self.owed.is_empty();
            let too_quiet =
                self.quiet_limit.map_or(Time::MAX_UTC, |limit| self.last_request + limit);
            tokio::select! {
                request = requests.message(), if self.owed.len() < MAX_OWED => {
                    self.take(request?.ok_or(Stop::Ended(Ending::Clean))?)?;
                }
                Ok(permit) = sender.reserve(), if has_reply => match self.owed.pop_front() {
                    Some(reply) => permit.send(Ok(reply)),
                    None => self.deliver(permit)?,
                },
                () = change => {}
                () = sender.closed() => return Err(Stop::Ended(Ending::Clean)),
                () = clock.sleep_until(too_quiet) => {
                    return Err(Status::unavailable("the stream was closed for want of requests").into());
                }
            }
        }
    }

    /// The subscription's backlog, unless this stream has to end.
    fn backlog<'a>(&self, broker: &'a mut Broker) -> Result<&'a mut Backlog, Stop> {
        let backlog = broker.attached(&self.subscription)?;
        // A subscription that does not know the stream has been deleted and made again.
        let stream =
            backlog.stream(self.receiver.stream).ok_or_else(|| not_found(&self.subscription))?;
        stream.ending.map_or(Ok(backlog), |ending| Err(Stop::Ended(ending)))
    }

    fn can_deliver(&self) -> Result<bool, Stop> {
        self.server.view(|broker| Ok(self.backlog(broker)?.can_deliver(&self.receiver)))
    }

    fn empty_reply(&self) -> Reply {
        Reply { subscription_properties: Some(self.properties), ..Reply::default() }
    }

    fn deliver(&self, permit: mpsc::Permit<'_, Checked<Reply>>) -> Result<(), Stop> {
        let faults = &self.server.faults;
        let deliveries = self.server.change(|broker| {
            let this_reply = broker.new_receiver();
            let backlog = self.backlog(broker)?;
            let mut receiver = self.receiver;
            if backlog.can_deliver(&receiver) {
                if faults.strikes(&Fault::Overshoot) {
                    (receiver.max_messages, receiver.max_bytes) = (u64::MAX, u64::MAX);
                }
                // Keys that the stream already holds must be served as its own, or they would stall.
                if !backlog.holds_sendable_key(&receiver) && faults.strikes(&Fault::OneBatchPerKey)
                {
                    receiver.owner = this_reply;
                }
            }
            Ok::<_, Stop>(backlog.deliver(&receiver))
        })?;
        if deliveries.is_empty() {
            return Ok(());
        }
        let fault = faults.pick(|fault| match fault {
            Fault::EndBeforeReply(ending) => Some((*ending, false)),
            Fault::EndAfterReply(ending) => Some((*ending, true)),
            _ => None,
        });
        if fault.is_none_or(|(_, sends)| sends) {
            let received_messages = deliveries.into_iter().map(Into::into).collect();
            permit.send(Ok(Reply { received_messages, ..self.empty_reply() }));
        }
        fault.map_or(Ok(()), |(ending, _)| Err(Stop::Ended(ending)))
    }

    /// Handles any request but the first.
    fn take(&mut self, request: Request) -> Result<(), Stop> {
        self.server.view(|broker| self.backlog(broker).map(drop))?;
        self.last_request = self.server.clock.now();
        for (field, set) in [
            ("subscription", !request.subscription.is_empty()),
            ("max_outstanding_messages", request.max_outstanding_messages != 0),
            ("max_outstanding_bytes", request.max_outstanding_bytes != 0),
            ("protocol_version", request.protocol_version != 0),
        ] {
            rules::require(!set, || format!("only the first request may set `{field}`"))?;
        }
        if request.stream_ack_deadline_seconds != 0 {
            rules::stream_deadline(request.stream_ack_deadline_seconds)?;
            self.receiver.lease_seconds = request.stream_ack_deadline_seconds;
        }
        let is_ping = request.ack_ids.is_empty() && request.modify_deadline_ack_ids.is_empty();
        self.take_acks(request)?;
        if is_ping && self.answers_pings && !self.server.faults.strikes(&Fault::IgnorePing) {
            self.owed.push_back(self.empty_reply());
        }
        Ok(())
    }

    fn take_acks(&mut self, request: Request) -> Checked {
        rules::ack_request(&request)?;
        let (ids, seconds) = (request.modify_deadline_ack_ids, request.modify_deadline_seconds);
        rules::require(ids.len() == seconds.len(), || {
            format!(
                "{} modify_deadline_ack_ids came with {} modify_deadline_seconds",
                ids.len(),
                seconds.len()
            )
        })?;
        let mut reply = self.empty_reply();
        if !request.ack_ids.is_empty() {
            let acks = request.ack_ids.into_iter().map(|id| (id, Verb::Ack));
            reply.acknowledge_confirmation = Some(self.confirm(acks)?);
        }
        if !ids.is_empty() {
            let sorted =
                self.confirm(ids.into_iter().zip(seconds.into_iter().map(Verb::Extend)))?;
            reply.modify_ack_deadline_confirmation = Some(ModifyAckDeadlineConfirmation {
                ack_ids: sorted.ack_ids,
                invalid_ack_ids: sorted.invalid_ack_ids,
                temporary_failed_ack_ids: sorted.temporary_failed_ack_ids,
            });
        }
        if self.properties.exactly_once_delivery_enabled && reply != self.empty_reply() {
            self.owed.push_back(reply);
        }
        Ok(())
    }

    /// Applies the requests, and sorts their ids by outcome.
    fn confirm(
        &self,
        requests: impl Iterator<Item = (String, Verb)>,
    ) -> Checked<AcknowledgeConfirmation> {
        let mut sorted = AcknowledgeConfirmation::default();
        for (id, refusal) in self.server.apply(&self.subscription, requests)? {
            match refusal {
                None => sorted.ack_ids.push(id),
                Some(Refusal::Invalid) => sorted.invalid_ack_ids.push(id),
                Some(Refusal::Unordered) => sorted.unordered_ack_ids.push(id),
                Some(Refusal::Transient) => sorted.temporary_failed_ack_ids.push(id),
            }
        }
        Ok(sorted)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.server.change(|broker| {
            if let Ok(backlog) = broker.subscription(&self.subscription) {
                backlog.close_stream(self.receiver.stream);
            }
        });
    }
}
