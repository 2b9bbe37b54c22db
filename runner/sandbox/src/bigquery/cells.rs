//! Rows in the REST API's form, `{"f": [{"v": "text"}]}`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

use super::schema::{Field, Type};
use super::value::{self, Converted, Value, ValueRef};
use super::{text, time};

/// How a request wants its timestamps.
#[derive(Clone, Copy)]
pub(super) enum Timestamps {
    Seconds,
    Micros,
}

pub(super) fn write_row(row: &[u8], fields: &[Field], timestamps: Timestamps) -> Json {
    let cells = fields
        .iter()
        .zip(value::fields(row))
        .map(|(field, stored)| cell(stored, &field.ty, timestamps));
    Json::from_iter([("f", Json::from_iter(cells))])
}

fn cell(stored: ValueRef<'_>, ty: &Type, timestamps: Timestamps) -> Json {
    let content = match (ty, stored) {
        (Type::Array(element), _) => {
            value::items(value::bytes(stored)).map(|item| cell(item, element, timestamps)).collect()
        }
        (_, ValueRef::Null) => Json::Null,
        (Type::Struct(fields), _) => write_row(value::bytes(stored), fields, timestamps),
        _ => json!(scalar(stored, ty, timestamps)),
    };
    Json::from_iter([("v", content)])
}

fn scalar(stored: ValueRef<'_>, ty: &Type, timestamps: Timestamps) -> String {
    let micros = value::integer(stored);
    match (ty, timestamps) {
        (Type::Bytes, _) => BASE64_STANDARD.encode(value::bytes(stored)),
        (Type::Float64, _) => format!("{:?}", value::float(stored)).replace("inf", "Infinity"),
        (Type::Timestamp, Timestamps::Micros) => micros.to_string(),
        (Type::Timestamp, Timestamps::Seconds) => {
            bigdecimal::BigDecimal::new(micros.into(), 6).to_plain_string()
        }
        (Type::Time | Type::DateTime, _) => {
            let date = if *ty == Type::Time { "" } else { "%Y-%m-%dT" };
            let fraction = if micros % time::SECOND == 0 { "" } else { "%.6f" };
            time::civil(micros, ty).format(&format!("{date}%H:%M:%S{fraction}")).to_string()
        }
        (Type::Range(element), _) => {
            text::format_range(stored, |bound| scalar(bound, element, timestamps))
        }
        _ => text::format(stored, ty),
    }
}

/// Reads back a row that was written with [`Timestamps::Micros`].
pub(super) fn read_row(row: &Json, fields: &[Field]) -> Result<Vec<u8>, String> {
    read_list(&row["f"], fields.iter().map(|field| &field.ty))
}

fn read_list<'a>(cells: &Json, types: impl Iterator<Item = &'a Type>) -> Result<Vec<u8>, String> {
    let mut list = Vec::new();
    for (cell, ty) in cells.as_array().into_iter().flatten().zip(types) {
        let stored = match (&cell["v"], ty) {
            (Json::Null, _) => Value::Null,
            (row, Type::Struct(fields)) => Value::Blob(read_row(row, fields)?),
            (cells, Type::Array(element)) => {
                Value::Blob(read_list(cells, std::iter::repeat(&**element))?)
            }
            (content, _) => read_scalar(content.as_str().unwrap_or_default(), ty)?,
        };
        value::push(&mut list, (&stored).into());
    }
    Ok(list)
}

fn read_scalar(content: &str, ty: &Type) -> Converted {
    match ty {
        Type::Bytes => {
            BASE64_STANDARD.decode(content).map(Value::Blob).map_err(|error| error.to_string())
        }
        Type::Timestamp => text::parse(content, &Type::Int64),
        Type::Range(element) => text::parse_range(content, |bound| read_scalar(bound, element)),
        _ => text::parse(content, ty),
    }
}
