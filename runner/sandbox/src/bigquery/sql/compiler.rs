//! What the rewriting of one statement shares, and the Rust functions that its SQL calls.

use rusqlite::Connection;
use rusqlite::functions::{Aggregate, Context, FunctionFlags};

use super::select::Relation;
use super::{Defaults, mistake, unsupported};
use crate::bigquery::error::ApiResult;
use crate::bigquery::schema::Type;
use crate::bigquery::text;
use crate::bigquery::value::{self, Converted, Value, ValueRef};
use crate::bigquery::warehouse::Warehouse;

/// Keeps the recursion within a thread's stack.
const MAX_DEPTH: usize = 100;

type Callback = Box<dyn Fn(&[ValueRef<'_>]) -> Converted + Send>;

/// An expression in SQLite's SQL, with its BigQuery type. Equal expressions have equal text.
#[derive(Clone)]
pub(super) struct Typed {
    pub sql: String,
    pub ty: Type,
    pub literal: Option<Literal>,
}

/// A literal that can stand for a value of another type than its own.
#[derive(Clone)]
pub(super) enum Literal {
    Null,
    EmptyArray,
    Text(String),
    Float(String),
}

impl Typed {
    pub fn new(sql: impl Into<String>, ty: Type) -> Self {
        Self { sql: sql.into(), ty, literal: None }
    }

    /// Text and bytes are written in hexadecimal, so that nothing in them can be taken for SQL.
    pub fn constant(value: &Value, ty: Type) -> Self {
        let sql = match value {
            Value::Null => "NULL".into(),
            // A bare integer would name a column in GROUP BY or ORDER BY.
            Value::Integer(number) => format!("({number} + 0)"),
            Value::Text(content) => format!("(x'{}' || '')", hex(content.as_bytes())),
            Value::Blob(bytes) => format!("x'{}'", hex(bytes)),
            Value::Real(_) => format!("item(x'{}', 0)", hex(&value::pack([value.into()]))),
        };
        Self::new(sql, ty)
    }

    pub fn parsed(content: &str, ty: &Type) -> ApiResult<Self> {
        Ok(Self::constant(&text::parse(content, ty).map_err(mistake)?, ty.clone()))
    }

    /// The value at a position of a packed record. An array that was never written is empty.
    pub fn member(record: &str, index: usize, ty: &Type) -> Self {
        let item = format!("item({record}, {index})");
        Self::new(if ty.is_array() { format!("coalesce({item}, x'')") } else { item }, ty.clone())
    }
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(super) fn joined(values: &[Typed], separator: &str) -> String {
    values.iter().map(|value| value.sql.as_str()).collect::<Vec<_>>().join(separator)
}

pub(super) struct Compiler<'a> {
    pub warehouse: &'a Warehouse,
    pub defaults: Defaults<'a>,
    /// The `WITH` tables in reach, innermost last.
    pub named_queries: Vec<(String, Relation)>,
    /// The statement's one `CURRENT_TIMESTAMP`.
    pub now: i64,
    /// How many expressions and set operations enclose the present one.
    depth: usize,
    aliases: usize,
    callbacks: Vec<(String, Callback)>,
}

impl<'a> Compiler<'a> {
    pub fn new(warehouse: &'a Warehouse, defaults: Defaults<'a>) -> Self {
        Self {
            warehouse,
            defaults,
            named_queries: Vec::new(),
            now: warehouse.now(),
            depth: 0,
            aliases: 0,
            callbacks: Vec::new(),
        }
    }

    pub fn deeper<T>(&mut self, compile: impl FnOnce(&mut Self) -> ApiResult<T>) -> ApiResult<T> {
        if self.depth == MAX_DEPTH {
            return Err(unsupported(format_args!(
                "expressions or queries nested or chained more than {MAX_DEPTH} deep"
            )));
        }
        self.depth += 1;
        let compiled = compile(self);
        self.depth -= 1;
        compiled
    }

    pub fn fresh_alias(&mut self) -> String {
        self.aliases += 1;
        format!("s{}", self.aliases)
    }

    /// An expression that runs Rust, and is NULL if any argument is. `name` and the types must
    /// identify `run`.
    pub fn call(
        &mut self,
        name: &str,
        args: &[Typed],
        ty: Type,
        run: impl Fn(&[ValueRef<'_>]) -> Converted + Send + 'static,
    ) -> Typed {
        self.call_with_nulls(name, args, ty, move |args| {
            if args.contains(&ValueRef::Null) { Ok(Value::Null) } else { run(args) }
        })
    }

    pub fn call_with_nulls(
        &mut self,
        name: &str,
        args: &[Typed],
        ty: Type,
        run: impl Fn(&[ValueRef<'_>]) -> Converted + Send + 'static,
    ) -> Typed {
        let key = format!("{name} {:?} {ty}", args.iter().map(|arg| &arg.ty).collect::<Vec<_>>());
        let index =
            self.callbacks.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
                self.callbacks.push((key, Box::new(run)));
                self.callbacks.len() - 1
            });
        let args: String = args.iter().map(|arg| format!(", {}", arg.sql)).collect();
        Typed::new(format!("callback({index}{args})"), ty)
    }

    /// A record or an array of these values.
    pub fn pack(&mut self, values: &[Typed], ty: Type) -> Typed {
        self.call_with_nulls("pack", values, ty, |values| {
            Ok(Value::Blob(value::pack(values.iter().copied())))
        })
    }

    pub fn finish(self) -> Program {
        Program(self.callbacks.into_iter().map(|(_, callback)| callback).collect())
    }
}

/// The functions that a rewritten statement needs.
pub(super) struct Program(Vec<Callback>);

impl Program {
    /// Runs the statement, and gives its rows packed.
    pub fn rows(self, db: &Connection, sql: &str) -> ApiResult<Vec<Vec<u8>>> {
        self.register(db)?;
        let run = || -> rusqlite::Result<_> {
            let mut statement = db.prepare(sql)?;
            let columns = statement.column_count();
            let rows = statement.query_map([], |row| {
                Ok(value::pack((0..columns).map(|column| row.get_ref_unwrap(column))))
            })?;
            rows.collect()
        };
        run().map_err(|error| match error {
            // Its own text would quote the rewritten statement.
            rusqlite::Error::SqlInputError { msg, .. } => mistake(msg),
            other => mistake(other.to_string()),
        })
    }

    fn register(self, db: &Connection) -> rusqlite::Result<()> {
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
            self.0[context.get::<u32>(0)? as usize](&args)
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
