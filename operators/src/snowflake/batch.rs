//! What a checkpoint keeps: request bodies, each with its place on a channel.

use std::{fmt, io};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::names::Name;

/// zstd's fastest ordinary level.
pub(super) const ZSTD_LEVEL: i32 = 1;
/// Snowflake invalidates a channel whose batch would add over 100 columns. One is the metadata's.
pub(super) const MOST_NEW_COLUMNS: usize = 99;

/// What a checkpoint keeps of one worker's epoch: its rows, ready to send.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Receipt {
    pub(super) batches: Vec<(Route, Token, Batch)>,
    /// The run that made it. In a later one, its rows may have been sent already.
    pub(super) generation: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Route {
    pub table: Name,
    pub channel: String,
}

/// An offset token. Its text has a fixed width, so that SQL orders it as this type does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Token {
    pub epoch: u64,
    pub worker: usize,
    pub batch: usize,
    /// Drawn by the writer, since a copy of the state would count the same epochs again.
    pub nonce: u32,
}

impl Token {
    pub fn parse(text: &str) -> Option<Self> {
        let (epoch, rest) = text.split_once('-')?;
        let (worker, rest) = rest.split_once('-')?;
        let (batch, nonce) = rest.split_once('-')?;
        Some(Self {
            epoch: epoch.parse().ok()?,
            worker: worker.parse().ok()?,
            batch: batch.parse().ok()?,
            nonce: nonce.parse().ok()?,
        })
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016}-{:06}-{:08}-{:010}", self.epoch, self.worker, self.batch, self.nonce)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Batch {
    /// One zstd frame of rows, each ended by a line break.
    pub body: Bytes,
    pub raw_bytes: usize,
    pub rows: u64,
    /// How many of its keys may become columns.
    pub new_keys: usize,
    /// The key under which each row ends in its Kafka metadata, if they do.
    pub metadata_key: Option<String>,
}

impl Batch {
    pub fn text(&self) -> io::Result<Vec<u8>> {
        zstd::bulk::decompress(&self.body, self.raw_bytes)
    }
}
