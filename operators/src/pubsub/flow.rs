//! What the reader shares with the I/O tasks: the replies that wait for it, and every lease.
//!
//! Replies are numbered as they arrive and read in that order. So one number says what a
//! checkpoint covers, and one how far acknowledgement has come.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{AddAssign, SubAssign};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidemill_engine::connector::{ReadLimit, Waker};
use tidemill_engine::{Cause, Timestamp};
use tokio::sync::{Notify, watch};

use super::client::Client;
use super::health::Health;
use super::options::Settings;
use super::reply::{Claims, Delivery, Reply};
use super::seen::Id;

/// Counts from 1 in each run.
pub(super) type ReplyNumber = u64;

/// An amount of messages, as flow control measures it.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Load {
    pub messages: usize,
    pub bytes: usize,
}

impl Load {
    /// Whether either measure is at least the limit's.
    pub fn reaches(self, limit: Self) -> bool {
        self.messages >= limit.messages || self.bytes >= limit.bytes
    }

    pub fn exceeds(self, limit: Self) -> bool {
        self.messages > limit.messages || self.bytes > limit.bytes
    }

    /// One of so many equal parts. It is never zero, which the service takes for no limit.
    pub fn part(self, parts: usize) -> Self {
        Self { messages: (self.messages / parts).max(1), bytes: (self.bytes / parts).max(1) }
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, more: Self) {
        self.messages += more.messages;
        self.bytes += more.bytes;
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, less: Self) {
        self.messages -= less.messages;
        self.bytes -= less.bytes;
    }
}

pub(super) struct Shared {
    pub client: Client,
    pub settings: Settings,
    pub limit: ReadLimit,
    pub reader: Waker,
    pub flow: Mutex<Flow>,
    /// A reply has come.
    pub arrived: Notify,
    /// There are messages to acknowledge or to give back.
    pub due: Notify,
    /// Leases have been let go.
    pub released: Notify,
    pub is_closing: watch::Sender<bool>,
}

impl Shared {
    /// Ends the job. Only the first failure is reported.
    pub fn fail(&self, cause: Cause) {
        self.flow.lock().failure.get_or_insert(cause);
        self.reader.wake();
    }

    /// Messages published from this time on are left for the next run.
    pub fn until(&self) -> Timestamp {
        match self.limit {
            ReadLimit::Time(until) => until,
            ReadLimit::None | ReadLimit::End => Timestamp::MAX,
        }
    }

    /// Waits for `condition`, which letting leases go can bring about.
    pub async fn released_until(&self, condition: impl Fn(&Flow) -> bool) {
        loop {
            let released = self.released.notified();
            if condition(&self.flow.lock()) {
                return;
            }
            released.await;
        }
    }
}

/// A reply that the reader has yet to take.
pub(super) struct Unread {
    pub number: ReplyNumber,
    pub deliveries: Vec<Delivery>,
    pub load: Load,
    /// The healthy time at which it came.
    pub clock: Duration,
    pub earliest: Timestamp,
}

/// The messages of one reply, which are leased, extended and acknowledged together.
pub(super) struct Lease {
    pub claims: Claims,
    pub ends: Instant,
    /// Whether it has ever run out, after which no acknowledgement proves anything.
    pub has_lapsed: bool,
    /// Whether its messages are only being kept out of the way, for the next run.
    pub is_for_later: bool,
    stream: usize,
}

pub(super) struct Flow {
    pub health: Health,
    pub unread: VecDeque<Unread>,
    pub leases: BTreeMap<ReplyNumber, Lease>,
    /// The last reply that a durable checkpoint covers.
    pub durable: ReplyNumber,
    /// The last reply that there is nothing more to do about.
    pub acked: ReplyNumber,
    /// Messages up to there that may come back all the same.
    pub unconfirmed: Vec<Id>,
    pub failure: Option<Cause>,
    /// Set once the reader has closed.
    pub leases_end: Option<Timestamp>,
    last_number: ReplyNumber,
}

impl Flow {
    pub fn new(health: Health) -> Self {
        Self {
            health,
            unread: VecDeque::new(),
            leases: BTreeMap::new(),
            durable: 0,
            acked: 0,
            unconfirmed: Vec::new(),
            failure: None,
            leases_end: None,
            last_number: 0,
        }
    }

    pub fn receive(&mut self, stream: usize, reply: Reply, lease: Duration) {
        let Reply { deliveries, claims, later } = reply;
        let load = claims.load;
        if !deliveries.is_empty() {
            let number = self.hold(stream, claims, lease, false);
            let times = deliveries.iter().filter_map(|delivery| delivery.event_time.as_ref().ok());
            let earliest = times.copied().min().unwrap_or(Timestamp::MAX);
            let clock = self.health.clock();
            self.unread.push_back(Unread { number, deliveries, load, clock, earliest });
        }
        if later.load.messages > 0 {
            self.hold(stream, later, lease, true);
        }
    }

    fn hold(
        &mut self,
        stream: usize,
        claims: Claims,
        lease: Duration,
        is_for_later: bool,
    ) -> ReplyNumber {
        let now = Instant::now();
        self.health.hold(now, stream, claims.load, is_for_later);
        self.last_number += 1;
        let lease = Lease { claims, ends: now + lease, has_lapsed: false, is_for_later, stream };
        self.leases.insert(self.last_number, lease);
        self.last_number
    }

    /// The leases that `wanted` picks, and all their ack ids.
    pub fn select(
        &self,
        wanted: impl Fn(ReplyNumber, &Lease) -> bool,
    ) -> (Vec<ReplyNumber>, Vec<String>) {
        let (mut numbers, mut ack_ids) = (Vec::new(), Vec::new());
        for (number, lease) in self.leases.iter().filter(|(number, lease)| wanted(**number, lease))
        {
            numbers.push(*number);
            ack_ids.extend_from_slice(&lease.claims.ack_ids);
        }
        (numbers, ack_ids)
    }

    /// Lets go of leases, which makes room for more.
    pub fn release(&mut self, numbers: &[ReplyNumber]) -> Vec<Lease> {
        let now = Instant::now();
        let leases: Vec<_> =
            numbers.iter().filter_map(|number| self.leases.remove(number)).collect();
        for lease in &leases {
            self.health.release(now, lease.stream, lease.claims.load, lease.is_for_later);
        }
        leases
    }
}
