//! Every pointer from C comes through here.
//!
//! The contract of every export is the same: a pointer is null, or valid for its C type for the
//! length of the call; a string is terminated. Null is an error, never a crash.

use std::ffi::{CStr, c_char, c_long};

pub(super) use atmiq_proto::model::invalid;
use atmiq_proto::model::{Error, Result};

pub(super) fn no_memory(size: usize) -> Error {
    Error::os(&format!("allocate {size} bytes"), nix::Error::ENOMEM)
}

pub(super) fn null(argument: &str) -> Error {
    invalid(format!("{argument} is NULL"))
}

pub(super) unsafe fn required<'a, T>(pointer: *mut T, argument: &str) -> Result<&'a mut T> {
    // SAFETY: null or valid, by the contract above.
    unsafe { pointer.as_mut() }.ok_or_else(|| null(argument))
}

pub(super) unsafe fn bytes<'a>(string: *const c_char, argument: &str) -> Result<&'a [u8]> {
    if string.is_null() {
        return Err(null(argument));
    }
    // SAFETY: not null, and terminated by the contract above.
    Ok(unsafe { CStr::from_ptr(string) }.to_bytes())
}

pub(super) unsafe fn text<'a>(string: *const c_char, argument: &str) -> Result<&'a str> {
    // SAFETY: the caller's contract is this function's.
    utf8(unsafe { bytes(string, argument) }?, argument)
}

pub(super) unsafe fn optional_text<'a>(
    string: *const c_char,
    argument: &str,
) -> Result<Option<&'a str>> {
    // SAFETY: by the contract.
    (!string.is_null())
        .then(|| unsafe { text(string, argument) })
        .transpose()
}

fn utf8<'a>(bytes: &'a [u8], argument: &str) -> Result<&'a str> {
    str::from_utf8(bytes).map_err(|_| invalid(format!("{argument} is not UTF-8")))
}

pub(super) fn as_bytes(field: &[c_char]) -> &[u8] {
    // SAFETY: `c_char` and `u8` have one layout, and every value is valid for both.
    unsafe { std::slice::from_raw_parts(field.as_ptr().cast(), field.len()) }
}

/// What stands in an array before its first NUL, or all of it.
pub(super) fn until_nul(field: &[c_char]) -> &[u8] {
    let bytes = as_bytes(field);
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}

/// The string in a fixed array, which must hold its terminator.
pub(super) fn field_text<'a>(field: &'a [c_char], argument: &str) -> Result<&'a str> {
    let bytes = until_nul(field);
    if bytes.len() == field.len() {
        let most = field.len() - 1;
        return Err(invalid(format!(
            "{argument} is not terminated; it holds at most {most} bytes"
        )));
    }
    utf8(bytes, argument)
}

/// Fills an array with `bytes`, then zeroes.
pub(super) fn fill(field: &mut [c_char], bytes: &[u8]) {
    field.fill(0);
    (field.iter_mut().zip(bytes)).for_each(|(slot, &byte)| *slot = byte as c_char);
}

/// Fills an array with as many whole characters as leave room for a terminator.
pub(super) fn fill_text(field: &mut [c_char], text: &str) {
    let fitting = text.floor_char_boundary(field.len().saturating_sub(1));
    fill(field, &text.as_bytes()[..fitting]);
}

/// [`fill_text`] into a new array.
pub(super) fn text_array<const N: usize>(text: &str) -> [c_char; N] {
    let mut array = [0; N];
    fill_text(&mut array, text);
    array
}

/// Refuses flags that the call would not act on.
pub(super) fn check_flags(flags: c_long, allowed: c_long) -> Result<()> {
    match flags & !allowed {
        0 => Ok(()),
        stray => Err(invalid(format!(
            "flags has {stray:#x}, which this call does not take"
        ))),
    }
}
