//! The secret that opens the console, and the link that carries it.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use atmiq_client::transport::Address;
use atmiq_proto::format::text;
use subtle::ConstantTimeEq;

const SHORTEST: usize = 16;

pub(super) struct Token(String);

pub(super) fn random_hex() -> io::Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(hex::encode(bytes))
}

fn write_private(path: &Path, line: &str) -> io::Result<()> {
    crate::write_new(path, 0o600, &format!("{line}\n"))
}

impl Token {
    /// The one in `file`, which is made if it is missing; or else a new one.
    pub fn new(file: Option<&Path>) -> io::Result<Self> {
        let Some(path) = file else {
            return random_hex().map(Self);
        };
        let failed =
            |cause| io::Error::other(format!("console_token_file {}: {cause}", path.display()));
        if !path.exists() {
            write_private(path, &random_hex()?).map_err(failed)?;
        }
        let written = text::normalize(&fs::read(path).map_err(failed)?);
        let token = written.trim_ascii();
        let suits_links = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(byte);
        if token.len() < SHORTEST || !token.iter().all(suits_links) {
            return Err(failed(io::Error::other(format!(
                "write one line of at least {SHORTEST} letters, digits and -._~+/="
            ))));
        }
        Ok(Self(String::from_utf8_lossy(token).into_owned()))
    }

    pub fn is(&self, offered: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(offered).into()
    }

    /// A browser sends no server what follows the `#`.
    pub fn link(&self, origin: &str) -> String {
        format!("{origin}/#token={}", self.0)
    }
}

pub(crate) fn link_file(daemon: &Address) -> PathBuf {
    daemon.path.with_added_extension("console")
}

pub(super) fn leave_link(daemon: &Address, link: Option<&str>) -> io::Result<()> {
    let path = link_file(daemon);
    _ = fs::remove_file(&path);
    link.map_or(Ok(()), |link| write_private(&path, link))
}

pub fn read_link(daemon: &Address) -> Result<String, String> {
    if !matches!(daemon.endpoint(), Ok(None)) {
        return Err("run this on the daemon's machine, with its socket as ATMIQ_ADDR".to_owned());
    }
    let path = link_file(daemon);
    match fs::read_to_string(&path) {
        Ok(link) => Ok(link.trim().to_owned()),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(
            "the console is off; start the daemon with --console, or set `console` in its file"
                .into(),
        ),
        Err(cause) => Err(format!(
            "cannot read {}: {cause}; run this as the daemon's user or as root",
            path.display()
        )),
    }
}
