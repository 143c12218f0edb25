//! Buffers and values between C's pointers and the safe types.
//!
//! To the contract in `pointer` this adds: a UBF buffer has as many bytes as its header says, and
//! a value, or the room for one, is as large as its type or its given length.

use std::{
    ffi::{CStr, c_char, c_int},
    slice,
};

use atmiq_proto::format::ubf::{
    ErrorKind, FieldId, FieldType, HEADER_LEN, Header, MAGIC, Result, Ubf, UbfMut, Value,
};

use super::constants::*;

#[inline(always)]
pub(super) fn unsigned(number: c_int, argument: &str) -> Result<usize> {
    usize::try_from(number)
        .map_err(|_| ErrorKind::InvalidArgument.rarely(move || format!("{argument} is {number}")))
}

#[inline(always)]
pub(super) fn not_null<T>(pointer: *const T, argument: &str) -> Result<()> {
    match pointer.is_null() {
        true => Err(ErrorKind::InvalidArgument.rarely(move || format!("{argument} is NULL"))),
        false => Ok(()),
    }
}

/// The id of a field that a buffer can hold.
#[inline(always)]
pub(super) fn field(id: BFLDID) -> Result<FieldId> {
    // Tuxedo's <fml.h> negates an id that has the 16-bit form, which would name another field.
    if (-0xffff..=-0x2000).contains(&id) {
        return Err(ErrorKind::BadField.rarely(move || {
            format!(
                "{} is a 16-bit id; make the header again with mkfldhdr",
                -id
            )
        }));
    }
    let id = FieldId::from_code(id.into())?;
    id.field_type().supported().map(|_| id)
}

#[inline(always)]
pub(super) unsafe fn header(buffer: *const UBFH) -> Result<Header> {
    if buffer.is_null() {
        return Err(ErrorKind::NotFielded.rarely(|| "the buffer is NULL".into()));
    }
    let start = buffer.cast::<u8>();
    // SAFETY: this stops at the first byte that differs, so even a short string is safe to ask.
    let has_magic = (0..MAGIC.len()).all(|at| unsafe { start.add(at).read() } == MAGIC[at]);
    // SAFETY: what has the magic is a buffer, and has a header.
    Header::read(unsafe { slice::from_raw_parts(start, if has_magic { HEADER_LEN } else { 0 }) })
}

#[inline(always)]
pub(crate) unsafe fn view<'a>(buffer: *const UBFH) -> Result<Ubf<'a>> {
    // SAFETY: by the contract above.
    let header = unsafe { header(buffer) }?;
    // SAFETY: as above.
    Ubf::open_with(header, unsafe {
        slice::from_raw_parts(buffer.cast(), header.used)
    })
}

/// Nothing that borrows from the buffer may be in use.
#[inline(always)]
pub(super) unsafe fn edit<'a>(buffer: *mut UBFH) -> Result<UbfMut<'a>> {
    // SAFETY: by the contract above.
    unsafe { edit_with(header(buffer)?, buffer) }
}

#[inline(always)]
pub(super) unsafe fn edit_with<'a>(header: Header, buffer: *mut UBFH) -> Result<UbfMut<'a>> {
    // SAFETY: by the contract above.
    UbfMut::open_with(header, unsafe {
        slice::from_raw_parts_mut(buffer.cast(), header.capacity)
    })
}

/// The bytes of a value that is not a buffer.
#[inline(always)]
pub(super) unsafe fn scalar<'a>(
    given: FieldType,
    value: *const c_char,
    len: BFLDLEN,
) -> Result<&'a [u8]> {
    let len = match given.fixed_len() {
        Some(len) => len,
        // SAFETY: by the contract above.
        None if given == FieldType::String => unsafe { CStr::from_ptr(value) }.count_bytes() + 1,
        None => unsigned(len, "len")?,
    };
    // SAFETY: as above.
    Ok(unsafe { slice::from_raw_parts(value.cast(), len) })
}

/// The type in which the caller holds a value.
#[derive(Clone, Copy)]
pub(super) enum CType {
    /// The field's own.
    Own,
    /// A BFLD_* constant.
    Given(c_int),
}

impl CType {
    pub const STRING: Self = Self::Given(BFLD_STRING);

    #[inline(always)]
    fn field_type(self, own: FieldType) -> Result<FieldType> {
        match self {
            Self::Own => Ok(own),
            Self::Given(code) => FieldType::from_code(code.into())?.supported(),
        }
    }

    /// Reads the caller's value, and converts it for the field.
    pub unsafe fn read<'a>(
        self,
        id: FieldId,
        value: *const c_char,
        len: BFLDLEN,
    ) -> Result<Value<'a>> {
        not_null(value, "value")?;
        if let Self::Given(BFLD_INT) = self {
            // SAFETY: by the contract above.
            let number = unsafe { value.cast::<c_int>().read_unaligned() };
            return Value::long(number.into()).convert(id.field_type());
        }
        let given = self.field_type(id.field_type())?;
        // SAFETY: by the contract above.
        let value = unsafe {
            match given {
                FieldType::Ubf => Value::nested(view(value.cast())?),
                _ => Value::stored(given, scalar(given, value, len)?)?,
            }
        };
        value.convert(id.field_type())
    }

    /// Converts a field's value for the caller.
    #[inline(always)]
    pub fn present(self, value: Value) -> Result<Value> {
        if let Self::Given(BFLD_INT) = self {
            let number = value.convert(FieldType::Long)?.integer() as c_int;
            return Ok(Value::int(number));
        }
        let wanted = self.field_type(value.field_type())?;
        value.convert(wanted)
    }
}

/// Copies a value to `out`, which has room for `*len` bytes, and sets `*len` to the value's
/// length. Either may be null. With no `len`, a buffer at `out` that takes a nested one keeps its size.
#[inline(always)]
pub(super) unsafe fn copy_out(value: &Value, out: *mut c_char, len: *mut BFLDLEN) -> Result<()> {
    // SAFETY: the caller's contract is this function's.
    unsafe { copy_bytes_out(value.field_type(), value.bytes(), out, len) }
}

#[inline(always)]
pub(super) unsafe fn copy_bytes_out(
    field_type: FieldType,
    bytes: &[u8],
    out: *mut c_char,
    len: *mut BFLDLEN,
) -> Result<()> {
    let (start, needed) = (bytes.as_ptr(), bytes.len());
    if !out.is_null() {
        let is_buffer = field_type == FieldType::Ubf;
        // SAFETY: by the contract in `pointer`. The room for a buffer is at least a header.
        let (room, source) = match unsafe { (len.as_ref(), is_buffer) } {
            (Some(&room), _) => (unsigned(room, "*len")?, "*len"),
            // SAFETY: as above.
            (None, true) if let Ok(target) = unsafe { header(out.cast()) } => {
                (target.capacity, "the target's size")
            }
            (None, _) => (needed, ""),
        };
        if room < needed {
            return Err(ErrorKind::NoSpace
                .rarely(move || format!("the value has {needed} bytes, and {source} is {room}")));
        }
        // SAFETY: `out` has `room` bytes. The value is not used after the copy, which may overlap.
        unsafe {
            out.cast::<u8>().copy_from(start, needed);
            if is_buffer {
                resize(slice::from_raw_parts_mut(out.cast(), room))?;
            }
        }
    }
    // SAFETY: the caller's contract is this function's.
    unsafe { report(len, needed) };
    Ok(())
}

/// Has the buffer in `memory` take all of it.
#[inline(never)]
pub(super) fn resize(memory: &mut [u8]) -> Result<()> {
    UbfMut::open(memory).map(drop)
}

/// Sets an optional output. Every length and count in a buffer fits an `int`.
#[inline(always)]
pub(super) unsafe fn report(output: *mut c_int, number: usize) {
    // SAFETY: by the contract in `pointer`.
    if let Some(output) = unsafe { output.as_mut() } {
        *output = number as c_int;
    }
}
