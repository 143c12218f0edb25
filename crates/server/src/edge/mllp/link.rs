//! Frames over TCP, in TLS or not, with deadlines.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind},
    net::TcpStream,
    sync::Arc,
    time::{Duration, Instant},
};

use atmiq_client::transport::network::Channel;
use atmiq_proto::{
    format::hl7::mllp::{self, Decoder, Piece},
    net::tls,
};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, ppoll},
    sys::socket::{setsockopt, sockopt},
};

/// How long a 0x1C waits for its CR, and bytes outside a frame wait for one to follow.
const FRAMING_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Link {
    channel: Channel<Arc<TcpStream>>,
    decoder: Decoder,
    pieces: VecDeque<Piece>,
    input: Vec<u8>,
}

impl Link {
    pub fn new(
        socket: Arc<TcpStream>,
        tls: Option<rustls::Connection>,
        max_frame_size: usize,
    ) -> io::Result<Self> {
        // With no idle timeout, a peer that has vanished would keep its place for good.
        setsockopt(&socket, sockopt::KeepAlive, &true)?;
        Ok(Self {
            channel: Channel::new(socket, tls)?,
            decoder: Decoder::new(max_frame_size),
            pieces: VecDeque::new(),
            input: Vec::new(),
        })
    }

    pub fn is_in_frame(&self) -> bool {
        self.decoder.is_in_frame()
    }

    pub fn shake_hands(&mut self, deadline: Instant) -> io::Result<()> {
        while self.channel.is_handshaking() {
            if self.channel.has_ended() {
                return Err(io::Error::other("the peer left during the TLS handshake"));
            }
            let left = time_left(deadline)
                .map_err(|_| io::Error::other("the TLS handshake did not end in time"))?;
            self.take_input(Some(left))?;
        }
        Ok(())
    }

    /// Offers the whole frame in one write, since many peers read only once.
    pub fn send(&mut self, content: &[u8], deadline: Instant) -> io::Result<()> {
        let frame = mllp::frame(content);
        let mut rest = &frame[..];
        loop {
            rest = &rest[self.channel.write(rest)?..];
            if self.channel.fault().is_some() {
                // Before it left, the peer may have said what was wrong with our certificate.
                return self.read();
            }
            if rest.is_empty() && !self.channel.has_backlog() {
                return Ok(());
            }
            self.wait(PollFlags::POLLOUT, Some(time_left(deadline)?))?;
        }
    }

    /// `None` once the peer has closed its side.
    pub fn receive(&mut self, deadline: Option<Instant>) -> io::Result<Option<Piece>> {
        loop {
            if let Some(piece) = self.pieces.pop_front() {
                return Ok(Some(piece));
            }
            if self.channel.has_ended() {
                self.decoder.stop_waiting(&mut self.pieces);
                return Ok(self.pieces.pop_front());
            }
            let for_framing = self.decoder.is_undecided().then_some(FRAMING_TIMEOUT);
            let left = deadline.map(time_left).transpose()?;
            if !self.take_input(left.into_iter().chain(for_framing).min())? {
                self.decoder.stop_waiting(&mut self.pieces);
            }
        }
    }

    /// Says whether any came within `timeout`.
    fn take_input(&mut self, timeout: Option<Duration>) -> io::Result<bool> {
        let mut events = PollFlags::POLLIN;
        events.set(PollFlags::POLLOUT, self.channel.has_backlog());
        let is_ready = self.wait(events, timeout)?;
        self.read()?;
        Ok(is_ready)
    }

    fn read(&mut self) -> io::Result<()> {
        self.input.clear();
        if let Err(cause) = self.channel.read_a_little(&mut self.input) {
            let words = tls::explain(&cause, "this daemon", "the peer");
            return Err(words.map_or(cause, io::Error::other));
        }
        self.decoder.feed(&self.input, &mut self.pieces);
        (self.channel.fault()).map_or(Ok(()), |fault| Err(fault.into()))
    }

    fn wait(&self, events: PollFlags, timeout: Option<Duration>) -> io::Result<bool> {
        let mut watched = [PollFd::new(self.channel.socket(), events)];
        match ppoll(&mut watched, timeout.map(Into::into), None) {
            Err(Errno::EINTR) => Ok(true),
            ready => Ok(ready? > 0),
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.channel.announce_close();
    }
}

fn time_left(deadline: Instant) -> io::Result<Duration> {
    let left = deadline.checked_duration_since(Instant::now());
    left.filter(|left| !left.is_zero())
        .ok_or(ErrorKind::TimedOut.into())
}
