//! Adding, changing and deleting one field.

use std::ffi::{c_char, c_int};

use atmiq_proto::format::ubf::{FieldId, FieldType, Header, Result, UbfMut};

use super::{
    arguments::{CType, edit, edit_with, field, header, scalar, unsigned},
    constants::*,
    errors::in_memory,
};

const APPEND: BFLDOCC = -1;

#[inline(always)]
fn put(mut buffer: UbfMut, id: FieldId, occ: BFLDOCC, bytes: &[u8]) -> Result<c_int> {
    let occurrence = match occ {
        APPEND => None,
        _ => Some(unsigned(occ, "occ")?),
    };
    buffer.put(id, occurrence, bytes).map(|()| 0)
}

/// Whether any of these bytes lie in the buffer, as those of a value from Bfind do.
#[inline(always)]
fn overlaps(buffer: *const UBFH, header: Header, bytes: &[u8]) -> bool {
    let start = bytes.as_ptr().addr();
    start < buffer.addr() + header.capacity && buffer.addr() < start + bytes.len()
}

#[inline(never)]
unsafe fn change(
    buffer: *mut UBFH,
    id: BFLDID,
    occ: BFLDOCC,
    value: *const c_char,
    len: BFLDLEN,
    c_type: CType,
) -> c_int {
    if value.is_null() && occ != APPEND {
        // SAFETY: the caller's contract is this function's.
        return unsafe { Bdel(buffer, id, occ) };
    }
    // SAFETY: as above. A value that lies in the buffer is copied before the buffer is borrowed.
    in_memory(-1, || unsafe {
        let id = field(id)?;
        let (mut value, header) = (c_type.read(id, value, len)?, header(buffer)?);
        if overlaps(buffer, header, value.bytes()) {
            value = value.into_owned();
        }
        put(edit_with(header, buffer)?, id, occ, value.bytes())
    })
}

/// [`change`] with a short way for the usual value, which is neither converted nor copied first.
#[inline(never)]
unsafe fn change_own(
    buffer: *mut UBFH,
    code: BFLDID,
    occ: BFLDOCC,
    value: *const c_char,
    len: BFLDLEN,
) -> c_int {
    // SAFETY: the caller's contract is this function's. The value does not lie in the buffer.
    in_memory(-1, move || unsafe {
        let id = field(code)?;
        if !value.is_null() && id.field_type() != FieldType::Ubf {
            let (bytes, header) = (scalar(id.field_type(), value, len)?, header(buffer)?);
            if !overlaps(buffer, header, bytes) {
                return put(edit_with(header, buffer)?, id, occ, bytes);
            }
        }
        Ok(change(buffer, code, occ, value, len, CType::Own))
    })
}

exports! {
    /// Adds an occurrence. `value` points to a value of the field's type: for a ptr field to the
    /// pointer, for a ubf field to the buffer. `len` counts only for carray.
    fn Badd(buffer: *mut UBFH, id: BFLDID, value: *const c_char, len: BFLDLEN) -> c_int =
        change_own(buffer, id, APPEND, value, len);

    /// Sets an occurrence, and adds any missing before it as zero or empty. An `occ` of -1 adds
    /// one; a NULL `value` deletes.
    fn Bchg(
        buffer: *mut UBFH, id: BFLDID, occ: BFLDOCC, value: *const c_char, len: BFLDLEN,
    ) -> c_int = change_own(buffer, id, occ, value, len);

    /// Fadd32: as Badd, but for a ptr field `value` is the pointer itself.
    fn ndrx_Fadd(buffer: *mut UBFH, id: BFLDID, value: *const c_char, len: BFLDLEN) -> c_int =
        ndrx_Fchg(buffer, id, APPEND, value, len);
}

/// Fchg32: as Bchg, but for a ptr field `value` is the pointer itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndrx_Fchg(
    buffer: *mut UBFH,
    id: BFLDID,
    occ: BFLDOCC,
    value: *const c_char,
    len: BFLDLEN,
) -> c_int {
    let is_ptr = FieldId::from_code(id.into()).is_ok_and(|id| id.field_type() == FieldType::Ptr);
    let deletes = value.is_null() && occ != APPEND;
    let address = match is_ptr && !deletes {
        true => (&raw const value).cast(),
        false => value,
    };
    // SAFETY: by the contract in `arguments`.
    unsafe { Bchg(buffer, id, occ, address, len) }
}

exports! {
    /// Badd, from a value of the given BFLD_* type.
    fn CBadd(
        buffer: *mut UBFH, id: BFLDID, value: *const c_char, len: BFLDLEN, r#type: c_int,
    ) -> c_int = CBchg(buffer, id, APPEND, value, len, r#type);

    /// Bchg, from a value of the given BFLD_* type.
    fn CBchg(
        buffer: *mut UBFH, id: BFLDID, occ: BFLDOCC, value: *const c_char, len: BFLDLEN,
        r#type: c_int,
    ) -> c_int = change(buffer, id, occ, value, len, CType::Given(r#type));

    /// Badd, from a string.
    fn Badds(buffer: *mut UBFH, id: BFLDID, value: *const c_char) -> c_int =
        CBchg(buffer, id, APPEND, value, 0, BFLD_STRING);

    /// Bchg, from a string.
    fn Bchgs(buffer: *mut UBFH, id: BFLDID, occ: BFLDOCC, value: *const c_char) -> c_int =
        CBchg(buffer, id, occ, value, 0, BFLD_STRING);

    /// Deletes an occurrence. Later ones move down.
    fn Bdel(buffer: *mut UBFH, id: BFLDID, occ: BFLDOCC) -> c_int =
        in_memory(-1, || edit(buffer)?.remove(field(id)?, unsigned(occ, "occ")?).map(|()| 0));

    /// Deletes every occurrence of a field. BNOTPRES if there is none.
    fn Bdelall(buffer: *mut UBFH, id: BFLDID) -> c_int =
        in_memory(-1, || edit(buffer)?.remove_all(field(id)?).map(|()| 0));
}
