//! What a statement gave, as JSON for people and as the SQL API's strings.

use serde_json::{Value as Json, json};

use super::error::{Answer, internal};
use super::faults::BinaryFormat;
use super::time::{MINUTE, Moment};
use super::types::{MAX_PRECISION, NANOSECONDS, Type, Zone};
use super::value::{self, Converted, Value, ValueRef};
use super::{convert, json, number};

/// Added to a TIMESTAMP_TZ's offset in minutes, so that it is never negative.
const OFFSET_BIAS: i16 = 1440;

#[derive(Default)]
pub(super) struct Outcome {
    pub columns: Vec<(String, Type)>,
    /// Packed.
    pub rows: Vec<Vec<u8>>,
}

impl Outcome {
    pub fn of<const N: usize>(
        columns: [(&str, Type); N],
        rows: impl IntoIterator<Item = [Value; N]>,
    ) -> Self {
        Self {
            columns: columns.map(|(name, ty)| (name.into(), ty)).into(),
            rows: rows.into_iter().map(|row| value::pack(row.iter().map(Into::into))).collect(),
        }
    }

    pub fn status(message: impl Into<String>) -> Self {
        Self::of([("status", Type::TEXT)], [[Value::Text(message.into())]])
    }

    pub fn done() -> Self {
        Self::status("Statement executed successfully.")
    }

    pub fn count(label: &str, count: usize) -> Self {
        Self::of([(label, Type::INTEGER)], [[number::store(count as i128)]])
    }

    pub fn lines(&self) -> Vec<String> {
        self.rows.iter().map(|row| self.line(row, convert::to_json)).collect()
    }

    pub fn values(&self) -> Answer<Vec<Json>> {
        let render = |stored: ValueRef<'_>, ty: &Type| {
            let text = convert::to_json(stored, ty);
            let would_round = matches!(ty, Type::Number { .. })
                && stored != ValueRef::Null
                && text.parse::<i64>().is_err();
            if would_round { json::quote(&text) } else { text }
        };
        self.rows
            .iter()
            .map(|row| serde_json::from_str(&self.line(row, render)).map_err(internal))
            .collect()
    }

    fn line(&self, row: &[u8], render: impl Fn(ValueRef<'_>, &Type) -> String) -> String {
        let cells = self.columns.iter().zip(value::fields(row));
        // In JSON, a line break can only be space between tokens.
        json::object(cells.map(|((name, ty), stored)| (&**name, render(stored, ty))))
            .replace(['\n', '\r'], " ")
    }

    pub fn row_type(&self) -> Vec<Json> {
        let describe = |(name, ty): &(String, Type)| {
            let (precision, length) = match *ty {
                Type::Number { precision, .. } => (Some(precision), None),
                Type::Varchar(length) | Type::Binary(length) => (None, Some(length)),
                _ => (None, None),
            };
            json!({"name": name, "type": ty.family(), "precision": precision, "scale": ty.scale(), "length": length, "nullable": true})
        };
        self.columns.iter().map(describe).collect()
    }

    pub fn cells(&self, row: &[u8]) -> Vec<Option<String>> {
        let cells = self.columns.iter().zip(value::fields(row));
        cells
            .map(|((_, ty), stored)| (stored != ValueRef::Null).then(|| to_cell(stored, ty)))
            .collect()
    }
}

fn to_cell(stored: ValueRef<'_>, ty: &Type) -> String {
    match ty {
        Type::Date => value::integer(stored).to_string(),
        Type::Time(_) | Type::Timestamp(..) => {
            let moment = Moment::load(stored, ty);
            let seconds = number::show(moment.instant(), NANOSECONDS);
            match ty {
                Type::Timestamp(Zone::Tz, _) => {
                    format!("{seconds} {}", moment.offset + OFFSET_BIAS)
                }
                _ => seconds,
            }
        }
        _ => convert::to_text(stored, ty),
    }
}

/// The type that a result's column or a binding names.
pub(super) fn named_type(family: &str, scale: u8) -> Option<Type> {
    let types = [
        Type::Boolean,
        Type::decimal(scale),
        Type::Float,
        Type::TEXT,
        Type::BYTES,
        Type::Date,
        Type::Time(NANOSECONDS),
        Type::WALL_TIME,
        Type::INSTANT,
        Type::Timestamp(Zone::Tz, NANOSECONDS),
        Type::Variant,
        Type::Object,
        Type::Array,
        Type::Map(Type::TEXT.into(), Type::Variant.into()),
    ];
    types.into_iter().find(|ty| ty.family().eq_ignore_ascii_case(family))
}

/// Reads a result's cell or a binding. A time in it counts units of `unit` nanoseconds.
pub(super) fn from_cell(cell: &str, ty: &Type, unit: i128) -> Converted {
    match ty {
        Type::Date | Type::Time(_) | Type::Timestamp(..) => {
            let (count, offset) = match cell.split_once(' ') {
                Some((count, biased)) => (count, number::parse(biased, 4, 0)? as i16 - OFFSET_BIAS),
                None => (cell, 0),
            };
            let count =
                number::exact(number::parse(count, MAX_PRECISION, NANOSECONDS)?, NANOSECONDS);
            let instant = number::fit(&(count * number::exact(unit, 0)), MAX_PRECISION, 0)?;
            Moment { wall: instant + i128::from(offset) * MINUTE, offset }.store(ty)
        }
        _ if ty.is_json() => Ok(Value::Text(cell.into())),
        _ => convert::from_text(cell, ty, BinaryFormat::Hex),
    }
}
