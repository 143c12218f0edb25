//! The calls whose FML32 forms differ in Tuxedo. <fml32.h> picks these if ATMIQ_TUXEDO is defined.

use std::ffi::{c_char, c_int};

use atmiq_proto::model::Rules;
use libc::FILE;

use super::{compare, constants::*, expressions, memory, names, text, whole};

const RULES: &Rules = &Rules::TUXEDO;

exports! {
    /// Binit, for which too few bytes are FNOSPACE.
    fn atmiq_tuxedo_Finit(buffer: *mut UBFH, len: BFLDLEN) -> c_int =
        memory::init(buffer, len, RULES);

    /// Bfindocc, but for a ptr field `value` is the pointer itself. Doubles must be exactly equal.
    fn atmiq_tuxedo_Ffindocc(
        buffer: *const UBFH, id: BFLDID, value: *const c_char, len: BFLDLEN,
    ) -> BFLDOCC = compare::find_occurrence(buffer, id, value, len, RULES);

    /// Bcmp, for which doubles must be exactly equal.
    fn atmiq_tuxedo_Fcmp(first: *const UBFH, second: *const UBFH) -> c_int =
        compare::compare([first, second], RULES);

    /// Bdelete, which succeeds even if it removes nothing.
    fn atmiq_tuxedo_Fdelete(buffer: *mut UBFH, ids: *const BFLDID) -> c_int =
        whole::delete(buffer, ids, RULES);

    /// Bproj, which needs a list.
    fn atmiq_tuxedo_Fproj(buffer: *mut UBFH, ids: *const BFLDID) -> c_int =
        whole::project(buffer, buffer, ids, RULES);

    /// Bprojcpy, which needs a list.
    fn atmiq_tuxedo_Fprojcpy(dst: *mut UBFH, src: *const UBFH, ids: *const BFLDID) -> c_int =
        whole::project(dst, src, ids, RULES);

    /// Bprint, which ends each buffer, nested ones too, with a blank line.
    fn atmiq_tuxedo_Fprint(buffer: *const UBFH) -> c_int =
        text::print(buffer, text::standard::stdout, RULES);

    /// The same, to a stream.
    fn atmiq_tuxedo_Ffprint(buffer: *const UBFH, stream: *mut FILE) -> c_int =
        text::print(buffer, stream, RULES);

    /// Bextread, which stops at the blank line that ends a buffer. FEUNIX if the stream has ended.
    fn atmiq_tuxedo_Fextread(buffer: *mut UBFH, stream: *mut FILE) -> c_int =
        text::read_text(buffer, stream, RULES);

    /// Bboolco, for an expression that Fboolev32 evaluates by Tuxedo's rules.
    fn atmiq_tuxedo_Fboolco(expression: *const c_char) -> *mut c_char =
        expressions::compile(expression, RULES);

    /// Btype, which says "fml32" and "view32".
    fn atmiq_tuxedo_Ftype(id: BFLDID) -> *mut c_char = names::type_name(id, RULES);
}
