//! Publishing lines of text to a sandbox in another process.

use std::io::{BufRead, BufReader, Read};
use std::mem;

use bytes::Bytes;
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::api::publisher_client::PublisherClient;
use super::api::subscriber_client::SubscriberClient;
use super::rules::{self, Checked, MAX_PUBLISH_BYTES, MAX_PUBLISH_MESSAGES};
use super::{HOST_VARIABLE, api};
use crate::{Error, Remote, Result};

/// Reading stops here, so that an endless line is refused without being held. The margin is for a
/// byte-order mark, a tab and the line's ending.
const MAX_LINE_BYTES: usize = MAX_PUBLISH_BYTES + 8;

/// How [`Remote::publish`] treats its input.
#[derive(Clone, Debug, Default)]
pub struct PublishOptions {
    /// A subscription to make first, if it is missing: an id in the topic's project, or a full
    /// name. It delivers in order if the lines are keyed.
    pub subscription: Option<String>,
    /// Each line is `KEY<tab>VALUE`, and the key is the ordering key. A line with no value is a
    /// tombstone: empty data, and the attribute `tombstone=true`, since a message needs one or
    /// the other.
    pub keyed: bool,
}

/// What [`Remote::publish`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Published {
    /// Messages sent.
    pub messages: u64,
    /// Empty lines, which Pub/Sub cannot carry.
    pub skipped: u64,
}

impl Remote {
    /// Publishes each line of `input` as a message, in order, to `pubsub:projects/P/topics/T`,
    /// which is made if it is missing.
    ///
    /// A line's bytes are sent as they are, less its ending and the input's byte-order mark. What
    /// has been read is sent before waiting for more. At a line that Pub/Sub would refuse this
    /// fails, having sent all the lines before it.
    pub fn publish(
        &self,
        address: &str,
        options: &PublishOptions,
        input: impl BufRead,
    ) -> Result<Published> {
        let topic = address.strip_prefix("pubsub:").unwrap_or(address);
        let url = format!("http://{}", self.variable(HOST_VARIABLE)?);
        let mut publisher = self.block_on(prepare(url, topic, options))?;
        let mut published = Published::default();
        let mut batch = Batch::default();
        let mut send = |batch: &mut Batch| {
            let messages = mem::take(batch).messages;
            if !messages.is_empty() {
                let request = api::PublishRequest { topic: topic.to_owned(), messages };
                self.block_on(publisher.publish(request))?;
            }
            Checked::Ok(())
        };

        let mut input = BufReader::with_capacity(1 << 20, input);
        for number in 1_u64.. {
            if !input.buffer().contains(&b'\n') {
                send(&mut batch)?;
            }
            let Some(line) = read_line(&mut input, number)? else {
                break;
            };
            if line.is_empty() {
                published.skipped += 1;
                continue;
            }
            let message = parse(line, options.keyed);
            if !message.as_ref().is_ok_and(|message| batch.has_room_for(message)) {
                send(&mut batch)?;
            }
            batch.push(message.map_err(|refusal| Error::Refused {
                code: refusal.code(),
                message: format!(
                    "cannot publish line {number}: {}; the lines before it were sent",
                    refusal.message()
                ),
            })?);
            published.messages += 1;
        }
        Ok(published)
    }
}

/// Connects, and makes the topic and the subscription if they are missing.
async fn prepare(
    url: String,
    topic: &str,
    options: &PublishOptions,
) -> Checked<PublisherClient<Channel>> {
    let project = rules::name(topic, "topics")?;
    let subscription = options.subscription.as_deref().map(|name| {
        match name.strip_prefix("pubsub:").unwrap_or(name) {
            full if full.contains('/') => full.to_owned(),
            id => format!("{project}/subscriptions/{id}"),
        }
    });
    let channel = Channel::from_shared(url).map_err(|error| Status::from_error(error.into()))?;
    let channel = channel.connect_lazy();
    let mut publisher = PublisherClient::new(channel.clone());
    let new = api::Topic { name: topic.to_owned(), ..Default::default() };
    existed(publisher.create_topic(new).await)?;

    if let Some(name) = subscription {
        let mut subscriber = SubscriberClient::new(channel);
        let new = api::Subscription {
            name: name.clone(),
            topic: topic.to_owned(),
            enable_message_ordering: options.keyed,
            ..Default::default()
        };
        if existed(subscriber.create_subscription(new).await)? {
            let get = api::GetSubscriptionRequest { subscription: name.clone() };
            let other = subscriber.get_subscription(get).await?.into_inner().topic;
            rules::require(other == topic, || {
                format!("{name} already reads {other}, not {topic}; name another subscription")
            })?;
        }
    }
    Ok(publisher)
}

fn existed<T>(creation: Checked<T>) -> Checked<bool> {
    match creation {
        Err(status) if status.code() == Code::AlreadyExists => Ok(true),
        creation => creation.map(|_| false),
    }
}

pub(crate) fn read_line(input: &mut impl BufRead, number: u64) -> Result<Option<Bytes>> {
    let mut line = Vec::new();
    let read = input.take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line);
    if read.map_err(Error::io("read the lines to publish"))? == 0 {
        return Ok(None);
    }
    let line = Bytes::from(line);
    let mut text = &line[..];
    if number == 1 {
        text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    }
    text = text.strip_suffix(b"\r\n").or(text.strip_suffix(b"\n")).unwrap_or(text);
    Ok(Some(line.slice_ref(text)))
}

fn parse(line: Bytes, keyed: bool) -> Checked<api::PubsubMessage> {
    let mut message = api::PubsubMessage { data: line, ..Default::default() };
    if keyed {
        let line = message.data;
        let mut parts = line.splitn(2, |&byte| byte == b'\t');
        let key = str::from_utf8(parts.next().unwrap_or_default());
        message.ordering_key =
            key.map_err(|_| Status::invalid_argument("its key is not UTF-8"))?.to_owned();
        message.data = line.slice_ref(parts.next().unwrap_or_default());
        if message.data.is_empty() {
            message.attributes.insert("tombstone".to_owned(), "true".to_owned());
        }
    }
    rules::require(rules::size(&message) <= MAX_PUBLISH_BYTES, || {
        format!("it is longer than Pub/Sub's limit of {MAX_PUBLISH_BYTES} bytes")
    })?;
    rules::message(&message)?;
    Ok(message)
}

/// The messages of one `Publish`.
#[derive(Default)]
struct Batch {
    messages: Vec<api::PubsubMessage>,
    bytes: usize,
}

impl Batch {
    fn has_room_for(&self, message: &api::PubsubMessage) -> bool {
        self.messages.len() < MAX_PUBLISH_MESSAGES
            && self.bytes + rules::size(message) <= MAX_PUBLISH_BYTES
            && self.messages.last().is_none_or(|last| last.ordering_key == message.ordering_key)
    }

    fn push(&mut self, message: api::PubsubMessage) {
        self.bytes += rules::size(&message);
        self.messages.push(message);
    }
}
