//! A message's headers.

use std::{
    ffi::{c_char, c_void},
    ptr,
};

use atmiq_proto::model::{HeaderEntry, HeaderValue, Headers, Result};

use super::{arguments::array, block::Block};
use crate::pointer::{self, invalid};

/// Values of atmiq_header.kind. This one is UTF-8 in `data`, up to its NUL.
pub const ATMIQ_HEADER_TEXT: i32 = 0;
/// `length` bytes in `data`.
pub const ATMIQ_HEADER_BYTES: i32 = 1;
/// In `integer`.
pub const ATMIQ_HEADER_INTEGER: i32 = 2;
/// 0 or 1 in `integer`.
pub const ATMIQ_HEADER_FLAG: i32 = 3;
/// In `real`.
pub const ATMIQ_HEADER_REAL: i32 = 4;

/// The most headers of a message. Together they may have 16 KiB.
pub const ATMIQ_MAX_HEADERS: usize = 32;
const _: () = assert!(ATMIQ_MAX_HEADERS == Headers::MAX_COUNT);

/// A named value beside a message's body. A name may occur more than once.
#[repr(C)]
pub struct atmiq_header {
    pub name: *const c_char,
    pub kind: i32,
    pub data: *const c_void,
    pub length: usize,
    pub integer: i64,
    pub real: f64,
}

/// The pointers are under the contract in `pointer`.
pub(super) unsafe fn read_headers(first: *const atmiq_header, count: u32) -> Result<Headers> {
    // SAFETY: by the contract, which holds for the array and for each pointer in it.
    let entry = |given: &atmiq_header| unsafe {
        let value = match given.kind {
            ATMIQ_HEADER_TEXT => pointer::text(given.data.cast(), "a header's data")?.into(),
            ATMIQ_HEADER_BYTES => array(given.data.cast::<u8>(), given.length, "bytes")?.into(),
            ATMIQ_HEADER_INTEGER => given.integer.into(),
            ATMIQ_HEADER_FLAG => (given.integer != 0).into(),
            ATMIQ_HEADER_REAL => given.real.into(),
            other => return Err(invalid(format!("{other} is not a kind of header"))),
        };
        let name = pointer::text(given.name, "a header's name")?;
        Ok(HeaderEntry::new(name, value))
    };
    // SAFETY: as above.
    let given = unsafe { array(first, count as usize, "headers") }?.iter();
    let entries = given.take(Headers::MAX_COUNT + 1).map(entry);
    Headers::from_entries(entries.collect::<Result<Vec<_>>>()?)
}

/// Gives the array and its length.
pub(super) fn lend_headers(block: &mut Block, headers: &Headers) -> (*const atmiq_header, u32) {
    let lend = |(name, value)| {
        let (kind, bytes, integer, real) = match value {
            HeaderValue::Text(text) => (ATMIQ_HEADER_TEXT, text.as_bytes(), 0, 0.0),
            HeaderValue::Bytes(bytes) => (ATMIQ_HEADER_BYTES, bytes, 0, 0.0),
            HeaderValue::Integer(number) => (ATMIQ_HEADER_INTEGER, &[][..], number, 0.0),
            HeaderValue::Flag(flag) => (ATMIQ_HEADER_FLAG, &[][..], flag.into(), 0.0),
            HeaderValue::Real(number) => (ATMIQ_HEADER_REAL, &[][..], 0, number),
        };
        atmiq_header {
            name: block.text(Some(name)),
            kind,
            data: block.bytes(bytes),
            length: bytes.len(),
            integer,
            real,
        }
    };
    match headers.iter().map(lend).collect::<Vec<_>>() {
        all if all.is_empty() => (ptr::null(), 0),
        all => (block.items(&all), all.len() as u32),
    }
}
