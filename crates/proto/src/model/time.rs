use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use time::{OffsetDateTime, UtcDateTime, format_description::well_known::Rfc3339};

const MICROS_PER_SECOND: i64 = 1_000_000;

/// A wall-clock time, to the microsecond. Arithmetic saturates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The system clock's time.
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// The time `seconds` after the Unix epoch.
    pub fn from_unix_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(MICROS_PER_SECOND))
    }

    /// The time `micros` after the Unix epoch.
    pub fn from_unix_micros(micros: i64) -> Self {
        Self(micros)
    }

    /// Whole seconds since the Unix epoch.
    pub fn unix_seconds(self) -> i64 {
        self.0.div_euclid(MICROS_PER_SECOND)
    }

    /// Microseconds since the Unix epoch.
    pub fn unix_micros(self) -> i64 {
        self.0
    }

    /// Such as `2026-01-31T09:00:00.250Z`.
    #[doc(hidden)]
    pub fn to_utc(self) -> String {
        rfc3339(self.max(Self(0)), 3)
    }

    /// The time `span` later.
    pub fn after(self, span: Duration) -> Self {
        Self(self.0.saturating_add(micros(span)))
    }

    /// How long after `earlier` this is, or zero if it is not later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

/// Its date and time of day in UTC, clamped to the years 1 to 9999.
pub fn calendar(time: Timestamp) -> UtcDateTime {
    const YEAR_1: i64 = -62_135_596_800 * MICROS_PER_SECOND;
    let nanos = i128::from(time.0.max(YEAR_1)) * 1000;
    UtcDateTime::from_unix_timestamp_nanos(nanos).unwrap_or(UtcDateTime::MAX)
}

/// In UTC, with this many decimals of a second.
pub fn rfc3339(time: impl Into<Timestamp>, decimals: usize) -> String {
    let time = calendar(time.into());
    let (hour, minute, second, micros) = time.as_hms_micro();
    let fraction = format!(".{micros:06}");
    let fraction = fraction[..=decimals].trim_end_matches('.');
    format!(
        "{}T{hour:02}:{minute:02}:{second:02}{fraction}Z",
        time.date()
    )
}

/// Reads RFC 3339, and takes a time with no offset for UTC.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    let read = |text: &str| OffsetDateTime::parse(text, &Rfc3339).ok();
    let with_colon = || {
        let (rest, minutes) = text.split_at_checked(text.len().checked_sub(2)?)?;
        read(&format!("{rest}:{minutes}"))
    };
    // +0100, +01, and no offset. A bare minute is not taken for a second.
    let has_offset = text.get(19..).is_some_and(|rest| rest.contains(['+', '-']));
    let time = read(text).or_else(|| match has_offset {
        true => with_colon().or_else(|| read(&format!("{text}:00"))),
        false => read(&format!("{text}Z")),
    })?;
    Some(SystemTime::from(time).into())
}

fn micros(span: Duration) -> i64 {
    span.as_micros().try_into().unwrap_or(i64::MAX)
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        match time.duration_since(UNIX_EPOCH) {
            Ok(after) => Self(micros(after)),
            Err(before) => Self(-micros(before.duration())),
        }
    }
}

/// A time given by the clock, or counted from the enqueue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum When {
    /// At this time.
    At(Timestamp),
    /// This long after the daemon takes the message.
    After(Duration),
}

impl When {
    #[doc(hidden)]
    pub fn resolve(self, now: Timestamp) -> Timestamp {
        match self {
            Self::At(time) => time,
            Self::After(span) => now.after(span),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_written_as_it_was_read() {
        for (text, decimals) in [
            ("0001-01-01T00:00:00Z", 0),
            ("1969-12-31T23:59:59.999Z", 3),
            ("2024-02-29T09:05:07.000250Z", 6),
        ] {
            assert_eq!(rfc3339(parse_time(text).unwrap(), decimals), text);
        }
    }

    #[test]
    fn a_time_beyond_the_calendar_is_written_as_its_end() {
        let [first, last] = [i64::MIN, i64::MAX].map(|micros| Timestamp(micros).to_utc());
        assert_eq!(
            [first, last],
            ["1970-01-01T00:00:00.000Z", "9999-12-31T23:59:59.999Z"]
        );
    }
}
