use std::{
    fmt, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::{sys::socket::UnixAddr, unistd::Uid};

use crate::{
    format::endpoint::Endpoint,
    model::{ErrorKind, Result},
};

const VARIABLE: &str = "ATMIQ_ADDR";

/// Where the system's service listens. Only root can make its folder.
const SYSTEM_SOCKET: &str = "/run/atmiq/socket";

/// Where a daemon is: the path of its socket, or a network address.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Address {
    /// As it was written.
    pub path: PathBuf,
    /// The default lies in a folder that anyone could have made first, so both sides check it.
    pub is_default: bool,
}

impl Address {
    /// For a client: what `ATMIQ_ADDR` says, or the default.
    pub fn from_environment() -> Result<Vec<Self>> {
        Ok(Self::parse_list(&variable()?))
    }

    /// For a daemon: what `ATMIQ_ADDR` says, or this user's own address.
    pub fn to_listen_at() -> Result<Vec<Self>> {
        Ok(Self::parse_list_or(&variable()?, Self::own))
    }

    /// Reads a comma-separated list. An empty one means a client's default.
    pub fn parse_list(text: &str) -> Vec<Self> {
        Self::parse_list_or(text, || Self::own().or_system(Path::new(SYSTEM_SOCKET)))
    }

    fn parse_list_or(text: &str, default: impl FnOnce() -> Self) -> Vec<Self> {
        let paths = text
            .split(',')
            .map(str::trim)
            .filter(|path| !path.is_empty());
        let mut addresses: Vec<_> = paths
            .map(|path| Self {
                path: path.into(),
                is_default: false,
            })
            .collect();
        if addresses.is_empty() {
            addresses.push(default());
        }
        addresses
    }

    /// Not under XDG_RUNTIME_DIR, which a login shell has and a cron job lacks.
    fn own() -> Self {
        Self {
            path: format!("/tmp/atmiq-{}/socket", Uid::effective()).into(),
            is_default: true,
        }
    }

    /// Gives `system` to a user who has run no daemon of their own. It goes by folders, which
    /// outlast their daemons, so that a restart never sends a client to the other store.
    fn or_system(self, system: &Path) -> Self {
        let folder = self.path.parent().map(fs::symlink_metadata);
        let has_own = matches!(folder, Some(Ok(f)) if f.uid() == Uid::effective().as_raw());
        if has_own || !system.parent().is_some_and(Path::is_dir) {
            return self;
        }
        Self {
            path: system.into(),
            is_default: false,
        }
    }

    /// What to try when no daemon is here.
    pub(super) fn remedy(&self) -> String {
        let system = Path::new(SYSTEM_SOCKET);
        if self.path == system {
            "see `systemctl status atmiq`, or set ATMIQ_ADDR".to_owned()
        } else if self.is_default && system.exists() {
            format!(
                "start `atmiq serve`, or for the system's daemon set ATMIQ_ADDR={SYSTEM_SOCKET}"
            )
        } else {
            "start `atmiq serve` or set ATMIQ_ADDR".to_owned()
        }
    }

    /// `None` for the path of a socket.
    pub fn endpoint(&self) -> Result<Option<Endpoint>> {
        let text = self.path.to_string_lossy();
        let endpoint = text
            .contains("://")
            .then(|| text.parse::<Endpoint>())
            .transpose();
        endpoint.map_err(|why| ErrorKind::InvalidArgument.because(why))
    }

    pub(super) fn socket(&self) -> std::result::Result<UnixAddr, &'static str> {
        if self.path.to_string_lossy().contains("://") {
            return Err("a daemon's ATMIQ_ADDR is the path of a socket; its ports go in [network]");
        }
        UnixAddr::new(&self.path).map_err(|_| "a socket's path has at most 107 bytes")
    }
}

fn variable() -> Result<String> {
    match std::env::var(VARIABLE) {
        Err(std::env::VarError::NotUnicode(_)) => {
            Err(ErrorKind::InvalidArgument.because(format!("{VARIABLE} is not UTF-8")))
        }
        value => Ok(value.unwrap_or_default()),
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_user_who_has_run_no_daemon_gets_the_systems() {
        let root = tempfile::tempdir().unwrap();
        let [own, system] = ["own/socket", "system/socket"].map(|name| root.path().join(name));
        let chosen = || {
            let own = Address {
                path: own.clone(),
                is_default: true,
            };
            own.or_system(&system).path
        };
        assert_eq!(chosen(), own);
        fs::create_dir(system.parent().unwrap()).unwrap();
        assert_eq!(chosen(), system);
        fs::create_dir(own.parent().unwrap()).unwrap();
        assert_eq!(chosen(), own);
    }
}
