//! Reading fields.

use std::{
    cell::RefCell,
    ffi::{c_char, c_int},
    ptr::null_mut,
};

use atmiq_proto::format::ubf::{ErrorKind, MAX_SIZE, Result, Value};

use super::{
    arguments::{CType, copy_bytes_out, copy_out, field, not_null, report, unsigned, view},
    constants::*,
    errors::{in_memory, set_absent},
    memory::no_memory,
};
use crate::pointer::invalid;

thread_local! {
    /// The last value that CBfind converted, in words so that it is aligned for any type.
    static CONVERTED: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

/// Runs a call that uses one occurrence.
#[inline(always)]
unsafe fn reading<T: Copy>(
    (buffer, id, occ): (*const UBFH, BFLDID, BFLDOCC),
    failure: T,
    body: impl FnOnce(Value) -> Result<T>,
) -> T {
    in_memory(failure, move || {
        // SAFETY: the caller's contract is this function's.
        let (buffer, id, occ) = (unsafe { view(buffer) }?, field(id)?, unsigned(occ, "occ")?);
        let Some(value) = buffer.try_get(id, occ)? else {
            set_absent(id, occ);
            return Ok(failure);
        };
        body(value)
    })
}

exports! {
    /// Copies an occurrence to `value`. `*len` gives the room there, and gets the value's length.
    /// With a NULL `len` the room is taken on trust, but a buffer that takes a nested one keeps its
    /// size. With a NULL `value` nothing is copied.
    fn Bget(
        buffer: *const UBFH, id: BFLDID, occ: BFLDOCC, value: *mut c_char, len: *mut BFLDLEN,
    ) -> c_int = reading((buffer, id, occ), -1, |found| copy_out(&found, value, len).map(|()| 0));
}

/// Bget, converted to the given BFLD_* type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn CBget(
    buffer: *const UBFH,
    id: BFLDID,
    occ: BFLDOCC,
    value: *mut c_char,
    len: *mut BFLDLEN,
    r#type: c_int,
) -> c_int {
    let wanted = CType::Given(r#type);
    // SAFETY: by the contract in `arguments`.
    unsafe {
        reading((buffer, id, occ), -1, |found| {
            copy_out(&wanted.present(found)?, value, len).map(|()| 0)
        })
    }
}

exports! {
    /// Bget, converted to a string. The room for it is taken on trust.
    fn Bgets(buffer: *const UBFH, id: BFLDID, occ: BFLDOCC, value: *mut c_char) -> c_int =
        CBget(buffer, id, occ, value, null_mut(), BFLD_STRING);

    /// Bget of the last occurrence, whose number goes to `*occ` unless that is NULL.
    fn Bgetlast(
        buffer: *const UBFH, id: BFLDID, occ: *mut BFLDOCC, value: *mut c_char, len: *mut BFLDLEN,
    ) -> c_int = in_memory(-1, || {
        let (buffer, id) = (view(buffer)?, field(id)?);
        let last = buffer.occurrences(id).saturating_sub(1);
        copy_out(&buffer.get(id, last)?, value, len)?;
        report(occ, last);
        Ok(0)
    });
}

/// Gives a copy to release with free(). Unless `extra` is NULL, the copy has `*extra` more bytes
/// of room, and `*extra` gets the value's length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Bgetalloc(
    buffer: *const UBFH,
    id: BFLDID,
    occ: BFLDOCC,
    extra: *mut BFLDLEN,
) -> *mut c_char {
    let allocate = |value: Value| {
        // SAFETY: by the contract in `arguments`.
        let spare = unsafe { extra.as_ref().copied() };
        let len = value.bytes().len();
        let size = len + unsigned(spare.unwrap_or(0), "*extra")?;
        if size > MAX_SIZE {
            return Err(invalid(format!("a copy cannot have {size} bytes")).into());
        }
        // SAFETY: no conditions.
        let copy = unsafe { libc::calloc(1, size.max(1)) }.cast::<c_char>();
        if copy.is_null() {
            return Err(no_memory(size));
        }
        // SAFETY: `copy` has `size` bytes and is ours; `extra` is null or valid.
        unsafe {
            copy_out(&value, copy, &mut (size as BFLDLEN))
                .inspect_err(|_| libc::free(copy.cast()))?;
            report(extra, len);
        }
        Ok(copy)
    };
    // SAFETY: by the contract in `arguments`.
    unsafe { reading((buffer, id, occ), null_mut(), allocate) }
}

unsafe fn find(
    buffer: *const UBFH,
    id: BFLDID,
    occ: BFLDOCC,
    len: *mut BFLDLEN,
    wanted: CType,
) -> *mut c_char {
    let point = |stored: Value| {
        let inside = stored.bytes().as_ptr();
        let value = wanted.present(stored)?;
        let start = match value.bytes() {
            unconverted if unconverted.as_ptr() == inside => inside,
            converted => keep(converted)?,
        };
        // SAFETY: the caller's contract is this function's.
        unsafe { report(len, value.bytes().len()) };
        Ok(start.cast_mut().cast())
    };
    // SAFETY: as above.
    unsafe { reading((buffer, id, occ), null_mut(), point) }
}

fn keep(bytes: &[u8]) -> Result<*const u8> {
    let kept = CONVERTED.try_with(|words| {
        let mut words = words.borrow_mut();
        words.clear();
        words.resize(bytes.len() / size_of::<u64>() + 1, 0);
        let start = words.as_mut_ptr().cast::<u8>();
        // SAFETY: the words have more bytes than that, and `bytes` is a value just made.
        unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        start.cast_const()
    });
    kept.map_err(|_| ErrorKind::NoMemory.because("the thread is ending; use CBget"))
}

exports! {
    /// Points at an occurrence inside the buffer, until the buffer changes. Sets `*len` unless
    /// NULL.
    fn Bfind(buffer: *const UBFH, id: BFLDID, occ: BFLDOCC, len: *mut BFLDLEN) -> *mut c_char =
        find(buffer, id, occ, len, CType::Own);

    /// Bfind, converted to the given BFLD_* type. A converted value lasts until this thread's next
    /// CBfind or Bfinds.
    fn CBfind(
        buffer: *const UBFH, id: BFLDID, occ: BFLDOCC, len: *mut BFLDLEN, r#type: c_int,
    ) -> *mut c_char = find(buffer, id, occ, len, CType::Given(r#type));

    /// CBfind of a string.
    fn Bfinds(buffer: *const UBFH, id: BFLDID, occ: BFLDOCC) -> *mut c_char =
        find(buffer, id, occ, null_mut(), CType::STRING);

    /// Gives 1 if the occurrence is there, and otherwise 0, also on an error.
    fn Bpres(buffer: *const UBFH, id: BFLDID, occ: BFLDOCC) -> c_int =
        (0..Boccur(buffer, id)).contains(&occ).into();

    /// Gives the number of a field's occurrences.
    fn Boccur(buffer: *const UBFH, id: BFLDID) -> BFLDOCC =
        in_memory(-1, || Ok(view(buffer)?.occurrences(field(id)?) as BFLDOCC));

    /// Gives an occurrence's length, which for a string counts the NUL.
    fn Blen(buffer: *const UBFH, id: BFLDID, occ: BFLDOCC) -> BFLDLEN =
        reading((buffer, id, occ), -1, |found| Ok(found.bytes().len() as BFLDLEN));
}

/// Moves `*id` and `*occ` to the next occurrence, copies it as Bget does, and gives 1; or gives 0
/// at the end. Start with BFIRSTFLDID in `*id`. Those two are all the state that a walk has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Bnext(
    buffer: *const UBFH,
    id: *mut BFLDID,
    occ: *mut BFLDOCC,
    value: *mut c_char,
    len: *mut BFLDLEN,
) -> c_int {
    // SAFETY: by the contract in `arguments`. At the start `*occ` may be unset, and is not read.
    in_memory(-1, move || unsafe {
        let buffer = view(buffer)?;
        not_null(occ, "occ")?;
        not_null(id, "id")?;
        let previous = match id.read() {
            BFIRSTFLDID => None,
            id => Some((field(id)?, unsigned(occ.read(), "*occ")?)),
        };
        let Some((next, occurrence, found)) = buffer.after(previous)? else {
            return Ok(0);
        };
        copy_bytes_out(next.field_type(), found, value, len)?;
        id.write(next.code() as BFLDID);
        occ.write(occurrence as BFLDOCC);
        Ok(1)
    })
}
