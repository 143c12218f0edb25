//! libpq's `pg_service.conf`.

use std::path::PathBuf;

use atmiq_proto::format::text::TextFile;

use super::options::Environment;

/// Where Debian's libpq looks.
const SYSTEM_FOLDER: &str = "/etc/postgresql-common";

/// The keys and values of a service, and the file that has it.
pub(super) fn find(
    name: &str,
    environment: &Environment,
) -> Result<(Vec<(String, String)>, PathBuf), String> {
    let named = environment.variable("PGSERVICEFILE").map(PathBuf::from);
    let own = || (environment.in_home(".pg_service.conf")).filter(|path| path.exists());
    let folder = environment.variable("PGSYSCONFDIR");
    let shared = PathBuf::from(folder.unwrap_or(SYSTEM_FOLDER.into())).join("pg_service.conf");
    let shared = Some(shared).filter(|path| path.exists());
    for path in named.or_else(own).into_iter().chain(shared) {
        let file = TextFile::read(&path).map_err(|cause| cause.to_string())?;
        if let Some(pairs) = section(&file, name)? {
            return Ok((pairs, path));
        }
    }
    Err(format!(
        "no service {name:?} is in PGSERVICEFILE or ~/.pg_service.conf, nor in the \
         pg_service.conf of PGSYSCONFDIR or {SYSTEM_FOLDER}"
    ))
}

fn section(file: &TextFile, name: &str) -> Result<Option<Vec<(String, String)>>, String> {
    let heading = format!("[{name}]");
    let mut lines = (1..).zip(file.text.lines().map(str::trim));
    if !lines.any(|(_, line)| line.starts_with(&heading)) {
        return Ok(None);
    }
    let own = lines.take_while(|(_, line)| !line.starts_with('['));
    let written = own.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let pairs = written.map(|(number, line)| {
        let problem = match line.split_once('=') {
            _ if line.starts_with("ldap") => "libpq's LDAP lookup is not supported",
            Some(("service", _)) => "a service cannot name another",
            Some((key, value)) if key == key.trim() => return Ok((key.into(), value.into())),
            _ => "write KEY=VALUE, with no space before the =",
        };
        Err(file.error(number, None, problem).to_string())
    });
    pairs.collect::<Result<_, _>>().map(Some)
}
