//! Types as SQL writes them, and conversions between them, asked for or implied.

use bigdecimal::ToPrimitive;
use serde_json::json;
use sqlparser::ast::{ArrayElemTypeDef, DataType, ExactNumberInfo, SqlOption, StructField};

use super::compiler::{Compiler, Literal, Typed};
use super::parse::REQUIRED_OPTION;
use super::{ddl, dotted, mistake, unsupported};
use crate::bigquery::error::ApiResult;
use crate::bigquery::schema::{Field, Type};
use crate::bigquery::value::{self, Converted, Value, ValueRef};
use crate::bigquery::{decimal, text, time};

/// A column of a declared type, whose parameters become attributes.
pub(super) fn field(name: &str, declared: &DataType) -> ApiResult<Field> {
    let with = |ty, parameters: &[(&str, Option<u64>)]| {
        let given = parameters.iter().filter_map(|(key, number)| {
            Some((key.to_string(), json!(number.as_ref()?.to_string())))
        });
        Ok(Field { attributes: given.collect(), ..Field::new(name, ty) })
    };
    let exact = |ty, digits: &ExactNumberInfo| match *digits {
        ExactNumberInfo::None => with(ty, &[]),
        ExactNumberInfo::Precision(precision) => with(ty, &[("precision", Some(precision))]),
        ExactNumberInfo::PrecisionAndScale(precision, scale) => {
            with(ty, &[("precision", Some(precision)), ("scale", scale.try_into().ok())])
        }
    };
    let not_found = || mistake(format!("Type not found: {declared}"));
    match declared {
        DataType::String(length) => with(Type::String, &[("maxLength", *length)]),
        DataType::Bytes(length) => with(Type::Bytes, &[("maxLength", *length)]),
        DataType::Numeric(digits) | DataType::Decimal(digits) => exact(Type::Numeric, digits),
        DataType::BigNumeric(digits) | DataType::BigDecimal(digits) => {
            exact(Type::BigNumeric, digits)
        }
        DataType::Int(None)
        | DataType::SmallInt(None)
        | DataType::BigInt(None)
        | DataType::TinyInt(None) => with(Type::Int64, &[]),
        // REST takes this spelling, and SQL does not.
        DataType::Float(_) => Err(mistake("Type not found: FLOAT; in SQL it is FLOAT64")),
        DataType::Array(ArrayElemTypeDef::AngleBracket(element)) => {
            let element = field(name, element)?;
            Ok(Field { ty: array_of(element.ty)?, ..element })
        }
        DataType::Struct(members, _) => {
            with(Type::Struct(members.iter().map(member).collect::<ApiResult<_>>()?), &[])
        }
        DataType::Custom(custom, elements)
            if dotted(custom).eq_ignore_ascii_case("RANGE") && elements.len() == 1 =>
        {
            let element = Type::scalar(&elements[0].to_string())
                .filter(Type::has_date)
                .ok_or_else(not_found)?;
            with(Type::Range(Box::new(element)), &[])
        }
        other => with(Type::scalar(&other.to_string()).ok_or_else(not_found)?, &[]),
    }
}

fn member(declared: &StructField) -> ApiResult<Field> {
    let mut member =
        field(declared.field_name.as_ref().map_or("", |name| &name.value), &declared.field_type)?;
    let is_required = |option: &&SqlOption| matches!(option, SqlOption::KeyValue { key, .. } if dotted(key) == REQUIRED_OPTION);
    let (required, options): (Vec<_>, Vec<_>) =
        declared.options.iter().flatten().partition(is_required);
    member.required = !required.is_empty();
    member.attributes.extend(ddl::attributes(options, &["description"])?);
    Ok(member)
}

pub(super) fn array_of(element: Type) -> ApiResult<Type> {
    if element.is_array() {
        Err(mistake("Arrays of arrays are not supported"))
    } else {
        Ok(Type::Array(Box::new(element)))
    }
}

pub(super) fn is_number(ty: &Type) -> bool {
    ty.is_decimal() || matches!(ty, Type::Int64 | Type::Float64)
}

pub(super) fn is_temporal(ty: &Type) -> bool {
    ty.has_date() || *ty == Type::Time
}

pub(super) fn check_ordered(ty: &Type, purpose: &str) -> ApiResult<()> {
    match ty {
        Type::Struct(_) | Type::Array(_) | Type::Json | Type::Geography => {
            Err(mistake(format!("{purpose} is not defined for {ty}")))
        }
        Type::Interval | Type::Range(_) => Err(unsupported(format_args!("{purpose} for {ty}"))),
        _ => Ok(()),
    }
}

pub(super) fn check_groupable(ty: &Type, purpose: &str) -> ApiResult<()> {
    match ty.element() {
        Type::Struct(fields) => {
            fields.iter().try_for_each(|field| check_groupable(&field.ty, purpose))
        }
        Type::Json | Type::Geography => Err(mistake(format!("{purpose} is not defined for {ty}"))),
        _ => Ok(()),
    }
}

/// Whether two types are stored alike, whatever their fields are called.
fn same_shape(a: &Type, b: &Type) -> bool {
    match (a, b) {
        (Type::Array(a), Type::Array(b)) => same_shape(a, b),
        (Type::Struct(a), Type::Struct(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_shape(&a.ty, &b.ty))
        }
        _ => a == b,
    }
}

fn coerces(from: &Typed, to: &Type) -> bool {
    let as_literal = match from.literal {
        Some(Literal::Null) => true,
        Some(Literal::EmptyArray) => to.is_array(),
        Some(Literal::Text(_)) => is_temporal(to),
        Some(Literal::Float(_)) => to.is_decimal(),
        None => false,
    };
    let widens = matches!(
        (&from.ty, to),
        (Type::Int64, Type::Numeric)
            | (Type::Int64 | Type::Numeric, Type::BigNumeric)
            | (Type::Int64 | Type::Numeric | Type::BigNumeric, Type::Float64)
            | (Type::Date, Type::DateTime)
    );
    as_literal || widens || same_shape(&from.ty, to)
}

impl Compiler<'_> {
    /// Converts a value where BigQuery does so unasked.
    pub fn coerce(&mut self, from: Typed, to: &Type) -> ApiResult<Typed> {
        if !coerces(&from, to) {
            return Err(mistake(format!("Expected a value of type {to}, but found {}", from.ty)));
        }
        self.cast(from, to, false)
    }

    /// Converts values to the type that they have in common.
    pub fn unify(&mut self, values: Vec<Typed>, purpose: &str) -> ApiResult<(Vec<Typed>, Type)> {
        let ty = common_type(&values, purpose)?;
        let values = values
            .into_iter()
            .map(|value| self.cast(value, &ty, false))
            .collect::<ApiResult<_>>()?;
        Ok((values, ty))
    }

    /// `CAST`, or with `safe` the `SAFE_CAST` that gives NULL for a value that does not convert.
    pub fn cast(&mut self, from: Typed, to: &Type, safe: bool) -> ApiResult<Typed> {
        match &from.literal {
            Some(Literal::Null) => return Ok(Typed::new(from.sql, to.clone())),
            Some(Literal::EmptyArray) if to.is_array() => {
                return Ok(Typed::new(from.sql, to.clone()));
            }
            Some(Literal::Float(digits)) if to.is_decimal() && !safe => {
                return Typed::parsed(digits, to);
            }
            Some(Literal::Text(content)) if is_temporal(to) && !safe => {
                return Typed::parsed(content, to);
            }
            _ if same_shape(&from.ty, to) => return Ok(Typed::new(from.sql, to.clone())),
            _ => {}
        }
        let convert = conversion(&from.ty, to)
            .ok_or_else(|| mistake(format!("Invalid cast from {} to {to}", from.ty)))?;
        let types = (from.ty.clone(), to.clone());
        Ok(self.call(if safe { "SAFE_CAST" } else { "CAST" }, &[from], to.clone(), move |args| {
            convert(args[0], &types.0, &types.1)
                .or_else(|error| if safe { Ok(Value::Null) } else { Err(error) })
        }))
    }
}

pub(super) fn common_type(values: &[Typed], purpose: &str) -> ApiResult<Type> {
    // A literal gives way to a column, and NULL to anything.
    let mut candidates: Vec<_> = values.iter().collect();
    candidates.sort_by_key(|value| {
        (
            value.literal.is_some(),
            matches!(value.literal, Some(Literal::Null | Literal::EmptyArray)),
        )
    });
    let common = candidates
        .iter()
        .find(|candidate| values.iter().all(|value| coerces(value, &candidate.ty)));
    common.map(|candidate| candidate.ty.clone()).ok_or_else(|| no_signature(purpose, values))
}

pub(super) fn no_signature(purpose: &str, arguments: &[Typed]) -> crate::bigquery::error::ApiError {
    let types: Vec<_> = arguments.iter().map(|argument| argument.ty.to_string()).collect();
    mistake(format!("No matching signature for {purpose} for argument types: {}", types.join(", ")))
}

type Conversion = fn(ValueRef<'_>, &Type, &Type) -> Converted;

fn conversion(from: &Type, to: &Type) -> Option<Conversion> {
    let has_text = |ty: &Type| {
        is_number(ty)
            || is_temporal(ty)
            || matches!(ty, Type::Bool | Type::Interval | Type::Range(_))
    };
    Some(match (from, to) {
        (Type::Bytes, Type::String) => |stored, _, _| {
            String::from_utf8(value::bytes(stored).into())
                .map(Value::Text)
                .map_err(|error| error.to_string())
        },
        (Type::String, _) if has_text(to) || *to == Type::Bytes => {
            |stored, _, to| text::parse(value::text(stored), to)
        }
        (_, Type::String) if has_text(from) => {
            |stored, from, _| Ok(Value::Text(text::format(stored, from)))
        }
        (Type::Bool, Type::Int64) | (Type::Int64, Type::Bool) => {
            |stored, _, _| Ok((value::integer(stored) != 0).into())
        }
        (Type::Int64, Type::Float64) => |stored, _, _| Ok(Value::Real(value::float(stored))),
        (_, Type::Int64) if is_number(from) => |stored, from, _| {
            let digits = text::format(stored, from);
            let rounded = decimal::round(&decimal::parse(&digits)?, 0).to_i64();
            rounded.map(Value::Integer).ok_or_else(|| format!("{digits} is out of range for INT64"))
        },
        _ if is_number(from) && is_number(to) => {
            |stored, from, to| text::parse(&text::format(stored, from), to)
        }
        _ if from.has_date() && is_temporal(to) => {
            |stored, from, to| time::store(time::civil(value::integer(stored), from), to)
        }
        _ => return None,
    })
}
