//! Dates, in UTC.

use std::fmt;

use crate::model::{Timestamp, calendar};

/// All zeros is the empty date. The derived order is that of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Date {
    pub year: i16,
    /// From 1.
    pub month: i16,
    pub day: i16,
    pub hour: i16,
    pub minute: i16,
    pub second: i16,
    pub millisecond: i16,
    pub has_time: bool,
}

impl Date {
    /// Clamped to the years 1 to 9999.
    pub fn from_unix_millis(millis: i64) -> Self {
        let time = calendar(Timestamp::from_unix_micros(millis.saturating_mul(1000)));
        Self {
            year: time.year() as i16,
            month: time.month() as i16,
            day: time.day().into(),
            hour: time.hour().into(),
            minute: time.minute().into(),
            second: time.second().into(),
            millisecond: time.millisecond() as i16,
            has_time: true,
        }
    }

    /// `None` unless the calendar has that day, and the clock that time.
    pub fn unix_seconds(self) -> Option<i64> {
        let [month, day, hour, minute, second] =
            [self.month, self.day, self.hour, self.minute, self.second]
                .map(|part| u8::try_from(part).unwrap_or(u8::MAX));
        let year = Some(self.year.into()).filter(|&year| year > 0)?;
        let date = time::Date::from_calendar_date(year, month.try_into().ok()?, day).ok()?;
        let time = match self.has_time {
            true => date
                .with_hms_milli(hour, minute, second, self.millisecond as u16)
                .ok()?,
            false => date.midnight(),
        };
        Some(time.as_utc().unix_timestamp())
    }
}

/// ISO 8601, and nothing for the empty date.
impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::default() {
            return Ok(());
        }
        write!(f, "{:04}-{:02}-{:02}", self.year, self.month, self.day)?;
        if self.has_time {
            write!(f, "T{:02}:{:02}", self.hour, self.minute)?;
            write!(f, ":{:02}.{:03}Z", self.second, self.millisecond)?;
        }
        Ok(())
    }
}
