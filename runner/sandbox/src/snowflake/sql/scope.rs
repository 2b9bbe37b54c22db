//! The names that an expression can use, and the check that Snowflake makes and SQLite does not:
//! in a query that groups, every column must be grouped or aggregated.

use std::cell::{Cell, RefCell};

use super::compiler::Typed;
use crate::snowflake::error::{Answer, mistake, sql_error};

pub(super) type Named = (String, Typed);

/// One item of a FROM clause.
pub(super) struct Source {
    pub alias: String,
    pub columns: Vec<Named>,
    /// Left out of `*`.
    pseudocolumns: Vec<Named>,
}

#[derive(Default)]
pub(super) struct Scope<'a> {
    pub sources: Vec<Source>,
    /// The SELECT list's aliases so far. Each comes with the columns that it leaves loose.
    pub aliases: RefCell<Vec<(Named, Vec<String>)>>,
    /// The SQL of each GROUP BY expression.
    pub keys: RefCell<Vec<String>>,
    /// The columns used so far outside any aggregate or grouping key.
    pub loose: RefCell<Vec<String>>,
    pub aggregates: Cell<bool>,
    pub outer: Option<&'a Scope<'a>>,
}

impl Scope<'_> {
    pub fn add(
        &mut self,
        alias: String,
        columns: impl IntoIterator<Item = Named>,
        pseudocolumns: Vec<Named>,
    ) {
        self.sources.push(Source { alias, columns: columns.into_iter().collect(), pseudocolumns });
    }

    /// Looks up `column` or `table.column`. A column wins over an alias.
    pub fn resolve(&self, path: &[String]) -> Answer<Typed> {
        let invalid = || {
            sql_error(
                "000904",
                "42000",
                format_args!("SQL compilation error:\ninvalid identifier '{}'", path.join(".")),
            )
        };
        let (name, qualifiers) = path.split_last().ok_or_else(invalid)?;
        let sources = self
            .sources
            .iter()
            .filter(|source| qualifiers.last().is_none_or(|alias| *alias == source.alias));
        let mut columns = sources
            .flat_map(|source| source.columns.iter().chain(&source.pseudocolumns))
            .filter(|(known, _)| known == name);
        let aliases = self.aliases.borrow();
        let alias = aliases.iter().find(|((alias, _), _)| alias == name && qualifiers.is_empty());
        let (value, loose) = match (columns.next(), columns.next(), alias) {
            (Some(_), Some(_), _) => {
                return Err(mistake(format_args!("ambiguous column name '{name}'")));
            }
            (Some((_, value)), ..) => (value, std::slice::from_ref(name)),
            (None, _, Some(((_, value), loose))) => (value, &loose[..]),
            (None, _, None) => return self.outer.ok_or_else(invalid)?.resolve(path),
        };
        self.loose.borrow_mut().extend_from_slice(loose);
        Ok(value.clone())
    }

    /// Runs `compile`, and gives the columns that it left loose instead of keeping them.
    pub fn apart<T>(&self, compile: impl FnOnce() -> Answer<T>) -> Answer<(T, Vec<String>)> {
        let before = self.loose.take();
        let compiled = compile()?;
        Ok((compiled, self.loose.replace(before)))
    }

    /// Keeps an expression's loose columns, unless it is a grouping key.
    pub fn keep(&self, value: &Typed, loose: Vec<String>) {
        if !self.keys.borrow().contains(&value.sql) {
            self.loose.borrow_mut().extend(loose);
        }
    }

    pub fn check_grouping(&self) -> Answer<()> {
        match self.loose.borrow().first() {
            Some(column) if self.aggregates.get() || !self.keys.borrow().is_empty() => {
                Err(mistake(format_args!(
                    "'{column}' is neither an aggregate nor in the group by clause."
                )))
            }
            _ => Ok(()),
        }
    }
}
