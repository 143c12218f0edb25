//! The application's own logs.

use std::{
    env,
    ffi::{OsString, c_char, c_int, c_void},
    fs::OpenOptions,
    io::{self, Write},
    path::{Path, PathBuf},
};

use atmiq_client::program_name;
use atmiq_proto::{
    format::hex_dump,
    model::{Error, Timestamp},
};

use super::{errors::export_for_reports, levels::log_info};
use crate::pointer::{self, invalid};

/// The local time, and its hundredths of a second.
fn local_time() -> (libc::tm, i64) {
    let now = Timestamp::now();
    // SAFETY: all zeroes is a valid `tm`, and both pointers outlive the call.
    let local = unsafe {
        let mut local = std::mem::zeroed();
        libc::localtime_r(&now.unix_seconds(), &mut local);
        local
    };
    (local, now.unix_micros() / 10_000 % 100)
}

fn time_of_day(local: &libc::tm) -> String {
    format!("{:02}{:02}{:02}", local.tm_hour, local.tm_min, local.tm_sec)
}

/// The date as `YYYYMMDD`, and one entry: `pid:YYYYMMDD:HHMMSScc:program:text`.
fn entry(text: &[u8]) -> (String, Vec<u8>) {
    let (local, centiseconds) = local_time();
    let (year, month) = (local.tm_year + 1900, local.tm_mon + 1);
    let date = format!("{year:04}{month:02}{:02}", local.tm_mday);
    let (time, pid, program) = (time_of_day(&local), std::process::id(), program_name());
    let tag = format!("{pid:05}:{date}:{time}{centiseconds:02}:{program:<12.12}:");
    (date, tagged(tag, text))
}

/// The date as `MMDDYY`, and one entry: `HHMMSS.host!program.pid.thread.0: text`.
fn tuxedo_entry(text: &[u8]) -> (String, Vec<u8>) {
    let (local, _) = local_time();
    let (year, month) = (local.tm_year % 100, local.tm_mon + 1);
    let date = format!("{month:02}{:02}{year:02}", local.tm_mday);
    let system = nix::sys::utsname::uname();
    let host = system
        .as_ref()
        .map_or("?".into(), |system| system.nodename().to_string_lossy());
    let (time, pid, program) = (time_of_day(&local), std::process::id(), program_name());
    let tag = format!(
        "{time}.{host}!{program}.{pid}.{}.0: ",
        nix::unistd::gettid()
    );
    (date, tagged(tag, text))
}

fn tagged(tag: String, text: &[u8]) -> Vec<u8> {
    let mut line = tag.into_bytes();
    // Further lines are indented, so that no text can pass for another entry.
    for &byte in text.trim_ascii_end() {
        match byte {
            b'\n' => line.extend(b"\n\t"),
            _ if byte.is_ascii_control() && byte != b'\t' => line.extend(byte.escape_ascii()),
            _ => line.push(byte),
        }
    }
    line.push(b'\n');
    line
}

/// One write, so that entries from several processes do not mix.
fn append(path: &Path, line: &[u8]) -> Result<(), Error> {
    let file = OpenOptions::new().append(true).create(true).open(path);
    file.and_then(|mut file| file.write_all(line))
        .map_err(|cause| {
            let _ = io::stderr().write_all(line);
            Error::os(&format!("write {}", path.display()), cause)
        })
}

/// The Rust half of `userlog`, whose formatting is in the C shim.
#[unsafe(no_mangle)]
unsafe extern "C" fn atmiq_private_userlog(text: *const c_char) -> c_int {
    export_for_reports(-1, || {
        // SAFETY: the shim passes null or a terminated string.
        userlog(unsafe { pointer::bytes(text, "format") }?)?;
        Ok(0)
    })
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

pub(crate) fn userlog(text: &[u8]) -> Result<(), Error> {
    let folder = variable("NDRX_ULOG");
    if let Some(mut path) = variable("ULOGPFX").filter(|_| folder.is_none()) {
        let (date, line) = tuxedo_entry(text);
        path.push(format!(".{date}"));
        return append(path.as_ref(), &line);
    }
    let (date, line) = entry(text);
    let folder = PathBuf::from(folder.unwrap_or_default());
    append(&folder.join(format!("ULOG.{date}")), &line)
}

/// For what no caller will print: to standard error, and to the ULOG if one is set up.
pub(crate) fn report(text: &str) {
    let _ = io::stderr().write_all(&entry(text.as_bytes()).1);
    if variable("NDRX_ULOG").or(variable("ULOGPFX")).is_some() {
        let _ = userlog(text.as_bytes());
    }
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

fn trace(level: c_int, message: &[u8]) -> Result<(), Error> {
    let (_, line) = entry(&[format!("{level}:").as_bytes(), message].concat());
    match variable("ATMIQ_TPLOG") {
        Some(path) => append(path.as_ref(), &line)?,
        None => drop(io::stderr().write_all(&line)),
    }
    Ok(())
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
