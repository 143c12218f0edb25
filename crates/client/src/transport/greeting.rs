//! What passes over a local socket: the daemon's greeting, descriptors, and bytes that only wake.

use std::{
    io::{IoSlice, IoSliceMut},
    os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
};

use atmiq_proto::model::{Error, ErrorKind, Result};
use nix::sys::socket::{self, ControlMessage, MsgFlags, sendmsg};
use serde::{Deserialize, Serialize};

/// The last byte is the version of the shared memory's layout.
const MAGIC: [u8; 6] = *b"atmiq\x01";

/// Comes with the shared memory and, if the daemon has one, the message queue.
#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    pub token: u64,
    pub ring_capacity: u32,
}

pub(super) fn send(socket: RawFd, greeting: &Result<Offer>, files: &[RawFd]) -> nix::Result<()> {
    let bytes = postcard::to_stdvec(&(MAGIC, greeting)).map_err(|_| nix::Error::EINVAL)?;
    send_with_files(socket, &bytes, files)
}

pub(super) fn send_with_files(socket: RawFd, bytes: &[u8], files: &[RawFd]) -> nix::Result<()> {
    let rights = [ControlMessage::ScmRights(files)];
    let rights = if files.is_empty() { &[][..] } else { &rights };
    let flags = MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT;
    sendmsg::<()>(socket, &[IoSlice::new(bytes)], rights, flags, None).map(drop)
}

/// Gives `None` if the daemon went away first.
pub(super) fn receive(socket: RawFd) -> Result<Option<(Offer, Vec<OwnedFd>)>> {
    let mut bytes = [0; 1024];
    let (len, files) = match receive_with_files(socket, &mut bytes) {
        Ok((0, _)) | Err(nix::Error::ECONNRESET) => return Ok(None),
        received => received.map_err(|cause| Error::os("attach to the daemon", cause))?,
    };
    match postcard::from_bytes::<([u8; 6], Result<Offer>)>(&bytes[..len]) {
        Ok((MAGIC, offer)) => Ok(Some((offer?, files))),
        _ => Err(ErrorKind::Protocol.because("it is not an atmiq daemon of a version we know")),
    }
}

/// Not nix's `recvmsg`, which leaks the descriptors of a list that the kernel cut short.
pub(super) fn receive_with_files(
    socket: RawFd,
    bytes: &mut [u8],
) -> nix::Result<(usize, Vec<OwnedFd>)> {
    #[repr(C)]
    struct Rights(libc::cmsghdr, [RawFd; 2]);
    // SAFETY: all zeroes is valid for both.
    let (mut message, mut rights): (libc::msghdr, Rights) = unsafe { std::mem::zeroed() };
    let mut buffer = IoSliceMut::new(bytes);
    (message.msg_iov, message.msg_iovlen) = ((&raw mut buffer).cast(), 1);
    message.msg_control = (&raw mut rights).cast();
    message.msg_controllen = size_of::<Rights>() as _;
    let flags = libc::MSG_CMSG_CLOEXEC | libc::MSG_DONTWAIT;
    // SAFETY: `message` points to buffers of the sizes that it gives.
    let len = nix::Error::result(unsafe { libc::recvmsg(socket, &mut message, flags) })?;
    let Rights(header, descriptors) = rights;
    let count = match (header.cmsg_level, header.cmsg_type) {
        (libc::SOL_SOCKET, libc::SCM_RIGHTS) => {
            (header.cmsg_len - size_of_val(&header)) / size_of::<RawFd>()
        }
        _ => 0,
    };
    // SAFETY: the kernel has just made these descriptors for us.
    let own = |&descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) };
    let files = descriptors[..count].iter().map(own).collect();
    match message.msg_flags & libc::MSG_CTRUNC {
        0 => Ok((len as usize, files)),
        _ => Err(nix::Error::EMFILE),
    }
}

/// Wakes the other side. If the socket is full, it has been woken already.
pub(super) fn ring(socket: &impl AsRawFd) {
    let flags = MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT;
    let _ = socket::send(socket.as_raw_fd(), &[0], flags);
}

/// Swallows the other side's rings. Says whether it is still there.
pub(super) fn drain(socket: &impl AsRawFd) -> bool {
    match socket::recv(socket.as_raw_fd(), &mut [0; 256], MsgFlags::MSG_DONTWAIT) {
        Ok(len) => len > 0,
        Err(cause) => matches!(cause, nix::Error::EAGAIN | nix::Error::EINTR),
    }
}
