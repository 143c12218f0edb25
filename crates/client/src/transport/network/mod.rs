//! The same frames over TCP, in TLS unless it is on loopback.
//!
//! After the handshake the daemon sends [`MAGIC`], the client a [`Logon`], and the daemon a
//! [`Verdict`], each as a frame. Requests follow.

mod channel;
mod link;

use std::time::Duration;

use atmiq_proto::model::{Name, Result};
use serde::{Deserialize, Serialize};

pub use self::{
    channel::Channel,
    link::{Limits, NetworkLink, resolve},
};
use super::Password;

/// The last byte is the version of the logon.
pub const MAGIC: [u8; 6] = *b"atmiq\x01";

pub const MAX_LOGON_LEN: u64 = 4096;

/// As much as a local client's ring holds.
const MOST_PER_READ: usize = 128 << 10;

#[derive(Serialize, Deserialize)]
pub enum Logon {
    /// As the subject of the certificate in the handshake.
    Certificate,
    Password(Name, Password),
}

#[derive(Serialize, Deserialize)]
pub struct Terms {
    /// Both sides keep to it.
    pub dead_peer_timeout: Duration,
}

pub type Verdict = Result<Terms>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_logon_keeps_its_bytes() {
        let logon = Logon::Password("a".parse().unwrap(), Password(b"b".into()));
        let verdict: Verdict = Ok(Terms {
            dead_peer_timeout: Duration::from_secs(15),
        });
        let bytes = postcard::to_stdvec(&(MAGIC, Logon::Certificate, logon, verdict));
        assert_eq!(bytes.unwrap(), b"atmiq\x01\0\x01\x01a\x01b\0\x0f\0");
    }
}
