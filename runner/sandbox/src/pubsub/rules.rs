//! What the service demands of a request, whatever state it is in.

use std::ops::RangeInclusive;

use prost::Message;
use tonic::Status;

use super::api;

pub(super) const MAX_PUBLISH_MESSAGES: usize = 1_000;
/// For the data, attributes and ordering keys of one request together.
pub(super) const MAX_PUBLISH_BYTES: usize = 10_000_000;
const MAX_ACK_REQUEST_BYTES: usize = 512 * 1024;
const ACK_DEADLINE_SECONDS: RangeInclusive<i64> = 10..=600;
const DAY: i64 = 24 * 60 * 60;

pub(super) type Checked<T = ()> = Result<T, Status>;

pub(super) fn require(holds: bool, problem: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(Status::invalid_argument(problem())) }
}

pub(super) fn within(what: &str, value: i64, range: RangeInclusive<i64>) -> Checked {
    require(range.contains(&value), || {
        format!("{what} is {value}, but must be from {} to {}", range.start(), range.end())
    })
}

fn at_most(what: &str, value: usize, limit: usize) -> Checked {
    require(value <= limit, || format!("{what} is {value}, but the limit is {limit}"))
}

/// Checks `projects/P/<collection>/ID`, and returns `projects/P`.
pub(super) fn name<'a>(name: &'a str, collection: &str) -> Checked<&'a str> {
    let parts: Vec<&str> = name.splitn(5, '/').collect();
    let (project, id) = match parts[..] {
        ["projects", project, kind, id] if kind == collection && !project.is_empty() => {
            (project, id)
        }
        _ => {
            let problem =
                format!("`{name:.300}` is not of the form projects/PROJECT/{collection}/ID");
            return Err(Status::invalid_argument(problem));
        }
    };
    let valid = (3..=255).contains(&id.len())
        && id.starts_with(|first: char| first.is_ascii_alphabetic())
        && !id.starts_with("goog")
        && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~+%".contains(c));
    require(valid, || {
        format!(
            "the id in `{name:.300}` must be 3 to 255 letters, digits or `-_.~+%`, \
             and begin with a letter but not with `goog`"
        )
    })?;
    Ok(&name[.."projects/".len() + project.len()])
}

/// What a message counts for, against the limit on publishing and in flow control.
pub(super) fn size(message: &api::PubsubMessage) -> usize {
    let attributes = message.attributes.iter().map(|(name, value)| name.len() + value.len());
    message.data.len() + message.ordering_key.len() + attributes.sum::<usize>()
}

pub(super) fn message(message: &api::PubsubMessage) -> Checked {
    require(!message.data.is_empty() || !message.attributes.is_empty(), || {
        "a message must have data or an attribute".to_owned()
    })?;
    at_most("a message's size in bytes", size(message), MAX_PUBLISH_BYTES)?;
    at_most("an ordering key's size in bytes", message.ordering_key.len(), 1_024)?;
    at_most("a message's number of attributes", message.attributes.len(), 100)?;
    message.attributes.iter().try_for_each(|(name, value)| {
        within("an attribute name's size in bytes", name.len() as i64, 1..=256)?;
        at_most("an attribute value's size in bytes", value.len(), 1_024)
    })
}

/// The rules for a `Publish` as a whole. Each of its messages must also pass [`message`].
pub(super) fn batch(messages: &[api::PubsubMessage]) -> Checked {
    within("the number of messages", messages.len() as i64, 1..=MAX_PUBLISH_MESSAGES as i64)?;
    at_most("the request's size in bytes", messages.iter().map(size).sum(), MAX_PUBLISH_BYTES)?;
    if messages.iter().any(|message| message.ordering_key != messages[0].ordering_key) {
        return Err(Status::failed_precondition("one request may carry only one ordering key"));
    }
    Ok(())
}

/// The limit on any request that acks or extends.
pub(super) fn ack_request(request: &impl Message) -> Checked {
    at_most("the request's size in bytes", request.encoded_len(), MAX_ACK_REQUEST_BYTES)
}

pub(super) fn extension(seconds: i32) -> Checked {
    within("the new ack deadline", seconds.into(), 0..=*ACK_DEADLINE_SECONDS.end())
}

pub(super) fn stream_deadline(seconds: i32) -> Checked {
    within("stream_ack_deadline_seconds", seconds.into(), ACK_DEADLINE_SECONDS)
}

/// Refuses the first setting that is in use, since to ignore it would mislead a test.
fn unsupported(settings: &[(&str, bool)]) -> Checked {
    match settings.iter().find(|(_, used)| *used) {
        Some((name, _)) => {
            Err(Status::unimplemented(format!("the sandbox does not implement `{name}`")))
        }
        None => Ok(()),
    }
}

pub(super) fn topic(topic: &api::Topic) -> Checked {
    name(&topic.name, "topics")?;
    unsupported(&[
        ("schema_settings", topic.schema_settings.is_some()),
        ("ingestion_data_source_settings", topic.ingestion_data_source_settings.is_some()),
        ("message_transforms", !topic.message_transforms.is_empty()),
    ])
}

/// Checks a new subscription, and fills in the service's defaults.
pub(super) fn subscription(new: &mut api::Subscription) -> Checked {
    name(&new.name, "subscriptions")?;
    let pushes = new.push_config.as_ref().is_some_and(|push| !push.push_endpoint.is_empty());
    unsupported(&[
        ("push_config", pushes),
        ("bigquery_config", new.bigquery_config.is_some()),
        ("cloud_storage_config", new.cloud_storage_config.is_some()),
        ("bigtable_config", new.bigtable_config.is_some()),
        ("filter", !new.filter.is_empty()),
        ("retry_policy", new.retry_policy.is_some()),
        ("message_transforms", !new.message_transforms.is_empty()),
    ])?;

    if new.ack_deadline_seconds == 0 {
        new.ack_deadline_seconds = if new.enable_exactly_once_delivery { 60 } else { 10 };
    }
    within("ack_deadline_seconds", new.ack_deadline_seconds.into(), ACK_DEADLINE_SECONDS)?;
    let week = prost_types::Duration { seconds: 7 * DAY, nanos: 0 };
    let retention = new.message_retention_duration.get_or_insert(week);
    within("message_retention_duration in seconds", retention.seconds, 600..=31 * DAY)?;
    if let Some(policy) = &mut new.dead_letter_policy {
        if policy.max_delivery_attempts == 0 {
            policy.max_delivery_attempts = 5;
        }
        within("max_delivery_attempts", policy.max_delivery_attempts.into(), 5..=100)?;
    }
    new.set_state(api::subscription::State::Active);
    Ok(())
}
