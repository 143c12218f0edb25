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

use super::{
    EventLoop, GATE,
    gate::{self, Gate},
};
use crate::{RESERVED_DESCRIPTORS, connection::Connection};

const ACCEPTS_PER_POLL: usize = 64;

/// How long a client that has not greeted keeps its place from one that finds the daemon full.
const GREETING_PATIENCE: Duration = Duration::from_secs(1);

/// Network connections that have not logged on.
const MAX_STRANGERS: usize = 512;

impl EventLoop {
    /// Opens the ports of `[network]`, which close with the loop.
    pub fn listen(&mut self) -> io::Result<()> {
        let Some(network) = &self.config.network else {
            return Ok(());
        };
        let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let free = limit.saturating_sub(RESERVED_DESCRIPTORS) as usize;
        let max_strangers = (free / 8).clamp(1, MAX_STRANGERS);
        let left = free.saturating_sub(gate::descriptors(max_strangers));
        self.max_clients = self.max_clients.min(left);
        let gate = Gate::open(network, max_strangers)?;
        self.epoll
            .add(gate.bell(), EpollEvent::new(EpollFlags::EPOLLIN, GATE))?;
        self.gate = Some(gate);
        Ok(())
    }

    /// Passes on a new configuration. Call it before the reply that says it is in force.
    pub(super) fn follow_reload(&mut self) {
        if Arc::ptr_eq(&self.config, self.core.config()) {
            return;
        }
        self.config = Arc::clone(self.core.config());
        self.listener.set_shared(self.core.admits_other_users());
        if let (Some(gate), Some(network)) = (&self.gate, &self.config.network) {
            gate.reconfigure(network);
        }
    }

    /// Says whether there were any.
    pub(super) fn expel(&mut self) -> bool {
        let expelled = self.core.take_expelled();
        for &session in &expelled {
            self.cut_off(session, "no rule names it any more");
        }
        !expelled.is_empty()
    }

    pub(super) fn accept(&mut self) {
        for _ in 0..ACCEPTS_PER_POLL {
            let vacancy = self.vacancy();
            self.last_session += 1;
            let admit = |principal: &Principal| {
                self.core.admit(principal)?;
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

    pub(super) fn accept_from_gate(&mut self) {
        for peer in self
            .gate
            .as_ref()
            .map(Gate::take_arrivals)
            .unwrap_or_default()
        {
            let principal = Principal::Network(peer.name.clone());
            let peer = Peer::Network(peer);
            self.last_session += 1;
            match self.core.admit(&principal).and_then(|()| self.vacancy()) {
                Ok(displaced) => self.attach(peer, principal, displaced),
                Err(refusal) => {
                    log_refusal(&refusal);
                    Connection::new(peer).say_farewell(Err(refusal));
                }
            }
        }
    }

    /// Whether there is room for a client, and who must go to make it.
    fn vacancy(&self) -> Result<Option<SessionId>> {
        match self.strangers.first_key_value() {
            _ if self.connections.len() < self.max_clients => Ok(None),
            Some((&session, since)) if since.elapsed() >= GREETING_PATIENCE => Ok(Some(session)),
            _ => Err(ErrorKind::Protocol.because(format!(
                "the daemon already has {} clients, its limit",
                self.max_clients
            ))),
        }
    }

    fn attach(&mut self, peer: Peer, principal: Principal, displaced: Option<SessionId>) {
        if let Some(stranger) = displaced {
            self.cut_off(stranger, "it has not greeted, and the daemon is full");
        }
        // By edge, since input may be left unread for as long as a budget is spent.
        let by_edge = EpollFlags::EPOLLOUT | EpollFlags::EPOLLRDHUP | EpollFlags::EPOLLET;
        let mut events = EpollFlags::EPOLLIN;
        events.set(by_edge, !peer.is_local());
        let session = self.last_session;
        if let Err(cause) = self
            .epoll
            .add(peer.socket(), EpollEvent::new(events, session))
        {
            return tracing::warn!("cannot watch a client: {cause}");
        }
        tracing::debug!(session, client = %peer, "a client attached");
        self.core.connect(session, principal, peer.to_string());
        self.connections.insert(session, Connection::new(peer));
        self.strangers.insert(session, Instant::now());
    }
}

/// The core has logged those that its rules refuse.
fn log_refusal(refusal: &atmiq_proto::model::Error) {
    if refusal.kind() != ErrorKind::PermissionDenied {
        tracing::warn!("refused a client: {refusal}");
    }
}
