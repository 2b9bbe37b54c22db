//! Channels: who may append to each, what waits to commit, and how far it has got.
//!
//! A commit converts a batch without this lock, but under the store's. So whatever discards
//! waiting batches, or moves an offset token, holds the store's lock too.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use super::error::{Answer, Refusal, refuse};
use super::faults::{Fault, Invalidation, Settings};
use super::names::Name;
use crate::faults::Faults;
use crate::sqlite::{Entry, TableId};

const IDLE_LIFETIME: TimeDelta = TimeDelta::days(30);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct ChannelName {
    pub pipe: Name,
    pub channel: String,
}

/// The rows of one append.
pub(super) struct Batch {
    pub lines: Vec<u8>,
    pub start_token: Option<String>,
    pub end_token: Option<String>,
    pub received: DateTime<Utc>,
    pub due: DateTime<Utc>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LastError {
    pub message: String,
    pub token: Option<String>,
    pub time: DateTime<Utc>,
}

/// The table that a pipe leads to, and when the pipe was made. Replacing either changes it.
pub(super) type Target = (TableId, DateTime<Utc>);

/// What outlasts a channel's writers.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Progress {
    pub name: ChannelName,
    /// The name as the last open spelt it, which is the only one that a bulk status knows.
    pub spelling: String,
    pub target: Target,
    pub created: DateTime<Utc>,
    pub last_used: DateTime<Utc>,
    pub offset_token: Option<String>,
    pub rows_inserted: u64,
    pub rows_rejected: u64,
    pub last_error: Option<LastError>,
    pub latency_ms: i64,
}

impl Entry for Progress {
    const KIND: &'static str = "channel";

    fn key(&self) -> String {
        format!("{}/{}", self.name.pipe, self.name.channel)
    }
}

/// The last client to open a channel.
#[derive(Clone, Copy)]
pub(super) struct Writer {
    sequencer: u64,
    appends: u64,
}

impl Writer {
    pub fn continuation_token(self) -> String {
        format!("{}_{}", self.sequencer, self.appends)
    }
}

pub(super) struct Channel {
    pub progress: Progress,
    pub invalid: Option<Invalidation>,
    pub waiting: VecDeque<Arc<Batch>>,
    writer: Option<Writer>,
    /// When the last second's appends arrived.
    recent: VecDeque<DateTime<Utc>>,
}

impl Channel {
    fn new(progress: Progress) -> Self {
        Self {
            progress,
            invalid: None,
            waiting: VecDeque::new(),
            writer: None,
            recent: VecDeque::new(),
        }
    }

    pub fn invalidate(&mut self, reason: Invalidation) {
        self.invalid = Some(reason);
        self.waiting.clear();
    }

    fn fence(&mut self) {
        self.writer = None;
        self.waiting.clear();
    }

    pub fn check_committed(&self) -> Answer<()> {
        match self.waiting.len() {
            0 => Ok(()),
            count => Err(refuse(
                409,
                "ERR_CHANNEL_HAS_UNCOMMITTED_DATA",
                format_args!("{count} appends have not committed"),
            )),
        }
    }

    /// Takes a batch from the holder of `token`, and gives the next continuation token.
    pub fn append(
        &mut self,
        token: &str,
        batch: Batch,
        settings: &Settings,
        faults: &Faults<Fault>,
    ) -> Answer<String> {
        let stale = |status, code| {
            refuse(status, code, "The continuation token is stale; reopen the channel")
        };
        let is_current =
            |writer: &&mut Writer| token.starts_with(&format!("{}_", writer.sequencer));
        let Some(writer) = self.writer.as_mut().filter(is_current) else {
            return Err(match faults.strikes(&Fault::FencedConflict) {
                true => stale(409, Invalidation::InvalidClientSequencer.code()),
                false => stale(400, "STALE_CONTINUATION_TOKEN_SEQUENCER"),
            });
        };
        let previous = writer.appends.checked_sub(1).map(|appends| Writer { appends, ..*writer });
        let is_repeat = previous.is_some_and(|previous| previous.continuation_token() == token);
        if is_repeat && faults.strikes(&Fault::IgnoreRepeat) {
            return Ok(writer.continuation_token());
        }
        if token != writer.continuation_token()
            && !(is_repeat && faults.strikes(&Fault::InsertRepeat))
        {
            return Err(stale(400, "STALE_CONTINUATION_TOKEN_SEQUENCER"));
        }
        self.recent.retain(|arrival| batch.received - *arrival < TimeDelta::seconds(1));
        if self.recent.len() >= settings.appends_per_second {
            return Err(throttled(format_args!(
                "A channel takes {} appends a second",
                settings.appends_per_second
            )));
        }
        self.recent.push_back(batch.received);
        writer.appends += u64::from(!is_repeat);
        self.progress.last_used = batch.received;
        if self.invalid.is_none() && !batch.lines.is_empty() {
            self.waiting.push_back(Arc::new(batch));
        }
        Ok(writer.continuation_token())
    }
}

pub(super) fn throttled(reason: impl std::fmt::Display) -> Refusal {
    refuse(429, "ERR_TOO_MANY_REQUESTS", reason)
}

pub(super) struct Channels {
    all: BTreeMap<ChannelName, Channel>,
    /// Counts opens. It starts at the time, so that no token of an earlier sandbox is good.
    sequencer: u64,
}

impl Channels {
    pub fn load(db: &Connection) -> Answer<Self> {
        let all = Progress::load_all(db)?.into_iter();
        let all = all.map(|progress| (progress.name.clone(), Channel::new(progress))).collect();
        Ok(Self { all, sequencer: Utc::now().timestamp_millis().unsigned_abs() })
    }

    /// A channel that exists and has not expired.
    pub fn get(&mut self, name: &ChannelName, now: DateTime<Utc>) -> Answer<&mut Channel> {
        let live = self.all.get_mut(name).filter(|channel| is_live(channel, now));
        live.ok_or_else(|| {
            let message = format!(
                "Channel {} of pipe {} does not exist or is not authorized",
                name.channel, name.pipe
            );
            refuse(404, "ERR_CHANNEL_DOES_NOT_EXIST_OR_IS_NOT_AUTHORIZED", message)
        })
    }

    pub fn live(&self, now: DateTime<Utc>) -> impl Iterator<Item = &Channel> {
        self.all.values().filter(move |channel| is_live(channel, now))
    }

    /// Gives the channel to a new writer, discarding what has not committed.
    pub fn open(
        &mut self,
        name: &ChannelName,
        target: Target,
        now: DateTime<Utc>,
    ) -> (&mut Channel, Writer) {
        self.sequencer += 1;
        let writer = Writer { sequencer: self.sequencer, appends: 0 };
        let old = self.all.remove(name).filter(|channel| is_live(channel, now));
        let mut channel = old.unwrap_or_else(|| {
            Channel::new(Progress {
                name: name.clone(),
                spelling: name.channel.clone(),
                target,
                created: now,
                last_used: now,
                offset_token: None,
                rows_inserted: 0,
                rows_rejected: 0,
                last_error: None,
                latency_ms: 0,
            })
        });
        channel.fence();
        (channel.writer, channel.invalid, channel.progress.target) = (Some(writer), None, target);
        (self.all.entry(name.clone()).or_insert(channel), writer)
    }

    pub fn remove(&mut self, db: &Connection, name: &ChannelName) -> Answer<()> {
        Ok(self.all.remove(name).map_or(Ok(()), |channel| channel.progress.erase(db))?)
    }

    pub fn fence_all(&mut self) {
        self.all.values_mut().for_each(Channel::fence);
    }

    /// The channels that have something to commit.
    pub fn waiting(&self) -> Vec<ChannelName> {
        let waiting = self.all.iter().filter(|(_, channel)| !channel.waiting.is_empty());
        waiting.map(|(name, _)| name.clone()).collect()
    }

    pub fn waiting_bytes(&self) -> usize {
        self.all.values().flat_map(|channel| &channel.waiting).map(|batch| batch.lines.len()).sum()
    }

    /// Ends the channels whose table or pipe has been dropped or replaced.
    pub fn follow(
        &mut self,
        db: &Connection,
        catalog: &Catalog,
        settings: &Settings,
    ) -> Answer<()> {
        let mut gone = Vec::new();
        for (name, channel) in &mut self.all {
            let pipe = catalog.pipe(&name.pipe).ok();
            let target =
                pipe.and_then(|pipe| Some((catalog.table(&pipe.table).ok()?.rows, pipe.created)));
            if target == Some(channel.progress.target) {
                continue;
            }
            let table =
                pipe.map(|pipe| pipe.table.clone()).or_else(|| name.pipe.default_pipe_table());
            let was_replaced = table.is_some_and(|table| catalog.table(&table).is_ok());
            if was_replaced && settings.replacing_keeps_tokens {
                channel.invalidate(Invalidation::MustBeReopened);
            } else {
                gone.push(name.clone());
            }
        }
        gone.iter().try_for_each(|name| self.remove(db, name))
    }
}

fn is_live(channel: &Channel, now: DateTime<Utc>) -> bool {
    now - channel.progress.last_used < IDLE_LIFETIME
}
