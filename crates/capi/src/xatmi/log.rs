//! The application's own logs.

use std::env;

use atmiq_client::xatmi::ulog::{trace, userlog};
use atmiq_proto::format::hex_dump;

use super::{errors::export_for_reports, levels::log_info, prelude::*};

exports! {
    /// The Rust half of `userlog`, whose formatting is in the C shim.
    fn atmiq_private_userlog(text: *const c_char) -> c_int = export_for_reports(-1, || {
        // SAFETY: the shim passes null or a terminated string.
        userlog(pointer::bytes(text, "format")?)?;
        Ok(0)
    });

    /// Whether `tplog` writes entries of this level. The C half asks before it formats one.
    fn atmiq_private_is_logged(level: c_int) -> bool = {
        // The level may be among the settings.
        export_for_reports((), || Ok(()));
        let threshold = env::var("ATMIQ_TPLOG_LEVEL").ok();
        let threshold = threshold.and_then(|text| text.trim().parse().ok());
        level <= threshold.unwrap_or(log_info)
    };

    /// Logs `message` if `level` is at most ATMIQ_TPLOG_LEVEL (default 4, log_info). It goes to the
    /// file named by ATMIQ_TPLOG, or to standard error.
    fn tplog(level: c_int, message: *const c_char) = export_for_reports((), || {
        let message = pointer::bytes(message, "message")?;
        if atmiq_private_is_logged(level) {
            trace(level, message)?;
        }
        Ok(())
    });

    /// Logs `comment` as tplog does, and under it `len` bytes in hexadecimal and as text.
    fn tplogdump(level: c_int, comment: *const c_char, data: *const c_void, len: c_int) =
        export_for_reports((), || {
            if !atmiq_private_is_logged(level) {
                return Ok(());
            }
            let comment = pointer::bytes(comment, "comment")?;
            let bytes = match usize::try_from(len) {
                Err(_) => return Err(invalid(format!("len is {len}")).into()),
                Ok(0) => &[][..],
                Ok(_) if data.is_null() => return Err(invalid("data is NULL").into()),
                // SAFETY: the caller says that `data` has `len` bytes.
                Ok(len) => std::slice::from_raw_parts(data.cast(), len),
            };
            let text = [comment, b"\n", hex_dump(bytes).as_bytes()].concat();
            Ok(trace(level, &text)?)
        });
}
