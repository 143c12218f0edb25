//! Checks that several calls share. Pointers are under the contract in `pointer`.

use std::{
    ffi::{OsStr, c_char},
    os::unix::ffi::OsStrExt,
    path::Path,
    time::Duration,
};

use atmiq_client::Timeout;
use atmiq_proto::model::{LARGEST_MESSAGE, Name, Result};

use crate::pointer::{self, invalid};

pub(super) unsafe fn given<'a, T>(pointer: *const T, argument: &str) -> Result<&'a T> {
    // SAFETY: null or valid, by the contract.
    unsafe { pointer.as_ref() }.ok_or_else(|| pointer::null(argument))
}

pub(super) unsafe fn array<'a, T>(
    first: *const T,
    count: usize,
    argument: &str,
) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if first.is_null() => Err(pointer::null(argument)),
        _ if count.saturating_mul(size_of::<T>()) as u64 > LARGEST_MESSAGE => {
            Err(invalid(format!("{count} is too many {argument}")))
        }
        // SAFETY: the caller says that there are `count` of them.
        _ => Ok(unsafe { std::slice::from_raw_parts(first, count) }),
    }
}

pub(super) unsafe fn name(string: *const c_char, argument: &str) -> Result<Name> {
    // SAFETY: by the contract.
    let parsed = unsafe { pointer::text(string, argument) }?.parse::<Name>();
    parsed.map_err(|cause| invalid(format!("{argument}: {cause}")))
}

pub(super) unsafe fn optional_name(string: *const c_char, argument: &str) -> Result<Option<Name>> {
    // SAFETY: by the contract.
    (!string.is_null())
        .then(|| unsafe { name(string, argument) })
        .transpose()
}

pub(super) unsafe fn file<'a>(string: *const c_char, argument: &str) -> Result<&'a Path> {
    // SAFETY: by the contract.
    unsafe { pointer::bytes(string, argument) }.map(|bytes| Path::new(OsStr::from_bytes(bytes)))
}

pub(super) unsafe fn keys(first: *const *const c_char, count: usize) -> Result<Vec<String>> {
    // SAFETY: by the contract, which holds for the array and for each string in it.
    unsafe {
        let keys = array(first, count, "keys")?.iter();
        keys.map(|&key| pointer::text(key, "a key").map(str::to_owned))
            .collect()
    }
}

/// Takes back what an open gave. The caller passes it once.
pub(super) unsafe fn owned<T>(handle: *mut T) -> Option<Box<T>> {
    // SAFETY: every handle is a leaked box.
    (!handle.is_null()).then(|| unsafe { Box::from_raw(handle) })
}

/// Gives a result that the caller may decline with NULL.
pub(super) unsafe fn offer<T>(place: *mut T, value: T) {
    if !place.is_null() {
        // SAFETY: not null, and so valid by the contract.
        unsafe { place.write(value) };
    }
}

pub(super) fn check_options(options: u32, known: u32, reserved: &[i64], what: &str) -> Result<()> {
    match options & !known == 0 && reserved.iter().all(|&word| word == 0) {
        true => Ok(()),
        false => Err(invalid(format!(
            "{what} has unknown options; start from all zeroes"
        ))),
    }
}

/// `None` for 0.
pub(super) fn span(millis: i64, argument: &str) -> Result<Option<Duration>> {
    let millis = u64::try_from(millis).map_err(|_| invalid(format!("{argument} is negative")))?;
    Ok((millis > 0).then(|| Duration::from_millis(millis)))
}

pub(super) fn timeout(millis: i64) -> Result<Timeout> {
    match millis {
        -1 => Ok(Timeout::Never),
        0 => Ok(Timeout::Default),
        1.. => Ok(Timeout::After(Duration::from_millis(millis.unsigned_abs()))),
        _ => Err(invalid("the timeout is below -1")),
    }
}
