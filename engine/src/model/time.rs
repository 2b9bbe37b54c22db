//! Event time, in milliseconds as in Beam.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use chrono::{DateTime, Datelike, FixedOffset, SecondsFormat, Utc};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An instant, in milliseconds since 1970 UTC.
///
/// As text and in JSON it is RFC 3339. Reading also takes a space for the `T`, `UTC` or a short
/// offset for the zone, and a count with its unit, such as `1698235200000ms`. Digits past the
/// millisecond are dropped. A bare number is refused, since it could be seconds or milliseconds.
///
/// ```
/// # use tidemill_engine::Timestamp;
/// let noon: Timestamp = "2023-10-25 14:00:00+02".parse().unwrap();
/// assert_eq!(noon.millis(), 1_698_235_200_000);
/// assert_eq!(noon.to_string(), "2023-10-25T12:00:00Z");
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// Before every event. Watermarks start here.
    pub const MIN: Self = Self(i64::MIN / 1000);
    /// After every event. A watermark here means that the input has ended.
    pub const MAX: Self = Self(i64::MAX / 1000);

    /// The instant `millis` after 1970 UTC, kept between [`MIN`](Self::MIN) and [`MAX`](Self::MAX).
    pub const fn from_millis(millis: i64) -> Self {
        if millis < Self::MIN.0 {
            Self::MIN
        } else if millis > Self::MAX.0 {
            Self::MAX
        } else {
            Self(millis)
        }
    }

    /// Milliseconds since 1970 UTC.
    pub const fn millis(self) -> i64 {
        self.0
    }

    /// The wall clock's time.
    pub fn now() -> Self {
        Utc::now().into()
    }
}

/// A duration in whole milliseconds, cut to what can be added to any timestamp without overflow.
pub(crate) fn span(duration: Duration) -> i64 {
    duration.as_millis().min(4 * Timestamp::MAX.0 as u128) as i64
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_millis(self.0 + span(duration))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self::from_millis(self.0 - span(duration))
    }
}

impl<Zone: chrono::TimeZone> From<DateTime<Zone>> for Timestamp {
    fn from(time: DateTime<Zone>) -> Self {
        Self::from_millis(time.timestamp_millis())
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match DateTime::from_timestamp_millis(self.0) {
            Some(time) if (0..=9999).contains(&time.year()) => {
                f.write_str(&time.to_rfc3339_opts(SecondsFormat::AutoSi, true))
            }
            _ => write!(f, "{}ms", self.0),
        }
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Text that does not name one instant.
#[derive(Debug, Clone, thiserror::Error)]
#[error("`{0}` is not a time with a zone; write it like 2023-10-25T12:00:00Z")]
pub struct BadTimestamp(String);

impl FromStr for Timestamp {
    type Err = BadTimestamp;

    #[inline]
    fn from_str(text: &str) -> Result<Self, BadTimestamp> {
        match DateTime::parse_from_rfc3339(text) {
            Ok(time) => Ok(time.into()),
            Err(_) => parse_relaxed(text),
        }
    }
}

#[cold]
fn parse_relaxed(text: &str) -> Result<Timestamp, BadTimestamp> {
    let counted = || Some(Timestamp::from_millis(text.strip_suffix("ms")?.parse().ok()?));
    let written = text.parse::<DateTime<FixedOffset>>().or_else(|_| format!("{text}:00").parse());
    let parsed = written.ok().map(Timestamp::from).or_else(counted);
    parsed.ok_or_else(|| BadTimestamp(text.chars().take(80).collect()))
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;
        impl de::Visitor<'_> for Text {
            type Value = Timestamp;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a time such as \"2023-10-25T12:00:00Z\"")
            }

            #[inline]
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Timestamp, E> {
                text.parse().map_err(E::custom)
            }
        }
        deserializer.deserialize_str(Text)
    }
}

/// For `#[serde(with)]` on the engine's own records, where text would only cost time.
pub(crate) mod as_millis {
    use super::{Deserialize, Deserializer, Serializer, Timestamp};

    pub fn serialize<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i64(time.0)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
        i64::deserialize(deserializer).map(Timestamp::from_millis)
    }
}

/// `count` milliseconds.
pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// `count` seconds.
pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// `count` minutes.
pub const fn minutes(count: u64) -> Duration {
    seconds(count.saturating_mul(60))
}

/// `count` hours.
pub const fn hours(count: u64) -> Duration {
    minutes(count.saturating_mul(60))
}

/// `count` days of 24 hours.
pub const fn days(count: u64) -> Duration {
    hours(count.saturating_mul(24))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_instant_agree() {
        for text in [
            "2031-03-04T05:06:07.25Z",
            "2031-03-04 05:06:07.25+00",
            "2031-03-04 05:06:07.250 UTC",
            "2031-03-04T07:06:07.250999+02:00",
            "2031-03-04T07:06:07.25+0200",
            "1930367167250ms",
        ] {
            assert_eq!(text.parse::<Timestamp>().unwrap().millis(), 1_930_367_167_250, "{text}");
        }
    }

    #[test]
    fn text_that_could_mean_two_instants_is_refused() {
        for text in ["2031-03-04 05:06:07", "2031-03-04T05:06", "03/04/2031", "1930367167", ""] {
            assert!(text.parse::<Timestamp>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_ends_of_time_survive_as_text() {
        for time in [Timestamp::MIN, Timestamp::MAX, Timestamp::from_millis(-1)] {
            assert_eq!(time.to_string().parse::<Timestamp>().unwrap(), time);
        }
        assert_eq!(Timestamp::MAX + Duration::MAX, Timestamp::MAX);
        assert_eq!(Timestamp::MAX - Duration::MAX, Timestamp::MIN);
    }
}
