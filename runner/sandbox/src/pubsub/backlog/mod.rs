//! One subscription's messages, from arrival to ack. There is no I/O here, and time is told to it.
//!
//! A message is waiting, hidden until some time, or leased until some time. Every change of state
//! goes through `set_state`, which keeps the counts and the timers. Queues and timers are never
//! searched: what they name is checked against the message's state when its turn comes.

mod acks;
mod delivery;
mod report;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use chrono::TimeDelta;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

pub(super) use acks::{Refusal, Verb};
pub(super) use delivery::Receiver;
pub use report::{Counts, Event, EventKind};

use super::ordering::Keys;
use super::queues::{Numbered, Timers};
use super::{Ending, Fault, Time, api, rules};
use crate::clock::span;
use crate::faults::Faults;

pub(super) type StreamId = u64;

/// A published message, shared by the subscriptions that hold it.
pub(super) type Stored = Arc<api::PubsubMessage>;

#[derive(Debug)]
pub(super) struct Backlog {
    pub settings: api::Subscription,
    id: u32,
    now: Time,
    faults: Arc<Faults<Fault>>,
    shuffler: Xoshiro256PlusPlus,

    entries: Numbered<Entry>,
    /// The waiting messages that are not held to an order.
    ready: VecDeque<u64>,
    /// Waiting duplicates, by the one stream that may not have them.
    for_others: BTreeMap<StreamId, VecDeque<u64>>,
    keys: Keys,
    timers: Timers<u64>,
    streams: HashMap<StreamId, Stream>,
    /// Under exactly-once delivery, which delivery was acked, where it was not the first.
    acked_delivery: HashMap<u64, u32>,

    counts: Counts,
    log: Option<Vec<Event>>,
    /// Messages that ran out of attempts, for the broker to forward.
    pub dead_letters: Vec<Stored>,
}

#[derive(Debug)]
struct Entry {
    message: Stored,
    size: u64,
    arrived: Time,
    deliveries: u32,
    state: State,
    ordered: bool,
    duplicate: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Waiting,
    Hidden {
        until: Time,
    },
    Leased {
        until: Time,
        stream: StreamId,
    },
    /// Kept only behind an unacked message of its key, with which it would be sent again.
    Done,
}

impl State {
    fn timer(self) -> Option<Time> {
        match self {
            Self::Hidden { until } | Self::Leased { until, .. } => Some(until),
            Self::Waiting | Self::Done => None,
        }
    }
}

/// An open `StreamingPull`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Stream {
    messages: u64,
    bytes: u64,
    /// Set when a test has told it to end.
    pub ending: Option<Ending>,
}

impl Backlog {
    pub fn new(settings: api::Subscription, now: Time, faults: Arc<Faults<Fault>>) -> Self {
        Self {
            settings,
            id: rand::random(),
            now,
            faults,
            shuffler: Xoshiro256PlusPlus::seed_from_u64(0),
            entries: Numbered::new(),
            ready: VecDeque::new(),
            for_others: BTreeMap::new(),
            keys: Keys::default(),
            timers: Timers::default(),
            streams: HashMap::new(),
            acked_delivery: HashMap::new(),
            counts: Counts::default(),
            log: None,
            dead_letters: Vec::new(),
        }
    }

    /// Takes in a message that was published to the topic.
    pub fn push(&mut self, message: Stored) {
        let ordered = self.settings.enable_message_ordering && !message.ordering_key.is_empty();
        let sequence = self.insert(message.clone(), ordered, false);
        if ordered {
            return self.keys.push(&message.ordering_key, sequence);
        }
        let withheld = self.faults.pick(|fault| match fault {
            Fault::Withhold(time) => Some(self.now + span(*time)),
            _ => None,
        });
        match withheld {
            Some(until) => self.set_state(sequence, State::Hidden { until }),
            None => self.ready.push_back(sequence),
        }
    }

    /// Applies all that has fallen due by `now`.
    pub fn catch_up(&mut self, now: Time) {
        self.now = now;
        let retention = self.settings.message_retention_duration.unwrap_or_default().seconds;
        self.drop_older_than(now - TimeDelta::seconds(retention));

        let entries = &self.entries;
        if self.timers.len() as u64 > 4 * self.counts.unacked + 65_536 {
            self.timers.retain(|time, &sequence| is_due(entries, sequence, time));
        }
        while let Some((time, sequences)) = self.timers.pop(now) {
            for sequence in sequences {
                if !is_due(&self.entries, sequence, time) {
                    continue;
                }
                if let State::Hidden { .. } = self.entry(sequence).state {
                    self.set_state(sequence, State::Waiting);
                    self.ready.push_front(sequence);
                } else {
                    self.release(sequence, EventKind::Lapsed);
                }
            }
        }
    }

    /// When [`Backlog::catch_up`] may next make a message available.
    pub fn next_timer(&self) -> Option<Time> {
        self.timers.next()
    }

    /// Discards what arrived at `time` or before.
    pub fn drop_older_than(&mut self, time: Time) {
        loop {
            let oldest = self.entries.iter().next().filter(|(_, entry)| entry.arrived <= time);
            let Some((sequence, _)) = oldest else { break };
            self.record(sequence, EventKind::Dropped);
            self.finish(sequence);
        }
        while self.ready.front().is_some_and(|&sequence| self.entries.get(sequence).is_none()) {
            self.ready.pop_front();
        }
    }

    pub fn open_stream(&mut self, stream: StreamId) {
        self.streams.insert(stream, Stream::default());
    }

    pub fn stream(&self, stream: StreamId) -> Option<Stream> {
        self.streams.get(&stream).copied()
    }

    pub fn end_streams(&mut self, ending: Ending) {
        self.streams.values_mut().for_each(|stream| stream.ending = Some(ending));
    }

    pub fn close_stream(&mut self, closed: StreamId) {
        if self.streams.remove(&closed).is_none()
            || !self.faults.strikes(&Fault::ReleaseOnDisconnect)
        {
            return;
        }
        let held =
            |entry: &Entry| matches!(entry.state, State::Leased { stream, .. } if stream == closed);
        let sequences: Vec<u64> =
            self.entries.iter().filter(|(_, e)| held(e)).map(|(n, _)| n).collect();
        for sequence in sequences {
            // Releasing a message also releases the later ones of its key.
            if self.entries.get(sequence).is_some_and(held) {
                self.release(sequence, EventKind::Lapsed);
            }
        }
    }

    fn entry(&self, sequence: u64) -> &Entry {
        self.entries.get(sequence).expect("the caller has just found this message")
    }

    fn entry_mut(&mut self, sequence: u64) -> &mut Entry {
        self.entries.get_mut(sequence).expect("the caller has just found this message")
    }

    /// Adds a waiting message, which the caller must put in a queue.
    fn insert(&mut self, message: Stored, ordered: bool, duplicate: bool) -> u64 {
        self.counts.unacked += 1;
        self.entries.push(Entry {
            size: rules::size(&message) as u64,
            message,
            arrived: self.now,
            deliveries: 0,
            state: State::Waiting,
            ordered,
            duplicate,
        })
    }

    fn set_state(&mut self, sequence: u64, state: State) {
        let entry = self.entry_mut(sequence);
        let (old, size) = (std::mem::replace(&mut entry.state, state), entry.size);
        for (state, sign) in [(old, -1), (state, 1)] {
            let add = |count: &mut u64, n: u64| *count = count.strict_add_signed(sign * n as i64);
            if !matches!(state, State::Done) {
                add(&mut self.counts.unacked, 1);
            }
            if let State::Leased { stream, .. } = state {
                add(&mut self.counts.leased, 1);
                if let Some(stream) = self.streams.get_mut(&stream) {
                    add(&mut stream.messages, 1);
                    add(&mut stream.bytes, size);
                }
            }
        }
        if let Some(time) = state.timer() {
            self.timers.set(time, sequence);
        }
    }

    /// Ends a lease without an ack.
    fn release(&mut self, sequence: u64, why: EventKind) {
        self.record(sequence, why);
        let entry = self.entry(sequence);
        let (message, ordered, attempts) = (entry.message.clone(), entry.ordered, entry.deliveries);
        let policy = self.settings.dead_letter_policy.as_ref();
        if policy.is_some_and(|policy| attempts >= policy.max_delivery_attempts as u32) {
            self.record(sequence, EventKind::DeadLettered);
            self.dead_letters.push(message);
            self.finish(sequence);
        } else if ordered {
            for again in self.keys.rewind(&message.ordering_key, sequence) {
                self.set_state(again, State::Waiting);
            }
        } else {
            self.set_state(sequence, State::Waiting);
            self.ready.push_back(sequence);
        }
    }

    /// Takes a message out of the backlog.
    fn finish(&mut self, sequence: u64) {
        self.set_state(sequence, State::Done);
        let entry = self.entry(sequence);
        if !entry.ordered {
            return self.entries.remove(sequence);
        }
        let message = entry.message.clone();
        while let Some(oldest) = self.keys.oldest(&message.ordering_key)
            && self.entry(oldest).state == State::Done
        {
            self.keys.remove_oldest(&message.ordering_key);
            self.entries.remove(oldest);
        }
    }

    /// Whether a copy of this message would break none of the subscription's promises.
    fn may_duplicate(&self, sequence: u64) -> bool {
        let entry = self.entry(sequence);
        !(entry.ordered || entry.duplicate || self.settings.enable_exactly_once_delivery)
    }
}

/// Whether a timer set for `time` still stands.
fn is_due(entries: &Numbered<Entry>, sequence: u64, time: Time) -> bool {
    entries.get(sequence).is_some_and(|entry| entry.state.timer() == Some(time))
}
