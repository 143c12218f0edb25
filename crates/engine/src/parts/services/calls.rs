//! The caller's side of a call: from the request to its place in line, and back with the response.

use std::{cmp::Reverse, sync::Arc};

use atmiq_proto::{
    model::{Content, Error, ErrorKind, Name, Priority, Rejection, Result, Serial},
    wire::{Descriptor, Reply, ReplyMode, Response, request},
};

use super::{
    Services, Ticket,
    servers::{Turn, no_service},
    shares::{Payer, weight},
};
use crate::core::{Answer, Caller, Core, ReplyTo, SessionId};

/// A client that waits for its one call may make one this large, whatever others have left behind.
const ALWAYS_ROOM_FOR: usize = 64 << 10;

/// Who gets the response.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Waiting(ReplyTo),
    Descriptor(SessionId, Descriptor),
    /// The forwarder, in this transaction.
    Forward(Serial),
    /// None is wanted.
    OneWay,
    /// Whoever wanted it has stopped waiting.
    Nobody,
}

impl Origin {
    pub fn session(self) -> Option<SessionId> {
        match self {
            Self::Waiting(ReplyTo { session, .. }) | Self::Descriptor(session, _) => Some(session),
            Self::Forward(_) | Self::OneWay | Self::Nobody => None,
        }
    }
}

/// Where a call is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// In its service's line, and charged to this payer.
    Queued(Payer),
    /// On its way to a server.
    Sent,
    /// Its server is known to have read it. Only a one-way call is followed so far.
    Read,
    /// Its server has left, and may not have read it.
    InDoubt,
    /// It stands for all the calls that its caller makes to a server directly.
    Lent { is_recalled: bool },
}

pub(super) struct Call {
    pub service: Name,
    /// Empty once a server has it, unless it may have to be sent again.
    pub request: Content,
    pub sender: Arc<str>,
    pub priority: Priority,
    pub origin: Origin,
    pub stage: Stage,
    /// The transaction that cannot commit until the call ends.
    pub transaction: Option<Serial>,
    /// Whether the server works in that transaction.
    pub shares_transaction: bool,
    pub no_abort: bool,
    /// The servers whose services made it, and so cannot take it. Only in a transaction.
    pub callers: Vec<SessionId>,
    /// Set for an event until a server takes it. Until then its sender can make it again.
    pub ticket: Option<Ticket>,
    /// Whether it waits for a server for as long as that takes.
    pub persists: bool,
    pub is_stored: bool,
    /// What a server has said is to become of a forward's message.
    pub rejection: Option<Box<Rejection>>,
}

impl Call {
    /// Outside any transaction, and charged to whoever awaits it.
    pub fn new(service: Name, request: Content, sender: Arc<str>, origin: Origin) -> Self {
        Self {
            service,
            request,
            sender,
            priority: Priority::default(),
            origin,
            stage: Stage::Queued(origin.session()),
            transaction: None,
            shares_transaction: false,
            no_abort: false,
            callers: Vec::new(),
            ticket: None,
            persists: false,
            is_stored: false,
            rejection: None,
        }
    }

    pub fn is_queued(&self) -> bool {
        matches!(self.stage, Stage::Queued(_))
    }

    pub fn is_loan(&self) -> bool {
        matches!(self.stage, Stage::Lent { .. })
    }

    /// For a message. A loan may be for several services.
    pub fn subject(&self) -> String {
        match self.is_loan() {
            true => "the service".to_owned(),
            false => format!("service {}", self.service),
        }
    }

    /// The transaction that its server works in.
    pub fn shared(&self) -> Option<Serial> {
        self.transaction.filter(|_| self.shares_transaction)
    }

    pub fn turn(&self, serial: Serial) -> Turn {
        (Reverse(self.priority), serial)
    }
}

impl Services {
    pub(super) fn call(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        to: ReplyTo,
        call: request::CallService,
    ) -> Result<Option<Answer>> {
        core.check_content(&call.content)?;
        let session = caller.session;
        if !self.servers.is_expected(&call.service) {
            self.note_missing_server(Origin::Waiting(to), &call.service);
            return Err(no_service(&call.service));
        }
        let transaction = core.transactions.joined(session, call.transaction)?;
        let (payer, bytes) = (Some(session), weight(Some(&call.content)));
        let is_modest = call.reply == ReplyMode::Wait
            && bytes <= ALWAYS_ROOM_FOR
            && self.shares.held_by(payer) == 0;
        if !is_modest && let Err(full) = self.shares.check_room(core, payer, bytes) {
            // Room that only its own collecting would make is not worth waiting for.
            if self.has_uncollected_replies(session) {
                return Err(full);
            }
            if !call.may_wait {
                return Err(ErrorKind::WouldBlock.because(full.to_string()));
            }
            core.parked.add(to)?;
            self.crowded_out.insert(to, bytes);
            return Ok(None);
        }
        self.check_not_sealed(transaction, &call.service)?;
        let job = transaction.and_then(|_| self.job_of(session));
        let callers = job.map_or(Vec::new(), |job| [&job.callers[..], &[session]].concat());
        let serial = core.new_serial();
        let origin = match call.reply {
            ReplyMode::Wait => {
                core.parked.add(to)?;
                self.awaited.insert(to, serial);
                Origin::Waiting(to)
            }
            ReplyMode::Collect(descriptor) => {
                self.expect_reply(session, descriptor, serial);
                Origin::Descriptor(session, descriptor)
            }
            ReplyMode::None => Origin::OneWay,
        };
        let placed = Call {
            priority: call.priority,
            stage: Stage::Queued(payer),
            transaction,
            shares_transaction: true,
            no_abort: call.no_abort,
            callers,
            ..Call::new(call.service, call.content, caller.label.clone(), origin)
        };
        self.place_call(core, serial, placed);
        Ok((call.reply != ReplyMode::Wait).then(|| Reply::Done.into()))
    }

    /// Tells those who wait for room, if there now is some.
    pub(super) fn wake_callers(&mut self, core: &mut Core) {
        if self.one_way.awaits_room && self.shares.has_room(core, None, 0) {
            self.one_way.announce_readiness();
        }
        self.crowded_out.retain(|&to, &mut bytes| {
            if self.shares.has_room(core, Some(to.session), bytes) {
                core.answer_parked(Some(to), Reply::Again);
            }
            core.parked.contains(to)
        });
    }

    /// Puts a call in its service's line and its transaction. An idle server gets it at once.
    pub(super) fn place_call(&mut self, core: &mut Core, serial: Serial, mut call: Call) {
        if let Some(transaction) = call.transaction {
            core.transaction_mut(transaction).unfinished += 1;
            let involvement = self.transactions.entry(transaction).or_default();
            involvement.calls.insert(serial);
        }
        let payer = match call.stage {
            Stage::Queued(payer) => payer,
            _ => call.origin.session(),
        };
        call.stage = Stage::Queued(payer);
        self.shares.charge(payer, weight(Some(&call.request)));
        self.servers.push(&call.service, call.turn(serial));
        let is_fit =
            |to: ReplyTo| core.parked.contains(to) && self.may_take(core, to.session)(&call);
        let server = self.servers.idlest(&call.service, is_fit);
        if call.is_at_risk() {
            self.one_way.unstored.add(&call.service, serial);
        }
        if call.origin == Origin::OneWay {
            self.watch_unstored(core);
            if !self.servers.is_offered(&call.service) {
                self.one_way.to_store.insert(serial);
            }
        }
        if server.is_none() {
            self.recall_for(core, &call.service);
        }
        self.calls.insert(serial, call);
        if let Some(server) = server {
            self.assign(core, serial, server);
        }
    }

    /// Takes a call out of its service's line, if it is there.
    pub(super) fn leave_line(&mut self, core: &mut Core, serial: Serial) -> Option<&mut Call> {
        let call = self.calls.get_mut(&serial)?;
        if let Stage::Queued(payer) = call.stage {
            call.stage = Stage::Sent;
            self.servers.withdraw(&call.service, call.turn(serial));
            self.shares.refund(payer, weight(Some(&call.request)));
            if call.is_at_risk() {
                self.one_way.unstored.remove(&call.service, serial);
            }
            call.unstore(core, serial);
        }
        Some(call)
    }

    /// Takes a call out of its service's line and its transaction.
    pub(super) fn take_call(&mut self, core: &mut Core, serial: Serial) -> Option<Call> {
        self.leave_line(core, serial)?;
        let mut call = self.calls.remove(&serial)?;
        call.transaction = call.transaction.filter(|transaction| {
            let involvement = self.transactions.get_mut(transaction);
            let open = involvement.zip(core.transactions.get_mut(transaction));
            open.is_some_and(|(involvement, open)| {
                open.unfinished -= 1;
                involvement.calls.remove(&serial)
            })
        });
        Some(call)
    }

    /// Ends a call that has been taken. A forward that can commit does not come here.
    pub(super) fn respond(&mut self, core: &mut Core, call: Call, response: Response) {
        let response = self.vet_response(core, &call, response);
        let spoils = !matches!(response, Response::Success(_)) && !call.no_abort;
        // Marked here, since the caller may never look at the response.
        if let Some(transaction) = call.transaction.filter(|_| spoils) {
            core.transaction_mut(transaction).abort_only = true;
        }
        match (call.origin, response) {
            (Origin::Forward(transaction), response) => {
                self.leave_transaction(core, transaction);
                match call.rejection {
                    Some(rejection) => {
                        let reply = response.content().cloned();
                        self.forwarders.reject(core, transaction, *rejection, reply);
                    }
                    None => self.forwarders.fail(core, transaction, response),
                }
            }
            (Origin::Waiting(to), response) => {
                self.awaited.remove(&to);
                core.answer_parked(Some(to), Reply::Response(None, Box::new(response)));
            }
            (Origin::Descriptor(session, descriptor), response) => {
                self.post(core, session, descriptor, response);
            }
            (Origin::OneWay, Response::Error(cause)) => {
                self.count_dropped(&call.service, 1, &cause.to_string());
            }
            (Origin::OneWay | Origin::Nobody, _) => {}
        }
    }

    pub(super) fn fail_call(&mut self, core: &mut Core, serial: Serial, error: Error) {
        if let Some(mut call) = self.take_call(core, serial) {
            call.no_abort |= error.kind() == ErrorKind::NoService;
            self.respond(core, call, Response::Error(error));
        }
    }

    pub(super) fn disown(&mut self, serial: Serial) {
        if let Some(call) = self.calls.get_mut(&serial) {
            call.origin = Origin::Nobody;
        }
    }
}
