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
use crate::pointer::invalid;

pub(super) fn unsigned(number: c_int, argument: &str) -> Result<usize> {
    Ok(usize::try_from(number).map_err(|_| invalid(format!("{argument} is {number}")))?)
}

pub(super) fn not_null<T>(pointer: *const T, argument: &str) -> Result<()> {
    match pointer.is_null() {
        true => Err(invalid(format!("{argument} is NULL")).into()),
        false => Ok(()),
    }
}

/// The id of a field that a buffer can hold.
pub(super) fn field(id: BFLDID) -> Result<FieldId> {
    // Tuxedo's <fml.h> negates an id that has the 16-bit form, which would name another field.
    if (-0xffff..=-0x2000).contains(&id) {
        let problem = format!(
            "{} is a 16-bit id; make the header again with mkfldhdr",
            -id
        );
        return Err(ErrorKind::BadField.because(problem));
    }
    let id = FieldId::from_code(id.into())?;
    id.field_type().supported().map(|_| id)
}

pub(super) unsafe fn header(buffer: *const UBFH) -> Result<Header> {
    if buffer.is_null() {
        return Err(ErrorKind::NotFielded.because("the buffer is NULL"));
    }
    let start = buffer.cast::<u8>();
    // SAFETY: this stops at the first byte that differs, so even a short string is safe to ask.
    let has_magic = (0..MAGIC.len()).all(|at| unsafe { start.add(at).read() } == MAGIC[at]);
    // SAFETY: what has the magic is a buffer, and has a header.
    Header::read(unsafe { slice::from_raw_parts(start, if has_magic { HEADER_LEN } else { 0 }) })
}

pub(super) unsafe fn view<'a>(buffer: *const UBFH) -> Result<Ubf<'a>> {
    // SAFETY: by the contract above.
    Ubf::open(unsafe { slice::from_raw_parts(buffer.cast(), header(buffer)?.used) })
}

/// Nothing that borrows from the buffer may be in use.
pub(super) unsafe fn edit<'a>(buffer: *mut UBFH) -> Result<UbfMut<'a>> {
    // SAFETY: by the contract above.
    UbfMut::open(unsafe { slice::from_raw_parts_mut(buffer.cast(), header(buffer)?.capacity) })
}

/// Whether any of these bytes lie in the buffer, as those of a value from Bfind do.
pub(super) unsafe fn overlaps(buffer: *const UBFH, start: *const u8, len: usize) -> Result<bool> {
    // SAFETY: the caller's contract is this function's.
    let end = buffer.addr() + unsafe { header(buffer) }?.capacity;
    Ok(start.addr() < end && buffer.addr() < start.addr() + len)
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
            match (given, given.fixed_len()) {
                (FieldType::Ubf, _) => Value::nested(view(value.cast())?),
                (FieldType::String, _) => {
                    Value::stored(given, CStr::from_ptr(value).to_bytes_with_nul())?
                }
                (_, fixed_len) => {
                    let len = fixed_len.map_or_else(|| unsigned(len, "len"), Ok)?;
                    Value::stored(given, slice::from_raw_parts(value.cast(), len))?
                }
            }
        };
        value.convert(id.field_type())
    }

    /// Converts a field's value for the caller.
    pub fn present(self, value: Value) -> Result<Value> {
        if let Self::Given(BFLD_INT) = self {
            let number = value.convert(FieldType::Long)?.integer() as c_int;
            return Ok(Value::carray(number.to_ne_bytes()));
        }
        let wanted = self.field_type(value.field_type())?;
        value.convert(wanted)
    }
}

/// Copies a value to `out`, which has room for `*len` bytes, and sets `*len` to the value's
/// length. Either may be null. With no `len`, a buffer at `out` that takes a nested one keeps its size.
pub(super) unsafe fn copy_out(value: &Value, out: *mut c_char, len: *mut BFLDLEN) -> Result<()> {
    let (start, needed) = (value.bytes().as_ptr(), value.bytes().len());
    if !out.is_null() {
        let is_buffer = value.field_type() == FieldType::Ubf;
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
            let problem = format!("the value has {needed} bytes, and {source} is {room}");
            return Err(ErrorKind::NoSpace.because(problem));
        }
        // SAFETY: `out` has `room` bytes. The value is not used after the copy, which may overlap.
        unsafe {
            out.cast::<u8>().copy_from(start, needed);
            if is_buffer {
                UbfMut::open(slice::from_raw_parts_mut(out.cast(), room))?;
            }
        }
    }
    // SAFETY: the caller's contract is this function's.
    unsafe { report(len, needed) };
    Ok(())
}

/// Sets an optional output. Every length and count in a buffer fits an `int`.
pub(super) unsafe fn report(output: *mut c_int, number: usize) {
    // SAFETY: by the contract in `pointer`.
    if let Some(output) = unsafe { output.as_mut() } {
        *output = number as c_int;
    }
}
