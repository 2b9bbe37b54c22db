//! Comparison, arithmetic and LIKE.

use regex::{Regex, RegexBuilder};
use sqlparser::ast::BinaryOperator;

use super::compiler::{Compiler, Typed};
use super::expressions::boolean;
use super::select::check_ordered;
use crate::snowflake::error::{Answer, mistake, unsupported};
use crate::snowflake::number;
use crate::snowflake::types::{MAX_PRECISION, Type, Zone};
use crate::snowflake::value::{self, Converted};

/// A product or a quotient gains digits after the point only up to this many.
const GROWN_SCALE: u8 = 12;

/// The scale of a quotient, or of an average.
pub(super) fn quotient_scale(dividend: u8) -> u8 {
    dividend.max((dividend + 6).min(GROWN_SCALE))
}

pub(super) fn like(
    pattern: &str,
    escape: Option<char>,
    ignore_case: bool,
) -> Result<Regex, regex::Error> {
    let (mut source, mut characters) = (String::new(), pattern.chars());
    while let Some(next) = characters.next() {
        source += &match next {
            '%' => ".*".into(),
            '_' => ".".into(),
            _ if Some(next) == escape => {
                regex::escape(&characters.next().unwrap_or(next).to_string())
            }
            _ => regex::escape(&next.to_string()),
        };
    }
    RegexBuilder::new(&format!("^{source}$"))
        .dot_matches_new_line(true)
        .case_insensitive(ignore_case)
        .build()
}

impl Compiler<'_> {
    pub(super) fn binary(
        &mut self,
        operator: &BinaryOperator,
        [left, right]: [Typed; 2],
    ) -> Answer<Typed> {
        use BinaryOperator::{
            And, Divide, Eq, Gt, GtEq, Lt, LtEq, Minus, Modulo, Multiply, NotEq, Or, Plus,
            StringConcat,
        };
        match operator {
            And | Or => {
                let (left, right) =
                    (self.cast(left, &Type::Boolean)?, self.cast(right, &Type::Boolean)?);
                Ok(boolean(format!("{} {operator} {}", left.sql, right.sql)))
            }
            Eq | NotEq | Lt | LtEq | Gt | GtEq => {
                self.compare(&operator.to_string(), vec![left, right])
            }
            StringConcat => self.scalar("CONCAT", vec![left, right]),
            Plus | Minus | Multiply | Divide | Modulo => {
                let operands = [self.numeric(left)?, self.numeric(right)?];
                self.arithmetic(operator.clone(), operands)
            }
            _ => Err(unsupported(format_args!("the operator {operator}"))),
        }
    }

    /// Casts values so that SQLite compares them as Snowflake would.
    pub(super) fn comparable(&mut self, values: Vec<Typed>) -> Answer<Vec<Typed>> {
        match self.unify(values)? {
            (values, Type::Timestamp(Zone::Tz, _)) => {
                values.into_iter().map(|value| self.cast(value, &Type::INSTANT)).collect()
            }
            (values, _) => Ok(values),
        }
    }

    pub(super) fn compare(&mut self, operator: &str, operands: Vec<Typed>) -> Answer<Typed> {
        let operands = self.comparable(operands)?;
        if !["=", "<>", "IS"].contains(&operator) {
            check_ordered(&operands[0].ty)?;
        }
        Ok(boolean(format!("{} {operator} {}", operands[0].sql, operands[1].sql)))
    }

    pub(super) fn like(&mut self, operands: Vec<Typed>, ignore_case: bool) -> Answer<Typed> {
        let operands = operands
            .into_iter()
            .map(|operand| self.cast(operand, &Type::TEXT))
            .collect::<Answer<Vec<_>>>()?;
        let last = parking_lot::Mutex::new(None::<(String, Regex)>);
        Ok(self.call(
            if ignore_case { "ILIKE" } else { "LIKE" },
            &operands,
            Type::Boolean,
            move |args| {
                let (mut last, pattern) = (last.lock(), value::text(args[1]));
                let compiled = match last.take().filter(|(known, _)| known == pattern) {
                    Some(compiled) => compiled,
                    None => (
                        pattern.into(),
                        like(pattern, None, ignore_case).map_err(|error| error.to_string())?,
                    ),
                };
                Ok(last.insert(compiled).1.is_match(value::text(args[0])).into())
            },
        ))
    }

    /// A NUMBER or a FLOAT. Text and VARIANT count as FLOAT.
    pub(super) fn numeric(&mut self, value: Typed) -> Answer<Typed> {
        match value.ty {
            Type::Number { .. } => Ok(value),
            Type::Null => self.cast(value, &Type::INTEGER),
            Type::Float | Type::Varchar(_) | Type::Variant => self.cast(value, &Type::Float),
            Type::Date | Type::Timestamp(..) => {
                Err(unsupported("arithmetic on dates and timestamps; use DATEADD or DATEDIFF"))
            }
            _ => Err(mistake(format_args!("{} is not a numeric type", value.ty))),
        }
    }

    fn arithmetic(&mut self, operator: BinaryOperator, [left, right]: [Typed; 2]) -> Answer<Typed> {
        let name = operator.to_string();
        let (Some(a), Some(b)) = (left.ty.scale(), right.ty.scale()) else {
            let operands = [self.cast(left, &Type::Float)?, self.cast(right, &Type::Float)?];
            return Ok(self.call(&name, &operands, Type::Float, move |args| {
                inexact(&operator, value::float(args[0]), value::float(args[1]))
            }));
        };
        let scale = match operator {
            BinaryOperator::Multiply => (a + b).min(GROWN_SCALE.max(a).max(b)),
            BinaryOperator::Divide => quotient_scale(a),
            _ => a.max(b),
        };
        Ok(self.call(&name, &[left, right], Type::decimal(scale), move |args| {
            let (left, right) =
                (number::exact(number::load(args[0]), a), number::exact(number::load(args[1]), b));
            let result = match operator {
                BinaryOperator::Plus => left + right,
                BinaryOperator::Minus => left - right,
                BinaryOperator::Multiply => left * right,
                _ if number::load(args[1]) == 0 => return Err("Division by zero".into()),
                BinaryOperator::Divide => left / right,
                _ => left % right,
            };
            number::fit(&result, MAX_PRECISION, scale).map(number::store)
        }))
    }
}

fn inexact(operator: &BinaryOperator, left: f64, right: f64) -> Converted {
    Ok(value::from_float(match operator {
        BinaryOperator::Plus => left + right,
        BinaryOperator::Minus => left - right,
        BinaryOperator::Multiply => left * right,
        _ if right == 0.0 => return Err("Division by zero".into()),
        BinaryOperator::Divide => left / right,
        _ => left % right,
    }))
}
