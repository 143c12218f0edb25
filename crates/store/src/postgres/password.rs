//! Finding the password for a host. Files are read for each connection.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use atmiq_engine::config::{StoreHost, StoreUrl};
use atmiq_proto::format::text;

pub(super) enum Password {
    /// With its file, if it has one, to be named should the server reject it.
    Found(Vec<u8>, Option<PathBuf>),
    /// It says where there was none, should the server ask for one.
    Missing(String),
}

pub(super) fn find(url: &StoreUrl, host: &StoreHost) -> Result<Password, String> {
    if let Some(path) = &url.password_file {
        let text = read(path)?;
        let line = text.split(|&byte| byte == b'\n').next();
        return Ok(Password::Found(
            line.unwrap_or_default().into(),
            Some(path.clone()),
        ));
    }
    if let Some(given) = url.connection.get_password() {
        return Ok(Password::Found(given.into(), None));
    }
    let found = match url.passfile.path() {
        Some(path) => look_up(path, url, host).map(|it| Password::Found(it, Some(path.into()))),
        None => Err("put it in ~/.pgpass or PGPASSWORD, or name a passfile".to_owned()),
    };
    Ok(found.unwrap_or_else(Password::Missing))
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let bytes = text::read_bytes(path).map_err(|cause| cause.to_string())?;
    Ok(text::normalize(&bytes))
}

fn look_up(path: &Path, url: &StoreUrl, host: &StoreHost) -> Result<Vec<u8>, String> {
    let file = path.display();
    match fs::metadata(path) {
        Ok(found) if !found.is_file() => return Err(format!("{file} is not a plain file")),
        Ok(found) if found.mode() & 0o077 != 0 => {
            return Err(format!(
                "{file} is not used, as others have access to it; chmod it to 0600"
            ));
        }
        _ => {}
    }
    let wanted = [
        host.name_in_passfile(),
        &host.port.to_string(),
        url.connection.get_dbname().unwrap_or_default(),
        url.connection.get_user().unwrap_or_default(),
    ];
    let text = read(path)?;
    let mut lines = text.split(|&byte| byte == b'\n');
    let found = lines.find_map(|line| password_in(line, &wanted));
    found.ok_or_else(|| format!("{file} has no line for {}", wanted.join(":")))
}

/// A line is `host:port:database:user:password`, and `*` stands for any of the first four.
fn password_in(mut line: &[u8], wanted: &[&str]) -> Option<Vec<u8>> {
    for wanted in wanted {
        let is_any = line.starts_with(b"*:");
        let (value, rest) = field(line);
        line = rest.filter(|_| is_any || value == wanted.as_bytes())?;
    }
    Some(field(line).0)
}

/// What comes before the first colon that no backslash escapes, and what follows that colon.
fn field(mut line: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let mut value = Vec::new();
    loop {
        match line {
            [] => return (value, None),
            [b':', rest @ ..] => return (value, Some(rest)),
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => {
                value.push(*byte);
                line = rest;
            }
        }
    }
}
