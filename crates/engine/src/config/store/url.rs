//! Takes a store's URL apart. No error quotes any of it, as any part may be a stray password.

use std::{ffi::OsString, os::unix::ffi::OsStringExt};

use percent_encoding::percent_decode_str;

const SCHEMES: [&str; 2] = ["postgres://", "postgresql://"];

/// Whether `text` has a password in it, though it may not be a sound URL.
pub(super) fn shows_password(text: &str) -> bool {
    let rest = text.split_once("://").map_or(text, |(_, rest)| rest);
    let authority = rest.split(['/', '?']).next().unwrap_or_default();
    let user = authority.rsplit_once('@').map_or("", |(user, _)| user);
    let plain = percent_decode_str(text).decode_utf8_lossy().to_lowercase();
    user.split_once(':').is_some_and(|(_, it)| !it.is_empty()) || plain.contains("password=")
}

/// Each part under the name of its option. Of two with one name, the later counts.
pub(super) fn split(text: &str) -> Result<Vec<(String, OsString)>, String> {
    let rest = (SCHEMES.iter())
        .find_map(|scheme| text.trim().strip_prefix(scheme))
        .ok_or("a store is written postgres://USER@HOST/DATABASE, not as libpq's KEY=VALUE")?;
    let (user, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    if user.contains(['@', '/', '?']) {
        return Err("write @ / ? in a user, password or option as %40 %2F %3F".to_owned());
    }
    let (user, password) = user.split_once(':').unwrap_or((user, ""));
    let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
    let options = options.split('&').filter(|option| !option.is_empty());
    // Errors name hosts, the database and files, so a password must not become part of one.
    let is_password = |o: &&str| o.starts_with("password=") || o.starts_with("sslpassword=");
    let mut shown = (options.clone().filter(|o| !is_password(o))).chain([rest]);
    if shown.any(|part| part.to_ascii_lowercase().contains("password=")) {
        return Err("the option is password=, after a ? if first or else an &".to_owned());
    }
    let (places, database) = rest.split_once('/').unwrap_or((rest, ""));
    let places = places.split(',').map(host_and_port);
    let (hosts, ports): (Vec<_>, Vec<_>) = places.collect::<Result<_, _>>()?;

    let mut found = Vec::new();
    for (key, value) in [
        ("user", user),
        ("password", password),
        ("host", &hosts.join(",")),
        ("port", &ports.join(",")),
        ("dbname", database),
    ] {
        if !value.is_empty() {
            found.push((key.to_owned(), decode(value)?));
        }
    }
    for option in options {
        let (key, value) = match option {
            "ssl=true" => ("sslmode", "require"),
            _ => option.split_once('=').ok_or("an option is KEY=VALUE")?,
        };
        found.push((decode(key)?.display().to_string(), decode(value)?));
    }
    Ok(found)
}

fn host_and_port(place: &str) -> Result<(&str, &str), &'static str> {
    let Some(bracketed) = place.strip_prefix('[') else {
        return Ok(place.split_once(':').unwrap_or((place, "")));
    };
    let parts = bracketed.split_once("]:");
    (parts.or_else(|| Some((bracketed.strip_suffix(']')?, ""))))
        .ok_or("an IPv6 host is written [ADDRESS] or [ADDRESS]:PORT")
}

fn decode(part: &str) -> Result<OsString, &'static str> {
    let bytes: Vec<_> = percent_decode_str(part).collect();
    let escapes = part.matches('%').count();
    match bytes.len() + 2 * escapes == part.len() && !bytes.contains(&0) {
        true => Ok(OsString::from_vec(bytes)),
        false => Err("a % needs two hex digits other than 00; write % itself as %25"),
    }
}
