//! Frames over a stream of bytes, with deadlines.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind, Read, Write},
    net::TcpStream,
    time::{Duration, Instant},
};

use nix::sys::socket::{setsockopt, sockopt};

use crate::format::hl7::mllp::{self, Decoder, Piece};

/// How long bytes outside a frame may wait for one to follow, before they count as a message.
const STRAY_PATIENCE: Duration = Duration::from_secs(1);

const READ_SIZE: usize = 64 << 10;

pub(super) struct Link<S> {
    stream: S,
    /// What `stream` runs over, for its timeouts.
    socket: TcpStream,
    decoder: Decoder,
    pieces: VecDeque<Piece>,
    input: Vec<u8>,
}

impl Link<TcpStream> {
    pub fn plain(socket: TcpStream, max_frame_size: usize) -> io::Result<Self> {
        Self::new(socket.try_clone()?, socket, max_frame_size)
    }
}

impl<S: Read + Write> Link<S> {
    pub fn new(stream: S, socket: TcpStream, max_frame_size: usize) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        // With no idle timeout, a peer that has vanished would keep its place for good.
        setsockopt(&socket, sockopt::KeepAlive, &true)?;
        Ok(Self {
            stream,
            socket,
            decoder: Decoder::new(max_frame_size),
            pieces: VecDeque::new(),
            input: vec![0; READ_SIZE],
        })
    }

    pub fn is_in_frame(&self) -> bool {
        self.decoder.is_in_frame()
    }

    /// Offers the whole frame in one write, since many peers read only once.
    pub fn send(&mut self, content: &[u8], deadline: Instant) -> io::Result<()> {
        let frame = mllp::frame(content);
        let mut rest = &frame[..];
        while !rest.is_empty() {
            self.socket.set_write_timeout(Some(time_left(deadline)?))?;
            match self.stream.write(rest) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => rest = &rest[written..],
                Err(cause) if is_pause(&cause) => {}
                Err(cause) => return Err(cause),
            }
        }
        self.stream.flush()
    }

    /// `None` once the peer has closed its side.
    pub fn receive(&mut self, deadline: Option<Instant>) -> io::Result<Option<Piece>> {
        loop {
            if let Some(piece) = self.pieces.pop_front() {
                return Ok(Some(piece));
            }
            let for_stray = self.decoder.has_stray().then_some(STRAY_PATIENCE);
            let left = deadline.map(time_left).transpose()?;
            self.socket
                .set_read_timeout(left.into_iter().chain(for_stray).min())?;
            match self.stream.read(&mut self.input) {
                Ok(0) => return Ok(self.decoder.take_stray().map(Piece::Unframed)),
                Ok(length) => self.decoder.feed(&self.input[..length], &mut self.pieces),
                Err(cause) if is_pause(&cause) => {
                    self.pieces
                        .extend(self.decoder.take_stray().map(Piece::Unframed));
                }
                Err(cause) => return Err(cause),
            }
        }
    }
}

fn time_left(deadline: Instant) -> io::Result<Duration> {
    let left = deadline.checked_duration_since(Instant::now());
    left.filter(|left| !left.is_zero())
        .ok_or(ErrorKind::TimedOut.into())
}

fn is_pause(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
