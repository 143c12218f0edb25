use std::{
    fmt, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU8, Ordering::Relaxed},
};

use atmiq_proto::{
    model::{ErrorKind, Result},
    net::endpoint::Endpoint,
};
use nix::{sys::socket::UnixAddr, unistd::Uid};

const VARIABLE: &str = "ATMIQ_ADDR";

/// Where the system's service listens. Only root can make its folder.
const SYSTEM_SOCKET: &str = "/run/atmiq/socket";

/// Which of the two defaults this process has attached to, and keeps to from then on.
static KEPT: AtomicU8 = AtomicU8::new(NEITHER);
const NEITHER: u8 = 0;
const OWN: u8 = 1;
const SYSTEM: u8 = 2;

/// Where a daemon is: the path of its socket, or a network address.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    /// As it was written.
    pub path: PathBuf,
    /// The default lies in a folder that anyone could have made first, so both sides check it.
    pub is_default: bool,
    /// Whether nobody named it.
    is_chosen: bool,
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
        Self::parse_list_or(text, Self::for_client)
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
                is_chosen: false,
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
            is_chosen: true,
        }
    }

    /// Gives the system's to a user who has run no daemon of their own. It goes by what outlasts
    /// a daemon, so that a restart never sends a client to the other store.
    fn for_client() -> Self {
        let (own, system) = (Self::own(), Path::new(SYSTEM_SOCKET));
        let is_own = match KEPT.load(Relaxed) {
            NEITHER => {
                !system.parent().is_some_and(Path::is_dir)
                    || own.path.parent().is_some_and(is_this_users)
                    || own_daemon_marker().is_some_and(|marker| is_this_users(&marker))
            }
            kept => kept == OWN,
        };
        match is_own {
            true => own,
            false => Self {
                path: system.into(),
                is_default: false,
                is_chosen: true,
            },
        }
    }

    /// For a client that has attached here.
    pub(super) fn keep_to(&self) {
        if self.is_chosen {
            KEPT.store(if self.is_default { OWN } else { SYSTEM }, Relaxed);
        }
    }

    /// For a daemon that listens here: keeps its user's clients from going to the system's.
    pub(super) fn remember_use(&self) -> std::io::Result<()> {
        use std::{io, os::unix::fs::DirBuilderExt};
        if !self.is_default {
            return Ok(());
        }
        let marker = own_daemon_marker().ok_or(io::Error::other("it has no home folder"))?;
        if !is_this_users(&marker) {
            let mut private = fs::DirBuilder::new();
            (private.recursive(true).mode(0o700)).create(marker.with_file_name(""))?;
            let text =
                format!("While this file is here, clients with no {VARIABLE} go to {self}.\n");
            fs::write(marker, text)?;
        }
        Ok(())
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

/// It outlasts the socket's folder, which a reboot or a cleaner of `/tmp` removes. It is not under
/// XDG_STATE_HOME, which a cron job may lack.
fn own_daemon_marker() -> Option<PathBuf> {
    let name = format!(".local/state/atmiq/own-daemon-{}", Uid::effective());
    Some(std::env::home_dir()?.join(name))
}

fn is_this_users(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.uid() == Uid::effective().as_raw())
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
