//! Custom pipes.

use sqlparser::tokenizer::Token;

use super::compiler::{Compiler, Typed};
use super::reader::Reader;
use super::scope::Scope;
use super::{Context, IfTaken, created, forbid};
use crate::snowflake::catalog::{Mapping, Pipe, Table};
use crate::snowflake::error::{Answer, mistake};
use crate::snowflake::names::Name;
use crate::snowflake::results::Outcome;
use crate::snowflake::types::Type;

impl Reader {
    /// Reads `(SELECT … FROM TABLE(DATA_SOURCE(…)))`, and gives the text of each expression.
    pub(super) fn streaming_select(&mut self) -> Answer<Vec<String>> {
        let select = |sql: &mut Self| {
            sql.expect("SELECT")?;
            let expressions = sql.separated(&Token::Comma, |sql| {
                let (_, text) = sql.quoting(Self::expression)?;
                if sql.eat("AS") || !(sql.sees("FROM") || sql.sees_symbol(&Token::Comma)) {
                    sql.identifier()?;
                }
                Ok(text)
            })?;
            sql.expect("FROM")?;
            sql.data_source().map(|()| expressions)
        };
        if self.sees_symbol(&Token::LParen) { self.parenthesized(select) } else { select(self) }
    }

    fn data_source(&mut self) -> Answer<()> {
        forbid(
            !self.eat("TABLE"),
            "a pipe that reads anything but TABLE(DATA_SOURCE(TYPE => 'STREAMING'))",
        )?;
        let kind = self.parenthesized(|sql| {
            sql.expect("DATA_SOURCE")?;
            sql.parenthesized(|sql| {
                sql.expect("TYPE")?;
                sql.symbol(&Token::RArrow)?;
                sql.string()
            })
        })?;
        forbid(
            !kind.eq_ignore_ascii_case("STREAMING"),
            format_args!("a data source of type '{kind}'"),
        )
    }
}

impl Context<'_> {
    pub fn create_pipe(&mut self, if_taken: IfTaken, sql: &mut Reader) -> Answer<Outcome> {
        let name = self.session.name(&sql.path()?)?;
        self.catalog.check_schema(&name.database, &name.schema)?;
        sql.options()?.keys().try_for_each(|option| {
            forbid(option != "COMMENT", format_args!("the pipe option {option}"))
        })?;
        sql.expect("AS")?;
        let ((table, mapping), definition) = sql.quoting(|sql| self.copy_into(sql))?;
        let old = self.catalog.pipe(&name).ok();
        if let Some(outcome) = if_taken.settle(old.is_some(), &name.object)? {
            return Ok(outcome);
        }
        if old.is_some_and(|old| old.mapping == Mapping::Default) {
            return Err(mistake("A default pipe cannot be replaced"));
        }
        let outcome = created("Pipe", &name.object);
        self.add_pipe(name, table, mapping, definition).map(|()| outcome)
    }

    pub fn add_pipe(
        &mut self,
        name: Name,
        table: Name,
        mapping: Mapping,
        definition: String,
    ) -> Answer<()> {
        self.catalog.add_pipe(Pipe { name, table, mapping, definition, created: self.now })
    }

    fn copy_into(&self, sql: &mut Reader) -> Answer<(Name, Mapping)> {
        sql.expect("COPY INTO")?;
        let table = self.session.name(&sql.path()?)?;
        self.catalog.table(&table)?;
        let columns = if sql.sees("FROM") { None } else { Some(sql.list(Reader::identifier)?) };
        sql.expect("FROM")?;
        let expressions = if sql.sees_symbol(&Token::LParen) {
            Some(sql.streaming_select()?)
        } else {
            sql.data_source().map(|()| None)?
        };
        let mut options = sql.options()?;
        let matching = options.remove("MATCH_BY_COLUMN_NAME").map(|how| how.to_uppercase());
        for (name, value) in options {
            let is_inert = name == "CLUSTER_AT_INGEST_TIME"
                || name == "ON_ERROR" && value.eq_ignore_ascii_case("CONTINUE");
            forbid(!is_inert, format_args!("{name} = {value} in a streaming pipe"))?;
        }
        let mapping = match (expressions, matching.as_deref()) {
            (Some(expressions), None) => self.transformation(&table, columns, expressions)?,
            (None, Some(how @ ("CASE_SENSITIVE" | "CASE_INSENSITIVE"))) if columns.is_none() => {
                Mapping::ByName { case_sensitive: how == "CASE_SENSITIVE" }
            }
            _ => {
                return Err(mistake(
                    "A streaming pipe needs either a SELECT or MATCH_BY_COLUMN_NAME",
                ));
            }
        };
        Ok((table, mapping))
    }

    /// Pairs expressions with the named columns, or with all of the table's, and checks them.
    pub fn transformation(
        &self,
        table: &Name,
        columns: Option<Vec<String>>,
        expressions: Vec<String>,
    ) -> Answer<Mapping> {
        let table = self.catalog.table(table)?;
        let columns = columns
            .unwrap_or_else(|| table.columns.iter().map(|column| column.name.clone()).collect());
        super::dml::check_width(columns.len(), expressions.len())?;
        let pairs: Vec<_> = columns.into_iter().zip(expressions).collect();
        self.compiler().transformation(table, &pairs)?;
        Ok(Mapping::Transform(pairs))
    }
}

impl Compiler<'_> {
    /// Each column's position, with its value as SQL over a line that is bound to `?1`.
    pub fn transformation(
        &mut self,
        table: &Table,
        columns: &[(String, String)],
    ) -> Answer<Vec<(usize, String)>> {
        let mut scope = Scope::default();
        scope.add(String::new(), [("$1".into(), Typed::new("?1", Type::Variant))], Vec::new());
        let compiled = columns.iter().map(|(column, text)| {
            let position = table.position(column)?;
            Ok((position, self.stored_expression(text, &scope, &table.columns[position].ty)?))
        });
        compiled.collect()
    }
}
