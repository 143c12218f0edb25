//! The daemon's end of a network connection, once its client has logged on.

use std::net::{SocketAddr, TcpStream};

use atmiq_proto::{
    model::{Error, ErrorKind, Name, Result},
    net::tls,
};
use nix::errno::Errno;

use super::Channel;

pub struct NetworkPeer {
    pub name: Name,
    pub from: SocketAddr,
    pub channel: Channel<TcpStream>,
}

impl NetworkPeer {
    /// Whether the connection ended with no word from the other machine.
    pub fn has_vanished(&self) -> bool {
        (self.channel.fault())
            .is_some_and(|fault| ![Errno::ECONNRESET, Errno::EPIPE].contains(&fault))
    }

    pub fn read(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.channel.read(out).map_err(broken)
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.channel.write(bytes).map_err(broken)
    }
}

fn broken(cause: std::io::Error) -> Error {
    match tls::explain(&cause, "this daemon", "the client") {
        Some(why) => ErrorKind::Protocol.because(why),
        None => Error::os("read from the client", cause),
    }
}
