//! The names that an expression can use, and the check that BigQuery makes and SQLite does not:
//! in a query that groups, every column must be grouped or aggregated.

use std::cell::{Cell, RefCell};

use super::compiler::Typed;
use super::mistake;
use crate::bigquery::error::ApiResult;
use crate::bigquery::names::same_column;

#[derive(Clone)]
pub(super) struct Column {
    pub name: String,
    pub value: Typed,
    /// Left out of `*`: a pseudocolumn, or the second copy of a `USING` column.
    pub hidden: bool,
}

/// One item of a FROM clause.
pub(super) struct Source {
    pub alias: String,
    pub columns: Vec<Column>,
}

impl Source {
    /// The columns of `alias.*`, which has a `USING` column but no pseudocolumn.
    pub fn visible_columns(&self) -> Vec<Column> {
        let is_pseudocolumn =
            |column: &Column| column.hidden && column.name.starts_with("_PARTITION");
        self.columns.iter().filter(|column| !is_pseudocolumn(column)).cloned().collect()
    }
}

pub(super) enum Resolved<'a> {
    Value(Typed),
    Source(&'a Source),
}

#[derive(Default)]
pub(super) struct Scope<'a> {
    pub sources: Vec<Source>,
    /// The SELECT list's names and values, for the clauses that may use them. Each comes with the
    /// columns that it uses outside any aggregate or grouping key.
    pub aliases: RefCell<Vec<(String, Typed, Vec<String>)>>,
    /// The SQL of each GROUP BY expression.
    pub keys: RefCell<Vec<String>>,
    /// The columns used so far outside any aggregate or grouping key.
    pub loose: RefCell<Vec<String>>,
    pub aggregates: Cell<bool>,
    /// Set within an aggregate's arguments, where aliases give way to columns.
    pub in_aggregate: Cell<bool>,
    outer: Option<&'a Scope<'a>>,
}

impl<'a> Scope<'a> {
    pub fn new(outer: Option<&'a Scope<'a>>) -> Self {
        Self { outer, ..Self::default() }
    }

    pub fn outer(&self) -> Option<&'a Scope<'a>> {
        self.outer
    }

    /// Looks a name up. With `qualifies`, a field follows it, so a table's alias comes first.
    pub fn resolve(&self, name: &str, qualifies: bool) -> ApiResult<Resolved<'_>> {
        let source = self.sources.iter().find(|source| same_column(&source.alias, name));
        let columns = self.sources.iter().flat_map(|source| &source.columns);
        let mut columns: Vec<_> =
            columns.filter(|column| same_column(&column.name, name)).collect();
        columns.sort_by_key(|column| column.hidden);
        let aliases = self.aliases.borrow();
        let alias = aliases.iter().find(|(alias, ..)| same_column(alias, name));
        let resolved = match (alias, source, &columns[..]) {
            (_, Some(source), _) if qualifies => Resolved::Source(source),
            (Some((_, value, loose)), ..) if !self.in_aggregate.get() || columns.is_empty() => {
                self.loose.borrow_mut().extend_from_slice(loose);
                return Ok(Resolved::Value(value.clone()));
            }
            (_, _, [_, second, ..]) if !second.hidden => {
                return Err(mistake(format!("Column name {name} is ambiguous")));
            }
            (_, _, [column, ..]) => Resolved::Value(column.value.clone()),
            (_, Some(source), []) => Resolved::Source(source),
            (_, None, []) => {
                return self
                    .outer
                    .ok_or_else(|| mistake(format!("Unrecognized name: {name}")))?
                    .resolve(name, qualifies);
            }
        };
        self.loose.borrow_mut().push(name.into());
        Ok(resolved)
    }

    /// Marks the start of an expression, for [`Scope::settle`] and [`Scope::forgive_key`].
    pub fn mark(&self) -> usize {
        self.loose.borrow().len()
    }

    /// Takes the columns used since `mark` off the loose list.
    pub fn settle(&self, mark: usize) -> Vec<String> {
        self.loose.borrow_mut().split_off(mark)
    }

    /// Settles an expression that is one of the grouping keys.
    pub fn forgive_key(&self, mark: usize, value: &Typed) {
        if self.keys.borrow().contains(&value.sql) {
            self.settle(mark);
        }
    }
}
