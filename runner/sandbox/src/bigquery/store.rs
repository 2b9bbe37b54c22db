//! The SQLite layout.
//!
//! - `catalog` holds datasets, tables, sizes and streams as JSON.
//! - Each table's rows are in `t<id>`, packed one to a blob, so that an insert binds one value
//!   whatever the schema.
//! - `staged` holds whole batches that wait for a flush or a commit.

use std::ops::Range;
use std::path::Path;

use rusqlite::{Connection, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::{ApiResult, Reason};
use super::value::{self, ValueRef};

const FORMAT: i64 = 1;

/// Rows that were appended together.
pub(super) struct Batch {
    /// A packed list of packed rows.
    pub rows: Vec<u8>,
    pub count: i64,
    /// `_PARTITIONTIME`, for a table that has it.
    pub partition: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Amount {
    pub rows: i64,
    pub bytes: i64,
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, more: Self) {
        self.rows += more.rows;
        self.bytes += more.bytes;
    }
}

pub(super) fn open(file: Option<&Path>) -> ApiResult<Connection> {
    let db = file.map_or_else(Connection::open_in_memory, Connection::open)?;
    let format: i64 = db.query_row("PRAGMA user_version", [], |row| row.get(0))?;
    if format != 0 && format != FORMAT {
        return Err(Reason::InternalError.because(format!("it has format {format}, and this version reads {FORMAT}; remove it, or choose another folder")));
    }
    // A write-ahead log without syncs survives a killed process, which is all a sandbox needs.
    db.execute_batch(&format!(
        "PRAGMA page_size = 16384;
         PRAGMA journal_mode = WAL;
         PRAGMA synchronous = OFF;
         PRAGMA user_version = {FORMAT};
         CREATE TABLE IF NOT EXISTS catalog (kind TEXT, key TEXT, entry TEXT, PRIMARY KEY (kind, key));
         CREATE TABLE IF NOT EXISTS staged (
             stream TEXT, start INTEGER, stop INTEGER, partition_time INTEGER, batch BLOB,
             PRIMARY KEY (stream, start));"
    ))?;
    Ok(db)
}

/// Something that the catalog keeps.
pub(super) trait Entry: Serialize + DeserializeOwned {
    const KIND: &'static str;

    fn key(&self) -> String;

    fn save(&self, db: &Connection) -> ApiResult<()> {
        let mut replace = db.prepare_cached("REPLACE INTO catalog VALUES (?, ?, ?)")?;
        replace.execute(params![Self::KIND, self.key(), serde_json::to_string(self)?])?;
        Ok(())
    }

    fn erase(&self, db: &Connection) -> ApiResult<()> {
        db.execute(
            "DELETE FROM catalog WHERE kind = ? AND key = ?",
            params![Self::KIND, self.key()],
        )?;
        Ok(())
    }

    fn load_all(db: &Connection) -> ApiResult<Vec<Self>> {
        let mut select = db.prepare("SELECT entry FROM catalog WHERE kind = ?")?;
        let entries = select.query_map([Self::KIND], |row| row.get::<_, String>(0))?;
        entries.map(|entry| Ok(serde_json::from_str(&entry?)?)).collect()
    }
}

/// The SQLite table that holds a table's rows. A table that is made again gets a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct TableId(u64);

impl std::fmt::Display for TableId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "t{}", self.0)
    }
}

impl TableId {
    pub fn create(db: &Connection) -> ApiResult<Self> {
        let id = Self(rand::random());
        db.execute_batch(&format!("CREATE TABLE {id} (packed BLOB, partition_time INTEGER)"))?;
        Ok(id)
    }

    pub fn destroy(self, db: &Connection) -> ApiResult<()> {
        Ok(db.execute_batch(&format!("DROP TABLE {self}"))?)
    }

    pub fn insert<'a>(
        self,
        db: &Connection,
        rows: impl Iterator<Item = ValueRef<'a>>,
        partition: Option<i64>,
    ) -> ApiResult<Amount> {
        let mut insert = db.prepare_cached(&format!("INSERT INTO {self} VALUES (?, ?)"))?;
        insert.raw_bind_parameter(2, partition)?;
        let mut amount = Amount::default();
        for row in rows {
            insert.raw_bind_parameter(1, row)?;
            insert.raw_execute()?;
            amount += Amount { rows: 1, bytes: value::bytes(row).len() as i64 };
        }
        Ok(amount)
    }

    /// Moves the staged rows at `offsets` into the table. Every earlier row has been moved.
    pub fn reveal(self, db: &Connection, stream: &str, offsets: Range<i64>) -> ApiResult<Amount> {
        let mut amount = Amount::default();
        let mut select = db.prepare_cached("SELECT start, partition_time, batch FROM staged WHERE stream = ? AND start < ? ORDER BY start")?;
        let mut batches = select.query(params![stream, offsets.end])?;
        while let Some(batch) = batches.next()? {
            let numbered = (batch.get::<_, i64>(0)?..offsets.end)
                .zip(value::items(value::bytes(batch.get_ref(2)?)));
            let rows =
                numbered.filter_map(|(offset, row)| (offset >= offsets.start).then_some(row));
            amount += self.insert(db, rows, batch.get(1)?)?;
        }
        unstage(db, stream, offsets.end)?;
        Ok(amount)
    }

    pub fn measure(self, db: &Connection) -> ApiResult<Amount> {
        let sql = format!("SELECT count(*), coalesce(sum(length(packed)), 0) FROM {self}");
        Ok(db.query_row(&sql, [], |row| Ok(Amount { rows: row.get(0)?, bytes: row.get(1)? }))?)
    }

    /// Gives `take` the rows from `start` on, until it returns false.
    pub fn scan(
        self,
        db: &Connection,
        start: usize,
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> ApiResult<()> {
        let mut select = db.prepare(&format!("SELECT packed FROM {self} LIMIT -1 OFFSET ?"))?;
        let mut rows = select.query([i64::try_from(start).unwrap_or(i64::MAX)])?;
        while let Some(row) = rows.next()? {
            if !take(value::bytes(row.get_ref(0)?)) {
                break;
            }
        }
        Ok(())
    }
}

pub(super) fn stage(db: &Connection, stream: &str, start: i64, batch: &Batch) -> ApiResult<()> {
    let mut insert = db.prepare_cached("INSERT INTO staged VALUES (?, ?, ?, ?, ?)")?;
    insert.execute(params![stream, start, start + batch.count, batch.partition, batch.rows])?;
    Ok(())
}

/// Discards the batches that lie wholly before offset `stop`.
pub(super) fn unstage(db: &Connection, stream: &str, stop: i64) -> ApiResult<()> {
    let mut delete =
        db.prepare_cached("DELETE FROM staged WHERE stream = ?1 AND start < ?2 AND stop <= ?2")?;
    delete.execute(params![stream, stop])?;
    Ok(())
}
