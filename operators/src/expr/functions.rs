//! The functions and casts that give null whenever an argument is null.

use std::borrow::Cow;
use std::ops::Range;

use bigdecimal::RoundingMode;
use chrono::DateTime;
use jiter::{Jiter, JiterError};
use tidemill_engine::Timestamp;

use super::Problem;
use super::number::{Arithmetic, Number};
use super::value::{Type, Value};

/// The milliseconds of the years 1 to 9999, which are the times that warehouses store.
pub(super) const CALENDAR: Range<i64> = -62_135_596_800_000..253_402_300_800_000;
const MAX_REPLACED_BYTES: usize = 16 << 20;

pub(super) const OUTSIDE_CALENDAR: Problem = "the time is outside the years 1 to 9999; check \
    whether the number counts seconds, milliseconds or microseconds";

/// A function never sees a null, so here null stands for an argument that was left out.
pub(super) type Arguments<'a> = [Value<'a>; 3];
type Answer<'a> = Result<Value<'a>, Problem>;

#[derive(Debug)]
pub(super) struct Function {
    pub names: &'static [&'static str],
    pub takes: &'static [Type],
    /// How many of the last arguments may be left out.
    pub optional: usize,
    pub gives: Type,
    pub run: for<'a> fn(Arguments<'a>) -> Answer<'a>,
}

const fn function(
    names: &'static [&'static str],
    takes: &'static [Type],
    gives: Type,
    run: for<'a> fn(Arguments<'a>) -> Answer<'a>,
) -> Function {
    Function { names, takes, optional: 0, gives, run }
}

impl Function {
    const fn last_is_optional(self) -> Self {
        Self { optional: 1, ..self }
    }
}

const ANY: &[Type] = &[Type::Any];
const TEXT: &[Type] = &[Type::Text];
const TWO_TEXTS: &[Type] = &[Type::Text; 2];
const NUMBER: &[Type] = &[Type::Number];
const TWO_NUMBERS: &[Type] = &[Type::Number; 2];

pub(super) static FUNCTIONS: &[Function] = &[
    function(&["lower"], TEXT, Type::Text, |[s, ..]| Ok(owned(s.text()?.to_lowercase()))),
    function(&["upper"], TEXT, Type::Text, |[s, ..]| Ok(owned(s.text()?.to_uppercase()))),
    function(&["trim"], TWO_TEXTS, Type::Text, trim).last_is_optional(),
    function(&["length", "char_length"], TEXT, Type::Number, |[s, ..]| {
        Ok(integer(s.text()?.chars().count() as i64))
    }),
    function(
        &["substr", "substring"],
        &[Type::Text, Type::Number, Type::Number],
        Type::Text,
        substr,
    )
    .last_is_optional(),
    function(&["replace"], &[Type::Text; 3], Type::Text, replace),
    function(&["starts_with"], TWO_TEXTS, Type::Bool, |[s, start, _]| {
        Ok(Value::Bool(s.text()?.starts_with(start.text()?)))
    }),
    function(&["ends_with"], TWO_TEXTS, Type::Bool, |[s, end, _]| {
        Ok(Value::Bool(s.text()?.ends_with(end.text()?)))
    }),
    function(&["abs"], NUMBER, Type::Number, |[x, ..]| {
        let x = x.number()?;
        let sign = if x.compare(&0.into()).is_lt() { -1 } else { 1 };
        x.apply(Arithmetic::Multiply, &sign.into()).map(Value::Number)
    }),
    function(&["round"], TWO_NUMBERS, Type::Number, |[x, places, _]| {
        x.number()?.round(whole_or(&places, 0)?, RoundingMode::HalfUp).map(Value::Number)
    })
    .last_is_optional(),
    function(&["floor"], NUMBER, Type::Number, |[x, ..]| {
        x.number()?.round(0, RoundingMode::Floor).map(Value::Number)
    }),
    function(&["ceil", "ceiling"], NUMBER, Type::Number, |[x, ..]| {
        x.number()?.round(0, RoundingMode::Ceiling).map(Value::Number)
    }),
    function(&["mod"], TWO_NUMBERS, Type::Number, |[x, y, _]| {
        x.number()?.apply(Arithmetic::Remainder, &y.number()?).map(Value::Number)
    }),
    function(&["div"], TWO_NUMBERS, Type::Number, |[x, y, _]| {
        x.number()?.apply(Arithmetic::Quotient, &y.number()?).map(Value::Number)
    }),
    function(&["array_length"], ANY, Type::Number, array_length),
    function(&["timestamp"], ANY, Type::Time, to_time),
    function(&["timestamp_seconds"], NUMBER, Type::Time, |[x, ..]| time_from(&x, 1000, 0)),
    function(&["timestamp_millis"], NUMBER, Type::Time, |[x, ..]| time_from(&x, 1, 0)),
    function(&["timestamp_micros"], NUMBER, Type::Time, |[x, ..]| time_from(&x, 1, 3)),
    function(&["date"], ANY, Type::Date, to_date),
    function(&["epoch_ms"], &[Type::Time], Type::Number, |[t, ..]| Ok(integer(t.time()?.millis()))),
];

/// The casts, by the names of their types.
pub(super) static CASTS: &[Function] = &[
    function(&["string", "varchar", "text"], ANY, Type::Text, |[x, ..]| {
        Ok(Value::Text(x.spelled()))
    }),
    function(&["int64", "int", "integer", "bigint"], ANY, Type::Number, to_integer),
    function(
        &["numeric", "decimal", "bignumeric", "float64", "float", "double"],
        ANY,
        Type::Number,
        |[x, ..]| x.convert(Type::Number),
    ),
    function(&["bool", "boolean"], ANY, Type::Bool, to_boolean),
    function(&["timestamp"], ANY, Type::Time, to_time),
    function(&["date"], ANY, Type::Date, to_date),
];

pub(super) fn find(table: &'static [Function], name: &str) -> Option<&'static Function> {
    table.iter().find(|function| function.names.contains(&name))
}

fn owned<'a>(text: String) -> Value<'a> {
    Value::Text(text.into())
}

fn integer<'a>(count: i64) -> Value<'a> {
    Value::Number(count.into())
}

fn whole_or(argument: &Value<'_>, default: i64) -> Result<i64, Problem> {
    if argument.is_null() {
        return Ok(default);
    }
    argument.number()?.to_integer().ok_or("a whole number is needed; use CAST(… AS INT64)")
}

/// A part of `text`, which still borrows from the record if `text` did.
fn part<'a>(text: Value<'a>, cut: impl FnOnce(&str) -> &str) -> Answer<'a> {
    Ok(match text.into_text()? {
        Cow::Borrowed(text) => Value::Text(cut(text).into()),
        Cow::Owned(text) => owned(cut(&text).to_owned()),
    })
}

fn trim<'a>([text, unwanted, _]: Arguments<'a>) -> Answer<'a> {
    if unwanted.is_null() {
        return part(text, str::trim);
    }
    let unwanted = unwanted.text()?;
    part(text, |text| text.trim_matches(|character| unwanted.contains(character)))
}

fn substr<'a>([text, position, length]: Arguments<'a>) -> Answer<'a> {
    let position = whole_or(&position, 1)?;
    let length = usize::try_from(whole_or(&length, i64::MAX)?)
        .map_err(|_| "a length cannot be negative; use greatest(…, 0)")?;
    let offset = |text: &str, count| text.char_indices().nth(count).map_or(text.len(), |at| at.0);
    part(text, |text| {
        let distance = position.unsigned_abs() as usize;
        let skipped = match position < 0 {
            true => text.chars().count().saturating_sub(distance),
            false => distance.saturating_sub(1),
        };
        let rest = &text[offset(text, skipped)..];
        &rest[..offset(rest, length)]
    })
}

fn replace<'a>([text, from, to]: Arguments<'a>) -> Answer<'a> {
    let (whole, from, to) = (text.text()?, from.text()?, to.text()?);
    let count = if from.is_empty() { 0 } else { whole.matches(from).count() };
    if count == 0 {
        return Ok(text);
    }
    if count.saturating_mul(to.len()) > MAX_REPLACED_BYTES - whole.len().min(MAX_REPLACED_BYTES) {
        return Err("the result would pass 16 MiB; shorten the text with substr(…)");
    }
    Ok(owned(whole.replace(from, to)))
}

fn array_length<'a>([array, ..]: Arguments<'a>) -> Answer<'a> {
    let count = |json: &str| -> Result<i64, JiterError> {
        let mut parser = Jiter::new(json.as_bytes());
        let (mut next, mut count) = (parser.next_array()?, 0);
        while let Some(first) = next {
            parser.known_skip(first)?;
            (next, count) = (parser.array_step()?, count + 1);
        }
        Ok(count)
    };
    match array {
        Value::Opaque(json) if let Ok(count) = count(json) => Ok(integer(count)),
        _ => Err("an array is needed; length(…) measures a string"),
    }
}

/// The time after `count` units, each `units` over ten to the power `scale` milliseconds long.
fn time_from<'a>(count: &Value<'_>, units: i64, scale: u32) -> Answer<'a> {
    let millis = count.number()?.apply(Arithmetic::Multiply, &Number::Small { units, scale })?;
    let millis = millis.round(0, RoundingMode::Floor)?.to_integer();
    let millis = millis.filter(|millis| CALENDAR.contains(millis)).ok_or(OUTSIDE_CALENDAR)?;
    Ok(Value::Time(Timestamp::from_millis(millis)))
}

fn to_time<'a>([value, ..]: Arguments<'a>) -> Answer<'a> {
    let time = value.time().or_else(|problem| {
        let midnight = value.date().map_err(|_| problem)?.and_time(chrono::NaiveTime::MIN);
        Ok(midnight.and_utc().into())
    });
    time.map(Value::Time)
}

fn to_date<'a>([value, ..]: Arguments<'a>) -> Answer<'a> {
    let date = value.date().or_else(|_| {
        let time = DateTime::from_timestamp_millis(value.time()?.millis());
        time.map(|time| time.date_naive()).ok_or(OUTSIDE_CALENDAR)
    });
    date.map(Value::Date)
}

fn to_integer<'a>([value, ..]: Arguments<'a>) -> Answer<'a> {
    if let Value::Bool(flag) = value {
        return Ok(integer(flag.into()));
    }
    let rounded = value.number()?.round(0, RoundingMode::HalfUp)?.to_integer();
    rounded
        .map(integer)
        .ok_or("the number does not fit INT64; use round(…), which has no such limit")
}

fn to_boolean<'a>([value, ..]: Arguments<'a>) -> Answer<'a> {
    let is = |word| value.text().is_ok_and(|text| text.trim().eq_ignore_ascii_case(word));
    let flag = match value {
        Value::Bool(flag) => flag,
        _ if is("true") => true,
        _ if is("false") => false,
        _ if let Ok(number) = value.number() => number.compare(&0.into()).is_ne(),
        _ => {
            return Err(
                "only true, false and numbers become BOOL; SAFE_CAST gives null for others",
            );
        }
    };
    Ok(Value::Bool(flag))
}
