//! A store's options as libpq gathers them: from the URL, then its service, then the environment.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

use atmiq_proto::format::text::TextFile;

use super::url;

/// Where Debian's libpq looks for `pg_service.conf`.
const SYSTEM_FOLDER: &str = "/etc/postgresql-common";

/// The options besides [`LIMITED`] ones, and every variable. The first four are atmiq's own.
const OPTIONS: &[(&str, &str)] = &[
    ("schema", ""),
    ("password_file", ""),
    ("lease", ""),
    ("timeout", ""),
    ("service", "PGSERVICE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("fallback_application_name", ""),
    ("keepalives", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("keepalives_count", ""),
    ("tcp_user_timeout", ""),
    ("sslmode", "PGSSLMODE"),
    ("requiressl", "PGREQUIRESSL"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslsni", "PGSSLSNI"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("sslcompression", "PGSSLCOMPRESSION"),
    ("requirepeer", "PGREQUIREPEER"),
    ("require_auth", "PGREQUIREAUTH"),
    ("gssencmode", "PGGSSENCMODE"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("min_protocol_version", "PGMINPROTOCOLVERSION"),
    ("max_protocol_version", "PGMAXPROTOCOLVERSION"),
];

/// What libpq can do and atmiq cannot, with the values that ask for nothing more than it does.
const LIMITED: &[(&str, &[&str])] = &[
    ("client_encoding", &["UTF8", "utf8", "UTF-8", "utf-8"]),
    ("sslcrldir", &[]),
    ("sslcertmode", &["allow", "disable"]),
    ("ssl_max_protocol_version", &["TLSv1.2", "TLSv1.3"]),
    ("sslcompression", &["0"]),
    ("sslpassword", &[]),
    ("sslkeylogfile", &[]),
    ("requirepeer", &[]),
    ("require_auth", &[]),
    ("gssencmode", &["disable", "prefer"]),
    ("krbsrvname", &[]),
    ("gsslib", &[]),
    ("gssdelegation", &["0"]),
    ("replication", &["0", "false", "off", "no"]),
    ("target_session_attrs", &["any", "read-write", "primary"]),
    ("load_balance_hosts", &["disable", "random"]),
    ("min_protocol_version", &["3.0"]),
    ("max_protocol_version", &["3.0", "3.2", "latest"]),
];

pub(super) struct Environment<'a> {
    pub variables: &'a dyn Fn(&str) -> Option<OsString>,
    pub home: Option<PathBuf>,
}

impl Environment<'_> {
    pub fn variable(&self, name: &str) -> Option<OsString> {
        (self.variables)(name).filter(|value| !value.is_empty())
    }

    pub fn in_home(&self, name: &str) -> Option<PathBuf> {
        Some(self.home.as_ref()?.join(name))
    }
}

enum Source {
    Url,
    Service(PathBuf),
    Variable(&'static str),
}

pub(super) struct Options<'a> {
    given: BTreeMap<&'static str, (OsString, Source)>,
    /// Where the URL's relative paths start.
    folder: &'a Path,
}

fn known(key: &str) -> Option<&'static str> {
    let limited = LIMITED.iter().map(|&(name, _)| name);
    (OPTIONS.iter().map(|&(name, _)| name).chain(limited)).find(|&it| it == key)
}

impl<'a> Options<'a> {
    pub fn gather(text: &str, folder: &'a Path, environment: &Environment) -> Result<Self, String> {
        let (mut given, mut follows_password) = (BTreeMap::new(), false);
        for (key, value) in url::split(text)? {
            let key = known(&key).ok_or_else(|| match follows_password {
                // Its name may be the rest of the password.
                true => "an option is unknown; write & in a password as %26".to_owned(),
                false => format!("unknown option `{key}`"),
            })?;
            follows_password |= key.ends_with("password") && text.contains("password=");
            given.insert(key, (value, Source::Url));
        }
        let service = given.get("service").map(|(name, _)| name.clone());
        if let Some(name) = service.or_else(|| environment.variable("PGSERVICE")) {
            let (pairs, file) = find_service(&name.to_string_lossy(), environment)?;
            for (key, value) in pairs {
                let unknown = || format!("{}: unknown option `{key}`", file.display());
                (given.entry(known(&key).ok_or_else(unknown)?))
                    .or_insert((value.into(), Source::Service(file.clone())));
            }
        }
        for &(key, variable) in OPTIONS.iter().filter(|(_, variable)| !variable.is_empty()) {
            if let Some(value) = environment.variable(variable) {
                (given.entry(key)).or_insert((value, Source::Variable(variable)));
            }
        }
        // An empty value in the URL hides the variable, and stands for the default.
        given.retain(|_, (value, _)| !value.is_empty());
        let options = Self { given, folder };
        options.refuse_unsupported().map(|()| options)
    }

    fn refuse_unsupported(&self) -> Result<(), String> {
        for &(key, supported) in LIMITED {
            if self.text(key)?.is_some_and(|it| !supported.contains(&it)) {
                let name = self.name(key);
                return Err(match supported {
                    [] => format!("unlike libpq, atmiq does not support {name}"),
                    _ => format!("for atmiq, {name} is {}", supported.join(" or ")),
                });
            }
        }
        Ok(())
    }

    /// What to call an option, so that its user can find where it was set.
    pub fn name(&self, key: &str) -> String {
        match self.given.get(key) {
            Some((_, Source::Variable(variable))) => format!("{variable} in the environment"),
            Some((_, Source::Service(file))) => format!("{key} in {}", file.display()),
            _ => key.to_owned(),
        }
    }

    pub fn is_in_url(&self, key: &str) -> bool {
        matches!(self.given.get(key), Some((_, Source::Url)))
    }

    pub fn raw(&self, key: &str) -> Option<&OsStr> {
        self.given.get(key).map(|(value, _)| &**value)
    }

    pub fn text(&self, key: &str) -> Result<Option<&str>, String> {
        let not_text = || format!("{} is not UTF-8", self.name(key));
        let value = self.raw(key);
        value.map(|it| it.to_str().ok_or_else(not_text)).transpose()
    }

    pub fn list(&self, key: &str) -> Result<Vec<&str>, String> {
        let items = self.text(key)?.into_iter().flat_map(|it| it.split(','));
        Ok(items.map(str::trim).collect())
    }

    pub fn path(&self, key: &str) -> Option<PathBuf> {
        self.raw(key).map(|path| match self.is_in_url(key) {
            true => self.folder.join(path),
            false => path.into(),
        })
    }

    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, String> {
        let Some(word) = self.text(key)? else {
            return Ok(None);
        };
        let found = choices.iter().find(|(it, _)| it.eq_ignore_ascii_case(word));
        found.map(|&(_, value)| Some(value)).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
            format!("{} is one of {}", self.name(key), words.join(", "))
        })
    }

    /// libpq takes a number below 1 for the default.
    pub fn positive(&self, key: &str) -> Result<Option<u32>, String> {
        let number = self.text(key)?.map(|it| it.trim().parse::<i32>());
        let number = (number.transpose()).map_err(|_| format!("{} is a number", self.name(key)))?;
        Ok(number.filter(|&it| it > 0).map(i32::cast_unsigned))
    }
}

/// The keys and values of a service, and the file that has it.
fn find_service(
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
