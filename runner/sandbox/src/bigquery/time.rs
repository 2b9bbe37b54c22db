//! Dates, times and intervals: their ranges, their text and the Write API's packed forms.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Timelike};

use super::schema::Type;
use super::value::{Converted, Value};

pub(super) const SECOND: i64 = 1_000_000;
pub(super) const MINUTE: i64 = 60 * SECOND;
pub(super) const HOUR: i64 = 60 * MINUTE;
pub(super) const DAY: i64 = 24 * HOUR;

/// 0001-01-01 to 9999-12-31, in days since 1970.
const DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;

/// The day of a stored DATE, DATETIME or TIMESTAMP.
pub(super) fn day(stored: i64, ty: &Type) -> i64 {
    if *ty == Type::Date { stored } else { stored.div_euclid(DAY) }
}

/// Stores a number of days or microseconds that lies in the years 1 to 9999.
pub(super) fn checked(stored: i64, ty: &Type) -> Converted {
    if DAYS.contains(&day(stored, ty)) {
        Ok(Value::Integer(stored))
    } else {
        Err(format!("{stored} is out of range for {ty}, which holds the years 1 to 9999"))
    }
}

/// A stored value on the calendar. A TIME falls on 1970-01-01.
pub(super) fn civil(stored: i64, ty: &Type) -> NaiveDateTime {
    let micros = if *ty == Type::Date { stored.saturating_mul(DAY) } else { stored };
    DateTime::from_timestamp_micros(micros).unwrap_or_default().naive_utc()
}

/// Stores the part of a moment that the type holds.
pub(super) fn store(moment: NaiveDateTime, ty: &Type) -> Converted {
    let micros = moment.and_utc().timestamp_micros();
    match ty {
        Type::Date => checked(micros.div_euclid(DAY), ty),
        Type::Time => Ok(Value::Integer(micros.rem_euclid(DAY))),
        _ => checked(micros, ty),
    }
}

/// Reads a TIME or DATETIME from the Write API's bit fields.
pub(super) fn unpack(packed: i64, ty: &Type) -> Converted {
    let bits = |shift: u32, width: u32| (packed >> shift & ((1 << width) - 1)) as u32;
    let (date, width) = match ty {
        Type::Time => (Some(NaiveDate::default()), 37),
        _ => (NaiveDate::from_ymd_opt(bits(46, 14) as i32, bits(42, 4), bits(37, 5)), 60),
    };
    date.filter(|_| packed >> width == 0 && i64::from(bits(0, 20)) < SECOND)
        .and_then(|date| date.and_hms_micro_opt(bits(32, 5), bits(26, 6), bits(20, 6), bits(0, 20)))
        .ok_or_else(|| format!("{packed} is not a packed {ty}"))
        .and_then(|moment| store(moment, ty))
}

pub(super) fn parse(text: &str, ty: &Type) -> Converted {
    let moment = read(text.trim(), ty).filter(|moment| moment.nanosecond() % 1000 == 0);
    store(moment.ok_or_else(|| format!("{text:?} is not a valid {ty}"))?, ty)
}

fn read(text: &str, ty: &Type) -> Option<NaiveDateTime> {
    const CLOCK: &str = "%H:%M:%S%.f";
    if *ty == Type::Time {
        return Some(NaiveDate::default().and_time(NaiveTime::parse_from_str(text, CLOCK).ok()?));
    }
    let (date, rest) = NaiveDate::parse_and_remainder(text, "%Y-%m-%d").ok()?;
    if rest.is_empty() {
        return Some(date.into());
    }
    let (time, zone) =
        NaiveTime::parse_and_remainder(rest.strip_prefix([' ', 'T', 't'])?, CLOCK).ok()?;
    let moment = date.and_time(time);
    match (ty, zone.trim_start()) {
        (Type::DateTime, "") | (Type::Timestamp, "" | "UTC") => Some(moment),
        (Type::Timestamp, zone) => {
            let zoned =
                DateTime::parse_from_str(&format!("{moment} {zone}"), "%Y-%m-%d %H:%M:%S%.f %#z");
            Some(zoned.ok()?.naive_utc())
        }
        _ => None,
    }
}

/// Reads `Y-M D H:M:S[.F]`, where each part has its own sign and the outer parts may be left out.
pub(super) fn parse_interval(text: &str) -> Converted {
    let read = || {
        let mut parts = text.split_whitespace().peekable();
        parts.peek()?;
        let months = parts.next_if(|part| part.trim_start_matches('-').contains('-'));
        let months = months.map_or(Some(0), |part| signed(part, year_and_month))?;
        let days = parts.next_if(|part| !part.contains(':'));
        let days = days.map_or(Some(0), |part| part.parse().ok())?;
        let micros = parts.next().map_or(Some(0), |part| signed(part, hours_to_micros))?;
        parts.next().is_none().then_some((months, days, micros))
    };
    let (months, days, micros) =
        read().ok_or_else(|| format!("{text:?} is not an INTERVAL of the form Y-M D H:M:S"))?;
    interval(months, days, micros)
}

fn signed(part: &str, magnitude: fn(&str) -> Option<i64>) -> Option<i64> {
    match part.strip_prefix('-') {
        Some(rest) => magnitude(rest).map(|number| -number),
        None => magnitude(part),
    }
}

fn year_and_month(part: &str) -> Option<i64> {
    let (years, months) = part.split_once('-')?;
    Some(i64::from(years.parse::<u32>().ok()?) * 12 + i64::from(months.parse::<u32>().ok()?))
}

fn hours_to_micros(part: &str) -> Option<i64> {
    let (hours, rest) = part.split_once(':')?;
    let rest = NaiveTime::parse_from_str(&format!("0:{rest}"), "%H:%M:%S%.f").ok()?;
    let hours = i64::from(hours.parse::<u32>().ok()?).checked_mul(HOUR)?;
    hours.checked_add((rest - NaiveTime::MIN).num_microseconds()?)
}

/// Stores an interval as its canonical text.
pub(super) fn interval(months: i64, days: i64, micros: i64) -> Converted {
    let within = |number: i64, most: i64| (-most..=most).contains(&number);
    if !(within(months, 120_000) && within(days, 3_660_000) && within(micros, 87_840_000 * HOUR)) {
        return Err("the INTERVAL is longer than 10,000 years".into());
    }
    let sign = |number: i64| if number < 0 { "-" } else { "" };
    let (month_sign, months, time_sign, micros) =
        (sign(months), months.abs(), sign(micros), micros.abs());
    Ok(Value::Text(format!(
        "{month_sign}{}-{} {days} {time_sign}{}:{}",
        months / 12,
        months % 12,
        micros / HOUR,
        civil(micros % HOUR, &Type::Time).format("%-M:%-S%.f"),
    )))
}
