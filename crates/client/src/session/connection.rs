//! A client's connection to one daemon.

use atmiq_proto::{
    model::{Error, Name, Result},
    wire::{self, CONNECTION, CallId, Decoder, Reply, Request},
};

use super::{CallLimits, StopFlag, attach, exchange::Exchange, heartbeat::Heartbeat};
use crate::transport::{Address, Link, fork::Generation};

const KEPT_CAPACITY: usize = 256 << 10;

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
    pub(super) outbox: Vec<u8>,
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
            decoder: Decoder::default(),
            outbox: Vec::new(),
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
        let carried = self.outbox.len();
        if let Err(refusal) = wire::try_encode(&(self.last_call, request), &mut self.outbox) {
            return Ok(Err(refusal));
        }

        if let Link::Local(link) = &mut self.link {
            link.is_tentative = request.delivery().is_some();
        }
        let request_len = self.outbox.len();
        let mut exchange = Exchange::new(self, request, limits);
        let (answer, written) = (exchange.run(), exchange.written);
        match written < request_len {
            true => self.outbox.truncate(carried),
            false => drop(self.outbox.drain(..written)),
        }
        self.outbox.shrink_to(KEPT_CAPACITY);
        if answer.is_err() {
            attach::note_failure(&self.address);
        }
        answer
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
            wire::encode(&(self.last_call, Request::Cancel), &mut self.outbox);
            let written = self.link.write(&self.outbox).unwrap_or(0);
            self.outbox.drain(..written);
        }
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
