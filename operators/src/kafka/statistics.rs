//! The part of librdkafka's statistics that says how each partition stands.
//!
//! Unlike end-of-partition events, they name the topic. But they jump the consumer's queue, so
//! records that they count as fetched may not have been polled yet.

use std::collections::HashMap;

use serde::Deserialize;
use tidemill_engine::Timestamp;

use super::address::Partition;

/// A broker answers even an empty fetch within `fetch.wait.max.ms`.
const SILENCE_MICROS: i64 = 10_000_000;

#[derive(Deserialize)]
pub(super) struct Statistics {
    /// In seconds since 1970.
    time: i64,
    brokers: HashMap<String, Broker>,
    topics: HashMap<String, Topic>,
}

#[derive(Deserialize)]
struct Broker {
    nodeid: i32,
    state: String,
    /// Microseconds since it last sent anything.
    rxidle: i64,
}

#[derive(Deserialize)]
struct Topic {
    partitions: HashMap<i32, Fetching>,
}

/// An offset that is not known is negative.
#[derive(Deserialize)]
struct Fetching {
    broker: i32,
    leader: i32,
    fetch_state: String,
    /// The length of the queue that all the consumer's partitions share.
    fetchq_cnt: u64,
    /// After the last record or marker that was polled.
    app_offset: i64,
    eof_offset: i64,
    hi_offset: i64,
}

pub(super) struct Standing {
    pub is_reachable: bool,
    /// Where a fetch last found nothing more, if every record before that has been polled.
    pub fetched_to: Option<i64>,
    /// The end of the partition, after any open transaction.
    pub high: Option<i64>,
}

impl Statistics {
    /// A time by which the brokers had said what these report.
    pub fn taken_after(&self) -> Timestamp {
        Timestamp::from_millis((self.time - 1) * 1000)
    }

    /// `next` is the offset before which the caller is known to have every record.
    pub fn of(&self, partition: &Partition, next: Option<i64>) -> Standing {
        let topic = self.topics.get(&*partition.topic);
        let Some(state) = topic.and_then(|topic| topic.partitions.get(&partition.number)) else {
            return Standing { is_reachable: false, fetched_to: None, high: None };
        };
        let answers = |broker: &Broker| {
            broker.nodeid == state.broker && broker.state == "UP" && broker.rxidle < SILENCE_MICROS
        };
        let is_fetching = state.leader >= 0 && state.fetch_state == "active";
        let polled_to = state.app_offset.max(next.unwrap_or(-1));
        let is_polled = state.fetchq_cnt == 0 || polled_to >= state.eof_offset;
        Standing {
            is_reachable: is_fetching && self.brokers.values().any(answers),
            fetched_to: (state.eof_offset >= 0 && is_polled).then_some(state.eof_offset),
            high: (state.hi_offset >= 0).then_some(state.hi_offset),
        }
    }
}
