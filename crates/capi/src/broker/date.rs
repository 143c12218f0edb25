//! Dates on the heap, and as `time_t`.

use atmiq_proto::format::event::Date;
use libc::time_t;

use super::*;

/// The end of the year 9999.
const LATEST: time_t = 253_402_300_799;

/// NULL if there is no such date and time. Release it with awDeleteDate.
#[unsafe(no_mangle)]
pub extern "C" fn awNewBrokerDate(
    year: c_int,
    month: c_int,
    day: c_int,
    hour: c_int,
    min: c_int,
    sec: c_int,
    msec: c_int,
) -> *mut BrokerDate {
    let make = || {
        let date = BrokerDate {
            year: year.try_into().ok()?,
            month: month.try_into().ok()?,
            day: day.try_into().ok()?,
            hour: hour.try_into().ok()?,
            min: min.try_into().ok()?,
            sec: sec.try_into().ok()?,
            msec: msec.try_into().ok()?,
            is_date_and_time: 1,
        };
        Date::from(date).unix_seconds()?;
        c_array(&[date]).ok()
    };
    make().unwrap_or(null_mut())
}

#[unsafe(no_mangle)]
pub extern "C" fn awNewEmptyBrokerDate() -> *mut BrokerDate {
    c_array(&[BrokerDate::default()]).unwrap_or(null_mut())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awDeleteDate(date: *mut BrokerDate) {
    // SAFETY: null, or from one of the two calls above.
    unsafe { libc::free(date.cast()) }
}

calls!(
    /// Takes the years 1970 to 9999.
    fn awGetDateCtime(date: *const BrokerDate, time: *mut time_t) {
        let seconds = Date::from(*date.as_ref().ok_or_else(null)?).unix_seconds();
        let seconds = seconds.filter(|seconds| (0..=LATEST).contains(seconds));
        let problem = || Code::OutOfRange.because("that is not a date in the years 1970 to 9999");
        give(time, || seconds.ok_or_else(problem))
    }

    fn awSetDateCtime(date: *mut BrokerDate, time: time_t) {
        give(date, || match time {
            0..=LATEST => Ok(Date::from_unix_millis(time * 1000).into()),
            _ => Err(Code::OutOfRange.because("the time is outside the years 1970 to 9999")),
        })
    }
);
