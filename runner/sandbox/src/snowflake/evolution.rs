//! Schema evolution: new columns for new keys, and no NOT NULL on a column that rows omit.

use super::catalog::{Column, Kind, Table};
use super::error::{Answer, bad_request};
use super::faults::Settings;
use super::load::{self, Matcher};
use super::types::{MAX_PRECISION, Type};
use super::{json, names};
use crate::decimal;

/// Fits the table to a batch's valid lines, and says whether that changed it.
pub(super) fn evolve(
    table: &mut Table,
    body: &[u8],
    case_sensitive: bool,
    settings: &Settings,
) -> Answer<bool> {
    let mut matcher = Matcher::new(&table.columns, case_sensitive);
    let mut omitted = vec![false; table.columns.len()];
    let mut added: Vec<Column> = Vec::new();
    let lines =
        load::lines(body).filter_map(|line| json::checked(std::str::from_utf8(line).ok()?).ok());
    for line in lines.filter(|line| line.starts_with('{')) {
        let (mut position, mut absent) = (0, vec![true; omitted.len()]);
        json::members(line, |key, text| {
            let found = &matcher.find(position, key).columns;
            position += 1;
            found.iter().for_each(|column| absent[*column] = false);
            if found.is_empty() && added.len() <= settings.max_new_columns {
                let name = if case_sensitive { key.into() } else { key.to_uppercase() };
                observe(&mut added, name, infer(text, table.kind, settings));
            }
        })
        .map_err(bad_request)?;
        omitted.iter_mut().zip(absent).for_each(|(omitted, absent)| *omitted |= absent);
    }
    if added.len() > settings.max_new_columns {
        let most = settings.max_new_columns;
        return Err(bad_request(format_args!(
            "Schema evolution failed: a batch may add {most} columns at most"
        )));
    }
    let mut changed = !added.is_empty();
    for (column, omitted) in table.columns.iter_mut().zip(omitted) {
        if omitted && !column.nullable && column.default.is_none() {
            (column.nullable, changed) = (true, true);
        }
    }
    for mut column in added {
        names::check(&column.name)
            .map_err(|reason| bad_request(format_args!("Schema evolution failed: {reason}")))?;
        if column.ty == Type::Null {
            column.ty = Type::TEXT;
        }
        table.add_column(column)?;
    }
    Ok(changed)
}

/// The first value that is not null decides a column's type, but a later fraction widens an integer.
fn observe(added: &mut Vec<Column>, name: String, seen: Option<Type>) {
    let Some(seen) = seen else { return };
    let Some(column) = added.iter_mut().find(|column| column.name == name) else {
        return added.push(Column::new(name, seen));
    };
    match (&column.ty, &seen) {
        (Type::Null, _) | (Type::Number { .. }, Type::Float) => column.ty = seen,
        (Type::Number { scale: old, .. }, Type::Number { scale, .. }) if scale > old => {
            column.ty = seen
        }
        _ => {}
    }
}

/// The type for a value, or `None` if this kind of table can gain no column for it.
fn infer(text: &str, kind: Kind, settings: &Settings) -> Option<Type> {
    Some(match (text.as_bytes().first()?, kind) {
        (b'n', _) => Type::Null,
        (b'"', _) => Type::TEXT,
        (b't' | b'f', _) => Type::Boolean,
        (b'[', Kind::Iceberg { .. }) | (b'{', Kind::Iceberg { version: ..3 }) => return None,
        (b'[', _) if settings.lists_become_arrays => Type::Array,
        (b'[' | b'{', _) => Type::Variant,
        _ if !text.contains(['.', 'e', 'E']) => Type::INTEGER,
        (_, Kind::Iceberg { .. }) => {
            let scale = decimal::parse(text).ok()?.fractional_digit_count();
            Type::decimal(scale.clamp(0, (MAX_PRECISION - 1).into()) as u8)
        }
        _ => Type::Float,
    })
}
