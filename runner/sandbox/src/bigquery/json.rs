//! Rows as the JSON that a person expects: typed, nested and in column order.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::ser::{Error, Serialize, Serializer};
use serde_json::value::RawValue;

use super::schema::Type;
use super::value::{self, ValueRef};
use super::{text, time};

/// How NUMERIC and BIGNUMERIC keep their digits.
#[derive(Clone, Copy)]
pub(super) enum Decimals {
    /// For JSON text, where a number may have any length.
    Numbers,
    /// For `serde_json::Value`, which would round a number to 64 bits.
    Strings,
}

pub(super) struct AsJson<'a> {
    pub stored: ValueRef<'a>,
    pub ty: &'a Type,
    pub decimals: Decimals,
}

impl Serialize for AsJson<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Self { stored, ty, decimals } = *self;
        let part = |stored, ty| AsJson { stored, ty, decimals };
        let list = value::bytes(stored);
        let civil = |pattern| time::civil(value::integer(stored), ty).format(pattern);
        match (ty, decimals) {
            (Type::Array(element), _) => {
                out.collect_seq(value::items(list).map(|item| part(item, element)))
            }
            _ if stored == ValueRef::Null => out.serialize_none(),
            (Type::Struct(fields), _) => out.collect_map(
                fields
                    .iter()
                    .zip(value::fields(list))
                    .map(|(field, stored)| (&field.name, part(stored, &field.ty))),
            ),
            (Type::Range(element), _) => out.collect_map(
                ["start", "end"]
                    .into_iter()
                    .zip(value::fields(list).map(|bound| part(bound, element))),
            ),
            (Type::Bool, _) => out.serialize_bool(value::integer(stored) != 0),
            (Type::Int64, _) => out.serialize_i64(value::integer(stored)),
            (Type::Float64, _) => match value::float(stored) {
                number if number.is_finite() => out.serialize_f64(number),
                f64::INFINITY => out.serialize_str("Infinity"),
                f64::NEG_INFINITY => out.serialize_str("-Infinity"),
                _ => out.serialize_str("NaN"),
            },
            (Type::Json, _) | (Type::Numeric | Type::BigNumeric, Decimals::Numbers) => {
                RawValue::from_string(text::format(stored, ty))
                    .map_err(S::Error::custom)?
                    .serialize(out)
            }
            (Type::Bytes, _) => out.serialize_str(&BASE64_STANDARD.encode(list)),
            (Type::Timestamp, _) => out.collect_str(&civil("%Y-%m-%dT%H:%M:%S%.fZ")),
            (Type::DateTime, _) => out.collect_str(&civil("%Y-%m-%dT%H:%M:%S%.f")),
            _ => out.serialize_str(&text::format(stored, ty)),
        }
    }
}
