//! The record that the built-in sources give.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Timestamp;

/// A line of a file or a message from a broker, not yet parsed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// The bytes as they were sent. They are a slice of a larger buffer, so copy them before
    /// keeping them for long.
    pub payload: Bytes,
    /// What the broker sent beside them. Lines of files have none.
    pub envelope: Option<Arc<Envelope>>,
}

/// What a broker sends beside a message's payload.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Envelope {
    /// The broker's id for the message.
    pub id: String,
    /// The ordering key.
    pub key: Option<Bytes>,
    /// The publisher's attributes.
    pub attributes: HashMap<String, String>,
    /// When the broker took the message.
    pub publish_time: Option<Timestamp>,
}

impl Message {
    /// A message with a payload alone.
    #[inline]
    pub fn new(payload: impl Into<Bytes>) -> Self {
        Self { payload: payload.into(), envelope: None }
    }

    /// The value of one of the publisher's attributes.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.envelope.as_ref()?.attributes.get(name).map(String::as_str)
    }
}
