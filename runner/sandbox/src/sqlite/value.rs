//! SQLite's values, and lists of them packed into one blob.
//!
//! A list that is shorter than its record reads as NULL past its end, so adding a column rewrites
//! no row.

pub(crate) use rusqlite::types::{Value, ValueRef};

/// A value, or why there is none.
pub(crate) type Converted = Result<Value, String>;

const NULL: u8 = 0;
const INTEGER: u8 = 1;
const REAL: u8 = 2;
const TEXT: u8 = 3;
const BLOB: u8 = 4;

/// Adds a value to a packed list.
pub(crate) fn push(list: &mut Vec<u8>, value: ValueRef<'_>) {
    match value {
        ValueRef::Null => list.push(NULL),
        ValueRef::Integer(number) => {
            list.push(INTEGER);
            list.extend_from_slice(&number.to_le_bytes());
        }
        ValueRef::Real(number) => {
            list.push(REAL);
            list.extend_from_slice(&number.to_le_bytes());
        }
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
            list.push(if matches!(value, ValueRef::Text(_)) { TEXT } else { BLOB });
            list.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
            list.extend_from_slice(bytes);
        }
    }
}

pub(crate) fn pack<'a>(values: impl IntoIterator<Item = ValueRef<'a>>) -> Vec<u8> {
    let mut list = Vec::new();
    values.into_iter().for_each(|value| push(&mut list, value));
    list
}

/// The values of a packed list.
pub(crate) fn items(mut list: &[u8]) -> impl Iterator<Item = ValueRef<'_>> {
    std::iter::from_fn(move || {
        let (&tag, rest) = list.split_first()?;
        let value;
        (value, list) = match tag {
            NULL => (ValueRef::Null, rest),
            INTEGER | REAL => {
                let (&bytes, rest) = rest.split_first_chunk()?;
                match tag {
                    INTEGER => (ValueRef::Integer(i64::from_le_bytes(bytes)), rest),
                    _ => (ValueRef::Real(f64::from_le_bytes(bytes)), rest),
                }
            }
            _ => {
                let (&length, rest) = rest.split_first_chunk()?;
                let (bytes, rest) = rest.split_at_checked(u32::from_le_bytes(length) as usize)?;
                match tag {
                    TEXT => (ValueRef::Text(bytes), rest),
                    _ => (ValueRef::Blob(bytes), rest),
                }
            }
        };
        Some(value)
    })
}

/// The values of a packed record, followed by NULLs without end.
pub(crate) fn fields(record: &[u8]) -> impl Iterator<Item = ValueRef<'_>> {
    items(record).chain(std::iter::repeat(ValueRef::Null))
}

pub(crate) fn item(list: &[u8], index: usize) -> ValueRef<'_> {
    items(list).nth(index).unwrap_or(ValueRef::Null)
}

pub(crate) fn owned(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Real(number) => Value::Real(number),
        ValueRef::Text(_) => Value::Text(text(value).into()),
        ValueRef::Blob(bytes) => Value::Blob(bytes.into()),
    }
}

pub(crate) fn from_float(number: f64) -> Value {
    if number.is_nan() { Value::Text("NaN".into()) } else { Value::Real(number) }
}

// The readers below trust the column's type, which was checked when the value was written.

pub(crate) fn float(value: ValueRef<'_>) -> f64 {
    match value {
        ValueRef::Real(number) => number,
        ValueRef::Integer(number) => number as f64,
        _ => f64::NAN,
    }
}

pub(crate) fn integer(value: ValueRef<'_>) -> i64 {
    value.as_i64().unwrap_or_default()
}

pub(crate) fn bytes(value: ValueRef<'_>) -> &[u8] {
    match value {
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => bytes,
        _ => &[],
    }
}

pub(crate) fn text(value: ValueRef<'_>) -> &str {
    std::str::from_utf8(bytes(value)).unwrap_or_default()
}
