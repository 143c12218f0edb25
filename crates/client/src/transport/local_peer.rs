//! The daemon's end of a connection on one machine.

use std::{
    os::unix::net::UnixStream,
    sync::{Arc, atomic::Ordering::SeqCst},
};

use atmiq_proto::model::{Principal, Result};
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
    is_expected: bool,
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
            is_expected: false,
        }
    }

    pub fn has_input(&self) -> bool {
        self.requests.has_input()
    }

    /// While it is expected, the client sends no notice. So after ending that, look for input.
    /// Says whether it was expected before.
    pub fn set_expected(&mut self, is_expected: bool) -> bool {
        self.memory
            .control()
            .is_expected
            .store(is_expected.into(), SeqCst);
        std::mem::replace(&mut self.is_expected, is_expected)
    }

    pub fn read(&mut self, out: &mut Vec<u8>) -> Result<()> {
        if self.requests.read(out, true)? {
            self.wake();
        }
        Ok(())
    }

    /// Sends what fits, and says how much that was. The client gives notice of more room.
    pub fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let mut len = self.replies.write(bytes)?;
        if len < bytes.len() {
            self.replies.ask_for_room();
            len += self.replies.write(&bytes[len..])?;
        }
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
