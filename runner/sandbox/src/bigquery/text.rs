//! Values to and from the text that SQL's `CAST` uses.

use serde::de::IgnoredAny;

use super::schema::Type;
use super::value::{self, Converted, Value, ValueRef};
use super::{decimal, time};

const SHAPES: [&str; 7] = [
    "POINT",
    "LINESTRING",
    "POLYGON",
    "MULTIPOINT",
    "MULTILINESTRING",
    "MULTIPOLYGON",
    "GEOMETRYCOLLECTION",
];

pub(super) fn parse(text: &str, ty: &Type) -> Converted {
    let bad = || format!("{text:?} is not a valid {ty}");
    match ty {
        Type::Bool => text.to_ascii_lowercase().parse::<bool>().map(Value::from).map_err(|_| bad()),
        Type::Int64 => text.trim().parse().map(Value::Integer).map_err(|_| bad()),
        Type::Float64 => text.trim().parse().map(value::from_float).map_err(|_| bad()),
        Type::Numeric | Type::BigNumeric => decimal::store(&decimal::parse(text)?, ty),
        Type::String => Ok(Value::Text(text.into())),
        Type::Bytes => Ok(Value::Blob(text.into())),
        Type::Timestamp | Type::Date | Type::Time | Type::DateTime => time::parse(text, ty),
        Type::Interval => time::parse_interval(text),
        Type::Json => compact_json(text).map(Value::Text),
        Type::Geography if is_geography(text) => Ok(Value::Text(text.into())),
        Type::Range(element) => parse_range(text, |bound| parse(bound, element)),
        Type::Geography | Type::Struct(_) | Type::Array(_) => Err(bad()),
    }
}

/// The text of a scalar that is not NULL.
pub(super) fn format(stored: ValueRef<'_>, ty: &Type) -> String {
    let civil = |pattern| time::civil(value::integer(stored), ty).format(pattern).to_string();
    match ty {
        Type::Bool => (value::integer(stored) != 0).to_string(),
        Type::Int64 => value::integer(stored).to_string(),
        Type::Float64 => value::float(stored).to_string().to_lowercase(),
        Type::Numeric | Type::BigNumeric => decimal::load(stored).normalized().to_plain_string(),
        Type::Timestamp => civil("%Y-%m-%d %H:%M:%S%.f+00"),
        Type::DateTime => civil("%Y-%m-%d %H:%M:%S%.f"),
        Type::Date => civil("%Y-%m-%d"),
        Type::Time => civil("%H:%M:%S%.f"),
        Type::Range(element) => format_range(stored, |bound| format(bound, element)),
        _ => value::text(stored).into(),
    }
}

/// Stores a range, whose NULL bounds are open.
pub(super) fn range(start: Value, end: Value) -> Converted {
    match (&start, &end) {
        (Value::Integer(start), Value::Integer(end)) if start >= end => {
            Err("a RANGE must start before it ends".into())
        }
        _ => Ok(Value::Blob(value::pack([(&start).into(), (&end).into()]))),
    }
}

pub(super) fn parse_range(text: &str, bound: impl Fn(&str) -> Converted) -> Converted {
    let bounds = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(')')?.split_once(", "));
    let (start, end) =
        bounds.ok_or_else(|| format!("{text:?} is not a RANGE of the form [start, end)"))?;
    let bound =
        |text| if matches!(text, "UNBOUNDED" | "NULL") { Ok(Value::Null) } else { bound(text) };
    range(bound(start)?, bound(end)?)
}

pub(super) fn format_range(stored: ValueRef<'_>, bound: impl Fn(ValueRef<'_>) -> String) -> String {
    let [start, end] = [0, 1].map(|index| match value::item(value::bytes(stored), index) {
        ValueRef::Null => "UNBOUNDED".into(),
        stored => bound(stored),
    });
    format!("[{start}, {end})")
}

/// Checks JSON and drops its white space, leaving every number's digits as they are.
fn compact_json(text: &str) -> Result<String, String> {
    serde_json::from_str::<IgnoredAny>(text).map_err(|error| format!("invalid JSON: {error}"))?;
    let (mut quoted, mut escaped) = (false, false);
    let mut compact = text.to_owned();
    compact.retain(|c| {
        quoted ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        quoted || !c.is_ascii_whitespace()
    });
    Ok(compact)
}

/// Whether text has the outline of WKT or GeoJSON. Coordinates are not examined.
fn is_geography(text: &str) -> bool {
    let is_shape = |name: &str| SHAPES.contains(&name.trim().to_ascii_uppercase().as_str());
    if let Ok(json) = serde_json::from_str::<serde_json::Value>(text) {
        return json["type"].as_str().is_some_and(is_shape);
    }
    match text.split_once('(') {
        Some((shape, _)) => {
            is_shape(shape) && text.matches('(').count() == text.matches(')').count()
        }
        None => text.trim().to_ascii_uppercase().strip_suffix(" EMPTY").is_some_and(is_shape),
    }
}
