//! Dates, times and timestamps. The session's time zone is always UTC.

use std::ops::Range;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Timelike, Utc};

use super::number;
use super::types::{MAX_PRECISION, NANOSECONDS, Type, Zone};
use super::value::{self, Converted, Value, ValueRef};

pub(super) const SECOND: i128 = 1_000_000_000;
pub(super) const MINUTE: i128 = 60 * SECOND;
pub(super) const DAY: i128 = 24 * 60 * MINUTE;
/// The years 1 to 9999.
const RANGE: Range<i128> = -719_162 * DAY..2_932_897 * DAY;
/// A count since 1970 is in the coarsest unit that makes it less than this.
const EPOCH_UNIT_LIMIT: i128 = 31_536_000_000;

/// A value of any of the time types.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    /// Nanoseconds since 1970 on the wall clock.
    pub wall: i128,
    /// Minutes east of UTC.
    pub offset: i16,
}

impl Moment {
    pub fn utc(wall: i128) -> Self {
        Self { wall, offset: 0 }
    }

    pub fn at(time: DateTime<Utc>) -> Self {
        Self::utc(i128::from(time.timestamp()) * SECOND + i128::from(time.nanosecond()))
    }

    pub fn instant(self) -> i128 {
        self.wall - i128::from(self.offset) * MINUTE
    }

    pub fn load(stored: ValueRef<'_>, ty: &Type) -> Self {
        match ty {
            Type::Date => Self::utc(i128::from(value::integer(stored)) * DAY),
            Type::Time(_) => Self::utc(value::integer(stored).into()),
            Type::Timestamp(Zone::Tz, _) => {
                let offset =
                    value::bytes(stored).last_chunk().map_or(0, |bytes| i16::from_be_bytes(*bytes));
                Self { wall: number::load(stored) + i128::from(offset) * MINUTE, offset }
            }
            _ => Self::utc(number::load(stored)),
        }
    }

    pub fn store(self, ty: &Type) -> Converted {
        if !RANGE.contains(&self.wall) {
            return Err(format!("The value is out of range for {ty}"));
        }
        let unit = number::power(NANOSECONDS - ty.scale().unwrap_or(0));
        let cut = Self { wall: self.wall - self.wall.rem_euclid(unit), ..self };
        Ok(match ty {
            Type::Date => Value::Integer(cut.wall.div_euclid(DAY) as i64),
            Type::Time(_) => Value::Integer(cut.wall.rem_euclid(DAY) as i64),
            Type::Timestamp(Zone::Ltz, _) => number::store(cut.instant()),
            Type::Timestamp(Zone::Tz, _) => {
                Value::Blob([&number::bytes(cut.instant())[..], &cut.offset.to_be_bytes()].concat())
            }
            _ => number::store(cut.wall),
        })
    }

    /// ISO 8601, with as many digits of the second as it needs.
    pub fn show(self, ty: &Type) -> String {
        let (seconds, nanos) = (self.wall.div_euclid(SECOND), self.wall.rem_euclid(SECOND));
        let civil =
            DateTime::from_timestamp(seconds as i64, nanos as u32).unwrap_or_default().naive_utc();
        let (sign, minutes) = (if self.offset < 0 { '-' } else { '+' }, self.offset.abs());
        match ty {
            Type::Date => civil.date().to_string(),
            Type::Time(_) => civil.time().to_string(),
            Type::Timestamp(Zone::Ntz, _) => format!("{civil:?}"),
            _ if minutes == 0 => format!("{civil:?}Z"),
            _ => format!("{civil:?}{sign}{:02}:{:02}", minutes / 60, minutes % 60),
        }
    }
}

pub(super) fn parse(text: &str, ty: &Type) -> Converted {
    let trimmed = text.trim();
    let moment = match ty {
        Type::Time(_) => {
            time_of_day(trimmed).filter(|(_, rest)| rest.is_empty()).map(|(time, _)| {
                Moment::at(DateTime::UNIX_EPOCH.date_naive().and_time(time).and_utc())
            })
        }
        _ => civil(trimmed).or_else(|| since_epoch(trimmed)),
    };
    let kind = match ty {
        Type::Date => "Date",
        Type::Time(_) => "Time",
        _ => "Timestamp",
    };
    moment.ok_or_else(|| format!("{kind} '{text}' is not recognized"))?.store(ty)
}

fn time_of_day(text: &str) -> Option<(NaiveTime, &str)> {
    let read = |format| NaiveTime::parse_and_remainder(text, format).ok();
    read("%H:%M:%S%.f").or_else(|| read("%H:%M"))
}

fn civil(text: &str) -> Option<Moment> {
    let (date, rest) = NaiveDate::parse_and_remainder(text, "%Y-%m-%d").ok()?;
    let (time, zone) = match rest {
        "" => (NaiveTime::MIN, ""),
        _ => time_of_day(rest.strip_prefix(['T', ' '])?)?,
    };
    let offset = match zone.trim_start() {
        "" | "Z" => 0,
        hours if hours.len() == 3 => minutes_east(&format!("{hours}:00"))?,
        zone => minutes_east(zone)?,
    };
    Some(Moment { offset, ..Moment::at(NaiveDateTime::new(date, time).and_utc()) })
}

fn minutes_east(zone: &str) -> Option<i16> {
    let offset: chrono::FixedOffset = zone.parse().ok().filter(|_| zone.len() <= "+00:00".len())?;
    Some((offset.local_minus_utc() / 60) as i16)
}

fn since_epoch(text: &str) -> Option<Moment> {
    let nanos = number::parse(text, MAX_PRECISION, NANOSECONDS).ok()?;
    let mut units = [1, 1_000, 1_000_000].into_iter();
    let per_second = units.find(|unit| nanos.abs() / SECOND < EPOCH_UNIT_LIMIT * unit);
    Some(Moment::utc(nanos / per_second.unwrap_or(SECOND)))
}
