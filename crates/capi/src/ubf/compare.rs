//! Comparing buffers, and looking for a value.

use std::ffi::{c_char, c_int};

use atmiq_proto::{
    format::{
        expression::Patterns,
        ubf::{ErrorKind, FieldType},
    },
    model::Rules,
};

use super::{
    arguments::{CType, field, not_null, view},
    constants::*,
    errors::export,
};

exports! {
    /// Gives the first occurrence that equals `value`, which is passed as to Badd. For a string
    /// field, a `len` other than 0 makes `value` a regular expression that must match the whole
    /// occurrence.
    fn Bfindocc(buffer: *const UBFH, id: BFLDID, value: *const c_char, len: BFLDLEN) -> BFLDOCC =
        find_occurrence(buffer, id, value, len, &Rules::ENDUROX);
}

pub(super) unsafe fn find_occurrence(
    buffer: *const UBFH,
    id: BFLDID,
    value: *const c_char,
    len: BFLDLEN,
    rules: &Rules,
) -> BFLDOCC {
    export(-1, || {
        let id = field(id)?;
        let address = match id.field_type() {
            FieldType::Ptr if rules.findocc_takes_pointer => (&raw const value).cast(),
            _ => value,
        };
        // SAFETY: the caller's contract is this function's.
        let (buffer, wanted) = unsafe { (view(buffer)?, CType::Own.read(id, address, len)?) };
        // A word matches only itself, so it needs no compiling.
        let is_word = || wanted.text().iter().all(u8::is_ascii_alphanumeric);
        let found = if id.field_type() == FieldType::String && len != 0 && !is_word() {
            let pattern = Patterns::posix().whole(&wanted.text()).map_err(|bad| {
                ErrorKind::Syntax.because(format!("bad regular expression: {}", bad.cause))
            })?;
            buffer.find(id, |value| Ok(pattern.matches(&value.text())))
        } else {
            buffer.find(id, |value| {
                Ok(value.compare(&wanted, rules.double_tolerance)?.is_eq())
            })
        };
        super::note_arithmetic();
        Ok(found? as BFLDOCC)
    })
}

exports! {
    /// Gives -1, 0 or 1, by the first id or value that differs; -2 on an error.
    fn Bcmp(first: *const UBFH, second: *const UBFH) -> c_int =
        compare([first, second], &Rules::ENDUROX);
}

pub(super) unsafe fn compare([first, second]: [*const UBFH; 2], rules: &Rules) -> c_int {
    export(-2, || {
        if rules.null_comparand_is_invalid {
            not_null(first, "the first buffer")?;
            not_null(second, "the second buffer")?;
        }
        // SAFETY: the caller's contract is this function's.
        let (first, second) = unsafe { (view(first)?, view(second)?) };
        let order = first.compare(second, rules.double_tolerance)?;
        super::note_arithmetic();
        Ok(order as c_int)
    })
}
