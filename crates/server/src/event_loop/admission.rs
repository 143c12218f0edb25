//! Who becomes a client, and who ceases to be one at a reload.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use atmiq_client::transport::Peer;
use atmiq_engine::SessionId;
use atmiq_proto::model::{ErrorKind, Principal, Result};
use nix::sys::{
    epoll::{EpollEvent, EpollFlags},
    resource::{Resource, getrlimit},
};

use super::{EventLoop, NETWORK, connection::Connection};
use crate::{
    daemon::RESERVED_DESCRIPTORS,
    network::{self, Network},
};

const ACCEPTS_PER_POLL: usize = 64;

/// How long a client that has not greeted keeps its place from one that finds the daemon full.
const GREETING_TIMEOUT: Duration = Duration::from_secs(1);

/// Network connections that have not logged on.
const MAX_HANDSHAKES: usize = 512;

impl EventLoop {
    /// Opens the ports of `[network]`, which close with the loop.
    pub fn listen(&mut self) -> io::Result<()> {
        let Some(config) = &self.config.network else {
            return Ok(());
        };
        let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let free = limit.saturating_sub(RESERVED_DESCRIPTORS) as usize;
        let max_handshakes = (free / 8).clamp(1, MAX_HANDSHAKES);
        let left = free.saturating_sub(network::descriptors(max_handshakes));
        self.max_clients = self.max_clients.min(left);
        let network = Network::open(config, max_handshakes)?;
        let event = EpollEvent::new(EpollFlags::EPOLLIN, NETWORK);
        self.epoll.add(network.wakeup(), event)?;
        self.network = Some(network);
        Ok(())
    }

    /// Passes on a new configuration. Call it before the reply that says it is in force.
    pub(super) fn follow_reload(&mut self) {
        self.commit_loop.finish_reloads();
        if Arc::ptr_eq(&self.config, self.commit_loop.config()) {
            return;
        }
        self.config = Arc::clone(self.commit_loop.config());
        self.listener
            .file
            .set_shared(self.commit_loop.admits_other_users());
        if let (Some(network), Some(config)) = (&self.network, &self.config.network) {
            network.reconfigure(config);
        }
    }

    /// Says whether there were any.
    pub(super) fn expel(&mut self) -> bool {
        let expelled = self.commit_loop.take_expelled();
        for &session in &expelled {
            self.warn_of_cutting_off(session, "no rule names it any more");
            self.close_soon(session, false);
        }
        !expelled.is_empty()
    }

    pub(super) fn accept(&mut self) {
        for _ in 0..ACCEPTS_PER_POLL {
            let vacancy = self.vacancy();
            self.last_session += 1;
            let admit = |principal: &Principal| {
                self.commit_loop.admit(principal)?;
                vacancy.clone().map(drop)
            };
            match self.listener.accept(self.last_session, admit) {
                Ok(Some(Ok(peer))) => {
                    let principal = peer.principal.clone();
                    self.attach(Peer::Local(peer), principal, vacancy.unwrap_or(None));
                }
                Ok(Some(Err(refusal))) => log_refusal(&refusal),
                Ok(None) => return self.more_to_accept = false,
                Err(cause) => {
                    tracing::warn!("cannot accept a client: {cause}");
                    return self.more_to_accept = false;
                }
            }
        }
    }

    pub(super) fn accept_from_network(&mut self) {
        let arrivals = self.network.as_ref().map(Network::take_arrivals);
        for peer in arrivals.unwrap_or_default() {
            let principal = Principal::Network(peer.name.clone());
            let peer = Peer::Network(peer);
            self.last_session += 1;
            let admitted = self.commit_loop.admit(&principal);
            match admitted.and_then(|()| self.vacancy()) {
                Ok(displaced) => self.attach(peer, principal, displaced),
                Err(refusal) => {
                    log_refusal(&refusal);
                    Connection::new(peer).send_last_frame(Err(refusal));
                }
            }
        }
    }

    /// Whether there is room for a client, and who must go to make it.
    fn vacancy(&self) -> Result<Option<SessionId>> {
        match self.ungreeted.first_key_value() {
            _ if self.connections.len() < self.max_clients => Ok(None),
            Some((&session, since)) if since.elapsed() >= GREETING_TIMEOUT => Ok(Some(session)),
            _ => Err(ErrorKind::Protocol.because(format!(
                "the daemon already has {} clients, its limit",
                self.max_clients
            ))),
        }
    }

    fn attach(&mut self, peer: Peer, principal: Principal, displaced: Option<SessionId>) {
        if let Some(session) = displaced {
            self.cut_off(session, "it has not greeted, and the daemon is full");
        }
        // By edge, since input may be left unread for as long as a budget is spent.
        let by_edge = EpollFlags::EPOLLOUT | EpollFlags::EPOLLRDHUP | EpollFlags::EPOLLET;
        let mut events = EpollFlags::EPOLLIN;
        events.set(by_edge, !peer.is_local());
        let session = self.last_session;
        let event = EpollEvent::new(events, session);
        if let Err(cause) = self.epoll.add(peer.socket(), event) {
            return tracing::warn!("cannot watch a client: {cause}");
        }
        tracing::debug!(session, client = %peer, "a client attached");
        self.commit_loop
            .connect(session, principal, peer.to_string());
        self.connections.insert(session, Connection::new(peer));
        self.ungreeted.insert(session, Instant::now());
    }
}

/// The commit loop has logged those that its rules refuse.
fn log_refusal(refusal: &atmiq_proto::model::Error) {
    if refusal.kind() != ErrorKind::PermissionDenied {
        tracing::warn!("refused a client: {refusal}");
    }
}
