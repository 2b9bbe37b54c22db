//! Date and time functions, for the units that have a fixed length.

use sqlparser::ast::Expr;

use super::compiler::{Compiler, Typed};
use super::functions::no_signature;
use crate::snowflake::error::{Answer, unsupported};
use crate::snowflake::number;
use crate::snowflake::time::{DAY, MINUTE, Moment, SECOND};
use crate::snowflake::types::{NANOSECONDS, Type};

/// The functions whose first argument is a unit.
pub(super) const NAMES: [&str; 8] = [
    "DATEDIFF",
    "TIMEDIFF",
    "TIMESTAMPDIFF",
    "DATEADD",
    "TIMEADD",
    "TIMESTAMPADD",
    "DATE_TRUNC",
    "DATE_PART",
];

fn nanoseconds(unit: &str) -> Option<i128> {
    Some(match unit {
        "nanosecond" | "nanoseconds" | "ns" => 1,
        "microsecond" | "microseconds" | "us" => 1_000,
        "millisecond" | "milliseconds" | "ms" => 1_000_000,
        "second" | "seconds" | "sec" | "s" => SECOND,
        "minute" | "minutes" | "min" | "m" => MINUTE,
        "hour" | "hours" | "hh" | "h" => 60 * MINUTE,
        "day" | "days" | "dd" | "d" => DAY,
        _ => return None,
    })
}

impl Compiler<'_> {
    pub(super) fn time_function(
        &mut self,
        name: &str,
        unit: &Expr,
        args: Vec<Typed>,
    ) -> Answer<Typed> {
        let unit = unit.to_string().trim_matches('\'').to_lowercase();
        let counted = if name == "DATE_PART" { unit.strip_prefix("epoch_") } else { Some(&*unit) };
        let length = counted
            .and_then(nanoseconds)
            .ok_or_else(|| unsupported(format_args!("the unit {unit} in {name}")))?;
        let key = format!("{name} {length}");
        Ok(match (name, &args[..]) {
            ("DATE_PART", [time]) => {
                let time = self.cast(time.clone(), &Type::INSTANT)?;
                self.call(&key, &[time], Type::INTEGER, move |args| {
                    Ok(number::store(number::load(args[0]).div_euclid(length)))
                })
            }
            ("DATE_TRUNC", [time]) => {
                let time = self.temporal(time.clone())?;
                let ty = time.ty.clone();
                self.call(&key, &[time], ty.clone(), move |args| {
                    let moment = Moment::load(args[0], &ty);
                    Moment { wall: moment.wall - moment.wall.rem_euclid(length), ..moment }
                        .store(&ty)
                })
            }
            // A difference counts the boundaries crossed.
            (_, [from, to]) if name.ends_with("DIFF") => {
                let times = [
                    self.cast(from.clone(), &Type::INSTANT)?,
                    self.cast(to.clone(), &Type::INSTANT)?,
                ];
                self.call(&key, &times, Type::INTEGER, move |args| {
                    Ok(number::store(
                        number::load(args[1]).div_euclid(length)
                            - number::load(args[0]).div_euclid(length),
                    ))
                })
            }
            (_, [count, time]) if name.ends_with("ADD") => {
                let mut time = self.temporal(time.clone())?;
                if time.ty == Type::Date && length < DAY {
                    time = self.cast(time, &Type::WALL_TIME)?;
                }
                let (ty, count) = (time.ty.clone(), self.cast(count.clone(), &Type::INTEGER)?);
                self.call(&key, &[count, time], ty.clone(), move |args| {
                    let moment = Moment::load(args[1], &ty);
                    let wall =
                        moment.wall.saturating_add(number::load(args[0]).saturating_mul(length));
                    Moment { wall, ..moment }.store(&ty)
                })
            }
            _ => return Err(no_signature(name, &args)),
        })
    }

    fn temporal(&mut self, value: Typed) -> Answer<Typed> {
        match value.ty {
            Type::Date | Type::Timestamp(..) => Ok(value),
            _ => self.cast(value, &Type::WALL_TIME),
        }
    }

    /// `TO_TIMESTAMP(count, scale)`, where the count is of 10^-scale seconds.
    pub(super) fn epoch_time(&mut self, count: Typed, scale: u8, ty: Type) -> Answer<Typed> {
        let nanoseconds = self.cast(count, &Type::decimal(NANOSECONDS - scale))?;
        Ok(self.call("TO_TIMESTAMP", &[nanoseconds], ty.clone(), move |args| {
            Moment::utc(number::load(args[0])).store(&ty)
        }))
    }
}
