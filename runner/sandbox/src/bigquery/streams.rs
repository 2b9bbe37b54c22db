//! Write streams: their names, their states, and what each kind does with rows.

use std::fmt;

use serde::{Deserialize, Serialize};
use tonic::Code;

use super::names::{DatasetName, TableName};
use super::store::{self, Amount, Batch, Entry, TableId};
use super::warehouse::Warehouse;
use super::wire::{Refusable, Refusal, StorageErrorCode as Storage, v1};
use super::{time, value};

const DEFAULT_STREAM: &str = "_default";

/// `projects/P/datasets/D/tables/T/streams/ID`, where T may end in a partition decorator.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct StreamName {
    pub table: TableName,
    id: String,
}

impl StreamName {
    pub fn parse(path: &str) -> Refusable<Self> {
        let (table, id) = match path.rsplit_once("/streams/") {
            Some(parts) if !parts.1.contains('/') => parts,
            // Google's Java client spells the default stream without `streams/`.
            _ => (path.strip_suffix("/_default").unwrap_or_default(), DEFAULT_STREAM),
        };
        let table = parse_table(table).map_err(|_| {
            Refusal::invalid(format!(
                "Invalid stream name {path:?}: expected projects/P/datasets/D/tables/T/streams/ID"
            ))
        })?;
        Ok(Self { table, id: id.into() })
    }

    pub fn is_default(&self) -> bool {
        self.id == DEFAULT_STREAM
    }
}

impl fmt::Display for StreamName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/streams/{}", table_path(&self.table), self.id)
    }
}

pub(super) fn table_path(name: &TableName) -> String {
    format!(
        "projects/{}/datasets/{}/tables/{}",
        name.dataset.project, name.dataset.dataset, name.table
    )
}

pub(super) fn parse_table(path: &str) -> Refusable<TableName> {
    match path.split('/').collect::<Vec<_>>()[..] {
        ["projects", project, "datasets", dataset, "tables", table] => {
            Ok(DatasetName::new(project, dataset).table(table))
        }
        _ => Err(Refusal::invalid(format!(
            "Invalid table name {path:?}: expected projects/P/datasets/D/tables/T"
        ))),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Kind {
    Committed,
    Buffered,
    Pending,
}

/// A created stream. The default stream has no state, and so none of these.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Stream {
    pub name: StreamName,
    pub table: TableId,
    pub kind: Kind,
    pub created: i64,
    pub committed: Option<i64>,
    last_used: i64,
    /// The next offset.
    appended: i64,
    /// How many of a buffered stream's rows are in the table.
    flushed: i64,
    finalized: bool,
    /// The newest connection to have used it.
    #[serde(skip)]
    connection: u64,
}

impl Entry for Stream {
    const KIND: &'static str = "stream";

    fn key(&self) -> String {
        self.name.to_string()
    }
}

impl Stream {
    pub fn has_expired(&self, now: i64) -> bool {
        let days = if self.kind == Kind::Buffered { 7 } else { 3 };
        now - self.last_used > days * time::DAY
    }

    fn check_open(&self) -> Refusable<()> {
        if self.finalized {
            return Err(Refusal::storage(
                Storage::StreamFinalized,
                &self.name,
                "Stream has been finalized and cannot be appended to or flushed.",
            ));
        }
        Ok(())
    }

    fn check_kind(&self, kind: Kind, action: &str) -> Refusable<()> {
        if self.kind == kind {
            return Ok(());
        }
        Err(Refusal::storage(
            Storage::InvalidStreamType,
            &self.name,
            format!("Only a {kind:?} stream can be {action}, and this one is {:?}.", self.kind),
        ))
    }
}

impl Warehouse {
    pub fn create_stream(
        &mut self,
        parent: TableName,
        table: TableId,
        kind: Kind,
    ) -> Refusable<Stream> {
        let (project, most, now) =
            (&parent.dataset.project, self.settings.lock().streams_per_hour, self.now());
        if !self.stream_quota.admit(project.clone(), most, time::HOUR, now) {
            return Err(Refusal::new(
                Code::ResourceExhausted,
                format!(
                    "Exceeds the CreateWriteStream quota of project {project}: {most} streams an hour"
                ),
            ));
        }
        let name = StreamName { table: parent, id: format!("{:032x}", rand::random::<u128>()) };
        let stream = Stream {
            name,
            table,
            kind,
            created: now,
            committed: None,
            last_used: now,
            appended: 0,
            flushed: 0,
            finalized: false,
            connection: 0,
        };
        self.save_stream(stream.clone())?;
        self.streams_created += 1;
        Ok(stream)
    }

    fn save_stream(&mut self, stream: Stream) -> Refusable<()> {
        self.transaction(|db| Ok(stream.save(db)?))?;
        self.streams.insert(stream.key(), stream);
        Ok(())
    }

    /// A copy of a created stream, marked as used now, to change and then save.
    pub fn stream(&self, name: &StreamName) -> Refusable<Stream> {
        if name.is_default() {
            return Err(Refusal::storage(
                Storage::InvalidStreamType,
                name,
                "The default stream cannot be flushed, finalized or committed.",
            ));
        }
        let now = self.now();
        match self.streams.get(&name.to_string()) {
            Some(stream) if !stream.has_expired(now) => {
                Ok(Stream { last_used: now, ..stream.clone() })
            }
            _ => Err(Refusal::storage(Storage::StreamNotFound, name, "Stream is not found.")),
        }
    }

    /// Gives a created stream to a connection, unless a newer one has it.
    pub fn claim_stream(&mut self, name: &StreamName, connection: u64) -> Refusable<()> {
        if let Some(stream) = self.streams.get_mut(&name.to_string()) {
            if stream.connection > connection {
                return Err(Refusal::new(
                    Code::Aborted,
                    format!("A newer connection is appending to {name}, which supports only one"),
                ));
            }
            stream.connection = connection;
        }
        Ok(())
    }

    /// The stream that an append at `offset` would extend, or `None` for the default stream.
    pub fn check_append(
        &self,
        name: &StreamName,
        offset: Option<i64>,
    ) -> Refusable<Option<Stream>> {
        if name.is_default() {
            return match offset {
                Some(_) => Err(Refusal::invalid(format!(
                    "An offset is not allowed on the default stream {name}"
                ))),
                None => Ok(None),
            };
        }
        let stream = self.stream(name)?;
        stream.check_open()?;
        let expected = stream.appended;
        let (kind, place) = match offset.unwrap_or(expected) {
            ..0 => return Err(Refusal::invalid("An offset cannot be negative")),
            offset if offset < expected => (Storage::OffsetAlreadyExists, "within the stream"),
            offset if offset > expected => (Storage::OffsetOutOfRange, "beyond the stream"),
            _ => return Ok(Some(stream)),
        };
        let received = offset.unwrap_or_default();
        Err(Refusal::storage(
            kind,
            name,
            format!("The offset is {place}, expected offset {expected}, received {received}"),
        ))
    }

    /// Stores a batch, and gives its offset unless the stream is the default one.
    pub fn append(
        &mut self,
        name: &StreamName,
        table: TableId,
        offset: Option<i64>,
        batch: &Batch,
    ) -> Refusable<Option<i64>> {
        let mut stream = self.check_append(name, offset)?;
        let start = stream.as_ref().map(|stream| stream.appended);
        let staged_at =
            start.filter(|_| stream.as_ref().is_some_and(|stream| stream.kind != Kind::Committed));
        stream.iter_mut().for_each(|stream| stream.appended += batch.count);
        self.stream_rows(table, Vec::from_iter(stream), |db| match staged_at {
            Some(start) => {
                store::stage(db, &name.to_string(), start, batch).map(|()| Amount::default())
            }
            None => table.insert(db, value::items(&batch.rows), batch.partition),
        })?;
        Ok(start)
    }

    /// Shows a buffered stream's rows up to and including `offset`.
    pub fn flush(&mut self, name: &StreamName, offset: Option<i64>) -> Refusable<i64> {
        let mut stream = self.stream(name)?;
        stream.check_kind(Kind::Buffered, "flushed")?;
        stream.check_open()?;
        let offset = offset
            .filter(|offset| *offset >= 0)
            .ok_or_else(|| Refusal::invalid("FlushRows needs an offset of 0 or more"))?;
        if offset >= stream.appended {
            let message = format!(
                "Offset {offset} is beyond the end of the stream, which has {} rows.",
                stream.appended
            );
            return Err(Refusal::storage(Storage::OffsetOutOfRange, name, message));
        }
        if offset < stream.flushed {
            return Err(Refusal::storage(
                Storage::OffsetAlreadyExists,
                name,
                format!("Offset {offset} has already been flushed."),
            ));
        }
        let (table, offsets) = (stream.table, stream.flushed..offset + 1);
        stream.flushed = offsets.end;
        self.stream_rows(table, vec![stream], |db| table.reveal(db, &name.to_string(), offsets))?;
        Ok(offset)
    }

    /// Closes a stream, and gives its number of rows. Rows that were not flushed never will be.
    pub fn finalize(&mut self, name: &StreamName) -> Refusable<i64> {
        let stream = Stream { finalized: true, ..self.stream(name)? };
        let (rows, kind) = (stream.appended, stream.kind);
        self.save_stream(stream)?;
        if kind == Kind::Buffered {
            store::unstage(&self.db, &name.to_string(), i64::MAX)?;
        }
        Ok(rows)
    }

    /// Shows the rows of all these pending streams, or of none and lists those at fault.
    pub fn commit(
        &mut self,
        table: TableId,
        names: &[StreamName],
    ) -> Refusable<Vec<v1::StorageError>> {
        let (mut streams, mut errors) = (Vec::new(), Vec::new());
        for name in names {
            match self.committable(table, name) {
                Ok(stream) => streams.push(stream),
                Err(Refusal { detail: Some(error), .. }) => errors.push(error),
                Err(refusal) => return Err(refusal),
            }
        }
        if errors.is_empty() {
            self.stream_rows(table, streams, |db| {
                let mut amount = Amount::default();
                for name in names {
                    amount += table.reveal(db, &name.to_string(), 0..i64::MAX)?;
                }
                Ok(amount)
            })?;
        }
        Ok(errors)
    }

    fn committable(&self, table: TableId, name: &StreamName) -> Refusable<Stream> {
        let stream = self.stream(name)?;
        stream.check_kind(Kind::Pending, "committed")?;
        if stream.table != table {
            Err(Refusal::invalid(format!("Stream {name} belongs to another table")))
        } else if stream.committed.is_some() {
            Err(Refusal::storage(
                Storage::StreamAlreadyCommitted,
                name,
                "Stream is already committed.",
            ))
        } else if !stream.finalized {
            Err(Refusal::storage(Storage::InvalidStreamState, name, "Stream is not finalized."))
        } else {
            Ok(Stream { committed: Some(self.now()), ..stream })
        }
    }
}
