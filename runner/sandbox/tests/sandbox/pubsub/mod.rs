//! Pub/Sub, through the raw gRPC client.
//!
//! No test waits to see that nothing comes. It reads the server's counts instead, after a round
//! trip on the stream. Leases are ten minutes long unless a test is about them, and lapse only by
//! the test clock.

mod admin;
mod delivery;
mod faults;
mod leases;
mod lines;
mod modes;
mod streams;

use std::time::Duration;

use googleapis_tonic_google_pubsub_v1::google::pubsub::v1 as api;
use tidemill_sandbox::pubsub::{Counts, Fault, Message, PubSub, Settings};
use tidemill_sandbox::{Sandbox, When};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};

use self::api::publisher_client::PublisherClient;
use self::api::subscriber_client::SubscriberClient;
use self::api::{ReceivedMessage, StreamingPullRequest, StreamingPullResponse};

const TOPIC: &str = "projects/p/topics/orders";
const SUBSCRIPTION: &str = "projects/p/subscriptions/loader";
const LEASE: Duration = Duration::from_secs(600);
/// Turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);

/// A sandbox with one topic and one subscription, and a connection to it.
struct Rig {
    sandbox: Sandbox,
    pubsub: PubSub,
    channel: Channel,
}

impl Rig {
    fn new() -> Self {
        Self::with(Settings::default())
    }

    fn with(settings: Settings) -> Self {
        let rig = Self::on(Sandbox::start().unwrap());
        rig.pubsub.create_topic(TOPIC).unwrap();
        let settings = Settings { ack_deadline: Some(LEASE), ..settings };
        rig.pubsub.create_subscription_with(SUBSCRIPTION, TOPIC, settings).unwrap();
        rig
    }

    fn on(sandbox: Sandbox) -> Self {
        let pubsub = sandbox.pubsub().clone();
        let endpoint = Channel::from_shared(format!("http://{}", pubsub.endpoint())).unwrap();
        Self { sandbox, pubsub, channel: endpoint.connect_lazy() }
    }

    fn publisher(&self) -> PublisherClient<Channel> {
        PublisherClient::new(self.channel.clone())
    }

    fn subscriber(&self) -> SubscriberClient<Channel> {
        SubscriberClient::new(self.channel.clone()).max_decoding_message_size(20 << 20)
    }

    /// Publishes each word. `a:1` has the ordering key `a`.
    fn publish(&self, words: &str) {
        let message = |word: &str| {
            let key = word.split_once(':').map_or("", |(key, _)| key);
            Message::new(word.to_owned()).ordering_key(key)
        };
        self.pubsub.publish_all(TOPIC, words.split(' ').map(message)).unwrap();
    }

    fn inject_once(&self, fault: Fault) {
        self.pubsub.inject(fault, When::Next(1));
    }

    fn advance(&self, seconds: u64) {
        self.sandbox.advance_clock(Duration::from_secs(seconds));
    }

    fn counts(&self) -> Counts {
        self.pubsub.counts(SUBSCRIPTION).unwrap()
    }

    async fn until_streams_are(&self, open: usize) {
        patiently(async {
            while self.counts().streams != open {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        })
        .await;
    }

    async fn pull(&self) -> Vec<ReceivedMessage> {
        self.pull_from(SUBSCRIPTION).await.unwrap()
    }

    #[expect(deprecated, reason = "it is the way to see that nothing is available")]
    async fn pull_from(&self, name: &str) -> Result<Vec<ReceivedMessage>, Status> {
        let subscription = name.to_owned();
        let request =
            api::PullRequest { subscription, return_immediately: true, max_messages: 1000 };
        Ok(self.subscriber().pull(request).await?.into_inner().received_messages)
    }

    async fn ack(&self, messages: &[ReceivedMessage]) -> Result<(), Status> {
        let (subscription, ack_ids) = (SUBSCRIPTION.to_owned(), ack_ids(messages));
        let request = api::AcknowledgeRequest { subscription, ack_ids };
        self.subscriber().acknowledge(request).await.map(drop)
    }

    async fn extend(&self, messages: &[ReceivedMessage], seconds: i32) -> Result<(), Status> {
        let request = api::ModifyAckDeadlineRequest {
            subscription: SUBSCRIPTION.to_owned(),
            ack_ids: ack_ids(messages),
            ack_deadline_seconds: seconds,
        };
        self.subscriber().modify_ack_deadline(request).await.map(drop)
    }

    async fn stream(&self) -> Stream {
        self.stream_with(first_request()).await
    }

    async fn stream_with(&self, first: StreamingPullRequest) -> Stream {
        let (requests, queue) = mpsc::channel(16);
        requests.send(first).await.unwrap();
        let replies = self.subscriber().streaming_pull(ReceiverStream::new(queue)).await;
        Stream { requests, replies: replies.unwrap().into_inner() }
    }
}

fn first_request() -> StreamingPullRequest {
    StreamingPullRequest {
        subscription: SUBSCRIPTION.to_owned(),
        stream_ack_deadline_seconds: LEASE.as_secs() as i32,
        protocol_version: 1,
        ..Default::default()
    }
}

struct Stream {
    requests: mpsc::Sender<StreamingPullRequest>,
    replies: Streaming<StreamingPullResponse>,
}

impl Stream {
    async fn send(&self, request: StreamingPullRequest) {
        self.requests.send(request).await.unwrap();
    }

    async fn ack(&self, messages: &[ReceivedMessage]) {
        self.send(StreamingPullRequest { ack_ids: ack_ids(messages), ..Default::default() }).await;
    }

    async fn next(&mut self) -> Result<Option<StreamingPullResponse>, Status> {
        patiently(self.replies.message()).await
    }

    async fn reply(&mut self) -> StreamingPullResponse {
        self.next().await.unwrap().unwrap()
    }

    async fn take(&mut self, count: usize) -> Vec<ReceivedMessage> {
        let mut messages = Vec::new();
        while messages.len() < count {
            messages.extend(self.reply().await.received_messages);
        }
        assert_eq!(messages.len(), count, "{}", words(&messages));
        messages
    }

    /// Pings, and insists that the answers are all that comes. The server has then handled every
    /// earlier request, and has had many turns at sending messages instead.
    async fn assert_idle(&mut self) {
        for _ in 0..3 {
            self.send(StreamingPullRequest::default()).await;
            assert_eq!(words(&self.reply().await.received_messages), "");
        }
    }

    /// The status that the stream ends with, before any other reply.
    async fn end(&mut self) -> Code {
        match self.next().await {
            Ok(Some(reply)) => panic!("the stream went on: {reply:?}"),
            ending => code(ending),
        }
    }
}

async fn patiently<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("the sandbox never answered")
}

/// For what must never resolve. A slow machine can only make this pass.
async fn assert_pending(future: impl Future) {
    assert!(tokio::time::timeout(Duration::from_millis(100), future).await.is_err());
}

fn code<T>(result: Result<T, Status>) -> Code {
    result.map_or_else(|status| status.code(), |_| Code::Ok)
}

fn body(received: &ReceivedMessage) -> &api::PubsubMessage {
    received.message.as_ref().unwrap()
}

fn words(messages: &[ReceivedMessage]) -> String {
    let words: Vec<_> = messages.iter().map(|m| String::from_utf8_lossy(&body(m).data)).collect();
    words.join(" ")
}

fn ack_ids(messages: &[ReceivedMessage]) -> Vec<String> {
    messages.iter().map(|message| message.ack_id.clone()).collect()
}
