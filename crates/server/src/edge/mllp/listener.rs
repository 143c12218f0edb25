//! Admits connections, and gives each a thread.

use std::{
    cell::LazyCell,
    io,
    net::{SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use atmiq_engine::config::ListenerConfig;
use atmiq_proto::{
    format::hl7::{Acking, mllp::Piece},
    model::Name,
};
use rustls::{ServerConfig, ServerConnection};

use super::{intake::Intake, link::Link};
use crate::edge::{Shutdown, client, renewable::Renewable};

/// How long a peer that does not read its acks keeps its connection.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Keeps an accept that fails for want of descriptors from spinning.
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

pub(in crate::edge) struct Listener {
    socket: Arc<TcpListener>,
    sequencer: Name,
    config: ListenerConfig,
    tls: Option<Renewable<Arc<ServerConfig>>>,
}

impl Listener {
    pub fn bind(
        sequencer: &Name,
        config: &ListenerConfig,
        shutdown: &Shutdown,
    ) -> io::Result<Self> {
        let key = format!("sequencer.{sequencer}.mllp.tls");
        let tls = config.tls.clone().map(|tls| {
            let certificate = Some(tls.certificate.clone());
            Renewable::new(key.clone(), certificate, move || tls.load())
        });
        let tls = (tls.transpose()).map_err(|why| io::Error::other(format!("{key}: {why}")))?;
        let socket = TcpListener::bind(config.address).map_err(|cause| {
            let address = config.address;
            io::Error::other(format!(
                "sequencer {sequencer} cannot listen at {address}: {cause}"
            ))
        })?;
        tracing::info!(%sequencer, address = %socket.local_addr()?, "listening for MLLP");
        Ok(Self {
            socket: shutdown.watch(socket)?,
            sequencer: sequencer.clone(),
            config: config.clone(),
            tls,
        })
    }

    pub fn run(self, shutdown: &Arc<Shutdown>) {
        let listener = Arc::new(self);
        let sequencer = &listener.sequencer;
        while !shutdown.has_begun() {
            match listener.socket.accept() {
                Ok((socket, peer)) => {
                    if let Err(reason) = listener.admit(socket, peer, shutdown) {
                        tracing::warn!(%sequencer, %peer, "refused a connection: {reason}");
                    }
                }
                Err(_) if shutdown.has_begun() => {}
                Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(cause) => {
                    tracing::warn!(%sequencer, "cannot accept a connection: {cause}");
                    thread::sleep(ACCEPT_PAUSE);
                }
            }
        }
    }

    fn admit(
        self: &Arc<Self>,
        socket: TcpStream,
        peer: SocketAddr,
        shutdown: &Arc<Shutdown>,
    ) -> io::Result<()> {
        if !self.config.admits(peer.ip()) {
            return Err(io::Error::other("its address is not in `allow`"));
        }
        // Each connection holds one reference, and the accepting thread another.
        let limit = self.config.max_connections;
        if Arc::strong_count(self) > limit {
            return Err(io::Error::other(format!("max_connections is {limit}")));
        }
        let tls = self.tls.as_ref().map(|tls| {
            let settings = tls.current().map_err(io::Error::other)?.settings;
            ServerConnection::new(settings).map_err(io::Error::other)
        });
        let tls = tls.transpose()?.map(Into::into);
        let link = Link::new(shutdown.watch(socket)?, tls, self.config.max_frame_size)?;
        let (listener, shutdown) = (Arc::clone(self), Arc::clone(shutdown));
        let serve = move || {
            let mut link = link;
            let sequencer = &listener.sequencer;
            let _span = tracing::warn_span!("mllp", %sequencer, %peer).entered();
            let greeted = link.shake_hands(Instant::now() + HANDSHAKE_TIMEOUT);
            match greeted.map(|()| listener.serve(&mut link, peer, &shutdown)) {
                Ok(Ok(())) => tracing::debug!("the connection ended"),
                Ok(Err(cause)) => tracing::info!("closed the connection: {cause}"),
                Err(cause) => tracing::warn!("refused a connection: {cause}"),
            }
            if link.is_in_frame() {
                tracing::warn!("the connection ended inside a frame, which was not taken");
            }
            // A peer that sees the close finds its place free.
            drop(listener);
        };
        thread::Builder::new().spawn(serve).map(drop)
    }

    fn serve(&self, link: &mut Link, peer: SocketAddr, shutdown: &Shutdown) -> io::Result<()> {
        let acking = match self.config.always_ack {
            true => Acking::Always,
            false => Acking::AsAsked,
        };
        let mut intake = Intake {
            sequencer: &self.sequencer,
            acking,
            client: LazyCell::new(|| client(&format!("mllp {}", peer.ip()))),
        };
        loop {
            let deadline = self.config.idle_timeout.map(|span| Instant::now() + span);
            let Some(piece) = link.receive(deadline)? else {
                return Ok(());
            };
            let Some(_work) = shutdown.admit() else {
                return Ok(());
            };
            let reply = match piece {
                // With no ack the sender tries again, where a negative one might make it give up.
                Piece::Frame(content) => intake.take(&content).map_err(io::Error::other)?,
                Piece::Oversize(start) => {
                    let limit = self.config.max_frame_size;
                    intake.refuse(&start, format!("the frame is larger than {limit} bytes"))
                }
                Piece::Unframed(bytes) => {
                    intake.refuse(&bytes, "not an MLLP frame: the start byte 0x0B is missing")
                }
                Piece::Skipped(bytes) => {
                    tracing::warn!(bytes, "skipped what was not a whole frame");
                    None
                }
            };
            if let Some(reply) = reply {
                link.send(&reply, Instant::now() + WRITE_TIMEOUT)?;
            }
        }
    }
}
