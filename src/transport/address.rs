use std::{fmt, path::PathBuf};

use nix::{sys::socket::UnixAddr, unistd::Uid};

use crate::{
    format::endpoint::Endpoint,
    model::{ErrorKind, Result},
};

const VARIABLE: &str = "ATMIQ_ADDR";

/// Where a daemon is: the path of its socket, or a network address.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Address {
    /// As it was written.
    pub path: PathBuf,
    /// The default lies in a folder that anyone could have made first, so both sides check it.
    pub is_default: bool,
}

impl Address {
    /// What `ATMIQ_ADDR` says, or the default.
    pub fn from_environment() -> Result<Vec<Self>> {
        match std::env::var(VARIABLE) {
            Err(std::env::VarError::NotUnicode(_)) => {
                Err(ErrorKind::InvalidArgument.because(format!("{VARIABLE} is not UTF-8")))
            }
            value => Ok(Self::parse_list(&value.unwrap_or_default())),
        }
    }

    /// Reads a comma-separated list. An empty one means the default.
    pub fn parse_list(text: &str) -> Vec<Self> {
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
            // Not under XDG_RUNTIME_DIR, which a login shell has and a cron job lacks.
            addresses.push(Self {
                path: format!("/tmp/atmiq-{}/socket", Uid::effective()).into(),
                is_default: true,
            });
        }
        addresses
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

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}
