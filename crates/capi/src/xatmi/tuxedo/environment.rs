//! Tuxedo's calls on the environment, and its environment files.

use std::{
    env,
    ffi::OsStr,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::Path,
};

use atmiq_proto::format::text::{self, FileError};

use crate::xatmi::prelude::*;

fn split_assignment(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let equals = text.iter().position(|&byte| byte == b'=')?;
    (equals > 0 && !text.contains(&0)).then(|| (&text[..equals], &text[equals + 1..]))
}

unsafe fn set(name: &[u8], value: &[u8]) {
    // SAFETY: as with putenv, the program keeps its other threads off the environment.
    unsafe { env::set_var(OsStr::from_bytes(name), OsStr::from_bytes(value)) };
}

/// Replaces each `${NAME}`. A backslash makes a dollar sign or another backslash plain.
fn expand(mut value: &[u8]) -> Option<Vec<u8>> {
    let mut expanded = Vec::new();
    loop {
        value = match value {
            [] => return Some(expanded),
            [b'$', b'{', rest @ ..] => {
                let end = rest.iter().position(|&byte| byte == b'}')?;
                let found = env::var_os(OsStr::from_bytes(&rest[..end]));
                expanded.extend(found.unwrap_or_default().into_vec());
                &rest[end + 1..]
            }
            [b'\\', byte @ (b'$' | b'\\'), rest @ ..] | [byte, rest @ ..] => {
                expanded.push(*byte);
                rest
            }
        };
    }
}

unsafe fn read_file(path: &Path, label: &[u8]) -> Result<()> {
    let bytes = std::fs::read(path)
        .map_err(|cause| Error::os(&format!("read {}", path.display()), cause))?;
    let mut applies = true;
    for (number, line) in text::numbered_lines(&text::normalize(&bytes)) {
        let mistake = |problem| invalid(FileError::at(path, number, None, problem).to_string());
        match line.trim_ascii() {
            [b'[', section @ .., b']'] => applies = section.is_empty() || section == label,
            line @ [b'A'..=b'Z' | b'a'..=b'z' | b'_', ..] if applies => {
                let line = line.strip_prefix(b"set ").unwrap_or(line);
                let (name, value) = split_assignment(line.trim_ascii_start())
                    .ok_or_else(|| mistake("write NAME=value"))?;
                let value = expand(value).ok_or_else(|| mistake("a ${ has no }"))?;
                // SAFETY: the caller's contract is this function's.
                unsafe { set(name.trim_ascii_end(), &value) };
            }
            _ => {}
        }
    }
    Ok(())
}

exports! {
    /// getenv.
    fn tuxgetenv(name: *const c_char) -> *mut c_char = export(null_mut(), || {
        // SAFETY: by the contract in `pointer`, and not null once `bytes` has taken it.
        Ok(pointer::bytes(name, "name").map(|_| libc::getenv(name))?)
    });

    /// Sets a variable from a copy of "NAME=value". No other thread may be using the environment.
    fn tuxputenv(assignment: *const c_char) -> c_int = status(|| {
        let assignment = pointer::bytes(assignment, "assignment")?;
        let (name, value) =
            split_assignment(assignment).ok_or_else(|| invalid("write NAME=value"))?;
        set(name, value);
        Ok(())
    });

    /// Sets the variables of a file: those above the first [label], and those under `label`, which
    /// may be NULL. ${NAME} in a value is replaced. A line that starts with no letter or _ is a
    /// comment. No other thread may be using the environment.
    fn tuxreadenv(file: *const c_char, label: *const c_char) -> c_int = status(|| {
        let path = OsStr::from_bytes(pointer::bytes(file, "file")?);
        let label = pointer::bytes(label, "label").unwrap_or_default();
        Ok(read_file(path.as_ref(), label)?)
    });
}
