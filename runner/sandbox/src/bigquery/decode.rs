//! Turns one serialized protobuf row into a stored row, or says which field is wrong.

use bigdecimal::BigDecimal;
use bytes::Bytes;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value as Proto};

use super::descriptor::Binding;
use super::schema::{Field, Type};
use super::value::{self, Converted, Value};
use super::{decimal, text, time};

/// Decodes a row. `defaults` holds, by position, what absent columns become; the rest are NULL.
pub(super) fn row(
    message: &MessageDescriptor,
    bindings: &[Binding],
    defaults: &[Value],
    serialized: Bytes,
) -> Result<Vec<u8>, String> {
    let message = DynamicMessage::decode(message.clone(), serialized)
        .map_err(|error| format!("The row does not match its descriptor: {error}"))?;
    record(message, bindings, defaults).map_err(|error| format!("Field {error}"))
}

fn record(
    mut message: DynamicMessage,
    bindings: &[Binding],
    defaults: &[Value],
) -> Result<Vec<u8>, String> {
    let mut packed = Vec::with_capacity(16 * bindings.len());
    for (index, binding) in bindings.iter().enumerate() {
        let name = &binding.column.name;
        let sent = match &binding.source {
            Some(source) => {
                field(&mut message, source, binding).map_err(|error| format!("{name}: {error}"))?
            }
            None => Value::Null,
        };
        let stored = match &sent {
            Value::Null => defaults.get(index).unwrap_or(&sent),
            sent => sent,
        };
        if binding.column.required && matches!(stored, Value::Null) {
            return Err(format!("{name}: missing required field"));
        }
        value::push(&mut packed, stored.into());
    }
    Ok(packed)
}

fn field(message: &mut DynamicMessage, source: &FieldDescriptor, binding: &Binding) -> Converted {
    match message.take_field(source) {
        Some(Proto::List(elements)) => {
            let mut list = Vec::new();
            for sent in elements {
                value::push(&mut list, (&element(sent, source, binding)?).into());
            }
            Ok(Value::Blob(list))
        }
        Some(sent) => element(sent, source, binding),
        None if source.is_required() => Err("missing required field".into()),
        None if source.field_descriptor_proto().default_value.is_some() => {
            element(source.default_value(), source, binding)
        }
        None => Ok(Value::Null),
    }
}

fn element(sent: Proto, source: &FieldDescriptor, binding: &Binding) -> Converted {
    let ty = binding.column.ty.element();
    if ty.is_decimal() {
        return exact_number(sent, &binding.column);
    }
    match sent {
        Proto::Bool(truth) => Ok(truth.into()),
        Proto::I64(number) => integer(number, ty),
        Proto::I32(number) => integer(number.into(), ty),
        Proto::U32(number) => integer(number.into(), ty),
        Proto::U64(number) => Ok((number != 0).into()),
        Proto::F64(number) => Ok(value::from_float(number)),
        Proto::F32(number) => Ok(value::from_float(number.into())),
        Proto::String(sent) if *ty == Type::String => {
            within_length(sent.chars().count(), &binding.column).map(|()| Value::Text(sent))
        }
        Proto::String(sent) if *ty == Type::Bytes => {
            within_length(sent.len(), &binding.column).map(|()| Value::Blob(sent.into()))
        }
        Proto::String(sent) => text::parse(&sent, ty),
        Proto::Bytes(sent) => {
            within_length(sent.len(), &binding.column).map(|()| Value::Blob(sent.into()))
        }
        Proto::EnumNumber(number) => match (ty, source.kind()) {
            (Type::String, Kind::Enum(names)) => {
                let named = names
                    .get_value(number)
                    .ok_or_else(|| format!("{number} is not a value of {}", names.name()))?;
                Ok(Value::Text(named.name().into()))
            }
            _ => Ok(Value::Integer(number.into())),
        },
        Proto::Message(message) => nested(message, binding),
        Proto::List(_) | Proto::Map(_) => Err(format!("a list is not a valid {ty}")),
    }
}

fn integer(number: i64, ty: &Type) -> Converted {
    match ty {
        Type::Bool => Ok((number != 0).into()),
        Type::Timestamp | Type::Date => time::checked(number, ty),
        Type::Time | Type::DateTime => time::unpack(number, ty),
        _ => Ok(Value::Integer(number)),
    }
}

fn nested(message: DynamicMessage, binding: &Binding) -> Converted {
    match binding.column.ty.element() {
        Type::Struct(_) => record(message, &binding.children, &[]).map(Value::Blob),
        Type::Range(_) => {
            let bounds = record(message, &binding.children, &[])?;
            text::range(
                value::owned(value::item(&bounds, 0)),
                value::owned(value::item(&bounds, 1)),
            )
        }
        ty => {
            // A Duration has a Timestamp's two fields.
            let span: prost_types::Timestamp =
                message.transcode_to().map_err(|error| error.to_string())?;
            let micros = span
                .seconds
                .saturating_mul(time::SECOND)
                .saturating_add((span.nanos / 1000).into());
            if *ty == Type::Interval {
                time::interval(0, 0, micros)
            } else {
                time::checked(micros, ty)
            }
        }
    }
}

fn exact_number(sent: Proto, column: &Field) -> Converted {
    let ty = column.ty.element();
    let mut number: BigDecimal = match sent {
        Proto::Bytes(packed) => decimal::unpack(&packed, ty)?,
        Proto::String(digits) => {
            // Google does not say whether it rounds here, so a writer may not count on it.
            let number = decimal::parse(&digits)?;
            if number.normalized().fractional_digit_count() > decimal::scale(ty) {
                return Err(format!(
                    "{digits} has more than the {} decimal places of {ty}",
                    decimal::scale(ty)
                ));
            }
            number
        }
        Proto::I32(number) => number.into(),
        Proto::I64(number) => number.into(),
        Proto::U32(number) => number.into(),
        Proto::U64(number) => number.into(),
        Proto::F32(number) => decimal::parse(&number.to_string())?,
        Proto::F64(number) => decimal::parse(&number.to_string())?,
        other => return Err(format!("{other:?} is not a valid {ty}")),
    };
    if let Some(precision) = column.number("precision") {
        let scale = column.number("scale").unwrap_or(0);
        if decimal::whole_digits(&number) <= precision - scale {
            number = decimal::round(&number, scale);
        }
        if decimal::whole_digits(&number) > precision - scale {
            return Err(format!(
                "{} is out of range for {ty}({precision}, {scale})",
                number.normalized()
            ));
        }
    }
    decimal::store(&number, ty)
}

fn within_length(length: usize, column: &Field) -> Result<(), String> {
    match column.number("maxLength") {
        Some(most) if length as i64 > most => {
            Err(format!("a value of length {length} exceeds the maximum length of {most}"))
        }
        _ => Ok(()),
    }
}
