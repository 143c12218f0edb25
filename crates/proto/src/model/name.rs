use std::{borrow::Borrow, str::FromStr};

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{Error, Result, Serial, invalid};

/// The name of a queue or a queue space: 1 to 127 bytes of UTF-8 with no control characters.
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(Box<str>);

impl Name {
    /// The longest name, in bytes.
    pub const MAX_LEN: usize = 127;

    const SHORT_LEN: usize = 15;

    const TEMPORARY: &str = "~tmp.";

    /// A service's name, which XATMI holds to 30 bytes and keeps some characters out of.
    #[doc(hidden)]
    pub fn for_service(text: &str) -> Result<Self> {
        if text.len() > 30 || text.starts_with('.') || text.contains(['@', ',', '/']) {
            return Err(invalid(
                "a service's name has at most 30 bytes, no leading dot, and none of @ , /",
            ));
        }
        text.parse()
    }

    /// For a name that does not fit Enduro/X's `TPQCTL`, one that does, with 83 bits of its digest.
    #[doc(hidden)]
    pub fn shortened(&self) -> Option<Self> {
        let is_long = self.0.len() > Self::SHORT_LEN;
        is_long.then(|| Self(short_form(self.0.as_bytes(), Self::SHORT_LEN).into()))
    }

    /// That of the temporary queue which was given this serial.
    #[doc(hidden)]
    pub fn temporary(serial: Serial) -> Self {
        Self(format!("{}{:09x}", Self::TEMPORARY, serial.0).into())
    }

    /// Whether it has the form of what [`Name::temporary`] gives.
    #[doc(hidden)]
    pub fn is_temporary(&self) -> bool {
        let is_serial = |rest: &str| rest.len() >= 9 && rest.bytes().all(|b| b.is_ascii_hexdigit());
        self.0.strip_prefix(Self::TEMPORARY).is_some_and(is_serial)
    }

    /// Whether it has the form of what [`Name::shortened`] gives.
    #[doc(hidden)]
    pub fn is_shortened(&self) -> bool {
        let is_hash = |rest: &str| rest.bytes().all(|byte| byte.is_ascii_alphanumeric());
        self.0.len() == Self::SHORT_LEN && self.0.strip_prefix('~').is_some_and(is_hash)
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A tilde, and letters and digits from the SHA-256 of `whole`, up to `len` bytes in all. Programs
/// keep these, so the recipe may not change.
pub(super) fn short_form(whole: &[u8], len: usize) -> String {
    const DIGITS: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let hash = ring::digest::digest(&ring::digest::SHA256, whole);
    let digits = hash.as_ref()[..len - 1].iter();
    let digits = digits.map(|&byte| char::from(DIGITS[usize::from(byte) % DIGITS.len()]));
    std::iter::once('~').chain(digits).collect()
}

impl TryFrom<String> for Name {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let problem = if text.is_empty() {
            "the name is empty".to_owned()
        } else if text.len() > Self::MAX_LEN {
            format!("the name is longer than {} bytes", Self::MAX_LEN)
        } else if text.contains(char::is_control) {
            format!("the name {text:?} has a control character")
        } else {
            return Ok(Self(text.into()));
        };
        Err(invalid(problem))
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.to_owned().try_into()
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// A way to name a queue space.
#[derive(Clone, Debug, Display, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Space {
    /// By its name.
    Named(Name),
    /// By the two numbers that `tpenqueueex` takes.
    #[display("(nodeid {nodeid}, srvid {srvid})")]
    Numbered {
        /// The space's `nodeid`.
        nodeid: i16,
        /// The space's `srvid`.
        srvid: i16,
    },
}

/// A queue within a space, written `SPACE/QUEUE`.
#[derive(Clone, Debug, Display, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[display("{space}/{queue}")]
pub struct QueuePath {
    /// The queue space.
    pub space: Space,
    /// The queue's name in that space.
    pub queue: Name,
}

impl FromStr for QueuePath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unlike = || invalid("write it as SPACE/QUEUE, such as QSPACE/ORDERS");
        let (space, queue) = text.split_once('/').ok_or_else(unlike)?;
        Ok(Self {
            space: Space::Named(space.parse()?),
            queue: queue.parse()?,
        })
    }
}
