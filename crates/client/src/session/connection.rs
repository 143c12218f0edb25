//! A client's connection to one daemon.

use std::{os::fd::OwnedFd, sync::Arc};

use atmiq_proto::{
    model::{Error, Name, Result},
    wire::{self, CONNECTION, CallId, Decoder, MAX_POSTED_LEN, Outbox, POSTED, Reply, Request},
};

use super::{CallLimits, StopFlag, attach, exchange::Exchange, heartbeat::Heartbeat, watch::Watch};
use crate::transport::{Address, Link, Poller, fork::Generation};

/// The connection is of no more use.
pub(super) enum Failure {
    /// The daemon left without reading the request.
    NotTaken,
    Broken(Error),
}

/// What comes of a step, unless the connection fails.
pub(super) type Connected<T> = std::result::Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Broken(error)
    }
}

pub(crate) struct Connection {
    pub link: Link,
    pub(super) decoder: Decoder,
    /// Between calls, the rest of a ping or a cancellation that the reply overtook.
    pub(super) outbox: Outbox,
    pub(super) poller: Poller,
    /// Why the last posted request failed, if it is known to have.
    pub(super) posted_failure: Option<Error>,
    /// What interrupts the present call.
    pub(super) bell: Option<Arc<OwnedFd>>,
    pub(super) watch: Option<Watch>,
    /// Whether the daemon has asked for this server back since it last lent it.
    pub(super) is_recalled: bool,
    pub(super) last_call: CallId,
    pub(super) last_answered: CallId,
    /// Only over the network, or with another address to turn to.
    pub(super) heartbeat: Option<Heartbeat>,
    generation: Generation,
    /// The one that answered.
    pub address: Address,
    pub max_message_size: u64,
    /// The daemon's number for this connection.
    pub session: u64,
    /// The services that the daemon is known to have from it.
    pub advertised: Option<Vec<Name>>,
    pub(super) stop: StopFlag,
}

impl Connection {
    pub(super) fn new(link: Link, address: Address, stop: StopFlag) -> Self {
        Self {
            link,
            decoder: Decoder::recycling(),
            outbox: Outbox::default(),
            poller: Poller::default(),
            posted_failure: None,
            bell: None,
            watch: None,
            is_recalled: false,
            last_call: CONNECTION,
            last_answered: CONNECTION,
            heartbeat: None,
            generation: Generation::current(),
            address,
            max_message_size: 0,
            session: 0,
            advertised: None,
            stop,
        }
    }

    pub fn is_closed(&self) -> bool {
        self.link.is_closed()
    }

    pub(super) fn call(
        &mut self,
        request: &Request,
        limits: CallLimits,
    ) -> Connected<Result<Reply>> {
        if let Some(Err(refusal)) = request
            .content()
            .map(|content| content.check(self.max_message_size))
        {
            // The limit may be that of a daemon that has since been replaced.
            return if self.is_closed() {
                Err(Failure::NotTaken)
            } else {
                Ok(Err(refusal))
            };
        }
        self.last_call += 1;
        let request_start = self.link.sent() + self.outbox.len() as u64;
        let frame = (self.last_call, request);
        if let Err(refusal) = self.outbox.push(&frame, request.content()) {
            return Ok(Err(refusal));
        }
        if let Link::Local(link) = &mut self.link {
            link.is_tentative = request.delivery().is_some();
        }
        let answer = Exchange::new(self, request, request_start, limits).run();
        if answer.is_err() {
            attach::note_failure(&self.address);
        }
        answer
    }

    /// Sends a request and does not wait for it. Says whether it could.
    pub(super) fn post(&mut self, request: &Request) -> bool {
        self.posted_failure = None;
        wire::encoded_len(&(POSTED, request)) <= MAX_POSTED_LEN
            && self.outbox.is_empty()
            && self.send_now(POSTED, request).is_ok()
    }

    /// Lets the daemon see that the last dequeue's messages are in the caller's hands.
    pub(super) fn acknowledge(&mut self) {
        match &self.link {
            Link::Local(link) => link.admit(),
            Link::Network(_) => self.call_in_vain(),
        }
    }

    /// Over the network only a later call shows that a reply was read. This one cancels nothing.
    fn call_in_vain(&mut self) {
        let has_read_all = self.last_answered == self.last_call;
        if has_read_all && !self.link.is_local() && self.generation.is_current() {
            self.last_call += 1;
            let _ = self.send_now(self.last_call, &Request::Cancel);
        }
    }

    /// What does not fit goes with the next call.
    pub(super) fn send_now(&mut self, call: CallId, request: &Request) -> Result<()> {
        self.outbox.push(&(call, request), None)?;
        self.link.send(&mut self.outbox).map(drop)
    }

    pub(super) fn note_life(&mut self) {
        self.heartbeat.iter_mut().for_each(Heartbeat::note_life);
    }
}

impl Drop for Connection {
    /// So that the daemon can forget a commit's outcome.
    fn drop(&mut self) {
        self.call_in_vain();
    }
}
