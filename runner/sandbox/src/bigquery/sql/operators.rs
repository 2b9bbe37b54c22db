//! Binary operators. Arithmetic runs in Rust, since SQLite turns an overflow into a float and a
//! division by zero into NULL, where BigQuery fails.

use std::cmp::Ordering;

use bigdecimal::Zero;
use sqlparser::ast::BinaryOperator as Op;

use super::compiler::{Compiler, Typed, joined};
use super::types::{check_ordered, is_number, no_signature};
use super::unsupported;
use crate::bigquery::decimal;
use crate::bigquery::error::ApiResult;
use crate::bigquery::schema::Type;
use crate::bigquery::value::{self, Converted, Value, ValueRef};

const DIVISION_BY_ZERO: &str = "division by zero";

impl Compiler<'_> {
    pub fn binary(&mut self, op: &Op, left: Typed, right: Typed) -> ApiResult<Typed> {
        let name = format!("operator {op}");
        let operands = vec![left, right];
        match op {
            Op::And | Op::Or => {
                let operands = self.coerce_all(operands, &Type::Bool)?;
                Ok(Typed::new(format!("({})", joined(&operands, &format!(" {op} "))), Type::Bool))
            }
            Op::StringConcat => self.scalar("CONCAT", operands),
            Op::Eq | Op::NotEq | Op::Lt | Op::LtEq | Op::Gt | Op::GtEq => {
                let (operands, ty) = self.unify(operands, &name)?;
                if !(matches!(op, Op::Eq | Op::NotEq) && matches!(ty, Type::Range(_))) {
                    check_ordered(&ty, &name)?;
                }
                if ty != Type::Float64 {
                    return Ok(Typed::new(
                        format!("({})", joined(&operands, &format!(" {op} "))),
                        Type::Bool,
                    ));
                }
                let op = op.clone();
                Ok(self.call(&name, &operands, Type::Bool, move |args| {
                    Ok(compare_floats(&op, args).into())
                }))
            }
            Op::Plus | Op::Minus | Op::Multiply | Op::Divide => {
                self.arithmetic(&name, op.clone(), operands, false)
            }
            other => Err(unsupported(format_args!("the operator {other}"))),
        }
    }

    pub fn coerce_all(&mut self, values: Vec<Typed>, ty: &Type) -> ApiResult<Vec<Typed>> {
        values.into_iter().map(|value| self.coerce(value, ty)).collect()
    }

    /// With `safe`, an overflow or a division by zero gives NULL.
    pub fn arithmetic(
        &mut self,
        name: &str,
        op: Op,
        operands: Vec<Typed>,
        safe: bool,
    ) -> ApiResult<Typed> {
        let (operands, mut ty) = self.unify(operands, name)?;
        if !is_number(&ty)
            || (ty == Type::Float64 && matches!(op, Op::Modulo | Op::MyIntegerDivide))
        {
            return Err(no_signature(name, &operands));
        }
        if ty == Type::Int64 && op == Op::Divide {
            ty = Type::Float64;
        }
        Ok(self.call(name, &operands, ty.clone(), move |args| {
            let result = match ty {
                Type::Int64 => integers(&op, value::integer(args[0]), value::integer(args[1])),
                Type::Float64 => floats(&op, value::float(args[0]), value::float(args[1])),
                _ => decimals(&op, args, &ty),
            };
            result.or_else(|error| if safe { Ok(Value::Null) } else { Err(error) })
        }))
    }
}

/// NaN is unequal to everything, itself included, and neither less nor greater.
fn compare_floats(op: &Op, args: &[ValueRef<'_>]) -> bool {
    match value::float(args[0]).partial_cmp(&value::float(args[1])) {
        None => *op == Op::NotEq,
        Some(Ordering::Less) => matches!(op, Op::Lt | Op::LtEq | Op::NotEq),
        Some(Ordering::Equal) => matches!(op, Op::Eq | Op::LtEq | Op::GtEq),
        Some(Ordering::Greater) => matches!(op, Op::Gt | Op::GtEq | Op::NotEq),
    }
}

fn integers(op: &Op, a: i64, b: i64) -> Converted {
    let result = match op {
        Op::Plus => a.checked_add(b),
        Op::Minus => a.checked_sub(b),
        Op::Multiply => a.checked_mul(b),
        _ if b == 0 => return Err(DIVISION_BY_ZERO.into()),
        Op::Modulo => Some(a.wrapping_rem(b)),
        _ => a.checked_div(b),
    };
    result.map(Value::Integer).ok_or_else(|| format!("INT64 overflow: {a} {op} {b}"))
}

fn floats(op: &Op, a: f64, b: f64) -> Converted {
    let result = match op {
        Op::Plus => a + b,
        Op::Minus => a - b,
        Op::Multiply => a * b,
        _ if b == 0.0 => return Err(DIVISION_BY_ZERO.into()),
        _ => a / b,
    };
    if result.is_infinite() && a.is_finite() && b.is_finite() {
        return Err(format!("FLOAT64 overflow: {a:?} {op} {b:?}"));
    }
    Ok(value::from_float(result))
}

fn decimals(op: &Op, args: &[ValueRef<'_>], ty: &Type) -> Converted {
    let (a, b) = (decimal::load(args[0]), decimal::load(args[1]));
    let result = match op {
        Op::Plus => a + b,
        Op::Minus => a - b,
        Op::Multiply => a * b,
        _ if b.is_zero() => return Err(DIVISION_BY_ZERO.into()),
        Op::Modulo => a % b,
        Op::MyIntegerDivide => (a / b).with_scale(0),
        _ => a / b,
    };
    decimal::store(&result, ty)
}
