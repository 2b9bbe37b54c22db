//! Choosing the messages of a reply, and leasing them.

use std::sync::Arc;

use chrono::TimeDelta;
use rand::RngExt;

use super::{Backlog, EventKind, State, Stored, StreamId};
use crate::pubsub::ack_id::AckId;
use crate::pubsub::ordering::Owner;
use crate::pubsub::{Fault, api};

/// A reply is full once it reaches this many messages or bytes.
const REPLY: (u64, u64) = (1_000, 1 << 20);
const LARGE_REPLY: (u64, u64) = (10_000, 8 << 20);

/// Who is asking for messages: a stream, or one `Pull`.
#[derive(Clone, Copy, Debug)]
pub(in crate::pubsub) struct Receiver {
    pub stream: StreamId,
    pub owner: Owner,
    pub lease_seconds: i32,
    /// Nothing more is sent once this many messages, or bytes, are outstanding.
    pub max_messages: u64,
    pub max_bytes: u64,
}

/// A leased message. It is copied into its wire form later, outside the broker's lock.
#[derive(Debug)]
pub(in crate::pubsub) struct Delivery {
    id: AckId,
    message: Stored,
    attempt: i32,
}

impl From<Delivery> for api::ReceivedMessage {
    fn from(delivery: Delivery) -> Self {
        Self {
            ack_id: delivery.id.text(),
            message: Some(Arc::unwrap_or_clone(delivery.message)),
            delivery_attempt: delivery.attempt,
        }
    }
}

impl Backlog {
    /// Whether there is something to send, and room for it.
    pub fn can_deliver(&self, to: &Receiver) -> bool {
        let held = self.stream(to.stream).unwrap_or_default();
        let waiting = !self.ready.is_empty()
            || self.keys.next_for(to.owner).is_some()
            || self.for_others.keys().any(|&barred| barred != to.stream);
        waiting && held.messages < to.max_messages && held.bytes < to.max_bytes
    }

    /// Whether a key that the receiver holds has more to send.
    pub fn holds_sendable_key(&self, to: &Receiver) -> bool {
        self.keys.next_held_by(to.owner).is_some()
    }

    /// Leases the messages of one reply.
    pub fn deliver(&mut self, to: &Receiver) -> Vec<Delivery> {
        let mut reply = Vec::new();
        if !self.can_deliver(to) {
            return reply;
        }
        let shuffle = self.faults.strikes(&Fault::Shuffle);
        let (count, bytes) =
            if self.faults.strikes(&Fault::LargeReply) { LARGE_REPLY } else { REPLY };
        let held = self.stream(to.stream).unwrap_or_default();
        let count = count.min(to.max_messages - held.messages);
        let mut room = bytes.min(to.max_bytes - held.bytes);
        let until = self.now + TimeDelta::seconds(to.lease_seconds.into());
        let counts_attempts = self.settings.dead_letter_policy.is_some();

        while (reply.len() as u64) < count
            && room > 0
            && let Some(sequence) = self.next_for(to, shuffle)
        {
            // Retention may have dropped it while it queued.
            let Some(entry) = self.entries.get_mut(sequence) else {
                continue;
            };
            entry.deliveries += 1;
            room = room.saturating_sub(entry.size);
            if entry.ordered {
                self.keys.sent(&entry.message.ordering_key, to.owner);
            }
            reply.push(Delivery {
                id: AckId { backlog: self.id, sequence, delivery: entry.deliveries },
                message: entry.message.clone(),
                attempt: if counts_attempts { entry.deliveries as i32 } else { 0 },
            });
            self.set_state(sequence, State::Leased { until, stream: to.stream });
            self.counts.delivered += 1;
            self.record(sequence, EventKind::Delivered);
        }
        for delivery in reply.iter().rev() {
            self.inject_duplicate(delivery, to.stream);
        }
        reply
    }

    fn next_for(&mut self, to: &Receiver, shuffle: bool) -> Option<u64> {
        if let Some((&barred, queue)) = self.for_others.iter_mut().find(|(s, _)| **s != to.stream) {
            let sequence = queue.pop_front();
            if queue.is_empty() {
                self.for_others.remove(&barred);
            }
            return sequence;
        }
        if self.settings.enable_message_ordering
            && let Some(keyed) = self.keys.next_for(to.owner)
            && self.ready.front().is_none_or(|&unkeyed| keyed < unkeyed)
        {
            return Some(keyed);
        }
        if shuffle && !self.ready.is_empty() {
            let place = self.shuffler.random_range(0..self.ready.len());
            return self.ready.swap_remove_front(place);
        }
        self.ready.pop_front()
    }

    fn inject_duplicate(&mut self, of: &Delivery, stream: StreamId) {
        if !self.may_duplicate(of.id.sequence) {
            return;
        }
        let fault = self.faults.pick(|fault| match fault {
            Fault::Duplicate | Fault::DuplicateWithNewPublishTime => Some(*fault),
            Fault::DuplicateOnAnotherStream if self.streams.len() > 1 => Some(*fault),
            _ => None,
        });
        let Some(fault) = fault else { return };
        let mut message = of.message.clone();
        if fault == Fault::DuplicateWithNewPublishTime {
            Arc::make_mut(&mut message).publish_time.get_or_insert_default().seconds += 1;
        }
        let copy = self.insert(message, false, true);
        if fault == Fault::DuplicateOnAnotherStream {
            self.for_others.entry(stream).or_default().push_front(copy);
        } else {
            self.ready.push_front(copy);
        }
    }
}
