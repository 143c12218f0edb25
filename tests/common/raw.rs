//! A client that speaks the protocol by hand, so that it can stop at any byte and break any rule.

use std::{
    fs::File,
    io::{ErrorKind, IoSliceMut, Read, Write},
    os::{
        fd::{AsRawFd, FromRawFd},
        unix::{fs::FileExt, net::UnixStream},
    },
};

use atmiq::{Dequeue, NewMessage, TransactionId};
use atmiq_proto::wire::{self, Call, FromReply, Reply, ReplyFrame, Request, request};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use serde::Serialize;

use super::{Site, queues::queue, wait_until};

// Offsets in the shared memory.
pub const REQUESTS_WRITTEN: u64 = 0;
const REQUESTS_READ: u64 = 8;
const REPLIES_WRITTEN: u64 = 64;
pub const REPLIES_READ: u64 = 72;
pub const REQUESTS: u64 = 4096;
const REPLIES: u64 = REQUESTS + RING;
pub const RING: u64 = 128 << 10;

pub fn frame(request: impl Into<Request>) -> Vec<u8> {
    frame_of(request.into())
}

/// For what is no request.
pub fn frame_of(value: impl Serialize) -> Vec<u8> {
    let body = postcard::to_stdvec(&(1u64, value)).unwrap();
    [&(body.len() as u32).to_le_bytes(), &body[..]].concat()
}

pub fn begin() -> request::Begin {
    request::Begin {
        timeout: None,
        has_resources: false,
    }
}

pub fn enqueue(transaction: Option<TransactionId>, name: &str, message: NewMessage) -> Vec<u8> {
    frame(request::Enqueue {
        transaction,
        queue: queue(name),
        message: Box::new(message),
    })
}

pub fn dequeue(transaction: Option<TransactionId>, name: &str, options: Dequeue) -> Vec<u8> {
    frame(request::Dequeue {
        transaction,
        queue: queue(name),
        options,
    })
}

pub struct Raw {
    pub socket: UnixStream,
    pub memory: File,
    /// Other users are not given it.
    pub notices: Option<File>,
    pub token: u64,
    written: u64,
    read: u64,
}

impl Raw {
    pub fn attached(site: &Site) -> Self {
        let socket = UnixStream::connect(site.address()).unwrap();
        let (mut bytes, mut rights) = ([0; 256], nix::cmsg_space!([i32; 2]));
        let mut buffers = [IoSliceMut::new(&mut bytes)];
        let flags = MsgFlags::MSG_CMSG_CLOEXEC;
        let offer = recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut rights), flags);
        let Some(ControlMessageOwned::ScmRights(files)) = offer.unwrap().cmsgs().unwrap().next()
        else {
            panic!("refused: {}", String::from_utf8_lossy(&bytes));
        };
        // SAFETY: the kernel has just made these descriptors for us.
        let mut files = files
            .into_iter()
            .map(|file| unsafe { File::from_raw_fd(file) });
        let (memory, notices) = (files.next().unwrap(), files.next());
        let (_magic, _ok, token): ([u8; 6], u8, u64) = postcard::from_bytes(&bytes).unwrap();
        socket.set_nonblocking(true).unwrap();
        Self {
            socket,
            memory,
            notices,
            token,
            written: 0,
            read: 0,
        }
    }

    pub fn greeted(site: &Site) -> Self {
        let mut client = Self::attached(site);
        let (version, name) = (wire::VERSION, "raw".to_owned());
        client
            .ask(&frame(Request::Hello { version, name }))
            .unwrap();
        client
    }

    pub fn begin(&mut self) -> Option<TransactionId> {
        Some(self.call(begin()).unwrap())
    }

    /// Reads until two reads agree, as a read of a file is not atomic.
    fn word(&self, offset: u64) -> u64 {
        let read = || {
            let mut word = [0; 8];
            self.memory.read_exact_at(&mut word, offset).unwrap();
            u64::from_le_bytes(word)
        };
        loop {
            let word = read();
            if word == read() {
                return word;
            }
        }
    }

    pub fn set_word(&self, offset: u64, value: u64) {
        self.memory
            .write_all_at(&value.to_le_bytes(), offset)
            .unwrap();
        self.ring();
    }

    pub fn ring(&self) {
        let _ = (&self.socket).write(&[0]);
    }

    pub fn is_cut_off(&self) -> bool {
        match (&self.socket).read(&mut [0; 256]) {
            Ok(len) => len == 0,
            Err(cause) => cause.kind() != ErrorKind::WouldBlock,
        }
    }

    /// Sends what fits, and says how much that was.
    pub fn offer(&mut self, bytes: &[u8]) -> usize {
        let room = RING - (self.written - self.word(REQUESTS_READ));
        let start = self.written % RING;
        let len = bytes.len().min(room.min(RING - start) as usize);
        if len > 0 {
            self.memory
                .write_all_at(&bytes[..len], REQUESTS + start)
                .unwrap();
            self.written += len as u64;
            self.set_word(REQUESTS_WRITTEN, self.written << 1);
        }
        len
    }

    pub fn send(&mut self, mut bytes: &[u8]) {
        wait_until(|| {
            bytes = &bytes[self.offer(bytes)..];
            bytes.is_empty()
        });
    }

    pub fn is_all_taken(&self) -> bool {
        self.word(REQUESTS_READ) == self.written
    }

    pub fn has_reply(&self) -> bool {
        self.word(REPLIES_WRITTEN) >> 1 > self.read
    }

    fn receive(&mut self, len: usize) -> Vec<u8> {
        let (mut bytes, mut filled) = (vec![0; len], 0);
        while filled < len {
            wait_until(|| self.has_reply());
            let (start, ready) = (
                self.read % RING,
                (self.word(REPLIES_WRITTEN) >> 1) - self.read,
            );
            let count = (len - filled).min(ready.min(RING - start) as usize);
            let part = &mut bytes[filled..filled + count];
            self.memory.read_exact_at(part, REPLIES + start).unwrap();
            (filled, self.read) = (filled + count, self.read + count as u64);
            self.set_word(REPLIES_READ, self.read);
        }
        bytes
    }

    pub fn reply(&mut self) -> atmiq::Result<Reply> {
        let len = u32::from_le_bytes(self.receive(4).try_into().unwrap());
        let frame: ReplyFrame = postcard::from_bytes(&self.receive(len as usize)).unwrap();
        frame.1
    }

    pub fn ask(&mut self, frame: &[u8]) -> atmiq::Result<Reply> {
        self.send(frame);
        self.reply()
    }

    pub fn call<C: Call>(&mut self, request: C) -> atmiq::Result<C::Reply> {
        self.ask(&frame(request)).and_then(C::Reply::from_reply)
    }
}
