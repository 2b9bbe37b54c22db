//! Column types and table schemas: their REST form, their limits and how they may change.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::error::{ApiError, ApiResult, invalid, require};
use super::names::{check_column, same_column};

const MAX_COLUMNS: usize = 10_000;
const MAX_DEPTH: usize = 15;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Type {
    Bool,
    Int64,
    Float64,
    Numeric,
    BigNumeric,
    String,
    Bytes,
    Timestamp,
    Date,
    Time,
    DateTime,
    Json,
    Geography,
    Interval,
    Range(Box<Type>),
    Struct(Vec<Field>),
    Array(Box<Type>),
}

/// Each scalar type with its name in SQL and the older name that REST replies use.
const SCALARS: [(Type, &str, &str); 14] = [
    (Type::Bool, "BOOL", "BOOLEAN"),
    (Type::Int64, "INT64", "INTEGER"),
    (Type::Float64, "FLOAT64", "FLOAT"),
    (Type::Numeric, "NUMERIC", "NUMERIC"),
    (Type::BigNumeric, "BIGNUMERIC", "BIGNUMERIC"),
    (Type::String, "STRING", "STRING"),
    (Type::Bytes, "BYTES", "BYTES"),
    (Type::Timestamp, "TIMESTAMP", "TIMESTAMP"),
    (Type::Date, "DATE", "DATE"),
    (Type::Time, "TIME", "TIME"),
    (Type::DateTime, "DATETIME", "DATETIME"),
    (Type::Json, "JSON", "JSON"),
    (Type::Geography, "GEOGRAPHY", "GEOGRAPHY"),
    (Type::Interval, "INTERVAL", "INTERVAL"),
];

impl Type {
    pub fn scalar(name: &str) -> Option<Type> {
        let name = name.to_ascii_uppercase();
        SCALARS.into_iter().find(|(_, sql, rest)| name == *sql || name == *rest).map(|(ty, ..)| ty)
    }

    /// The element type of an array, or else the type itself.
    pub fn element(&self) -> &Type {
        match self {
            Type::Array(element) => element,
            other => other,
        }
    }

    pub fn is_array(&self) -> bool {
        matches!(self, Type::Array(_))
    }

    pub fn is_decimal(&self) -> bool {
        matches!(self, Type::Numeric | Type::BigNumeric)
    }

    /// Whether a value names a day: the types that partition a table or bound a range.
    pub fn has_date(&self) -> bool {
        matches!(self, Type::Date | Type::DateTime | Type::Timestamp)
    }

    fn scalar_names(&self) -> (&'static str, &'static str) {
        let entry = SCALARS.into_iter().find(|(ty, ..)| ty == self);
        entry.map_or(("", ""), |(_, sql, rest)| (sql, rest))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Range(element) => write!(f, "RANGE<{element}>"),
            Type::Array(element) => write!(f, "ARRAY<{element}>"),
            Type::Struct(fields) => {
                let fields: Vec<_> =
                    fields.iter().map(|field| format!("{} {}", field.name, field.ty)).collect();
                write!(f, "STRUCT<{}>", fields.join(", "))
            }
            scalar => f.write_str(scalar.scalar_names().0),
        }
    }
}

/// A column, or a field of a record. A repeated one has an array type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "RestField", into = "RestField")]
pub(super) struct Field {
    pub name: String,
    pub ty: Type,
    pub required: bool,
    /// The other REST attributes, such as `description` and `maxLength`, as they were sent.
    pub attributes: Map<String, Json>,
}

impl Field {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty, required: false, attributes: Map::new() }
    }

    /// A 64-bit attribute, which REST takes as a number or as text.
    pub fn number(&self, attribute: &str) -> Option<i64> {
        let value = self.attributes.get(attribute)?;
        value.as_i64().or_else(|| value.as_str()?.parse().ok())
    }

    pub fn default_expression(&self) -> Option<&str> {
        self.attributes.get("defaultValueExpression")?.as_str()
    }

    pub fn mode(&self) -> &'static str {
        match (self.ty.is_array(), self.required) {
            (true, _) => "REPEATED",
            (false, true) => "REQUIRED",
            (false, false) => "NULLABLE",
        }
    }
}

#[derive(Serialize, Deserialize)]
struct RestField {
    name: String,
    #[serde(rename = "type")]
    ty: String,
    mode: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fields: Option<Vec<Field>>,
    #[serde(flatten)]
    attributes: Map<String, Json>,
}

impl TryFrom<RestField> for Field {
    type Error = ApiError;

    fn try_from(rest: RestField) -> ApiResult<Field> {
        let RestField { name, ty, mode, fields, mut attributes } = rest;
        attributes.retain(|_, value| !value.is_null());
        let fields = fields.unwrap_or_default();
        let ty = match ty.to_ascii_uppercase().as_str() {
            "RECORD" | "STRUCT" => Type::Struct(fields),
            _ if !fields.is_empty() => {
                return Err(invalid(format!("Field {name} has subfields but is not a RECORD")));
            }
            "RANGE" => {
                let element = attributes.remove("rangeElementType").unwrap_or_default();
                let element =
                    element["type"].as_str().and_then(Type::scalar).filter(Type::has_date);
                Type::Range(Box::new(element.ok_or_else(|| {
                    invalid(format!(
                        "Field {name} needs a rangeElementType of DATE, DATETIME or TIMESTAMP"
                    ))
                })?))
            }
            "DECIMAL" => Type::Numeric,
            "BIGDECIMAL" => Type::BigNumeric,
            _ => Type::scalar(&ty).ok_or_else(|| {
                invalid(format!("Invalid value for type: {ty} is not a valid value (field {name})"))
            })?,
        };
        let (ty, required) = match mode.map(|mode| mode.to_ascii_uppercase()).as_deref() {
            None | Some("NULLABLE") => (ty, false),
            Some("REQUIRED") => (ty, true),
            Some("REPEATED") => (Type::Array(Box::new(ty)), false),
            Some(other) => {
                return Err(invalid(format!(
                    "Invalid value for mode: {other} is not a valid value (field {name})"
                )));
            }
        };
        Ok(Field { name, ty, required, attributes })
    }
}

impl From<Field> for RestField {
    fn from(mut field: Field) -> Self {
        let mode = Some(field.mode().into());
        let (ty, fields) = match field.ty.element() {
            Type::Struct(fields) => ("RECORD", Some(fields.clone())),
            Type::Range(element) => {
                field
                    .attributes
                    .insert("rangeElementType".into(), json!({"type": element.to_string()}));
                ("RANGE", None)
            }
            scalar => (scalar.scalar_names().1, None),
        };
        RestField { name: field.name, ty: ty.into(), mode, fields, attributes: field.attributes }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Schema {
    #[serde(default)]
    pub fields: Vec<Field>,
}

pub(super) fn position(fields: &[Field], name: &str) -> Option<usize> {
    fields.iter().position(|field| same_column(&field.name, name))
}

/// Checks the names, the depth and the number of a table's columns.
pub(super) fn check(fields: &[Field]) -> ApiResult<()> {
    let count = check_level(fields, 0)?;
    require(count <= MAX_COLUMNS, || {
        format!("Too many total fields: {count}, but at most {MAX_COLUMNS} are allowed")
    })
}

fn check_level(fields: &[Field], depth: usize) -> ApiResult<usize> {
    let mut seen = HashSet::new();
    let mut count = fields.len();
    for field @ Field { name, ty, .. } in fields {
        check_column(name)?;
        check_precision(field)?;
        require(seen.insert(name.to_lowercase()), || {
            format!("Field {name} already exists in schema")
        })?;
        if let Type::Struct(children) = ty.element() {
            require(!children.is_empty(), || {
                format!("Field {name} is type RECORD but has no schema")
            })?;
            require(depth < MAX_DEPTH, || {
                format!(
                    "Field {name} is too deeply nested: at most {MAX_DEPTH} levels of RECORD are allowed"
                )
            })?;
            count += check_level(children, depth + 1)?;
        }
    }
    Ok(count)
}

fn check_precision(field: &Field) -> ApiResult<()> {
    let Some(precision) = field.number("precision") else { return Ok(()) };
    let (ty, scale) = (field.ty.element(), field.number("scale").unwrap_or(0));
    let (most_whole, most_scale) = if *ty == Type::Numeric { (29, 9) } else { (38, 38) };
    let fits = (0..=most_scale).contains(&scale)
        && (scale.max(1)..=scale + most_whole).contains(&precision);
    require(ty.is_decimal() && fits, || {
        format!("Field {} cannot have the type {ty}({precision}, {scale})", field.name)
    })
}

/// The schema after a patch, which may only add optional columns and relax required ones.
///
/// Columns keep their places and new ones go last, since stored rows hold values by position.
pub(super) fn evolve(old: &[Field], new: &[Field]) -> ApiResult<Vec<Field>> {
    let mut evolved = Vec::with_capacity(new.len());
    for before in old {
        let name = &before.name;
        let found = position(new, name)
            .ok_or_else(|| invalid(format!("Field {name} is missing in new schema")))?;
        let mut after = Field { name: name.clone(), ..new[found].clone() };
        let (from, to) = (before.mode(), after.mode());
        require(from == to || (from, to) == ("REQUIRED", "NULLABLE"), || {
            format!("Field {name} has changed mode from {from} to {to}")
        })?;
        match (before.ty.element(), after.ty.element()) {
            (Type::Struct(old), Type::Struct(new)) => {
                let record = Type::Struct(evolve(old, new)?);
                after.ty = if after.ty.is_array() { Type::Array(Box::new(record)) } else { record };
            }
            (from, to) => require(from == to, || {
                format!("Field {name} has changed type from {from} to {to}")
            })?,
        }
        evolved.push(after);
    }
    for added in new.iter().filter(|field| position(old, &field.name).is_none()) {
        require(!added.required, || {
            format!("Cannot add required fields to an existing schema (field: {})", added.name)
        })?;
        evolved.push(added.clone());
    }
    Ok(evolved)
}
