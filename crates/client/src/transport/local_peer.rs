//! The daemon's end of a connection on one machine.

use std::{
    os::unix::net::UnixStream,
    sync::{Arc, atomic::Ordering::SeqCst},
};

use atmiq_proto::{
    model::{Principal, Result},
    wire::Outbox,
};
use nix::sys::socket::UnixCredentials;

use super::{
    greeting,
    memory::{Direction, Memory},
    ring::{Reader, Writer},
};

pub struct LocalPeer {
    /// From the kernel, not from the client.
    pub principal: Principal,
    pub uid: u32,
    pub pid: i32,
    pub(super) socket: UnixStream,
    memory: Arc<Memory>,
    pub(super) requests: Reader,
    pub(super) replies: Writer,
    wants_room: bool,
}

impl LocalPeer {
    pub(super) fn new(
        socket: UnixStream,
        memory: Arc<Memory>,
        principal: Principal,
        process: UnixCredentials,
    ) -> Self {
        Self {
            principal,
            uid: process.uid(),
            pid: process.pid(),
            socket,
            requests: Reader::new(&memory, Direction::Requests),
            replies: Writer::new(&memory, Direction::Replies),
            memory,
            wants_room: false,
        }
    }

    /// Whether the client has sent something, or has made room for a reply that did not fit.
    pub fn has_news(&self) -> bool {
        self.requests.has_input() || (self.wants_room && self.replies.has_room())
    }

    /// While it is expected, the client sends no notice. So after ending that, look for news.
    pub fn set_expected(&self, is_expected: bool) {
        let flag = &self.memory.control().is_expected;
        flag.store(is_expected.into(), SeqCst);
    }

    pub fn read(&mut self, out: &mut Vec<u8>) -> Result<()> {
        if self.requests.read(out, true)? {
            self.wake();
        }
        Ok(())
    }

    /// Sends what fits, and says how much that was. The client gives notice of more room.
    pub fn send(&mut self, outbox: &mut Outbox) -> Result<usize> {
        let mut len = outbox.send(|parts| self.replies.write(&parts))?;
        if !outbox.is_empty() {
            self.replies.ask_for_room();
            len += outbox.send(|parts| self.replies.write(&parts))?;
        }
        self.wants_room = !outbox.is_empty();
        if len > 0 {
            self.wake();
        }
        Ok(len)
    }

    fn wake(&self) {
        if self.memory.wake_client() {
            greeting::ring(&self.socket);
        }
    }
}
