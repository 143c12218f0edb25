//! Adding, changing and deleting one field.

use std::ffi::{c_char, c_int};

use atmiq_proto::format::ubf::{FieldId, FieldType};

use super::{
    arguments::{CType, edit, field, overlaps, unsigned},
    constants::*,
    errors::status,
};

const APPEND: BFLDOCC = -1;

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
    status(|| unsafe {
        let id = field(id)?;
        let mut value = c_type.read(id, value, len)?;
        if overlaps(buffer, value.bytes().as_ptr(), value.bytes().len())? {
            value = value.into_owned();
        }
        match occ {
            APPEND => edit(buffer)?.add(id, &value),
            _ => edit(buffer)?.set(id, unsigned(occ, "occ")?, &value),
        }
    })
}

exports! {
    /// Adds an occurrence. `value` points to a value of the field's type: for a ptr field to the
    /// pointer, for a ubf field to the buffer. `len` counts only for carray.
    fn Badd(buffer: *mut UBFH, id: BFLDID, value: *const c_char, len: BFLDLEN) -> c_int =
        change(buffer, id, APPEND, value, len, CType::Own);

    /// Sets an occurrence, and adds any missing before it as zero or empty. An `occ` of -1 adds
    /// one; a NULL `value` deletes.
    fn Bchg(
        buffer: *mut UBFH, id: BFLDID, occ: BFLDOCC, value: *const c_char, len: BFLDLEN,
    ) -> c_int = change(buffer, id, occ, value, len, CType::Own);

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
    ) -> c_int = change(buffer, id, APPEND, value, len, CType::Given(r#type));

    /// Bchg, from a value of the given BFLD_* type.
    fn CBchg(
        buffer: *mut UBFH, id: BFLDID, occ: BFLDOCC, value: *const c_char, len: BFLDLEN,
        r#type: c_int,
    ) -> c_int = change(buffer, id, occ, value, len, CType::Given(r#type));

    /// Badd, from a string.
    fn Badds(buffer: *mut UBFH, id: BFLDID, value: *const c_char) -> c_int =
        change(buffer, id, APPEND, value, 0, CType::STRING);

    /// Bchg, from a string.
    fn Bchgs(buffer: *mut UBFH, id: BFLDID, occ: BFLDOCC, value: *const c_char) -> c_int =
        change(buffer, id, occ, value, 0, CType::STRING);

    /// Deletes an occurrence. Later ones move down.
    fn Bdel(buffer: *mut UBFH, id: BFLDID, occ: BFLDOCC) -> c_int =
        status(|| edit(buffer)?.remove(field(id)?, unsigned(occ, "occ")?));

    /// Deletes every occurrence of a field. BNOTPRES if there is none.
    fn Bdelall(buffer: *mut UBFH, id: BFLDID) -> c_int =
        status(|| edit(buffer)?.remove_all(field(id)?));
}
