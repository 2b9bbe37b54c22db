//! Column types, and how their values are stored: as SQLite values whose own order is Snowflake's.
//!
//! | Type | Stored as |
//! |---|---|
//! | BOOLEAN | an integer |
//! | NUMBER | the value without its point, as a blob that sorts as the number does |
//! | FLOAT | a real, or the text `NaN` |
//! | DATE, TIME | days since 1970; nanoseconds since midnight |
//! | TIMESTAMP | nanoseconds since 1970, like a NUMBER; a TIMESTAMP_TZ's offset follows |
//! | VARCHAR, BINARY | text; a blob |
//! | VARIANT, OBJECT, ARRAY, MAP | JSON text |

use std::fmt;

use serde::{Deserialize, Serialize};

pub(super) const MAX_PRECISION: u8 = 38;
pub(super) const NANOSECONDS: u8 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Zone {
    Ntz,
    Ltz,
    Tz,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Type {
    /// The type of the literal NULL.
    Null,
    Boolean,
    Number {
        precision: u8,
        scale: u8,
    },
    Float,
    Varchar(u32),
    Binary(u32),
    Date,
    Time(u8),
    Timestamp(Zone, u8),
    Variant,
    Object,
    Array,
    /// An OBJECT with typed fields.
    Record(Vec<(String, Type)>),
    /// An ARRAY with typed elements.
    List(Box<Type>),
    Map(Box<Type>, Box<Type>),
}

impl Type {
    pub const INTEGER: Self = Self::decimal(0);
    pub const TEXT: Self = Self::Varchar(16 << 20);
    pub const BYTES: Self = Self::Binary(8 << 20);
    pub const INSTANT: Self = Self::Timestamp(Zone::Ltz, NANOSECONDS);
    pub const WALL_TIME: Self = Self::Timestamp(Zone::Ntz, NANOSECONDS);

    pub const fn decimal(scale: u8) -> Self {
        Self::Number { precision: MAX_PRECISION, scale }
    }

    pub fn is_json(&self) -> bool {
        matches!(self, Self::Variant | Self::Object | Self::Array) || self.is_structured()
    }

    pub fn is_structured(&self) -> bool {
        matches!(self, Self::Record(_) | Self::List(_) | Self::Map(..))
    }

    /// The digits after the point, of a number or of a time's seconds.
    pub fn scale(&self) -> Option<u8> {
        match *self {
            Self::Number { scale, .. } | Self::Time(scale) | Self::Timestamp(_, scale) => {
                Some(scale)
            }
            _ => None,
        }
    }

    /// The name that a result's `rowType` gives.
    pub fn family(&self) -> &'static str {
        match self {
            Self::Boolean => "boolean",
            Self::Number { .. } => "fixed",
            Self::Float => "real",
            Self::Null | Self::Varchar(_) => "text",
            Self::Binary(_) => "binary",
            Self::Date => "date",
            Self::Time(_) => "time",
            Self::Timestamp(Zone::Ntz, _) => "timestamp_ntz",
            Self::Timestamp(Zone::Ltz, _) => "timestamp_ltz",
            Self::Timestamp(Zone::Tz, _) => "timestamp_tz",
            Self::Variant => "variant",
            Self::Object | Self::Record(_) => "object",
            Self::Array | Self::List(_) => "array",
            Self::Map(..) => "map",
        }
    }
}

/// The type as DESCRIBE shows it.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let family = self.family().to_uppercase();
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Number { precision, scale } => write!(f, "NUMBER({precision},{scale})"),
            Self::Float => f.write_str("FLOAT"),
            Self::Varchar(length) => write!(f, "VARCHAR({length})"),
            Self::Binary(length) => write!(f, "BINARY({length})"),
            Self::Time(digits) | Self::Timestamp(_, digits) => write!(f, "{family}({digits})"),
            Self::Record(fields) => {
                let fields: Vec<_> =
                    fields.iter().map(|(name, ty)| format!("{name} {ty}")).collect();
                write!(f, "OBJECT({})", fields.join(", "))
            }
            Self::List(element) => write!(f, "ARRAY({element})"),
            Self::Map(key, value) => write!(f, "MAP({key}, {value})"),
            _ => f.write_str(&family),
        }
    }
}
