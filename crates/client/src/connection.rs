//! A client's connection to one daemon.

mod attach;
mod exchange;
mod pulse;

use std::time::{Duration, Instant};

use atmiq_proto::{
    model::{Content, Error, ErrorKind, Result},
    wire::{self, CONNECTION, CallId, Decoder, Reply, Request},
};

use self::{exchange::Exchange, pulse::Pulse};
use crate::transport::{Address, Link, fork::Generation};

/// How long a request that may not block waits for the daemon to take it up.
const NO_BLOCK_PATIENCE: Duration = Duration::from_millis(100);

/// How long a client that has given up waits to hear whether its request took effect.
pub(super) const VERDICT_PATIENCE: Duration = Duration::from_secs(3);

const KEPT_CAPACITY: usize = 256 << 10;

#[derive(Clone, Copy)]
pub(super) struct Patience {
    pub deadline: Option<Instant>,
    pub no_block: bool,
    pub interruptible: bool,
}

impl Patience {
    pub fn until(deadline: Option<Instant>) -> Self {
        Self {
            deadline,
            no_block: false,
            interruptible: false,
        }
    }

    /// When to stop waiting for the daemon to take up a request, and the error to give then.
    fn to_be_taken(self) -> (Option<Instant>, ErrorKind) {
        match self.no_block {
            true => (
                Some(Instant::now() + NO_BLOCK_PATIENCE),
                ErrorKind::WouldBlock,
            ),
            false => (self.deadline, ErrorKind::TimedOut),
        }
    }
}

/// The connection is of no more use.
pub(super) enum Failure {
    /// The daemon left without reading the request.
    NotTaken,
    Broken(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Broken(error)
    }
}

pub(super) struct Connection {
    link: Link,
    decoder: Decoder,
    /// Between calls, the rest of a ping or a cancellation that the reply overtook.
    outbox: Vec<u8>,
    last_call: CallId,
    last_answered: CallId,
    /// Only over the network, or with another address to turn to.
    pulse: Option<Pulse>,
    generation: Generation,
    /// The one that answered.
    pub address: Address,
    max_message_size: u64,
    /// The daemon's number for this connection.
    pub session: u64,
}

pub(super) fn hello(name: Option<&str>) -> Request {
    Request::Hello {
        version: wire::VERSION,
        name: name.map_or_else(super::program_name, str::to_owned),
    }
}

impl Connection {
    fn new(link: Link, address: Address) -> Self {
        Self {
            link,
            decoder: Decoder::default(),
            outbox: Vec::new(),
            last_call: CONNECTION,
            last_answered: CONNECTION,
            pulse: None,
            generation: Generation::current(),
            address,
            max_message_size: 0,
            session: 0,
        }
    }

    pub fn is_on_this_machine(&self) -> bool {
        self.link.is_on_this_machine()
    }

    pub fn daemon_is_trusted(&self) -> bool {
        self.link.daemon_is_trusted()
    }

    pub fn check_content(&self, content: &Content) -> Result<()> {
        content.check(self.max_message_size)
    }

    pub fn max_message_size(&self) -> u64 {
        self.max_message_size
    }

    pub fn is_closed(&self) -> bool {
        self.link.is_closed()
    }

    pub fn call(
        &mut self,
        request: &Request,
        patience: Patience,
    ) -> std::result::Result<Result<Reply>, Failure> {
        if let Some(Err(refusal)) = request.content().map(|content| self.check_content(content)) {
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
        let mut exchange = Exchange::new(self, request, patience);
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
    pub fn acknowledge(&mut self) {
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

    fn note_life(&mut self) {
        self.pulse.iter_mut().for_each(Pulse::note_life);
    }
}

impl Drop for Connection {
    /// So that the daemon can forget a commit's outcome.
    fn drop(&mut self) {
        self.call_in_vain();
    }
}
