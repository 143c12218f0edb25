//! The URL of a PostgreSQL store. Nothing here ever shows its password.

use std::{
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio_postgres::config::{Config, Host, SslMode, TargetSessionAttrs};

use super::parse_duration;

const SCHEMES: [&str; 2] = ["postgres://", "postgresql://"];
const DEFAULT_PORT: u16 = 5432;

/// How much of the server's certificate is checked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verification {
    Nothing,
    Issuer,
    IssuerAndName,
}

#[derive(Clone, PartialEq)]
pub(crate) struct StoreUrl {
    /// Everything but the hosts, which are tried side by side.
    pub connection: Config,
    pub hosts: Vec<(Host, u16)>,
    pub schema: String,
    pub password_file: Option<PathBuf>,
    pub verification: Verification,
    /// `None` stands for the system's authorities.
    pub root_certificates: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// How long the serving daemon may be silent before another takes over.
    pub lease: Duration,
    /// How long a small commit or read may take.
    pub timeout: Duration,
}

impl StoreUrl {
    /// Whether `text` is meant for a database, even if mistyped. Taken for a folder, its
    /// password would be shown.
    pub fn is_one(text: &str) -> bool {
        let starts = ["postgres:", "postgresql:", "host=", "dbname=", "password="];
        let mut words = text.split_whitespace();
        text.contains("://") || words.any(|word| starts.iter().any(|s| word.starts_with(s)))
    }

    /// Relative paths start at `folder`. An error never quotes `text`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        let rest = (SCHEMES.iter())
            .find_map(|scheme| text.trim().strip_prefix(scheme))
            .ok_or("a store is written postgres://USER@HOST/DATABASE")?;
        let (user, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        if user.matches(['@', '/', '?']).count() > 1 {
            return Err("write @ / ? in a user, password or option as %40 %2F %3F".to_owned());
        }
        let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
        // Errors name hosts, the database and files, so a password must not become part of one.
        let is_password = |option: &str| option.starts_with("password=");
        let mut shown = (options.split('&').filter(|o| !is_password(o))).chain([rest]);
        if shown.any(|part| part.to_ascii_lowercase().contains("password=")) {
            return Err("the option is password=, after a ? if first or else an &".to_owned());
        }

        let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));

        let mut url = Self {
            connection: Config::new(),
            hosts: Vec::new(),
            schema: "atmiq".to_owned(),
            password_file: None,
            verification: Verification::Nothing,
            root_certificates: None,
            certificate: None,
            key: None,
            lease: Duration::from_secs(3),
            timeout: Duration::from_secs(10),
        };
        let (mut places, mut others) = (Vec::new(), Vec::new());
        let (mut mode, mut has_roots) = (None, false);
        for option in options.split('&').filter(|option| !option.is_empty()) {
            let (key, value) = option.split_once('=').ok_or("an option is KEY=VALUE")?;
            let path = || decode(value).map(|path| Some(folder.join(path)));
            match key {
                "host" | "port" => places.push(option),
                "schema" => url.schema = schema(value)?,
                "password_file" => url.password_file = path()?,
                "sslmode" => mode = Some(value),
                "sslrootcert" if value == "system" => mode = mode.or(Some("verify-full")),
                "sslrootcert" => url.root_certificates = path()?,
                "sslcert" => url.certificate = path()?,
                "sslkey" => url.key = path()?,
                "lease" => url.lease = span(key, value)?,
                "timeout" => url.timeout = span(key, value)?,
                "hostaddr" | "load_balance_hosts" => {
                    return Err(format!("the option {key} is not supported"));
                }
                _ => others.push(option),
            }
            has_roots |= key == "sslrootcert";
        }
        url.connection = match read(&format!("{user}/{database}?{}", others.join("&"))) {
            // Its name may be the rest of the password.
            Err(cause)
                if cause.contains("unknown option") && others.iter().any(|o| is_password(o)) =>
            {
                return Err("an option is unknown; write & in a password as %26".to_owned());
            }
            connection => connection?,
        };

        url.hosts = pair_up(&read(&format!("{hosts}?{}", places.join("&")))?)?;
        url.choose_tls(mode.unwrap_or("prefer"), has_roots)?;
        if url.connection.get_target_session_attrs() == TargetSessionAttrs::ReadOnly {
            return Err("a store needs the primary; leave out target_session_attrs".to_owned());
        }
        if url.certificate.is_some() != url.key.is_some() {
            return Err("sslcert and sslkey go together".to_owned());
        }
        Ok(url)
    }

    /// The modes mean what they do in libpq.
    fn choose_tls(&mut self, mode: &str, has_roots: bool) -> Result<(), String> {
        let least = match has_roots {
            true => Verification::Issuer,
            false => Verification::Nothing,
        };
        let (mode, verification) = match mode {
            "disable" => (SslMode::Disable, Verification::Nothing),
            "prefer" => (SslMode::Prefer, least),
            "require" => (SslMode::Require, least),
            "verify-ca" => (SslMode::Require, Verification::Issuer),
            "verify-full" => (SslMode::Require, Verification::IssuerAndName),
            _ => {
                return Err(
                    "sslmode is disable, prefer, require, verify-ca or verify-full".to_owned(),
                );
            }
        };
        if verification == Verification::Issuer && self.root_certificates.is_none() {
            return Err("name a file in sslrootcert, or use sslmode=verify-full".to_owned());
        }
        self.connection.ssl_mode(mode);
        self.verification = verification;
        Ok(())
    }
}

fn read(rest: &str) -> Result<Config, String> {
    let config = format!("{}{rest}", SCHEMES[0]).parse();
    config.map_err(|error: tokio_postgres::Error| {
        std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)
    })
}

/// Undoes percent-encoding.
fn decode(value: &str) -> Result<String, String> {
    let config = read(&format!("?dbname={value}"))?;
    Ok(config.get_dbname().unwrap_or_default().to_owned())
}

fn pair_up(config: &Config) -> Result<Vec<(Host, u16)>, String> {
    let (hosts, ports) = (config.get_hosts(), config.get_ports());
    if hosts.is_empty() {
        return Err("the URL names no host; for a socket add ?host=/run/postgresql".to_owned());
    }
    if ports.len() > 1 && ports.len() != hosts.len() {
        return Err("write each port after its host, as HOST:PORT".to_owned());
    }
    let port = |index| *ports.get(index).or(ports.first()).unwrap_or(&DEFAULT_PORT);
    let hosts = hosts.iter().cloned().enumerate();
    Ok(hosts.map(|(index, host)| (host, port(index))).collect())
}

fn schema(name: &str) -> Result<String, String> {
    let is_plain = |c: u8| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'_';
    match (1..=63).contains(&name.len()) && name.bytes().all(is_plain) {
        true => Ok(name.to_owned()),
        false => Err("a schema's name is 1 to 63 of a-z, 0-9 and _".to_owned()),
    }
}

fn span(key: &str, value: &str) -> Result<Duration, String> {
    let span = parse_duration(value).ok();
    span.filter(|span| (1..=3600).contains(&span.as_secs()))
        .ok_or_else(|| format!("{key} is a time from 1s to 1h"))
}

pub(crate) fn describe_host((host, port): &(Host, u16)) -> String {
    match host {
        Host::Tcp(name) if name.contains(':') => format!("[{name}]:{port}"),
        Host::Tcp(name) => format!("{name}:{port}"),
        Host::Unix(folder) => format!("{}:{port}", folder.display()),
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(describe_host).collect();
        let database = self.connection.get_dbname().unwrap_or_default();
        let (hosts, schema) = (hosts.join(","), &self.schema);
        write!(f, "postgres://{hosts}/{database}?schema={schema}")
    }
}

impl fmt::Debug for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
