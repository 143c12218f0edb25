//! Each thread's current error, and copies of it.

use std::{ffi::CString, sync::Mutex};

use atmiq_client::broker::lock;

use super::{
    codes::{AW_ERROR_UNKNOWN, describe},
    *,
};
use crate::boundary::shield;

#[derive(Clone, Default)]
struct Report {
    number: c_int,
    short: CString,
    complete: CString,
}

struct Entry {
    report: Mutex<Report>,
    is_copy: bool,
}

static ERRORS: Registry<Entry> = Registry::new(Code::BadState);

fn register(report: Report, is_copy: bool) -> BrokerError {
    let report = Mutex::new(report);
    ERRORS.insert(Entry { report, is_copy })
}

struct Current(BrokerError);

impl Drop for Current {
    fn drop(&mut self) {
        ERRORS.remove(self.0).ok();
    }
}

thread_local! {
    static CURRENT: Current = Current(register(Report::default(), false));
}

fn make_current(report: Report) -> BrokerError {
    // An exit handler may run after the thread's own entry has gone.
    let Ok(current) = CURRENT.try_with(|current| current.0) else {
        return register(report, false);
    };
    if let Ok(entry) = ERRORS.get(current) {
        *lock(&entry.report) = report;
    }
    current
}

fn read<R>(error: BrokerError, reader: impl FnOnce(&Report) -> R) -> Option<R> {
    let entry = ERRORS.get(error).ok()?;
    Some(reader(&lock(&entry.report)))
}

/// Runs the body of an export that gives a `BrokerError`.
pub(super) fn guard(body: impl FnOnce() -> Verdict<()>) -> BrokerError {
    let Err(refusal) = shield(body) else {
        return null_mut();
    };
    let (number, name) = describe(refusal.code);
    let terminated = |text: &str| CString::new(text.replace('\0', " ")).unwrap_or_default();
    make_current(Report {
        number,
        short: terminated(&refusal.message),
        complete: terminated(&format!("{name}: {refusal}")),
    })
}

/// Runs the body of an export that gives a value, which is zero or NULL if it fails.
pub(super) fn guard_value<T: Default>(body: impl FnOnce() -> Verdict<T>) -> T {
    shield(body).unwrap_or_default()
}

fn text_of(error: BrokerError, choose: impl FnOnce(&Report) -> &CString) -> *mut c_char {
    let otherwise = if error.is_null() {
        c"no error"
    } else {
        c"an error that has been deleted"
    };
    let text = read(error, |report| choose(report).as_ptr());
    text.unwrap_or(otherwise.as_ptr()).cast_mut()
}

/// The cause. The text is the error's own: do not free it.
#[unsafe(no_mangle)]
pub extern "C" fn awErrorToString(error: BrokerError) -> *mut c_char {
    text_of(error, |report| &report.short)
}

/// The code's name and the cause. The text is the error's own: do not free it.
#[unsafe(no_mangle)]
pub extern "C" fn awErrorToCompleteString(error: BrokerError) -> *mut c_char {
    text_of(error, |report| &report.complete)
}

/// 0 for AW_NO_ERROR, and AW_ERROR_UNKNOWN for an error that has been deleted.
#[unsafe(no_mangle)]
pub extern "C" fn awGetErrorCode(error: BrokerError) -> c_int {
    let otherwise = if error.is_null() { 0 } else { AW_ERROR_UNKNOWN };
    read(error, |report| report.number).unwrap_or(otherwise)
}

/// The copy lasts until awDeleteError.
#[unsafe(no_mangle)]
pub extern "C" fn awCopyError(error: BrokerError) -> BrokerError {
    read(error, Report::clone).map_or(null_mut(), |report| register(report, true))
}

/// Does nothing to an error that is not a copy.
#[unsafe(no_mangle)]
pub extern "C" fn awDeleteError(error: BrokerError) {
    if ERRORS.get(error).is_ok_and(|entry| entry.is_copy) {
        ERRORS.remove(error).ok();
    }
}

/// Overwrites the thread's current error. A copy stays the caller's to delete.
#[unsafe(no_mangle)]
pub extern "C" fn awSetCurrentError(error: BrokerError) {
    if let Some(report) = read(error, Report::clone) {
        make_current(report);
    }
}
