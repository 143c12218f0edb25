//! Tuxedo's second error code. atmiq gives its details in words, through `tpstrerror`.
#![allow(dead_code, reason = "C programs use the constants")]

use crate::xatmi::{
    errors::{_exget_tperrno_addr, tpstrerror},
    prelude::*,
};

/// What a program may compare tperrordetail with.
pub const TPED_SVCTIMEOUT: c_int = 1;
pub const TPED_TERM: c_int = 2;
pub const TPED_NOUNSOLHANDLER: c_int = 3;
pub const TPED_NOCLIENT: c_int = 4;
pub const TPED_DOMAINUNREACHABLE: c_int = 5;
pub const TPED_CLIENTDISCONNECTED: c_int = 6;
pub const TPED_PERM: c_int = 7;
pub const TPED_INVALID_CERTIFICATE: c_int = 8;
pub const TPED_INVALID_SIGNATURE: c_int = 9;
pub const TPED_DECRYPTION_FAILURE: c_int = 10;
pub const TPED_INVALIDCONTEXT: c_int = 11;
pub const TPED_INVALID_XA_TRANSACTION: c_int = 12;

exports! {
    /// Gives 0, which says that the last error has no further code.
    fn tperrordetail(flags: c_long) -> c_int =
        status(|| Ok(pointer::check_flags(flags, TPNOFLAGS)?));

    /// Gives tpstrerror(tperrno), which names the cause, whatever `detail` is.
    fn tpstrerrordetail(detail: c_int, flags: c_long) -> *mut c_char = {
        let _ = detail;
        export(null_mut(), || {
            pointer::check_flags(flags, TPNOFLAGS)?;
            // SAFETY: the address is of this thread's own variable.
            Ok(tpstrerror(*_exget_tperrno_addr()))
        })
    };
}
