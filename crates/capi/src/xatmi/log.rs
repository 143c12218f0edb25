//! The application's own logs.

use std::{
    env,
    ffi::{c_char, c_int, c_void},
};

use atmiq_client::xatmi::ulog::{trace, userlog};
use atmiq_proto::format::hex_dump;

use super::{errors::export_for_reports, levels::log_info};
use crate::pointer::{self, invalid};

/// The Rust half of `userlog`, whose formatting is in the C shim.
#[unsafe(no_mangle)]
unsafe extern "C" fn atmiq_private_userlog(text: *const c_char) -> c_int {
    export_for_reports(-1, || {
        // SAFETY: the shim passes null or a terminated string.
        userlog(unsafe { pointer::bytes(text, "format") }?)?;
        Ok(0)
    })
}

/// Whether `tplog` writes entries of this level. The C half asks before it formats one.
#[unsafe(no_mangle)]
extern "C" fn atmiq_private_is_logged(level: c_int) -> bool {
    // The level may be among the settings.
    export_for_reports((), || Ok(()));
    let threshold = env::var("ATMIQ_TPLOG_LEVEL")
        .ok()
        .and_then(|text| text.trim().parse().ok());
    level <= threshold.unwrap_or(log_info)
}

/// Logs `message` if `level` is at most ATMIQ_TPLOG_LEVEL (default 4, log_info). It goes to the
/// file named by ATMIQ_TPLOG, or to standard error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tplog(level: c_int, message: *const c_char) {
    export_for_reports((), || {
        // SAFETY: by the contract in `pointer`.
        let message = unsafe { pointer::bytes(message, "message") }?;
        if atmiq_private_is_logged(level) {
            trace(level, message)?;
        }
        Ok(())
    });
}

/// Logs `comment` as tplog does, and under it `len` bytes in hexadecimal and as text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tplogdump(
    level: c_int,
    comment: *const c_char,
    data: *const c_void,
    len: c_int,
) {
    export_for_reports((), || {
        if !atmiq_private_is_logged(level) {
            return Ok(());
        }
        // SAFETY: by the contract in `pointer`.
        let comment = unsafe { pointer::bytes(comment, "comment") }?;
        let bytes = match usize::try_from(len) {
            Err(_) => return Err(invalid(format!("len is {len}")).into()),
            Ok(0) => &[][..],
            Ok(_) if data.is_null() => return Err(invalid("data is NULL").into()),
            // SAFETY: the caller says that `data` has `len` bytes.
            Ok(len) => unsafe { std::slice::from_raw_parts(data.cast(), len) },
        };
        Ok(trace(
            level,
            &[comment, b"\n", hex_dump(bytes).as_bytes()].concat(),
        )?)
    });
}
