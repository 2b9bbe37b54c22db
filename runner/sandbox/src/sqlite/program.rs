//! The Rust functions that a statement calls, once it has been rewritten as SQLite's SQL.

use rusqlite::Connection;
use rusqlite::functions::{Aggregate, Context, FunctionFlags};

use super::value::{self, Converted, Value, ValueRef};

type Callback = Box<dyn Fn(&[ValueRef<'_>]) -> Converted + Send>;

/// A value as SQL. Text and bytes are written in hexadecimal, so that nothing in them can be taken
/// for SQL.
pub(crate) fn literal(value: &Value) -> String {
    match value {
        Value::Null => "NULL".into(),
        // A bare integer would name a column in GROUP BY or ORDER BY.
        Value::Integer(number) => format!("({number} + 0)"),
        Value::Text(content) => format!("(x'{}' || '')", hex(content.as_bytes())),
        Value::Blob(bytes) => format!("x'{}'", hex(bytes)),
        Value::Real(_) => format!("item(x'{}', 0)", hex(&value::pack([value.into()]))),
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Why a rewritten statement failed.
pub(crate) fn explain(error: rusqlite::Error) -> String {
    match error {
        // Its own text would quote the rewritten statement.
        rusqlite::Error::SqlInputError { msg, .. } => msg,
        other => other.to_string(),
    }
}

/// The functions that a rewritten statement needs.
#[derive(Default)]
pub(crate) struct Program(Vec<(String, Callback)>);

impl Program {
    /// The SQL that calls `run` on `args`. Calls with equal keys share the first one's `run`.
    pub fn call<'a>(
        &mut self,
        key: String,
        args: impl Iterator<Item = &'a str>,
        run: impl Fn(&[ValueRef<'_>]) -> Converted + Send + 'static,
    ) -> String {
        let index = self.0.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
            self.0.push((key, Box::new(run)));
            self.0.len() - 1
        });
        let args: String = args.map(|arg| format!(", {arg}")).collect();
        format!("callback({index}{args})")
    }

    /// Runs the statement, and gives its rows packed.
    pub fn rows(self, db: &Connection, sql: &str) -> Result<Vec<Vec<u8>>, String> {
        let run = || -> rusqlite::Result<_> {
            self.register(db)?;
            let mut statement = db.prepare(sql)?;
            let columns = statement.column_count();
            let rows = statement.query_map([], |row| {
                Ok(value::pack((0..columns).map(|column| row.get_ref_unwrap(column))))
            })?;
            rows.collect()
        };
        run().map_err(explain)
    }

    pub fn register(self, db: &Connection) -> rusqlite::Result<()> {
        let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
        db.create_scalar_function("item", 2, flags, |context| {
            Ok(value::owned(value::item(
                value::bytes(context.get_raw(0)),
                context.get::<u32>(1)? as usize,
            )))
        })?;
        db.create_aggregate_function("collect", 1, flags, Collect)?;
        db.create_scalar_function("callback", -1, flags, move |context| {
            let args: Vec<_> = (1..context.len()).map(|index| context.get_raw(index)).collect();
            self.0[context.get::<u32>(0)? as usize].1(&args)
                .map_err(|message| rusqlite::Error::UserFunctionError(message.into()))
        })
    }
}

/// Gathers a group's values as a packed list, or gives NULL for no rows.
struct Collect;

impl Aggregate<Vec<u8>, Option<Vec<u8>>> for Collect {
    fn init(&self, _: &mut Context<'_>) -> rusqlite::Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn step(&self, context: &mut Context<'_>, list: &mut Vec<u8>) -> rusqlite::Result<()> {
        value::push(list, context.get_raw(0));
        Ok(())
    }

    fn finalize(
        &self,
        _: &mut Context<'_>,
        list: Option<Vec<u8>>,
    ) -> rusqlite::Result<Option<Vec<u8>>> {
        Ok(list)
    }
}
