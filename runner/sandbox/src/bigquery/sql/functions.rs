//! Scalar functions, apart from those of dates and times.

use base64::prelude::{BASE64_STANDARD, Engine};
use bigdecimal::RoundingMode;
use sqlparser::ast::{
    self, BinaryOperator as Op, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
};

use super::compiler::{Compiler, Typed, joined};
use super::scope::Scope;
use super::types::{array_of, check_ordered, is_number, no_signature};
use super::{aggregates, dotted, unsupported};
use crate::bigquery::error::ApiResult;
use crate::bigquery::json::{AsJson, Decimals};
use crate::bigquery::schema::Type;
use crate::bigquery::value::{self, Converted, Value, ValueRef, bytes, integer, text};
use crate::bigquery::{decimal, text as notation};
use crate::sqlite::program::hex;

type Body = fn(&[ValueRef<'_>]) -> Converted;

/// Functions of fixed types that are NULL when an argument is: name, parameters, result and body.
#[rustfmt::skip]
const PLAIN: &[(&str, &[Type], Type, Body)] = {
    use Type::{Bool, Bytes, Float64, Geography, Int64, Json, String};
    &[
        ("LENGTH", &[String], Int64, |a| count(text(a[0]).chars().count())),
        ("LENGTH", &[Bytes], Int64, |a| count(bytes(a[0]).len())),
        ("CHAR_LENGTH", &[String], Int64, |a| count(text(a[0]).chars().count())),
        ("BYTE_LENGTH", &[String], Int64, |a| count(bytes(a[0]).len())),
        ("BYTE_LENGTH", &[Bytes], Int64, |a| count(bytes(a[0]).len())),
        ("LOWER", &[String], String, |a| string(text(a[0]).to_lowercase())),
        ("UPPER", &[String], String, |a| string(text(a[0]).to_uppercase())),
        ("TRIM", &[String], String, |a| string(text(a[0]).trim())),
        ("TRIM", &[String, String], String, |a| string(text(a[0]).trim_matches(|c| text(a[1]).contains(c)))),
        ("LTRIM", &[String], String, |a| string(text(a[0]).trim_start())),
        ("RTRIM", &[String], String, |a| string(text(a[0]).trim_end())),
        ("SUBSTR", &[String, Int64], String, |a| substring(text(a[0]), integer(a[1]), i64::MAX)),
        ("SUBSTR", &[String, Int64, Int64], String, |a| substring(text(a[0]), integer(a[1]), integer(a[2]))),
        ("REPLACE", &[String, String, String], String, replace),
        ("STARTS_WITH", &[String, String], Bool, |a| Ok(text(a[0]).starts_with(text(a[1])).into())),
        ("ENDS_WITH", &[String, String], Bool, |a| Ok(text(a[0]).ends_with(text(a[1])).into())),
        ("STRPOS", &[String, String], Int64, position),
        ("TO_BASE64", &[Bytes], String, |a| string(BASE64_STANDARD.encode(bytes(a[0])))),
        ("FROM_BASE64", &[String], Bytes, |a| BASE64_STANDARD.decode(bytes(a[0])).map(Value::Blob).map_err(|e| e.to_string())),
        ("TO_HEX", &[Bytes], String, |a| string(hex(bytes(a[0])))),
        ("IS_NAN", &[Float64], Bool, |a| Ok(value::float(a[0]).is_nan().into())),
        ("IS_INF", &[Float64], Bool, |a| Ok(value::float(a[0]).is_infinite().into())),
        ("PARSE_JSON", &[String], Json, |a| notation::parse(text(a[0]), &Json)),
        ("ST_ASTEXT", &[Geography], String, |a| string(text(a[0]))),
    ]
};

pub(super) fn string_literal(expression: &Expr) -> Option<String> {
    let Expr::Value(value) = expression else { return None };
    let is_bytes = matches!(value.to_string().as_bytes(), [b'B' | b'b', ..]);
    value
        .value
        .clone()
        .into_string()
        .filter(|_| !is_bytes && !matches!(value.value, ast::Value::HexStringLiteral(_)))
}

pub(super) fn argument(argument: &FunctionArg) -> ApiResult<&Expr> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => Ok(expression),
        other => Err(unsupported(format_args!("the argument {other}"))),
    }
}

pub(super) fn plain_arguments(function: &Function) -> ApiResult<Vec<&Expr>> {
    match &function.args {
        _ if function.over.is_some() => Err(unsupported(function)),
        FunctionArguments::None => Ok(Vec::new()),
        FunctionArguments::List(list)
            if list.clauses.is_empty() && list.duplicate_treatment.is_none() =>
        {
            list.args.iter().map(argument).collect()
        }
        _ => Err(unsupported(function)),
    }
}

impl Compiler<'_> {
    pub fn function(&mut self, function: &Function, scope: &Scope<'_>) -> ApiResult<Typed> {
        let name = dotted(&function.name).to_uppercase();
        if function.filter.is_some() || !function.within_group.is_empty() {
            return Err(unsupported(function));
        }
        if aggregates::NAMES.contains(&name.as_str()) {
            return self.aggregate(&name, function, scope);
        }
        if let ("ARRAY", FunctionArguments::Subquery(query)) = (name.as_str(), &function.args) {
            let (sql, ty) = self.single_column(query, scope)?;
            // The limit stops SQLite from dropping the subquery's order.
            return Ok(Typed::new(
                format!(
                    "coalesce((SELECT collect(c0) FROM (SELECT c0 FROM ({sql}) LIMIT -1)), x'')"
                ),
                array_of(ty)?,
            ));
        }
        let args = plain_arguments(function)?;
        match self.calendar_function(&name, &args, scope)? {
            Some(typed) => Ok(typed),
            None => self.apply(&name, args, scope),
        }
    }

    pub fn apply<'e>(
        &mut self,
        name: &str,
        args: impl IntoIterator<Item = &'e Expr>,
        scope: &Scope<'_>,
    ) -> ApiResult<Typed> {
        let args = self.expressions(args, scope)?;
        self.scalar(name, args)
    }

    pub fn scalar(&mut self, name: &str, mut args: Vec<Typed>) -> ApiResult<Typed> {
        let first = args.first().map(|arg| arg.ty.clone());
        match (name, args.len(), first) {
            ("COALESCE", 1.., _) | ("IFNULL" | "NULLIF", 2, _) | ("GREATEST" | "LEAST", 2.., _) => {
                let (args, ty) = self.unify(args, name)?;
                let list = joined(&args, ", ");
                let sql = match name {
                    "COALESCE" => format!("coalesce({list}, NULL)"),
                    "GREATEST" => check_ordered(&ty, name).map(|()| format!("max({list})"))?,
                    "LEAST" => check_ordered(&ty, name).map(|()| format!("min({list})"))?,
                    _ => format!("{name}({list})"),
                };
                Ok(Typed::new(sql, ty))
            }
            ("IF", 3, _) => {
                let condition = self.coerce(args.remove(0), &Type::Bool)?;
                let (results, ty) = self.unify(args, name)?;
                Ok(Typed::new(format!("iif({}, {})", condition.sql, joined(&results, ", ")), ty))
            }
            ("MOD", 2, _) => self.arithmetic(name, Op::Modulo, args, false),
            ("DIV", 2, _) => self.arithmetic(name, Op::MyIntegerDivide, args, false),
            ("SAFE_DIVIDE", 2, _) => self.arithmetic(name, Op::Divide, args, true),
            ("ABS", 1, Some(ty)) if is_number(&ty) => {
                Ok(self.call(name, &args, ty.clone(), move |args| {
                    notation::parse(notation::format(args[0], &ty).trim_start_matches('-'), &ty)
                }))
            }
            ("ROUND" | "TRUNC", 1 | 2, Some(ty)) | ("CEIL" | "CEILING" | "FLOOR", 1, Some(ty))
                if is_number(&ty) =>
            {
                self.rounding(name, args, &ty)
            }
            ("CONCAT", 1.., _) => {
                let args = args.into_iter().map(|arg| match arg.ty {
                    Type::Bytes => Err(unsupported("CONCAT of BYTES")),
                    _ => self.cast(arg, &Type::String, false),
                });
                Ok(Typed::new(
                    format!("({})", joined(&args.collect::<ApiResult<Vec<_>>>()?, " || ")),
                    Type::String,
                ))
            }
            ("LIKE", 2, _) => {
                let args = self.coerce_all(args, &Type::String)?;
                let pattern =
                    self.call(name, &args[1..], Type::String, |args| like_as_glob(text(args[0])));
                Ok(Typed::new(format!("({} GLOB {})", args[0].sql, pattern.sql), Type::Bool))
            }
            ("SPLIT", 2, _) => {
                let args = self.coerce_all(args, &Type::String)?;
                Ok(self.call(name, &args, array_of(Type::String)?, split))
            }
            ("ARRAY_LENGTH", 1, Some(Type::Array(_))) => {
                Ok(self.call(name, &args, Type::Int64, |args| {
                    count(value::items(bytes(args[0])).count())
                }))
            }
            ("ARRAY_TO_STRING", 2, Some(ty))
                if ty == array_of(Type::String)? && args[1].ty == Type::String =>
            {
                Ok(self.call(name, &args, Type::String, |args| {
                    let parts: Vec<_> = value::items(bytes(args[0]))
                        .filter(|item| *item != ValueRef::Null)
                        .map(text)
                        .collect();
                    string(parts.join(text(args[1])))
                }))
            }
            ("RANGE_START" | "RANGE_END", 1, Some(Type::Range(element))) => {
                Ok(Typed::member(&args[0].sql, usize::from(name == "RANGE_END"), &element))
            }
            ("TO_JSON_STRING", 1, Some(ty)) => {
                Ok(self.call_with_nulls(name, &args, Type::String, move |args| {
                    let json = AsJson { stored: args[0], ty: &ty, decimals: Decimals::Numbers };
                    serde_json::to_string(&json).map(Value::Text).map_err(|error| error.to_string())
                }))
            }
            ("JSON_VALUE" | "JSON_EXTRACT_SCALAR", 1 | 2, Some(Type::Json | Type::String)) => {
                let part = self.json_part(args)?;
                Ok(self.call(name, &[part], Type::String, json_scalar))
            }
            ("JSON_QUERY" | "JSON_EXTRACT", 2, Some(Type::Json | Type::String)) => {
                self.json_part(args)
            }
            _ => self.time_function(name, &args)?.map_or_else(|| self.plain(name, &args), Ok),
        }
    }

    fn plain(&mut self, name: &str, args: &[Typed]) -> ApiResult<Typed> {
        let mut overloads = PLAIN.iter().filter(|(known, ..)| *known == name).peekable();
        if overloads.peek().is_none() {
            let types: Vec<_> = args.iter().map(|arg| arg.ty.to_string()).collect();
            return Err(unsupported(format_args!("the function {name}({})", types.join(", "))));
        }
        for (_, parameters, result, body) in
            overloads.filter(|(_, parameters, ..)| parameters.len() == args.len())
        {
            let coerced =
                args.iter().zip(*parameters).map(|(arg, ty)| self.coerce(arg.clone(), ty));
            if let Ok(args) = coerced.collect::<ApiResult<Vec<_>>>() {
                return Ok(self.call(name, &args, result.clone(), body));
            }
        }
        Err(no_signature(name, args))
    }

    fn rounding(&mut self, name: &str, mut args: Vec<Typed>, ty: &Type) -> ApiResult<Typed> {
        let ty = if ty.is_decimal() { ty.clone() } else { Type::Float64 };
        let places = self.coerce_all(args.split_off(1), &Type::Int64)?;
        let args = [self.coerce_all(args, &ty)?, places].concat();
        let mode = match name {
            "ROUND" => RoundingMode::HalfUp,
            "TRUNC" => RoundingMode::Down,
            "FLOOR" => RoundingMode::Floor,
            _ => RoundingMode::Ceiling,
        };
        Ok(self.call(name, &args, ty.clone(), move |args| {
            let places = args.get(1).map_or(0, |places| integer(*places).clamp(-400, 400));
            match decimal::parse(&notation::format(args[0], &ty)) {
                Ok(number) => {
                    notation::parse(&number.with_scale_round(places, mode).to_string(), &ty)
                }
                Err(_not_finite) => Ok(value::owned(args[0])),
            }
        }))
    }

    /// The JSON text at a path, or NULL where there is none or the text is not JSON.
    fn json_part(&mut self, mut args: Vec<Typed>) -> ApiResult<Typed> {
        let path = self.coerce_all(args.split_off(1), &Type::String)?;
        let (json, path) = (&args[0].sql, path.first().map_or("'$'", |path| &path.sql));
        Ok(Typed::new(
            format!("iif(json_valid({json}), {json} -> {path}, NULL)"),
            args[0].ty.clone(),
        ))
    }
}

fn string(content: impl Into<String>) -> Converted {
    Ok(Value::Text(content.into()))
}

fn count(number: usize) -> Converted {
    Ok(Value::Integer(number as i64))
}

fn substring(whole: &str, position: i64, length: i64) -> Converted {
    let length =
        usize::try_from(length).map_err(|_| "The third argument of SUBSTR cannot be negative")?;
    let distance = position.unsigned_abs() as usize;
    let start = if position < 0 {
        whole.chars().count().saturating_sub(distance)
    } else {
        distance.saturating_sub(1)
    };
    string(whole.chars().skip(start).take(length).collect::<String>())
}

fn replace(args: &[ValueRef<'_>]) -> Converted {
    match text(args[1]) {
        "" => string(text(args[0])),
        from => string(text(args[0]).replace(from, text(args[2]))),
    }
}

fn position(args: &[ValueRef<'_>]) -> Converted {
    count(
        text(args[0]).split_once(text(args[1])).map_or(0, |(before, _)| before.chars().count() + 1),
    )
}

fn split(args: &[ValueRef<'_>]) -> Converted {
    let (whole, separator) = (text(args[0]), text(args[1]));
    let parts = whole.split(separator).filter(|part| !(separator.is_empty() && part.is_empty()));
    Ok(Value::Blob(value::pack(parts.map(ValueRef::from))))
}

fn json_scalar(args: &[ValueRef<'_>]) -> Converted {
    match bytes(args[0]) {
        [b'{' | b'[' | b'n', ..] => Ok(Value::Null),
        quoted @ [b'"', ..] => {
            serde_json::from_slice(quoted).map(Value::Text).map_err(|error| error.to_string())
        }
        _ => Ok(value::owned(args[0])),
    }
}

/// SQLite's LIKE ignores case and its GLOB, like BigQuery's LIKE, does not.
fn like_as_glob(pattern: &str) -> Converted {
    let mut glob = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            '%' => glob.push('*'),
            '_' => glob.push('?'),
            _ => match if character == '\\' { characters.next() } else { Some(character) } {
                Some(special @ ('*' | '?' | '[')) => glob.extend(['[', special, ']']),
                Some(plain) => glob.push(plain),
                None => return Err("LIKE pattern ends with a backslash".into()),
            },
        }
    }
    string(glob)
}
