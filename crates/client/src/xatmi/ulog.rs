//! The application's own logs: the ULOG, and that of `tplog`.

use std::{
    env,
    ffi::{CStr, OsString},
    fs::OpenOptions,
    io::{self, Write},
    path::{Path, PathBuf},
};

use atmiq_proto::model::{Error, Timestamp};

use crate::session::program_name;

/// The local time now in each of `strftime`'s formats, and its hundredths of a second.
#[allow(unsafe_code, reason = "it must be the C library's idea of local time")]
fn local_time(formats: [&CStr; 2]) -> ([String; 2], i64) {
    let now = Timestamp::now();
    // SAFETY: all zeroes is a valid `tm`, `text` has that length, and each pointer outlives its call.
    let texts = formats.map(|format| unsafe {
        let (mut local, mut text) = (std::mem::zeroed(), [0u8; 32]);
        libc::localtime_r(&now.unix_seconds(), &mut local);
        let (start, room) = (text.as_mut_ptr().cast(), text.len());
        let len = libc::strftime(start, room, format.as_ptr(), &local);
        String::from_utf8_lossy(&text[..len]).into()
    });
    (texts, now.unix_micros() / 10_000 % 100)
}

/// The date as `YYYYMMDD`, and one entry: `pid:YYYYMMDD:HHMMSScc:program:text`.
fn entry(text: &[u8]) -> (String, Vec<u8>) {
    let ([date, time], centiseconds) = local_time([c"%Y%m%d", c"%H%M%S"]);
    let (pid, program) = (std::process::id(), program_name());
    let tag = format!("{pid:05}:{date}:{time}{centiseconds:02}:{program:<12.12}:");
    (date, tagged(tag, text))
}

/// The date as `MMDDYY`, and one entry: `HHMMSS.host!program.pid.thread.0: text`.
fn tuxedo_entry(text: &[u8]) -> (String, Vec<u8>) {
    let ([date, time], _) = local_time([c"%m%d%y", c"%H%M%S"]);
    let system = nix::sys::utsname::uname();
    let host = (system.as_ref()).map_or("?".into(), |system| system.nodename().to_string_lossy());
    let (program, pid, thread) = (program_name(), std::process::id(), nix::unistd::gettid());
    let tag = format!("{time}.{host}!{program}.{pid}.{thread}.0: ");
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

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

pub fn userlog(text: &[u8]) -> Result<(), Error> {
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
pub fn report(text: &str) {
    let _ = io::stderr().write_all(&entry(text.as_bytes()).1);
    if variable("NDRX_ULOG").or(variable("ULOGPFX")).is_some() {
        let _ = userlog(text.as_bytes());
    }
}

/// For `tplog`.
pub fn trace(level: i32, message: &[u8]) -> Result<(), Error> {
    let (_, line) = entry(&[format!("{level}:").as_bytes(), message].concat());
    match variable("ATMIQ_TPLOG") {
        Some(path) => append(path.as_ref(), &line)?,
        None => drop(io::stderr().write_all(&line)),
    }
    Ok(())
}
