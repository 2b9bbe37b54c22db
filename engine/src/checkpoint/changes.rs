//! What changed in a step's tables during one epoch.
//!
//! Changes are a run of records, each a tag byte and its fields, little-endian:
//!
//! | Tag | Fields | Meaning |
//! |---|---|---|
//! | 0 | table (i64) | the records that follow are about this table |
//! | 1 | first group, end group (u16) | remove its entries in these key groups |
//! | 2, 3, 4 | group (u16), key and value (each u32 length, bytes) | put, append, delete |

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::exec::key_group::{KEY_GROUPS, KeyGroup};

/// Names one of a step's tables. A table can be dropped whole, so one is often a span of time.
pub type TableId = i64;

const TABLE: u8 = 0;
const CLEAR: u8 = 1;
const PUT: u8 = 2;
const APPEND: u8 = 3;
const DELETE: u8 = 4;

/// Whose tables these are.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Scope {
    pub step: String,
    pub split: Option<String>,
}

/// One owner's changes, as they stand in a delta file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Section {
    pub scope: Scope,
    pub changes: Bytes,
}

pub(super) enum Change {
    Clear(Range<KeyGroup>),
    Put(KeyGroup, Bytes, Bytes),
    Append(KeyGroup, Bytes, Bytes),
    Delete(KeyGroup, Bytes),
}

/// Records changes as they are made.
#[derive(Default)]
pub(crate) struct Changes {
    bytes: Vec<u8>,
    table: Option<TableId>,
}

impl Changes {
    pub fn put(&mut self, table: TableId, group: KeyGroup, key: &[u8], value: &[u8]) {
        self.entry(PUT, table, group, key, value);
    }

    pub fn append(&mut self, table: TableId, group: KeyGroup, key: &[u8], more: &[u8]) {
        self.entry(APPEND, table, group, key, more);
    }

    pub fn delete(&mut self, table: TableId, group: KeyGroup, key: &[u8]) {
        self.entry(DELETE, table, group, key, &[]);
    }

    pub fn clear(&mut self, table: TableId) {
        self.clear_groups(table, 0..KEY_GROUPS);
    }

    pub fn clear_groups(&mut self, table: TableId, groups: Range<KeyGroup>) {
        self.begin(CLEAR, table);
        self.bytes.put_u16_le(groups.start);
        self.bytes.put_u16_le(groups.end);
    }

    /// Hands over what was recorded, if anything was.
    pub fn take(&mut self, step: &str, split: Option<&str>) -> Option<Section> {
        self.table.take()?;
        let scope = Scope { step: step.to_owned(), split: split.map(str::to_owned) };
        Some(Section { scope, changes: std::mem::take(&mut self.bytes).into() })
    }

    fn begin(&mut self, tag: u8, table: TableId) {
        if self.table.replace(table) != Some(table) {
            self.bytes.put_u8(TABLE);
            self.bytes.put_i64_le(table);
        }
        self.bytes.put_u8(tag);
    }

    fn entry(&mut self, tag: u8, table: TableId, group: KeyGroup, key: &[u8], value: &[u8]) {
        self.begin(tag, table);
        self.bytes.put_u16_le(group);
        for field in [key, value] {
            self.bytes.put_u32_le(field.len() as u32);
            self.bytes.put_slice(field);
        }
    }
}

/// Calls `each` with the recorded changes in order. Gives `None` if they are malformed.
pub(super) fn replay(mut bytes: Bytes, mut each: impl FnMut(TableId, Change)) -> Option<()> {
    let mut table = 0;
    while let Ok(tag) = bytes.try_get_u8() {
        if tag == TABLE {
            table = bytes.try_get_i64_le().ok()?;
            continue;
        }
        let group = bytes.try_get_u16_le().ok()?;
        let change = match tag {
            CLEAR => Change::Clear(group..bytes.try_get_u16_le().ok()?),
            PUT => Change::Put(group, field(&mut bytes)?, field(&mut bytes)?),
            APPEND => Change::Append(group, field(&mut bytes)?, field(&mut bytes)?),
            DELETE => Change::Delete(group, (field(&mut bytes)?, field(&mut bytes)?).0),
            _ => return None,
        };
        each(table, change);
    }
    Some(())
}

fn field(bytes: &mut Bytes) -> Option<Bytes> {
    let length = bytes.try_get_u32_le().ok()? as usize;
    (length <= bytes.len()).then(|| bytes.split_to(length))
}
