//! What the rewriting of one statement shares.

use super::select::Relation;
use super::{Defaults, mistake, unsupported};
use crate::bigquery::error::ApiResult;
use crate::bigquery::schema::Type;
use crate::bigquery::text;
use crate::bigquery::value::{self, Converted, Value, ValueRef};
use crate::bigquery::warehouse::Warehouse;
use crate::sqlite::program::{self, Program};

/// Keeps the recursion within a thread's stack.
const MAX_DEPTH: usize = 100;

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

    pub fn constant(value: &Value, ty: Type) -> Self {
        Self::new(program::literal(value), ty)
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
    program: Program,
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
            program: Program::default(),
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
        Typed::new(self.program.call(key, args.iter().map(|arg| &*arg.sql), run), ty)
    }

    /// A record or an array of these values.
    pub fn pack(&mut self, values: &[Typed], ty: Type) -> Typed {
        self.call_with_nulls("pack", values, ty, |values| {
            Ok(Value::Blob(value::pack(values.iter().copied())))
        })
    }

    pub fn finish(self) -> Program {
        self.program
    }
}
