//! The options that begin with `ssl`.

use std::path::{Path, PathBuf};

use super::options::{Environment, Options};

/// `sslmode`, from the weakest up.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: &[(&str, SslMode)] = &[
    ("disable", SslMode::Disable),
    ("allow", SslMode::Allow),
    ("prefer", SslMode::Prefer),
    ("require", SslMode::Require),
    ("verify-ca", SslMode::VerifyCa),
    ("verify-full", SslMode::VerifyFull),
];

/// Whether each is TLS 1.3.
const VERSIONS: &[(&str, bool)] = &[
    ("TLSv1", false),
    ("TLSv1.1", false),
    ("TLSv1.2", false),
    ("TLSv1.3", true),
];

/// A file that an option names, or else the one that libpq looks for.
#[derive(Clone, PartialEq)]
pub enum OptionalFile {
    Named(PathBuf),
    IfPresent(PathBuf),
    None,
}

impl OptionalFile {
    pub(super) fn new(named: Option<PathBuf>, usual: Option<PathBuf>) -> Self {
        (named.map(Self::Named).or(usual.map(Self::IfPresent))).unwrap_or(Self::None)
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Named(path) => Some(path),
            Self::IfPresent(path) => path.exists().then_some(path),
            Self::None => None,
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct StoreTls {
    /// Without one, `verify-full` trusts the system's authorities.
    pub authorities: OptionalFile,
    pub revocations: OptionalFile,
    pub certificate: OptionalFile,
    pub key: OptionalFile,
    pub sends_name: bool,
    pub allows_1_2: bool,
    pub allows_1_3: bool,
}

fn trusts_system(options: &Options) -> bool {
    options.raw("sslrootcert").is_some_and(|it| it == "system")
}

/// The mode that libpq would use, and whether the URL itself says so.
pub(super) fn mode(options: &Options) -> Result<(SslMode, bool), String> {
    let required = options.choice("requiressl", &[("0", false), ("1", true)])?;
    let (mode, is_in_url) = match options.choice("sslmode", MODES)? {
        Some(mode) if options.is_in_url("sslmode") => (mode, true),
        _ if required == Some(true) && options.is_in_url("requiressl") => (SslMode::Require, false),
        Some(mode) => (mode, false),
        None if required == Some(true) => (SslMode::Require, false),
        None if trusts_system(options) => (SslMode::VerifyFull, false),
        None => (SslMode::Prefer, false),
    };
    if trusts_system(options) && mode != SslMode::VerifyFull {
        let name = options.name("sslmode");
        return Err(format!("with sslrootcert=system, {name} is verify-full"));
    }
    Ok((mode, is_in_url))
}

impl StoreTls {
    pub(super) fn new(options: &Options, environment: &Environment) -> Result<Self, String> {
        let file = |key, usual: &str| {
            let usual = environment.in_home(&format!(".postgresql/{usual}"));
            OptionalFile::new(options.path(key), usual)
        };
        let tls = Self {
            authorities: match trusts_system(options) {
                true => OptionalFile::None,
                false => file("sslrootcert", "root.crt"),
            },
            revocations: file("sslcrl", "root.crl"),
            certificate: match options.text("sslcertmode")? {
                Some("disable") => OptionalFile::None,
                _ => file("sslcert", "postgresql.crt"),
            },
            key: file("sslkey", "postgresql.key"),
            sends_name: options.choice("sslsni", &[("0", false), ("1", true)])? != Some(false),
            allows_1_2: options.choice("ssl_min_protocol_version", VERSIONS)? != Some(true),
            allows_1_3: options.choice("ssl_max_protocol_version", VERSIONS)? != Some(false),
        };
        match tls.allows_1_2 || tls.allows_1_3 {
            true => Ok(tls),
            false => Err("ssl_min_protocol_version is above ssl_max_protocol_version".to_owned()),
        }
    }
}
