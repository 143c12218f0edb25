//! Dates, in UTC.

use std::fmt;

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

const DAY: i64 = 86_400_000;

/// Days from 1970 to the start of `year`.
fn days_before(year: i64) -> i64 {
    let past = year - 1;
    past * 365 + past / 4 - past / 100 + past / 400 - 719_162
}

impl Date {
    /// Clamped to the years 1 to 9999.
    pub fn from_unix_millis(millis: i64) -> Self {
        let millis = millis.clamp(days_before(1) * DAY, days_before(10_000) * DAY - 1);
        let (days, time) = (millis.div_euclid(DAY), millis.rem_euclid(DAY));
        let mut year = 1972 + days / 365;
        while days_before(year) > days {
            year -= 1;
        }
        let february = days_before(year + 1) - days_before(year) - 337;
        let (mut month, mut day) = (1, days - days_before(year));
        for length in [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30] {
            if day < length {
                break;
            }
            day -= length;
            month += 1;
        }
        Self {
            year: year as i16,
            month,
            day: day as i16 + 1,
            hour: (time / 3_600_000) as i16,
            minute: (time / 60_000 % 60) as i16,
            second: (time / 1000 % 60) as i16,
            millisecond: (time % 1000) as i16,
            has_time: true,
        }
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
