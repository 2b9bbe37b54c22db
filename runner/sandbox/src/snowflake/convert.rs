//! Conversions between JSON, text and stored values.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::faults::BinaryFormat;
use super::time::{self, Moment};
use super::types::{MAX_PRECISION, NANOSECONDS, Type};
use super::value::{self, Converted, Value, ValueRef};
use super::{json, number};

/// How much of a value an error quotes.
const QUOTED_CHARACTERS: usize = 200;

/// Converts one valid JSON value.
pub(super) fn from_json(text: &str, ty: &Type, binary: BinaryFormat) -> Converted {
    let converted = match (text.as_bytes().first(), ty) {
        (_, Type::Variant) | (Some(b'{'), Type::Object) | (Some(b'['), Type::Array) => {
            Ok(Value::Text(text.into()))
        }
        (Some(b'n'), _) => Ok(Value::Null),
        (_, Type::Array) => Ok(Value::Text(format!("[{text}]"))),
        (_, Type::Record(_) | Type::List(_) | Type::Map(..)) => {
            structured(text, ty, binary).map(Value::Text)
        }
        (Some(b'"'), _) if *ty != Type::Object => from_text(&json::unquote(text)?, ty, binary),
        (_, Type::Varchar(_))
        | (Some(b't' | b'f'), Type::Boolean)
        | (
            Some(b'-' | b'0'..=b'9'),
            Type::Number { .. } | Type::Float | Type::Date | Type::Timestamp(..),
        ) => from_text(text, ty, binary),
        _ => Err("it is of another kind".into()),
    };
    converted.map_err(|reason| {
        format!("Failed to cast variant value {} to {ty}: {}", excerpt(text), excerpt(&reason))
    })
}

fn excerpt(text: &str) -> String {
    match text.char_indices().nth(QUOTED_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// The JSON of a typed OBJECT, ARRAY or MAP, with each leaf converted.
fn structured(text: &str, ty: &Type, binary: BinaryFormat) -> Result<String, String> {
    let inner = |text, ty| Ok::<_, String>(to_json((&from_json(text, ty, binary)?).into(), ty));
    if let Type::List(element) = ty {
        let elements = json::elements(text).map_err(|_| "it is not a list")?;
        let elements: Result<Vec<_>, _> =
            elements.iter().map(|text| inner(text, element)).collect();
        return Ok(format!("[{}]", elements?.join(",")));
    }
    let mut given = Vec::new();
    json::members(text, |key, value| given.push((key.to_owned(), value)))
        .map_err(|_| "it is not an object")?;
    let mut members = Vec::new();
    if let Type::Map(key_type, value_type) = ty {
        for (key, value) in &given {
            from_text(key, key_type, binary)?;
            members.push((key.as_str(), inner(value, value_type)?));
        }
    } else if let Type::Record(fields) = ty {
        if let Some((key, _)) =
            given.iter().find(|(key, _)| fields.iter().all(|(name, _)| name != key))
        {
            return Err(format!("Typed object schema mismatch: it has no field '{key}'"));
        }
        for (name, ty) in fields {
            let value =
                given.iter().rfind(|(key, _)| key == name).map_or("null", |(_, value)| value);
            members.push((name.as_str(), inner(value, ty)?));
        }
    }
    Ok(json::object(members))
}

pub(super) fn from_text(text: &str, ty: &Type, binary: BinaryFormat) -> Converted {
    match *ty {
        Type::Varchar(most)
            if text.len() > most as usize && text.chars().count() > most as usize =>
        {
            Err(format!("String '{}' is too long and would be truncated", excerpt(text)))
        }
        Type::Varchar(_) | Type::Null => Ok(Value::Text(text.into())),
        Type::Number { precision, scale } => {
            number::parse(text, precision, scale).map(number::store)
        }
        Type::Float => text
            .trim()
            .parse()
            .map(value::from_float)
            .map_err(|_| format!("Numeric value '{text}' is not recognized")),
        Type::Boolean => match &*text.trim().to_ascii_lowercase() {
            "true" | "t" | "yes" | "y" | "on" | "1" => Ok(Value::Integer(1)),
            "false" | "f" | "no" | "n" | "off" | "0" => Ok(Value::Integer(0)),
            _ => Err(format!("Boolean value '{text}' is not recognized")),
        },
        Type::Binary(most) => {
            let bytes = match binary {
                BinaryFormat::Hex => hex::decode(text).ok(),
                BinaryFormat::Base64 => BASE64_STANDARD.decode(text).ok(),
            };
            match bytes {
                Some(bytes) if bytes.len() <= most as usize => Ok(Value::Blob(bytes)),
                Some(bytes) => Err(format!("{} bytes are too long for {ty}", bytes.len())),
                None => Err(format!("'{}' is not a legal {binary:?}-encoded value", excerpt(text))),
            }
        }
        Type::Date | Type::Time(_) | Type::Timestamp(..) => time::parse(text, ty),
        _ => from_json(&json::quote(text), ty, binary),
    }
}

pub(super) fn to_text(stored: ValueRef<'_>, ty: &Type) -> String {
    match ty {
        Type::Boolean => (value::integer(stored) != 0).to_string(),
        Type::Number { scale, .. } => number::show(number::load(stored), *scale),
        Type::Float => value::float(stored).to_string(),
        Type::Binary(_) => hex::encode_upper(value::bytes(stored)),
        Type::Date | Type::Time(_) | Type::Timestamp(..) => Moment::load(stored, ty).show(ty),
        _ => value::text(stored).into(),
    }
}

pub(super) fn to_json(stored: ValueRef<'_>, ty: &Type) -> String {
    match ty {
        _ if stored == ValueRef::Null => "null".into(),
        Type::Float if value::float(stored).is_finite() => format!("{:?}", value::float(stored)),
        Type::Boolean | Type::Number { .. } => to_text(stored, ty),
        _ if ty.is_json() => to_text(stored, ty),
        _ => json::quote(&to_text(stored, ty)),
    }
}

/// Whether any value of one type can be cast to the other.
pub(super) fn can_cast(from: &Type, to: &Type) -> bool {
    use Type::{Binary, Boolean, Date, Float, Null, Number, Time, Timestamp, Varchar};
    from.is_json()
        || to.is_json()
        || matches!(
            (from, to),
            (Null | Varchar(_), _)
                | (_, Varchar(_))
                | (Number { .. } | Float, Number { .. } | Float | Boolean)
                | (Boolean, Boolean | Number { .. })
                | (Binary(_), Binary(_))
                | (Number { .. }, Timestamp(..))
                | (Date | Timestamp(..), Date | Timestamp(..))
                | (Time(_) | Timestamp(..), Time(_))
        )
}

/// Casts a value that is not NULL, between types that [`can_cast`] allows.
pub(super) fn cast(
    stored: ValueRef<'_>,
    from: &Type,
    to: &Type,
    binary: BinaryFormat,
) -> Converted {
    match (from, to) {
        _ if from.is_json() => from_json(value::text(stored), to, binary),
        _ if to.is_json() => from_json(&to_json(stored, from), to, binary),
        (Type::Number { .. }, Type::Boolean) => Ok((number::load(stored) != 0).into()),
        (Type::Float, Type::Boolean) => Ok((value::float(stored) != 0.0).into()),
        (Type::Boolean, Type::Number { .. }) => {
            from_text(&value::integer(stored).to_string(), to, binary)
        }
        (Type::Binary(_), Type::Binary(_)) => {
            from_text(&to_text(stored, from), to, BinaryFormat::Hex)
        }
        (Type::Number { .. }, Type::Timestamp(..)) => {
            Moment::utc(number::parse(&to_text(stored, from), MAX_PRECISION, NANOSECONDS)?)
                .store(to)
        }
        (
            Type::Date | Type::Time(_) | Type::Timestamp(..),
            Type::Date | Type::Time(_) | Type::Timestamp(..),
        ) => Moment::load(stored, from).store(to),
        _ => from_text(&to_text(stored, from), to, binary),
    }
}
