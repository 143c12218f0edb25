//! The URL of a PostgreSQL store, completed as libpq would. Nothing here ever shows its password.

mod options;
mod tls;
mod url;

#[cfg(test)]
mod tests;

use std::{
    env, fmt,
    net::IpAddr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

use nix::unistd::{Uid, User};
use tokio_postgres::config::{ChannelBinding, Config, SslNegotiation};

pub use self::tls::{SslMode, StoreTls};
use self::{
    options::{Environment, Options},
    tls::OptionalFile,
};
use super::parse_duration;

const DEFAULT_PORT: u16 = 5432;
/// Where Debian's and Red Hat's servers have their sockets.
const DEFAULT_HOST: &str = "/var/run/postgresql";

#[derive(Clone, PartialEq, derive_more::Debug)]
#[debug("{self}")]
pub struct StoreUrl {
    /// Everything but the hosts, which are tried side by side.
    pub connection: Config,
    pub hosts: Vec<StoreHost>,
    pub schema: String,
    pub password_file: Option<PathBuf>,
    /// libpq's `.pgpass`.
    pub passfile: OptionalFile,
    pub tls: StoreTls,
    /// How long the serving daemon may be silent before another takes over.
    pub lease: Duration,
    /// How long a small commit or read may take.
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoreHost {
    /// A host name, an IP address, or the folder of a socket.
    pub name: String,
    /// Where to connect, in place of looking `name` up.
    pub address: Option<IpAddr>,
    pub port: u16,
    pub mode: SslMode,
    /// Whether `mode` is above libpq's, because the host is beyond loopback.
    pub is_mode_raised: bool,
}

impl StoreUrl {
    /// Whether `text` is meant for a database, even if mistyped. Taken for a folder, its
    /// password would be shown.
    pub fn is_one(text: &str) -> bool {
        let starts = ["postgres:", "postgresql:", "host=", "dbname=", "password="];
        let mut words = text.split_whitespace();
        text.contains("://") || words.any(|word| starts.iter().any(|s| word.starts_with(s)))
    }

    /// For a URL on a command line, which every user of the machine can read.
    pub fn from_argument(text: &str) -> Result<Self, String> {
        if url::shows_password(text) {
            return Err(
                "it has a password, which other users can read in `ps`; put that in ~/.pgpass or \
                 PGPASSWORD, or in a file that ?passfile= or ?password_file= names"
                    .to_owned(),
            );
        }
        Self::parse(text, Path::new(""))
    }

    /// Relative paths start at `folder`. An error never quotes `text`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        let environment = Environment {
            variables: &|name| env::var_os(name),
            home: env::home_dir(),
        };
        Self::parse_in(text, folder, &environment)
    }

    fn parse_in(text: &str, folder: &Path, environment: &Environment) -> Result<Self, String> {
        let options = Options::gather(text, folder, environment)?;
        let url = Self {
            connection: connection(&options)?,
            hosts: hosts(&options)?,
            schema: schema(options.text("schema")?.unwrap_or("atmiq"))?,
            password_file: options.path("password_file"),
            passfile: OptionalFile::new(options.path("passfile"), environment.in_home(".pgpass")),
            tls: StoreTls::new(&options, environment)?,
            lease: span(&options, "lease", 3)?,
            timeout: span(&options, "timeout", 10)?,
        };
        let is_weak = |host: &StoreHost| !host.is_socket() && host.mode < SslMode::Require;
        if url.connection.get_ssl_negotiation() == SslNegotiation::Direct
            && url.hosts.iter().any(is_weak)
        {
            return Err("sslnegotiation=direct needs an sslmode of require or above".to_owned());
        }
        Ok(url)
    }

    /// Standbys know a daemon's sessions by how their names begin, so the user's comes last.
    pub fn session_name(&self, start: &str) -> String {
        let chosen = self.connection.get_application_name();
        chosen.map_or(start.to_owned(), |chosen| format!("{start} {chosen}"))
    }
}

fn connection(options: &Options) -> Result<Config, String> {
    let mut config = Config::new();
    let user = match options.text("user")? {
        Some(user) => user.to_owned(),
        None => (User::from_uid(Uid::effective()).ok().flatten())
            .map(|account| account.name)
            .ok_or("this account has no name; write postgres://USER@HOST/DATABASE")?,
    };
    config.dbname(options.text("dbname")?.unwrap_or(&user));
    config.user(user);
    if let Some(password) = options.raw("password") {
        config.password(password.as_bytes());
    }
    if let Some(settings) = options.text("options")? {
        config.options(settings);
    }
    let fallback = options.text("fallback_application_name")?;
    if let Some(name) = options.text("application_name")?.or(fallback) {
        config.application_name(name);
    }
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    if let Some(binding) = options.choice("channel_binding", &bindings)? {
        config.channel_binding(binding);
    }
    let negotiations = [
        ("postgres", SslNegotiation::Postgres),
        ("direct", SslNegotiation::Direct),
    ];
    if let Some(negotiation) = options.choice("sslnegotiation", &negotiations)? {
        config.ssl_negotiation(negotiation);
    }
    set_times(&mut config, options).map(|()| config)
}

fn set_times(config: &mut Config, options: &Options) -> Result<(), String> {
    type Setter = fn(&mut Config, Duration) -> &mut Config;
    let (second, millisecond) = (Duration::from_secs(1), Duration::from_millis(1));
    for (key, unit, set) in [
        ("connect_timeout", second, Config::connect_timeout as Setter),
        ("keepalives_idle", second, Config::keepalives_idle),
        ("keepalives_interval", second, Config::keepalives_interval),
        ("tcp_user_timeout", millisecond, Config::tcp_user_timeout),
    ] {
        if let Some(count) = options.positive(key)? {
            set(config, unit * count);
        }
    }
    if let Some(count) = options.positive("keepalives_count")? {
        config.keepalives_retries(count);
    }
    let is_on = options.positive("keepalives")?.is_some();
    config.keepalives(is_on || options.raw("keepalives").is_none());
    Ok(())
}

fn hosts(options: &Options) -> Result<Vec<StoreHost>, String> {
    let (names, addresses) = (options.list("host")?, options.list("hostaddr")?);
    let (ports, count) = (options.list("port")?, names.len().max(addresses.len()));
    let wrong = |key, problem| format!("{} {problem}", options.name(key));
    if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
        return Err(wrong("hostaddr", "needs one address for each host"));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(wrong("port", "is one for all hosts, or one for each"));
    }
    let (mode, is_mode_in_url) = tls::mode(options)?;
    let host = |index: usize| {
        let given = |item: &&str| !item.is_empty();
        let (name, written) = (
            names.get(index).copied().filter(given),
            addresses.get(index).copied().filter(given),
        );
        let address = written.map(str::parse).transpose();
        let port = ports.get(index).or(ports.first()).copied().filter(given);
        let port = port.map_or(Some(DEFAULT_PORT), |port| port.parse().ok());
        let mut host = StoreHost {
            name: name.or(written).unwrap_or(DEFAULT_HOST).to_owned(),
            address: address.map_err(|_| wrong("hostaddr", "is an IP address"))?,
            port: (port.filter(|&port| port > 0))
                .ok_or_else(|| wrong("port", "is a number from 1 to 65535"))?,
            mode,
            is_mode_raised: false,
        };
        if host.name.starts_with('@') {
            return Err("unlike libpq, atmiq does not support an abstract socket".to_owned());
        } else if host.is_socket() {
            host.mode = SslMode::Disable;
        } else if !is_mode_in_url && mode != SslMode::VerifyFull && !host.is_loopback() {
            (host.mode, host.is_mode_raised) = (SslMode::VerifyFull, true);
        }
        if name.is_none() && host.mode == SslMode::VerifyFull {
            let problem = "needs a host too, whose name the server's certificate must have";
            return Err(wrong("hostaddr", problem));
        }
        Ok(host)
    };
    (0..count.max(1)).map(host).collect()
}

fn schema(name: &str) -> Result<String, String> {
    let is_plain = |c: u8| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'_';
    match (1..=63).contains(&name.len()) && name.bytes().all(is_plain) {
        true => Ok(name.to_owned()),
        false => Err("a schema's name is 1 to 63 of a-z, 0-9 and _".to_owned()),
    }
}

fn span(options: &Options, key: &str, default_seconds: u64) -> Result<Duration, String> {
    let Some(written) = options.text(key)? else {
        return Ok(Duration::from_secs(default_seconds));
    };
    let span = parse_duration(written).ok();
    span.filter(|span| (1..=3600).contains(&span.as_secs()))
        .ok_or_else(|| format!("{key} is a time from 1s to 1h"))
}

impl StoreHost {
    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }

    fn is_loopback(&self) -> bool {
        match self.address.or_else(|| self.name.parse().ok()) {
            Some(address) => address.to_canonical().is_loopback(),
            None => self.name.eq_ignore_ascii_case("localhost"),
        }
    }

    /// What a line of `.pgpass` calls it.
    pub fn name_in_passfile(&self) -> &str {
        match self.name == DEFAULT_HOST {
            true => "localhost",
            false => &self.name,
        }
    }
}

impl fmt::Display for StoreHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.contains(':') && !self.is_socket() {
            true => write!(f, "[{}]:{}", self.name, self.port),
            false => write!(f, "{}:{}", self.name, self.port),
        }
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(ToString::to_string).collect();
        let database = self.connection.get_dbname().unwrap_or_default();
        let (hosts, schema) = (hosts.join(","), &self.schema);
        write!(f, "postgres://{hosts}/{database}?schema={schema}")
    }
}
