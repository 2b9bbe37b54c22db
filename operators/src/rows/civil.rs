//! Dates and times as RFC 3339, PostgreSQL and BigQuery write them, to the microsecond.

use std::ops::RangeInclusive;

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};

use super::decimal::split_digits;

/// Why a text is not the date or time that was wanted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum BadTime {
    Unreadable,
    FinerThanMicroseconds,
}

/// Reads `2031-03-04`.
pub(crate) fn date(text: &str) -> Result<NaiveDate, BadTime> {
    Reader(text).whole(Reader::date)
}

/// Reads `05:06:07.25`.
pub(crate) fn time(text: &str) -> Result<NaiveTime, BadTime> {
    Reader(text).whole(Reader::time)
}

/// Reads a date, perhaps a time, and perhaps a zone, which it gives as seconds east of UTC.
pub(crate) fn date_time(text: &str) -> Result<(NaiveDateTime, i64), BadTime> {
    Reader(text).whole(|reader| {
        let date = reader.date()?;
        if !reader.skip(b"Tt ") {
            return Ok((date.and_time(NaiveTime::MIN), 0));
        }
        Ok((date.and_time(reader.time()?), reader.zone()?))
    })
}

struct Reader<'a>(&'a str);

impl Reader<'_> {
    fn whole<T>(mut self, read: impl Fn(&mut Self) -> Result<T, BadTime>) -> Result<T, BadTime> {
        let value = read(&mut self)?;
        self.0.is_empty().then_some(value).ok_or(BadTime::Unreadable)
    }

    fn date(&mut self) -> Result<NaiveDate, BadTime> {
        let (year, month, day) = (self.number(4..=4)?, self.after(b'-')?, self.after(b'-')?);
        NaiveDate::from_ymd_opt(year as i32, month, day)
            .filter(|_| year > 0)
            .ok_or(BadTime::Unreadable)
    }

    fn time(&mut self) -> Result<NaiveTime, BadTime> {
        let (hour, minute) = (self.number(1..=2)?, self.after(b':')?);
        let second = if self.skip(b":") { self.number(1..=2)? } else { 0 };
        let mut micros = 0;
        if self.skip(b".") {
            let before = self.0.len();
            micros = self.number(1..=6)? * 10_u32.pow(6 - (before - self.0.len()) as u32);
            self.0 = self.0.trim_start_matches('0');
            if !split_digits(self.0).0.is_empty() {
                return Err(BadTime::FinerThanMicroseconds);
            }
        }
        NaiveTime::from_hms_micro_opt(hour, minute, second, micros).ok_or(BadTime::Unreadable)
    }

    fn zone(&mut self) -> Result<i64, BadTime> {
        self.skip(b" ");
        if matches!(self.0, "" | "Z" | "z" | "UTC" | "GMT") {
            self.0 = "";
            return Ok(0);
        }
        let sign = if self.0.starts_with('-') { -1 } else { 1 };
        self.skip(b"+-").then_some(()).ok_or(BadTime::Unreadable)?;
        let hours = self.number(2..=2)?;
        let minutes = if self.skip(b":") || !self.0.is_empty() { self.number(2..=2)? } else { 0 };
        let is_valid = hours < 24 && minutes < 60;
        is_valid.then_some(sign * i64::from(hours * 3600 + minutes * 60)).ok_or(BadTime::Unreadable)
    }

    #[inline]
    fn skip(&mut self, any_of: &[u8]) -> bool {
        let is_there = self.0.as_bytes().first().is_some_and(|first| any_of.contains(first));
        if is_there {
            self.0 = &self.0[1..];
        }
        is_there
    }

    #[inline]
    fn after(&mut self, separator: u8) -> Result<u32, BadTime> {
        if self.skip(&[separator]) { self.number(1..=2) } else { Err(BadTime::Unreadable) }
    }

    #[inline]
    fn number(&mut self, length: RangeInclusive<usize>) -> Result<u32, BadTime> {
        let digits = self.0.bytes().take(*length.end()).take_while(u8::is_ascii_digit);
        let (count, number) = digits
            .fold((0, 0), |(count, sum), digit| (count + 1, sum * 10 + u32::from(digit - b'0')));
        self.0 = &self.0[count..];
        length.contains(&count).then_some(number).ok_or(BadTime::Unreadable)
    }
}
