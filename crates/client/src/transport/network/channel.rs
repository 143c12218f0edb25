//! A stream of bytes over a TCP socket, in TLS or not. It never blocks, and raises no SIGPIPE.

use std::{
    io::{self, BufRead, ErrorKind as IoKind, Write},
    os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
    time::Duration,
};

use atmiq_proto::wire::Parts;
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::socket::{MsgFlags, recv, send},
};
use rustls::{Connection, pki_types::CertificateDer};

use super::MOST_PER_READ;

/// The most that one TLS record holds.
const RECORD_LEN: usize = 16 << 10;

/// With little in the kernel that has yet to go, a ping does not wait behind megabytes.
const MOST_UNSENT: u32 = 128 << 10;

pub struct Channel<S> {
    socket: S,
    tls: Option<Box<Connection>>,
    sent: u64,
    departed: u64,
    received: u64,
    may_have_input: bool,
    has_ended: bool,
    /// What ended it, if not the other side's close.
    fault: Option<Errno>,
}

impl<S: AsFd> Channel<S> {
    pub fn new(socket: S, tls: Option<Connection>) -> io::Result<Self> {
        let channel = Self {
            socket,
            tls: tls.map(Box::new),
            sent: 0,
            departed: 0,
            received: 0,
            may_have_input: true,
            has_ended: false,
            fault: None,
        };
        channel.set(libc::IPPROTO_TCP, libc::TCP_NODELAY, 1)?;
        channel.set(libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, MOST_UNSENT)?;
        Ok(channel)
    }

    /// Has the kernel end the connection once the other machine has been silent for `timeout`.
    pub fn watch_peer(&self, timeout: Duration) -> io::Result<()> {
        let seconds = timeout.as_secs() as u32;
        self.set(libc::SOL_SOCKET, libc::SO_KEEPALIVE, 1)?;
        self.set(libc::IPPROTO_TCP, libc::TCP_KEEPIDLE, (seconds / 3).max(1))?;
        let interval = (seconds / 15).max(1);
        self.set(libc::IPPROTO_TCP, libc::TCP_KEEPINTVL, interval)?;
        // It also takes the place of the count of keepalive probes.
        let millis = timeout.as_millis() as u32;
        self.set(libc::IPPROTO_TCP, libc::TCP_USER_TIMEOUT, millis)
    }

    fn set(&self, level: i32, option: i32, value: u32) -> io::Result<()> {
        let (pointer, len) = ((&raw const value).cast(), size_of_val(&value) as _);
        // SAFETY: each of these options is an integer, which outlives the call.
        Errno::result(unsafe { libc::setsockopt(self.raw(), level, option, pointer, len) })?;
        Ok(())
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    fn raw(&self) -> RawFd {
        self.socket().as_raw_fd()
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    /// The other side's, which the handshake has verified.
    pub fn certificate(&self) -> Option<&CertificateDer<'static>> {
        self.tls.as_ref()?.peer_certificates()?.first()
    }

    /// How much has been written.
    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// How much of that the other side can ever read, if nothing more is flushed.
    pub fn departed(&self) -> u64 {
        self.departed
    }

    /// How much has come off the socket.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// Whether some of a record waits for room in the socket.
    pub fn has_backlog(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }

    /// Whether a read or a write has found the connection closed.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether it is closed, though input may be left.
    pub fn is_closed(&self) -> bool {
        let hang_up = PollFlags::from_bits_retain(libc::POLLRDHUP);
        let mut watched = [PollFd::new(self.socket(), hang_up)];
        self.has_ended || poll(&mut watched, PollTimeout::ZERO) == Ok(1)
    }

    pub fn fault(&self) -> Option<Errno> {
        self.fault
    }

    /// About how much a read would give.
    pub fn input_len(&self) -> usize {
        let mut len: libc::c_int = 0;
        // SAFETY: FIONREAD stores one integer.
        unsafe { libc::ioctl(self.raw(), libc::FIONREAD, &mut len) };
        (len as usize).min(MOST_PER_READ)
    }

    /// Whether the last read stopped before the socket was empty.
    pub fn may_have_input(&self) -> bool {
        self.may_have_input
    }

    /// Appends what has arrived to `out`, up to about what a ring holds.
    pub fn read(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        for _ in 0..MOST_PER_READ / RECORD_LEN {
            self.read_a_little(out)?;
            if !self.may_have_input {
                break;
            }
        }
        Ok(())
    }

    /// Appends up to about one record.
    pub fn read_a_little(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        let mut buffer = [0; RECORD_LEN];
        let len = match recv(self.raw(), &mut buffer, MsgFlags::MSG_DONTWAIT) {
            Ok(0) => self.end(None),
            Ok(len) => len,
            Err(Errno::EAGAIN) => 0,
            Err(cause) => self.end(Some(cause)),
        };
        self.received += len as u64;
        self.may_have_input = len == buffer.len();
        let Some(tls) = &mut self.tls else {
            return append(out, &buffer[..len]);
        };
        let decrypted = decrypt(tls, &buffer[..len], out);
        // The handshake's next step, or an alert that tells the other side what went wrong.
        self.flush();
        self.has_ended |= decrypted?;
        Ok(())
    }

    /// Sends what fits, and says how much that was. A connection that has failed takes nothing.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_parts([bytes, &[], &[]])
    }

    /// [`Channel::write`] for one after another.
    pub(in crate::transport) fn write_parts(&mut self, parts: Parts) -> io::Result<usize> {
        let total: usize = parts.iter().map(|part| part.len()).sum();
        let mut left = total;
        self.flush();
        for mut rest in parts {
            while !rest.is_empty() {
                let len = self.write_some(rest, left)?;
                if len == 0 {
                    return Ok(total - left);
                }
                (rest, left) = (&rest[len..], left - len);
            }
        }
        Ok(total)
    }

    /// `left` counts `bytes`, and what is to follow them at once.
    fn write_some(&mut self, bytes: &[u8], left: usize) -> io::Result<usize> {
        if self.fault.is_some() || self.has_backlog() {
            return Ok(0);
        }
        let len = match &mut self.tls {
            // One record at a time, so that `departed` is exact.
            Some(tls) => tls.writer().write(&bytes[..bytes.len().min(RECORD_LEN)])?,
            None => {
                let written = self.outlet(left > bytes.len()).write(bytes);
                written.unwrap_or_else(|cause| self.stall(&cause))
            }
        };
        self.sent += len as u64;
        self.flush_to(self.outlet(left > len));
        Ok(len)
    }

    fn outlet(&self, has_more: bool) -> Outlet {
        let socket = self.raw();
        Outlet { socket, has_more }
    }

    /// For peers that take a close with no notice for an error.
    pub fn announce_close(&mut self) {
        self.tls.iter_mut().for_each(|tls| tls.send_close_notify());
        self.flush();
    }

    /// Sends what it can of the backlog.
    fn flush(&mut self) {
        self.flush_to(self.outlet(false));
    }

    fn flush_to(&mut self, mut socket: Outlet) {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            if let Err(cause) = tls.write_tls(&mut socket) {
                self.stall(&cause);
                return;
            }
        }
        self.departed = self.sent;
    }

    /// Takes in a failed write. Gives the length that was sent, which is none.
    fn stall(&mut self, cause: &io::Error) -> usize {
        match cause.kind() {
            IoKind::WouldBlock => 0,
            _ => self.end(cause.raw_os_error().map(Errno::from_raw)),
        }
    }

    fn end(&mut self, fault: Option<Errno>) -> usize {
        (self.has_ended, self.fault) = (true, self.fault.or(fault));
        0
    }
}

/// Says whether the other side has announced its close.
fn decrypt(tls: &mut Connection, mut bytes: &[u8], out: &mut Vec<u8>) -> io::Result<bool> {
    let mut has_closed = false;
    while !bytes.is_empty() && tls.read_tls(&mut bytes)? > 0 {
        has_closed = tls
            .process_new_packets()
            .map_err(io::Error::other)?
            .peer_has_closed();
        let mut reader = tls.reader();
        while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
            append(out, chunk)?;
            let len = chunk.len();
            reader.consume(len);
        }
    }
    Ok(has_closed)
}

fn append(out: &mut Vec<u8>, bytes: &[u8]) -> io::Result<()> {
    let reserved = out.try_reserve_exact(bytes.len());
    reserved.map_err(|_| IoKind::OutOfMemory)?;
    out.extend_from_slice(bytes);
    Ok(())
}

struct Outlet {
    socket: RawFd,
    /// Whether another write follows at once, so that the kernel can make large packets.
    has_more: bool,
}

impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut flags = MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT;
        flags.set(MsgFlags::from_bits_retain(libc::MSG_MORE), self.has_more);
        Ok(send(self.socket, bytes, flags)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
