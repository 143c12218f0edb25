//! The daemon's one POSIX message queue. Each notice names a connection that has work.

use std::{
    ffi::CString,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use nix::errno::Errno;

const NOTICE_LEN: usize = size_of::<u64>();

/// The most that stock Linux lets an ordinary user ask for.
const CAPACITY: libc::c_long = 10;

pub(super) struct NoticeQueue {
    /// Its own open description, so that no client can make it block.
    pub reader: OwnedFd,
    /// Shared with every client.
    pub writer: OwnedFd,
}

impl NoticeQueue {
    /// The name is unlinked at once, so nothing is left behind by a crash.
    pub fn create(unique: u64) -> nix::Result<Self> {
        let name = CString::new(format!("/atmiq-{unique:016x}")).map_err(|_| Errno::EINVAL)?;
        // SAFETY: all zeroes is a valid `mq_attr`.
        let mut attributes: libc::mq_attr = unsafe { std::mem::zeroed() };
        attributes.mq_maxmsg = CAPACITY as _;
        attributes.mq_msgsize = NOTICE_LEN as _;
        let open = |flags: i32| {
            let flags = flags | libc::O_CLOEXEC;
            // SAFETY: the name and the attributes outlive the call.
            let queue = unsafe { libc::mq_open(name.as_ptr(), flags, 0o600, &attributes) };
            // SAFETY: on Linux a queue is a descriptor, and this one is new.
            Errno::result(queue).map(|queue| unsafe { OwnedFd::from_raw_fd(queue) })
        };
        let reader = open(libc::O_RDONLY | libc::O_NONBLOCK | libc::O_CREAT | libc::O_EXCL)?;
        let writer = open(libc::O_WRONLY);
        // SAFETY: the name outlives the call.
        unsafe { libc::mq_unlink(name.as_ptr()) };
        Ok(Self {
            reader,
            writer: writer?,
        })
    }

    /// The next notice, if there is one.
    pub fn receive(&self) -> Option<u64> {
        let mut notice = [0; NOTICE_LEN];
        let (queue, buffer) = (self.reader.as_raw_fd(), notice.as_mut_ptr().cast());
        // SAFETY: the buffer has the queue's message size.
        let len = unsafe { libc::mq_receive(queue, buffer, NOTICE_LEN, std::ptr::null_mut()) };
        (len >= 0).then(|| u64::from_le_bytes(notice))
    }
}

/// Fails rather than wait. Clients share the open description, so an expired deadline stands
/// in for `O_NONBLOCK`, which any of them could clear.
pub(super) fn send(queue: BorrowedFd, token: u64) -> nix::Result<()> {
    let expired = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    let notice = token.to_le_bytes();
    let (queue, buffer) = (queue.as_raw_fd(), notice.as_ptr().cast());
    // SAFETY: the notice and the deadline outlive the call.
    Errno::result(unsafe { libc::mq_timedsend(queue, buffer, NOTICE_LEN, 0, &expired) }).map(drop)
}
