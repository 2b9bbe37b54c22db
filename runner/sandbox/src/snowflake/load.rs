//! Makes rows of an append's lines, as its pipe says.

use std::collections::HashMap;
use std::rc::Rc;

use rusqlite::Connection;

use super::catalog::{Catalog, Column, Mapping, Pipe, Table};
use super::error::Answer;
use super::faults::{BinaryFormat, Settings};
use super::sql::{self, Compiler, Session};
use super::value::{self, Value, ValueRef};
use super::{convert, evolution, json};
use crate::sqlite::program::explain;

const INVALID_JSON: u32 = 100_069;
const BAD_VALUE: u32 = 100_071;
const NULL_IN_NOT_NULL: u32 = 100_072;

pub(super) struct RowError {
    pub code: u32,
    pub message: String,
    pub column: Option<String>,
}

impl RowError {
    fn unreadable(cause: impl std::fmt::Display) -> Self {
        Self { code: INVALID_JSON, message: format!("Error parsing JSON: {cause}"), column: None }
    }

    fn in_column(column: &str, code: u32, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), column: Some(column.into()) }
    }
}

pub(super) struct Rejected<'a> {
    pub line: &'a [u8],
    pub error: RowError,
}

#[derive(Default)]
pub(super) struct Loaded<'a> {
    pub rows: Vec<Vec<u8>>,
    pub rejected: Vec<Rejected<'a>>,
}

impl<'a> Loaded<'a> {
    fn of(body: &'a [u8], mut row: impl FnMut(&'a str) -> Result<Vec<u8>, RowError>) -> Self {
        let mut loaded = Self::default();
        for line in lines(body) {
            match std::str::from_utf8(line).map_err(RowError::unreadable).and_then(&mut row) {
                Ok(row) => loaded.rows.push(row),
                Err(error) => loaded.rejected.push(Rejected { line, error }),
            }
        }
        loaded
    }
}

/// The lines that are not blank.
pub(super) fn lines(body: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let lines = memchr::memchr_iter(b'\n', body)
        .map(move |end| &body[std::mem::replace(&mut start, end + 1)..end]);
    lines.filter(|line| !line.trim_ascii().is_empty())
}

/// Converts a batch, first evolving its table if need be. An error invalidates the channel.
pub(super) fn batch<'a>(
    catalog: &mut Catalog,
    db: &Connection,
    pipe: &Pipe,
    body: &'a [u8],
    settings: &Settings,
) -> Answer<Loaded<'a>> {
    let (case_sensitive, binary) = match &pipe.mapping {
        Mapping::Default => (false, BinaryFormat::Base64),
        Mapping::ByName { case_sensitive } => (*case_sensitive, settings.binary_input_format),
        Mapping::Transform(columns) => {
            return transform(catalog, db, pipe, columns, body, settings);
        }
    };
    let load = |catalog: &Catalog| {
        let table = catalog.table(&pipe.table)?;
        let defaults = sql::default_values(db, table, pipe.created)?;
        let mut matcher = Matcher::new(&table.columns, case_sensitive);
        let mut misfit = false;
        let loaded = Loaded::of(body, |line| {
            by_name(line, table, &defaults, &mut matcher, binary, &mut misfit)
        });
        Answer::Ok((loaded, misfit))
    };
    let (loaded, misfit) = load(catalog)?;
    if misfit && evolution::evolve(catalog.table_mut(&pipe.table)?, body, case_sensitive, settings)?
    {
        return Ok(load(catalog)?.0);
    }
    Ok(loaded)
}

/// The columns that a key fills.
pub(super) struct Match {
    key: String,
    pub columns: Vec<usize>,
    exact: bool,
}

/// Matches keys to columns: the one of exactly that name, or else all that differ only in case.
pub(super) struct Matcher<'a> {
    columns: &'a [Column],
    case_sensitive: bool,
    known: HashMap<String, Rc<Match>>,
    /// The last key seen at each position of a row. Rows mostly repeat one order.
    recent: Vec<Rc<Match>>,
}

impl<'a> Matcher<'a> {
    pub fn new(columns: &'a [Column], case_sensitive: bool) -> Self {
        Self { columns, case_sensitive, known: HashMap::new(), recent: Vec::new() }
    }

    /// Looks up the key at a position of its row. A row's keys must be asked for in order.
    pub fn find(&mut self, position: usize, key: &str) -> &Match {
        if self.recent.get(position).is_none_or(|recent| recent.key != key) {
            let found = self.known.get(key).cloned().unwrap_or_else(|| self.search(key));
            match self.recent.get_mut(position) {
                Some(recent) => *recent = found,
                None => self.recent.push(found),
            }
        }
        &self.recent[position]
    }

    fn search(&mut self, key: &str) -> Rc<Match> {
        let exact = self.columns.iter().position(|column| column.name == key);
        let folded = key.to_uppercase();
        let columns = match exact {
            None if !self.case_sensitive => (0..self.columns.len())
                .filter(|index| self.columns[*index].name.to_uppercase() == folded)
                .collect(),
            _ => Vec::from_iter(exact),
        };
        let found = Rc::new(Match { key: key.into(), columns, exact: exact.is_some() });
        self.known.insert(key.into(), found.clone());
        found
    }
}

/// Sets `misfit` if evolving the table might change the outcome.
fn by_name(
    line: &str,
    table: &Table,
    defaults: &[Value],
    matcher: &mut Matcher<'_>,
    binary: BinaryFormat,
    misfit: &mut bool,
) -> Result<Vec<u8>, RowError> {
    let mut given: Vec<Option<(&str, bool)>> = vec![None; table.columns.len()];
    let (mut position, mut unknown) = (0, None);
    json::members(line, |key, text| {
        let found = matcher.find(position, key);
        position += 1;
        if found.columns.is_empty() && table.evolves {
            unknown = Some(key.to_owned());
        }
        for &column in &found.columns {
            if found.exact || !matches!(given[column], Some((_, true))) {
                given[column] = Some((text, found.exact));
            }
        }
    })
    .map_err(RowError::unreadable)?;
    if let Some(key) = unknown {
        *misfit = true;
        let message = format!("Schema evolution cannot add a column for '{key}' to this table");
        return Err(RowError::in_column(&key, BAD_VALUE, message));
    }
    let row = pack(table, line.len(), |index| match given[index] {
        Some((text, _)) => convert::from_json(text, &table.columns[index].ty, binary),
        None => Ok(defaults[index].clone()),
    });
    row.inspect_err(|error| *misfit |= table.evolves && error.code == NULL_IN_NOT_NULL)
}

/// Packs the value of each column, given by its position, into a row of about `size` bytes.
pub(super) fn pack(
    table: &Table,
    size: usize,
    mut value_at: impl FnMut(usize) -> value::Converted,
) -> Result<Vec<u8>, RowError> {
    let (mut row, mut slot) = (Vec::with_capacity(size), 0);
    for (index, column) in table.columns.iter().enumerate() {
        let value = value_at(index)
            .map_err(|message| RowError::in_column(&column.name, BAD_VALUE, message))?;
        if !column.nullable && value == Value::Null {
            return Err(RowError::in_column(
                &column.name,
                NULL_IN_NOT_NULL,
                "NULL result in a non-nullable column",
            ));
        }
        while slot < column.slot {
            value::push(&mut row, ValueRef::Null);
            slot += 1;
        }
        value::push(&mut row, (&value).into());
        slot += 1;
    }
    Ok(row)
}

fn transform<'a>(
    catalog: &Catalog,
    db: &Connection,
    pipe: &Pipe,
    columns: &[(String, String)],
    body: &'a [u8],
    settings: &Settings,
) -> Answer<Loaded<'a>> {
    let (table, session) = (catalog.table(&pipe.table)?, Session::default());
    let defaults = sql::default_values(db, table, pipe.created)?;
    let mut compiler = Compiler::new(catalog, &session, pipe.created, settings.binary_input_format);
    let expressions = compiler.transformation(table, columns)?;
    compiler.finish().register(db)?;
    // A statement for each column, so that an error names its column.
    let mut statements = Vec::from_iter(table.columns.iter().map(|_| None));
    for (index, sql) in expressions {
        statements[index] = Some(db.prepare(&format!("SELECT {sql}, ?1 IS NULL"))?);
    }
    Ok(Loaded::of(body, |line| {
        let line = json::checked(line).map_err(RowError::unreadable)?;
        pack(table, line.len(), |index| match &mut statements[index] {
            Some(statement) => statement.query_row([line], |row| row.get(0)).map_err(explain),
            None => Ok(defaults[index].clone()),
        })
    }))
}
