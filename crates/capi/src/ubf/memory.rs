//! Making buffers outside `tpalloc`, and their sizes.

use std::{
    collections::BTreeSet,
    ffi::{c_int, c_long},
    ptr::null_mut,
    slice,
};

use atmiq_client::transport::fork::ForkSafe;
use atmiq_proto::{
    format::ubf::{Error, ErrorKind, HEADER_LEN, Header, Result, UbfMut, size_for},
    model::Rules,
};

use super::{
    arguments::{header, not_null, resize, unsigned, view},
    constants::*,
    errors::{export, in_memory, status},
};
use crate::pointer::invalid;

/// The live buffers of Balloc. The table keeps tpalloc's, and nested ones, away from `free`.
static LIVE: ForkSafe<BTreeSet<usize>> = ForkSafe::new(BTreeSet::new());

fn enlist(buffer: *mut UBFH) -> *mut UBFH {
    LIVE.with(|live| live.insert(buffer.addr()));
    buffer
}

fn claim(buffer: *mut UBFH) -> Result<()> {
    match LIVE.with(|live| live.remove(&buffer.addr())) {
        true => Ok(()),
        false => Err(invalid("the buffer is not from Balloc, or was freed").into()),
    }
}

pub(super) fn no_memory(size: usize) -> Error {
    ErrorKind::NoMemory.because(format!("cannot allocate {size} bytes"))
}

fn needed(fields: BFLDOCC, len: BFLDLEN) -> Result<usize> {
    size_for(unsigned(fields, "fields")?, unsigned(len, "len")?)
}

exports! {
    /// Gives a size that holds so many occurrences whose values have `len` bytes in all.
    fn Bneeded(fields: BFLDOCC, len: BFLDLEN) -> c_long =
        export(-1, || Ok(needed(fields, len)? as c_long));

    /// Allocates an empty buffer of the size that Bneeded gives. It cannot be sent: see tpalloc.
    fn Balloc(fields: BFLDOCC, len: BFLDLEN) -> *mut UBFH = export(null_mut(), || {
        let size = needed(fields, len)?;
        // SAFETY: no conditions.
        let start = libc::calloc(1, size);
        if start.is_null() {
            return Err(no_memory(size));
        }
        // SAFETY: just allocated, with this size.
        UbfMut::init(slice::from_raw_parts_mut(start.cast(), size))?;
        Ok(enlist(start.cast()))
    });

    /// Resizes a buffer from Balloc, which may move. On failure it is as it was.
    fn Brealloc(buffer: *mut UBFH, fields: BFLDOCC, len: BFLDLEN) -> *mut UBFH =
        export(null_mut(), || {
            let (used, size) = (header(buffer)?.used, needed(fields, len)?);
            if size < used {
                let problem = format!("the fields use {used} bytes, more than {size}");
                return Err(invalid(problem).into());
            }
            claim(buffer)?;
            // SAFETY: from this allocator, and only the caller who claimed it moves it.
            let start = libc::realloc(buffer.cast(), size);
            if start.is_null() {
                enlist(buffer);
                return Err(no_memory(size));
            }
            // SAFETY: just allocated, with this size.
            resize(slice::from_raw_parts_mut(start.cast(), size))?;
            Ok(enlist(start.cast()))
        });

    /// Frees a buffer from Balloc, but not what its ptr fields point to.
    fn Bfree(buffer: *mut UBFH) -> c_int =
        // SAFETY: from this allocator, and only the caller who claimed it frees it.
        status(|| claim(buffer).map(|()| libc::free(buffer.cast())));

    /// Makes an empty buffer of any `len` bytes, at least 24.
    fn Binit(buffer: *mut UBFH, len: BFLDLEN) -> c_int =
        // SAFETY: the caller gives `len` bytes.
        init(buffer, len, &Rules::ENDUROX);
}

pub(super) unsafe fn init(buffer: *mut UBFH, len: BFLDLEN, rules: &Rules) -> c_int {
    in_memory(-1, || {
        not_null(buffer, "the buffer")?;
        let len = unsigned(len, "len")?;
        if len < HEADER_LEN && rules.small_init_is_no_space {
            let problem = format!("an empty buffer needs {HEADER_LEN} bytes, and len is {len}");
            return Err(ErrorKind::NoSpace.because(problem));
        }
        // SAFETY: the caller gives `len` bytes.
        UbfMut::init(unsafe { slice::from_raw_parts_mut(buffer.cast(), len) }).map(|_| 0)
    })
}

unsafe fn measure(buffer: *const UBFH, size: fn(Header) -> usize) -> c_long {
    // SAFETY: the caller's contract is this function's.
    in_memory(-1, || Ok(size(unsafe { header(buffer) }?) as c_long))
}

exports! {
    /// Gives the buffer's size in bytes.
    fn Bsizeof(buffer: *const UBFH) -> c_long = measure(buffer, |header| header.capacity);

    /// Gives how many bytes, from the start, are in use.
    fn Bused(buffer: *const UBFH) -> c_long = measure(buffer, |header| header.used);

    /// Gives how many bytes are free.
    fn Bunused(buffer: *const UBFH) -> c_long =
        measure(buffer, |header| header.capacity - header.used);

    /// Gives the number of occurrences of all fields.
    fn Bnum(buffer: *const UBFH) -> BFLDOCC = measure(buffer, |header| header.count) as BFLDOCC;

    /// Checks a whole buffer. Gives 1, or 0 with the cause in Berror.
    fn Bisubf(buffer: *const UBFH) -> c_int = export(0, || view(buffer)?.check().map(|()| 1));
}
