//! Overlapped writes by Linux AIO. Containers often forbid `io_uring`, and seldom this.

#![allow(unsafe_code, reason = "no crate wraps these calls")]

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
    ptr,
    sync::atomic::{AtomicU32, Ordering::Acquire},
};

use nix::errno::Errno;

use super::{Overlap, Write};
use crate::Wakeup;

/// A batch has its frame, and perhaps large bodies.
const MOST_WRITES: usize = 2;

// These follow <linux/aio_abi.h> and `struct aio_ring` in the kernel's fs/aio.c.
const WRITE: u16 = 1;
const RINGS_EVENTFD: u32 = 1;
const RING_MAGIC: u32 = 0xa10a_10a1;

#[derive(Default)]
#[repr(C)]
struct Request {
    data: u64,
    /// A key and flags, whose order depends on the machine.
    zeros: u64,
    opcode: u16,
    priority: i16,
    descriptor: u32,
    address: u64,
    len: u64,
    at: u64,
    reserved: u64,
    flags: u32,
    eventfd: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Event {
    data: u64,
    request: u64,
    result: i64,
    unused: i64,
}

#[repr(C)]
struct Ring {
    id: u32,
    capacity: u32,
    head: AtomicU32,
    tail: AtomicU32,
    magic: u32,
}

pub struct Aio {
    /// The kernel's handle is the address of the ring of events.
    ring: *const Ring,
    wakeup: Option<Wakeup>,
    writes: Vec<Write>,
    /// How many of them the kernel has.
    submitted: usize,
    failure: Option<io::Error>,
}

impl Aio {
    pub fn new(wakeup: Option<Wakeup>) -> io::Result<Self> {
        let mut ring = ptr::null::<Ring>();
        // SAFETY: it writes one pointer.
        Errno::result(unsafe { libc::syscall(libc::SYS_io_setup, MOST_WRITES, &raw mut ring) })?;
        let this = Self {
            ring,
            wakeup,
            writes: Vec::new(),
            submitted: 0,
            failure: None,
        };
        // A sandbox that imitates these calls may have no ring. It has a page there all the same.
        match this.ring().magic {
            RING_MAGIC => Ok(this),
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    fn ring(&self) -> &Ring {
        // SAFETY: it is mapped until the drop, and the kernel changes only its atomic fields.
        unsafe { &*self.ring }
    }

    fn submit(&self, index: usize, write: &Write) -> bool {
        let Some(descriptor) = write.file.direct().and_then(|file| file.descriptor()) else {
            return false;
        };
        let eventfd = self.wakeup.as_ref().map(|it| it.as_fd().as_raw_fd() as u32);
        let mut request = Request {
            data: index as u64,
            opcode: WRITE,
            descriptor: descriptor.as_raw_fd() as u32,
            address: write.blocks.as_ptr().expose_provenance() as u64,
            len: write.blocks.len() as u64,
            at: write.at,
            flags: eventfd.map_or(0, |_| RINGS_EVENTFD),
            eventfd: eventfd.unwrap_or(0),
            ..Request::default()
        };
        let list = [&raw mut request];
        // SAFETY: the kernel copies the request. The bytes stay in `writes` until its event.
        unsafe { libc::syscall(libc::SYS_io_submit, self.ring, 1_usize, list.as_ptr()) == 1 }
    }

    fn next_event(&self) -> io::Result<Event> {
        let (mut event, forever) = (Event::default(), ptr::null::<libc::timespec>());
        loop {
            // SAFETY: it writes at most one event.
            let count = unsafe {
                let call = libc::SYS_io_getevents;
                libc::syscall(call, self.ring, 1_usize, 1_usize, &raw mut event, forever)
            };
            match Errno::result(count) {
                Ok(0) | Err(Errno::EINTR) => {}
                result => return Ok(result.map(|_| event)?),
            }
        }
    }
}

impl Overlap for Aio {
    fn start(&mut self, writes: Vec<Write>) {
        assert!(self.submitted == 0 && writes.len() <= MOST_WRITES);
        for (index, write) in writes.iter().enumerate() {
            if self.submit(index, write) {
                self.submitted += 1;
            } else if let Err(cause) = write.run() {
                self.failure = Some(cause);
            }
        }
        self.writes = writes;
    }

    fn is_done(&mut self) -> bool {
        let ring = self.ring();
        let (head, tail) = (ring.head.load(Acquire), ring.tail.load(Acquire));
        ((tail + ring.capacity - head) % ring.capacity) as usize >= self.submitted
    }

    fn finish(&mut self) -> io::Result<Vec<Write>> {
        while self.submitted > 0 {
            let Event { data, result, .. } = self.next_event()?;
            self.submitted -= 1;
            let write = &self.writes[data as usize];
            let ended = match usize::try_from(result) {
                Ok(len) if len == write.blocks.len() => Ok(()),
                Err(_) if result != -i64::from(libc::EINVAL) => {
                    Err(io::Error::from_raw_os_error(-result as i32))
                }
                // It was too long for one call, or the file system wants another alignment.
                _ => write.run(),
            };
            self.failure = self.failure.take().or(ended.err());
        }
        let writes = std::mem::take(&mut self.writes);
        self.failure.take().map_or(Ok(writes), Err)
    }
}

impl Drop for Aio {
    fn drop(&mut self) {
        // SAFETY: it returns once no write is under way, and nothing uses the ring afterwards.
        unsafe { libc::syscall(libc::SYS_io_destroy, self.ring) };
    }
}
