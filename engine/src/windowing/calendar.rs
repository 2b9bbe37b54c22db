//! Windows of whole days, weeks, months or years in a time zone.

use std::fmt;

use chrono::{DateTime, Datelike, Days, Months, NaiveDate, NaiveTime, TimeZone, Weekday};
use chrono_tz::{GapInfo, Tz};

use super::{Layout, WindowFn, require};
use crate::{Timestamp, Window};

/// Windows of whole calendar units, from midnight to midnight in a time zone. Their lengths
/// vary with the month and with daylight saving.
///
/// ```
/// # use tidemill_engine::Calendar;
/// let quarters = Calendar::months(3).in_zone("Europe/Madrid");
/// let tax_years = Calendar::years(1).starting(2020, 4, 6).in_zone("Europe/London");
/// ```
#[derive(Debug, Clone)]
pub struct Calendar {
    count: u32,
    unit: Unit,
    /// The year, month and day on which one of the windows starts.
    anchor: (i32, u32, u32),
    zone: Result<Tz, String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Unit {
    Day,
    Week(Weekday),
    Month,
    Year,
}

impl Calendar {
    /// Windows of `count` days, counted from 1970-01-01.
    pub fn days(count: u32) -> Self {
        Self { count, unit: Unit::Day, anchor: (1970, 1, 1), zone: Ok(Tz::UTC) }
    }

    /// Windows of `count` weeks that start on `first_day`.
    pub fn weeks(count: u32, first_day: Weekday) -> Self {
        Self { unit: Unit::Week(first_day), ..Self::days(count) }
    }

    /// Windows of `count` months, counted from January 1970.
    pub fn months(count: u32) -> Self {
        Self { unit: Unit::Month, ..Self::days(count) }
    }

    /// Windows of `count` years, counted from 1970.
    pub fn years(count: u32) -> Self {
        Self { unit: Unit::Year, ..Self::days(count) }
    }

    /// Counts from this date instead, which also sets the day on which months and years start.
    /// A month too short for that day starts on its last. Weeks count from the first day of the
    /// Monday-to-Sunday week that holds the date.
    pub fn starting(self, year: i32, month: u32, day: u32) -> Self {
        Self { anchor: (year, month, day), ..self }
    }

    /// Uses the time zone with this IANA name, such as `America/New_York`, in place of UTC.
    pub fn in_zone(self, name: &str) -> Self {
        Self { zone: name.parse().map_err(|_| name.to_owned()), ..self }
    }

    fn first_day(&self) -> Option<NaiveDate> {
        let date = NaiveDate::from_ymd_opt(self.anchor.0, self.anchor.1, self.anchor.2)?;
        match self.unit {
            Unit::Week(day) => {
                NaiveDate::from_isoywd_opt(date.iso_week().year(), date.iso_week().week(), day)
            }
            _ => Some(date),
        }
    }

    /// How long a window is: in days, or else in months.
    fn length(&self) -> (i64, bool) {
        let count = i64::from(self.count);
        match self.unit {
            Unit::Day => (count, true),
            Unit::Week(_) => (count * 7, true),
            Unit::Month => (count, false),
            Unit::Year => (count * 12, false),
        }
    }

    /// When window number `index` starts, if the calendar reaches that far.
    fn boundary(&self, index: i64) -> Option<Timestamp> {
        let (first, zone, (length, in_days)) =
            (self.first_day()?, self.zone.as_ref().ok()?, self.length());
        let steps = (index * length).unsigned_abs();
        let date = match (in_days, index < 0) {
            (true, false) => first.checked_add_days(Days::new(steps)),
            (true, true) => first.checked_sub_days(Days::new(steps)),
            (false, false) => first.checked_add_months(Months::new(steps.try_into().ok()?)),
            (false, true) => first.checked_sub_months(Months::new(steps.try_into().ok()?)),
        };
        // Where the clocks skip midnight, the day starts when they resume.
        let midnight = date?.and_time(NaiveTime::MIN);
        let resumed = || GapInfo::new(&midnight, zone)?.end;
        zone.from_local_datetime(&midnight).earliest().or_else(resumed).map(Timestamp::from)
    }

    /// The number of the window that holds `timestamp`, or of one beside it.
    fn near_index(&self, timestamp: Timestamp) -> Option<i64> {
        let (first, (length, in_days)) = (self.first_day()?, self.length());
        let date = DateTime::from_timestamp_millis(timestamp.millis())?.date_naive();
        let months = |date: NaiveDate| i64::from(date.year()) * 12 + i64::from(date.month());
        let since = if in_days { (date - first).num_days() } else { months(date) - months(first) };
        Some(since.div_euclid(length))
    }
}

impl WindowFn for Calendar {
    fn assign(&self, timestamp: Timestamp, windows: &mut Vec<Window>) {
        // Times more than 200,000 years away are past the calendar, and share the outermost windows.
        let reach = Timestamp::from_millis(timestamp.millis().clamp(-REACH, REACH - 1));
        let mut index = self.near_index(reach).unwrap_or(0);
        let start = |index: i64| match self.boundary(index) {
            Some(start) if start.millis() > -REACH && start.millis() < REACH => start,
            _ if index < 0 => Timestamp::MIN,
            _ => Timestamp::MAX,
        };
        while start(index) > reach {
            index -= 1;
        }
        while start(index + 1) <= reach {
            index += 1;
        }
        windows.push(Window::new(start(index), start(index + 1)));
    }

    fn layout(&self) -> Layout {
        Layout::Tiling
    }

    fn check(&self) -> Result<(), String> {
        require(self, self.count > 0, "use a count above 0")?;
        require(self, self.zone.is_ok(), "use an IANA time zone, such as Europe/Madrid")?;
        let is_date = self.first_day().is_some() && (0..=9999).contains(&self.anchor.0);
        require(self, is_date, "start from a date that exists, in the years 0 to 9999")
    }
}

const REACH: i64 = 200_000 * 365 * 86_400_000;

impl fmt::Display for Calendar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "calendar windows of {} ", self.count)?;
        match self.unit {
            Unit::Day => write!(f, "day(s)")?,
            Unit::Week(day) => write!(f, "week(s) starting on {day}")?,
            Unit::Month => write!(f, "month(s)")?,
            Unit::Year => write!(f, "year(s)")?,
        }
        let ((year, month, day), zone) = (self.anchor, self.zone.as_ref());
        write!(
            f,
            " from {year}-{month:02}-{day:02} in {}",
            zone.map_or_else(|name| name.as_str(), |zone| zone.name())
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(calendar: &Calendar, time: Timestamp) -> Window {
        let mut windows = Vec::new();
        calendar.assign(time, &mut windows);
        windows[0]
    }

    #[test]
    fn windows_follow_the_zone_s_calendar() {
        let madrid = Calendar::days(1).in_zone("Europe/Madrid");
        let cases = [
            // The clocks go forward, so this day has 23 hours.
            (&madrid, "2026-03-29T12:00:00Z", "2026-03-28T23:00:00Z", "2026-03-29T22:00:00Z"),
            (&madrid, "2026-06-01T22:00:00Z", "2026-06-01T22:00:00Z", "2026-06-02T22:00:00Z"),
            // São Paulo's clocks skipped this midnight.
            (
                &Calendar::days(1).in_zone("America/Sao_Paulo"),
                "2018-11-04T12:00:00Z",
                "2018-11-04T03:00:00Z",
                "2018-11-05T02:00:00Z",
            ),
            (
                &Calendar::days(2),
                "1969-12-31T12:00:00Z",
                "1969-12-30T00:00:00Z",
                "1970-01-01T00:00:00Z",
            ),
            (
                &Calendar::weeks(1, Weekday::Mon),
                "2026-10-25T23:59:59Z",
                "2026-10-19T00:00:00Z",
                "2026-10-26T00:00:00Z",
            ),
            (
                &Calendar::months(1).starting(2020, 1, 31),
                "2024-03-15T00:00:00Z",
                "2024-02-29T00:00:00Z",
                "2024-03-31T00:00:00Z",
            ),
            (
                &Calendar::years(1).starting(2020, 4, 6),
                "2011-04-05T00:00:00Z",
                "2010-04-06T00:00:00Z",
                "2011-04-06T00:00:00Z",
            ),
        ];
        for (calendar, time, start, end) in cases {
            let expected = Window::new(start.parse().unwrap(), end.parse().unwrap());
            assert_eq!(window(calendar, time.parse().unwrap()), expected, "{calendar} at {time}");
        }
    }

    #[test]
    fn the_ends_of_time_have_windows() {
        for calendar in [Calendar::days(1), Calendar::years(u32::MAX)] {
            assert_eq!(window(&calendar, Timestamp::MIN).start, Timestamp::MIN);
            assert_eq!(window(&calendar, Timestamp::MAX).end, Window::GLOBAL.end);
        }
    }
}
