//! Identifiers. They are kept as Snowflake stores them: upper-cased unless they were quoted.

use std::fmt;

use serde::{Deserialize, Serialize};
use sqlparser::ast::Ident;

const MAX_CHARACTERS: usize = 255;

/// The full name of a table or a pipe.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Name {
    pub database: String,
    pub schema: String,
    pub object: String,
}

impl Name {
    /// The table whose default pipe would have this name.
    pub fn default_pipe_table(&self) -> Option<Self> {
        Some(Self { object: self.object.strip_suffix("-STREAMING")?.into(), ..self.clone() })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", shown(&self.database), shown(&self.schema), shown(&self.object))
    }
}

pub(super) fn stored(identifier: &Ident) -> String {
    match identifier.quote_style {
        Some(_) => identifier.value.clone(),
        None => identifier.value.to_uppercase(),
    }
}

/// A name from a URL or a setting, where any character may stand without quotes.
pub(super) fn from_path(name: &str) -> String {
    match name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(quoted) => quoted.replace("\"\"", "\""),
        None => name.to_uppercase(),
    }
}

pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A name with quotes only if it needs them.
pub(super) fn shown(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| first.is_ascii_uppercase() || first == '_')
        && name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'$'));
    if is_plain { name.into() } else { quoted(name) }
}

pub(super) fn check(name: &str) -> Result<(), String> {
    match name.chars().count() {
        1..=MAX_CHARACTERS => Ok(()),
        length => Err(format!("A name has 1 to {MAX_CHARACTERS} characters, not {length}")),
    }
}

/// A new id in the shape of a UUID.
pub(super) fn query_id() -> String {
    let digits = hex::encode(rand::random::<[u8; 16]>());
    [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-")
}
