//! The caller's side: when to borrow a server, and a call to one.

use std::time::Instant;

use atmiq_proto::{
    model::{Error, ErrorKind, Name, Result},
    wire::{
        CHANNEL_CAPACITY, Decoder, Descriptor, LOAN_DESCRIPTORS, Outbox, Response, request,
        request::CallService,
    },
};

use super::{IDLE_LIMIT, fits};
use crate::{
    Session,
    session::{CallLimits, ConnectionId, nothing_done, still_running},
    transport::{Link, Poller, Waiter, Wake},
};

/// A loan costs about as much as this many calls save.
const WORTHWHILE_CALLS: u32 = 32;

/// By how many the quick calls must outnumber the others before a loan. Each that does not pay doubles it.
const LEAST_PATIENCE: u32 = 8;
const MOST_DOUBLINGS: u32 = 8;

#[derive(Default)]
pub(crate) struct Borrowed {
    servers: Vec<Server>,
    last_call: Option<Instant>,
    quick_calls: u32,
    doublings: u32,
}

struct Server {
    link: Link,
    outbox: Outbox,
    decoder: Decoder,
    poller: Poller,
    services: Vec<Name>,
    descriptor: Descriptor,
    /// The one that the daemon lent it to.
    connection: ConnectionId,
    calls: u32,
}

enum Heard {
    Nothing,
    Response(Response),
    Goodbye,
}

/// Why the channel brings no reply.
enum Miss {
    /// The server did not read the call, and now cannot.
    NotTaken,
    /// It read the call and the loan ended, so the daemon has the reply.
    AtDaemon,
    GaveUp(Error),
}

impl Borrowed {
    /// Gives `None` if nothing was done, and the call must go through the daemon.
    pub fn call(
        &mut self,
        home: &mut Session,
        call: &CallService,
        limits: CallLimits,
    ) -> Result<Option<Response>> {
        while let Some(ended) = (self.servers.iter()).position(|it| it.has_ended(home)) {
            self.give_back(ended);
        }
        let is_offered = |server: &Server| server.services.contains(&call.service);
        let index = match self.servers.iter().position(is_offered) {
            _ if !fits(call) => return Ok(None),
            Some(index) => index,
            None if self.borrow_if_due(home, &call.service, limits)? => self.servers.len() - 1,
            None => return Ok(None),
        };
        // Only here, since a call through the daemon is checked on its way.
        if home.check_content(&call.content).is_err() {
            return Ok(None);
        }
        let miss = match self.servers[index].call(call, limits, home.heeds_signals(limits)) {
            Ok(response) => return Ok(Some(response)),
            Err(miss) => miss,
        };
        let descriptor = self.give_back(index);
        let result = match miss {
            Miss::NotTaken => Ok(None),
            Miss::GaveUp(cause) => Err(cause),
            Miss::AtDaemon => collect(home, descriptor, limits).map(Some),
        };
        if home.connection().is_some() {
            let _ = home.post(request::Discard(descriptor));
        }
        result
    }

    /// Call it when the daemon has refused a call, since it would refuse a loan too.
    pub fn note_refusal(&mut self) {
        self.quick_calls = 0;
    }

    /// Says whether the last of the servers now offers `service`.
    fn borrow_if_due(
        &mut self,
        home: &mut Session,
        service: &Name,
        limits: CallLimits,
    ) -> Result<bool> {
        let now = Instant::now();
        let is_quick = (self.last_call.replace(now)).is_some_and(|last| now - last < IDLE_LIMIT);
        self.quick_calls = (self.quick_calls).saturating_add_signed(if is_quick { 1 } else { -1 });
        if self.quick_calls < LEAST_PATIENCE << self.doublings {
            return Ok(false);
        }
        self.quick_calls = 0;
        let is_free = |free: &Descriptor| self.servers.iter().all(|it| it.descriptor != *free);
        let is_local = home.connection().is_some_and(|open| open.link.is_local());
        let Some(descriptor) = LOAN_DESCRIPTORS
            .into_iter()
            .find(is_free)
            .filter(|_| is_local)
        else {
            return Ok(false);
        };
        let service = service.clone();
        let loan = match home.ask_within(request::Borrow(service, descriptor), limits) {
            Err(error) if ends_call(error.kind()) => return Err(error),
            // The call itself will meet any other error.
            answer => answer.unwrap_or(None),
        };
        let Some((end, loan)) = loan.and_then(|loan| Some((home.take_channel(&loan)?, loan)))
        else {
            self.lose_patience();
            return Ok(false);
        };
        self.servers.push(Server {
            link: end.for_caller(),
            outbox: Outbox::default(),
            decoder: Decoder::default(),
            poller: Poller::busy(),
            services: loan.services,
            descriptor,
            connection: home.last_connection(),
            calls: 0,
        });
        Ok(true)
    }

    /// The server sees its channel close.
    fn give_back(&mut self, index: usize) -> Descriptor {
        let server = self.servers.swap_remove(index);
        match server.calls < WORTHWHILE_CALLS {
            true => self.lose_patience(),
            false => self.doublings = 0,
        }
        server.descriptor
    }

    fn lose_patience(&mut self) {
        self.doublings = (self.doublings + 1).min(MOST_DOUBLINGS);
    }
}

fn ends_call(kind: ErrorKind) -> bool {
    use ErrorKind::*;
    matches!(kind, TimedOut | Interrupted | WouldBlock)
}

fn collect(home: &mut Session, descriptor: Descriptor, limits: CallLimits) -> Result<Response> {
    let request = request::Collect {
        descriptor: Some(descriptor),
        wait: true,
    };
    let limits = CallLimits {
        no_block: false,
        ..limits
    };
    match home.ask_within(request, limits) {
        Ok((_, response)) => Ok(response),
        Err(error) if ends_call(error.kind()) => Err(still_running(error.kind())),
        Err(_) => Err(ErrorKind::DaemonLost
            .because("the daemon went away before the reply came; the outcome is unknown")),
    }
}

impl Server {
    /// Between calls, all that a server sends is its goodbye.
    fn has_ended(&self, home: &Session) -> bool {
        !home.holds(self.connection) || self.link.input_len() > 0 || self.decoder.held() > 0
    }

    fn call(
        &mut self,
        call: &CallService,
        limits: CallLimits,
        heeds_signals: bool,
    ) -> std::result::Result<Response, Miss> {
        self.outbox.push(call, None).map_err(|_| Miss::NotTaken)?;
        let len = self.link.send(&mut self.outbox).unwrap_or(0);
        if !self.outbox.is_empty() {
            return Err(Miss::NotTaken);
        }
        let mut waiter = Waiter::new(None);
        // A service may work on after its reply, while another server could take this call.
        let mut take_by = Some(Instant::now() + IDLE_LIMIT);
        let reason = loop {
            let (link, poller) = (&mut self.link, &mut self.poller);
            let until = limits.deadline.into_iter().chain(take_by).min();
            let wake = waiter.wait(link, poller, false, until, heeds_signals);
            match (self.receive(), wake) {
                (Ok(Heard::Response(response)), _) => {
                    self.calls += 1;
                    return Ok(response);
                }
                (Ok(Heard::Goodbye) | Err(_), _) | (_, Wake::Closed) => break None,
                (_, Wake::TimedOut) if until == limits.deadline => break Some(ErrorKind::TimedOut),
                (_, Wake::TimedOut) if self.link.withdraw(len) => return Err(Miss::NotTaken),
                (_, Wake::TimedOut) => take_by = None,
                (_, Wake::Interrupted) if heeds_signals => break Some(ErrorKind::Interrupted),
                (_, Wake::Interrupted | Wake::Changed) => {}
            }
        };
        Err(match (reason, self.link.withdraw(len)) {
            (None, true) => Miss::NotTaken,
            (None, false) => Miss::AtDaemon,
            (Some(reason), true) => Miss::GaveUp(nothing_done(reason)),
            (Some(reason), false) => Miss::GaveUp(still_running(reason)),
        })
    }

    fn receive(&mut self) -> Result<Heard> {
        self.link.read(self.decoder.input())?;
        let most = CHANNEL_CAPACITY as u64;
        Ok(match self.decoder.next::<Option<Response>>(most)? {
            None => Heard::Nothing,
            Some(None) => Heard::Goodbye,
            Some(Some(response)) => {
                (response.content()).map_or(Ok(()), |content| content.check(most))?;
                Heard::Response(response)
            }
        })
    }
}
