//! A call to a service, from its caller to a server and back. None of this is stored.

mod holders;
mod mailbox;
mod outages;
mod serving;
mod shares;

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use atmiq_proto::{
    model::{BufferType, Content, Error, ErrorKind, Name, Priority, Result, Serial},
    wire::{Descriptor, Reply, ReplyMode, Response, ServiceRequest, request},
};

use self::{
    mailbox::Mailbox,
    shares::{Payer, Shares},
};
use super::servers::Turn;
use crate::{
    core::{Answer, Caller, Core, ReplyTo, SessionId},
    hash::HashMap,
};

pub(crate) use self::holders::{Conclusion, Holders};

const BYTES_PER_CALL: usize = 512;

/// A client that waits for its one call may make one this large, whatever others have left behind.
const ALWAYS_ROOM_FOR: usize = 64 << 10;

const MAX_SERVICES_PER_SERVER: usize = 10_000;

/// Who gets the response.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Waiting(ReplyTo),
    Descriptor(SessionId, Descriptor),
    /// The forwarder, in this transaction.
    Forward(Serial),
    /// None is wanted.
    OneWay,
    /// The same, for a durable subscription and an entry of the log, until a server takes it.
    Feed(Serial, Serial),
    /// Whoever wanted it has stopped waiting.
    Nobody,
}

impl Origin {
    fn session(self) -> Option<SessionId> {
        match self {
            Self::Waiting(ReplyTo { session, .. }) | Self::Descriptor(session, _) => Some(session),
            Self::Forward(_) | Self::OneWay | Self::Feed(..) | Self::Nobody => None,
        }
    }
}

pub(crate) struct Call {
    pub service: Name,
    /// `None` while a server has it.
    pub request: Option<Content>,
    pub sender: Arc<str>,
    pub priority: Priority,
    /// The transaction that cannot commit until the call ends.
    pub transaction: Option<Serial>,
    /// Whether the server works in that transaction.
    pub shares_transaction: bool,
    pub no_abort: bool,
    pub origin: Origin,
    /// The servers whose services made it, and so cannot take it. Only in a transaction.
    pub callers: Vec<SessionId>,
}

#[derive(Default)]
pub(crate) struct Calls {
    all: HashMap<Serial, Call>,
    /// Calls whose caller waits for them.
    awaited: BTreeMap<ReplyTo, Serial>,
    mailboxes: HashMap<SessionId, Mailbox>,
    shares: Shares,
    /// Who is charged for each call that no server has taken.
    payers: HashMap<Serial, Payer>,
    /// Callers that wait for room, and how much each needs.
    crowded_out: BTreeMap<ReplyTo, usize>,
    /// Whether a durable subscription does.
    has_starved_feed: bool,
    /// One-way calls that were accepted, and did not run to their end.
    pub dropped: u64,
}

impl Calls {
    pub fn is_queued(&self, call: Serial) -> bool {
        self.all
            .get(&call)
            .is_some_and(|call| call.request.is_some())
    }
}

fn weight(content: Option<&Content>) -> usize {
    content.map_or(0, |content| content.data.len()) + BYTES_PER_CALL
}

pub(crate) fn no_service(service: &Name) -> Error {
    ErrorKind::NoService.because(format!("no server offers the service {service}"))
}

impl Core {
    pub(crate) fn service_request(
        &mut self,
        caller: &Caller,
        to: ReplyTo,
        request: ServiceRequest,
    ) -> Result<Option<Answer>> {
        use ServiceRequest::*;
        let session = caller.session;
        match request {
            CallService(call) => {
                self.check_content(&call.content)?;
                return self.call(caller, to, call);
            }
            Collect(r) => return self.collect(to, r.descriptor, r.wait),
            Discard(request::Discard(descriptor)) => self.discard_reply(session, descriptor),
            Advertise(request::Advertise(services)) if services.len() > MAX_SERVICES_PER_SERVER => {
                return Err(ErrorKind::Busy.because(format!(
                    "a server may offer {MAX_SERVICES_PER_SERVER} services"
                )));
            }
            Advertise(request::Advertise(services)) => self.offer_services(caller, services),
            NextJob(r) => return self.next_job(to, r.has_resources, &r.holding),
            Finish(r) => {
                if let Some(content) = r.ending.content() {
                    self.check_content(content)?;
                }
                self.finish_job(caller, r.ending, r.doom, r.holds);
            }
            Vote(r) => {
                let reply = self.take_vote(session, r.transaction, r.prepared, r.doom)?;
                return Ok(Some(reply.into()));
            }
            ListServices(r) => {
                let page = self.list_services(&caller.rights, r.after);
                return Ok(Some(Reply::Services(page).into()));
            }
        }
        Ok(Some(Reply::Done.into()))
    }

    /// For a call of the daemon's own. If this fails, the feeds are stirred once there is room.
    pub(crate) fn check_room_to_call(&mut self) -> Result<()> {
        self.check_share(None, 0)
            .inspect_err(|_| self.calls.has_starved_feed = true)
    }

    /// Tells those who wait for room, if there now is some.
    pub(crate) fn wake_callers(&mut self) {
        if self.calls.has_starved_feed && self.check_share(None, 0).is_ok() {
            self.calls.has_starved_feed = false;
            self.topics.note_room();
        }
        for (to, bytes) in std::mem::take(&mut self.calls.crowded_out) {
            let (shares, max) = (&self.calls.shares, self.config.max_message_size);
            if shares.has_room(Some(to.session), bytes, max) {
                self.answer_parked(Some(to), Reply::Again);
            } else if self.is_parked(to) {
                self.calls.crowded_out.insert(to, bytes);
            }
        }
    }

    fn check_share(&self, payer: Payer, bytes: usize) -> Result<()> {
        let shares = &self.calls.shares;
        shares.check_room(payer, bytes, self.config.max_message_size)
    }

    fn call(
        &mut self,
        caller: &Caller,
        to: ReplyTo,
        call: request::CallService,
    ) -> Result<Option<Answer>> {
        let session = caller.session;
        // Just after a restart, its servers may be on their way back.
        if !self.is_expected(&call.service, Origin::Nobody) {
            self.note_missing_server(Some(session), &call.service);
            return Err(no_service(&call.service));
        }
        let transaction = self.joined(session, call.transaction)?;
        let (payer, bytes) = (Some(session), weight(Some(&call.content)));
        let is_modest = call.reply == ReplyMode::Wait
            && bytes <= ALWAYS_ROOM_FOR
            && self.calls.shares.held_by(payer) == 0;
        if !is_modest && let Err(full) = self.check_share(payer, bytes) {
            // Room that only its own collecting would make is not worth waiting for.
            return match call.may_wait {
                _ if self.has_uncollected_replies(session) => Err(full),
                true => self.park(to).map(|()| {
                    self.calls.crowded_out.insert(to, bytes);
                    None
                }),
                false => Err(ErrorKind::WouldBlock.because(full.to_string())),
            };
        }
        let callers = self.check_sharing(session, transaction, &call.service)?;
        let serial = self.new_serial();
        let origin = match call.reply {
            ReplyMode::Wait => {
                self.park(to)?;
                self.calls.awaited.insert(to, serial);
                Origin::Waiting(to)
            }
            ReplyMode::Collect(descriptor) => {
                self.expect_reply(session, descriptor, serial);
                Origin::Descriptor(session, descriptor)
            }
            ReplyMode::None => Origin::OneWay,
        };
        self.place_call_for(
            payer,
            serial,
            Call {
                service: call.service,
                request: Some(call.content),
                sender: Arc::clone(&caller.label),
                priority: call.priority,
                transaction,
                shares_transaction: true,
                no_abort: call.no_abort,
                origin,
                callers,
            },
        );
        Ok((call.reply != ReplyMode::Wait).then(|| Reply::Done.into()))
    }

    pub(crate) fn place_call(&mut self, serial: Serial, call: Call) {
        self.place_call_for(call.origin.session(), serial, call);
    }

    fn place_call_for(&mut self, payer: Payer, serial: Serial, call: Call) {
        if let Some(transaction) = call.transaction {
            self.transaction_mut(transaction).calls.insert(serial);
        }
        self.calls
            .shares
            .charge(payer, weight(call.request.as_ref()));
        self.calls.payers.insert(serial, payer);
        self.servers.push(&call.service, turn(serial, &call));
        let is_fit = |to: &ReplyTo| self.is_parked(*to) && self.may_take(to.session)(&call);
        let server = self.servers.idlest(&call.service, is_fit);
        self.calls.all.insert(serial, call);
        if let Some(server) = server {
            self.assign(serial, server);
        }
    }

    /// Whether a call may wait for `service`. Only one that nobody waits for waits for a server
    /// that has left.
    pub(crate) fn is_expected(&self, service: &Name, origin: Origin) -> bool {
        let is_patient = matches!(origin, Origin::Forward(_) | Origin::OneWay);
        self.servers.is_offered(service)
            || self.startup_grace.is_some()
            || (is_patient && self.servers.awaited.contains_key(service))
    }

    /// Takes a call out of its service's queue and its transaction.
    fn take_call(&mut self, serial: Serial) -> Option<Call> {
        let mut call = self.calls.all.remove(&serial)?;
        if call.request.is_some() {
            self.servers.withdraw(&call.service, turn(serial, &call));
            let payer = self.calls.payers.remove(&serial).flatten();
            self.calls
                .shares
                .refund(payer, weight(call.request.as_ref()));
        }
        match call
            .transaction
            .and_then(|serial| self.transactions.get_mut(&serial))
        {
            Some(transaction) => _ = transaction.calls.remove(&serial),
            None => call.transaction = None,
        }
        Some(call)
    }

    fn respond(&mut self, call: Call, response: Response, responder: &Arc<str>) {
        let response = self.vet_response(&call, response);
        let spoils = !matches!(response, Response::Success(_)) && !call.no_abort;
        match call.origin {
            Origin::Forward(transaction) => {
                return self.finish_forward(transaction, response, responder);
            }
            Origin::Waiting(to) => {
                self.calls.awaited.remove(&to);
                self.answer_parked(Some(to), Reply::Response(None, Box::new(response)));
            }
            Origin::Descriptor(session, descriptor) => self.post(session, descriptor, response),
            Origin::OneWay | Origin::Feed(..) => {
                if let Response::Error(cause) = response {
                    self.note_dropped(&call.service, 1, &cause.to_string());
                }
            }
            Origin::Nobody => {}
        }
        // Marked here, since the caller may never look at the response.
        if let Some(transaction) = call.transaction.filter(|_| spoils) {
            self.transaction_mut(transaction).abort_only = true;
        }
    }

    fn fail_call(&mut self, serial: Serial, error: Error) {
        if let Some(mut call) = self.take_call(serial) {
            call.no_abort |= error.kind() == ErrorKind::NoService;
            let responder = Arc::clone(&call.sender);
            self.respond(call, Response::Error(error), &responder);
        }
    }

    /// Ends the calls of a transaction that has ended. Their servers find out as they finish.
    pub(crate) fn drop_calls(&mut self, transaction: Serial, kind: ErrorKind) {
        for serial in std::mem::take(&mut self.transaction_mut(transaction).calls) {
            if let Some(call) = self.calls.all.get_mut(&serial) {
                call.transaction = None;
                if matches!(call.origin, Origin::Forward(_)) {
                    call.origin = Origin::Nobody;
                }
                let cause = format!(
                    "the transaction was rolled back during the call to {}",
                    call.service
                );
                self.fail_call(serial, kind.because(cause));
            }
        }
    }

    /// A caller has stopped waiting. Says whether a server is already at work on its call.
    pub(crate) fn abandon_call(&mut self, to: ReplyTo) -> bool {
        let Some(serial) = self.calls.awaited.remove(&to) else {
            return false;
        };
        if self.calls.is_queued(serial) {
            self.take_call(serial);
            return false;
        }
        self.disown(serial);
        true
    }

    fn disown(&mut self, serial: Serial) {
        if let Some(call) = self.calls.all.get_mut(&serial) {
            call.origin = Origin::Nobody;
        }
    }

    /// Ends what a departed session had to do with services, as caller and as server.
    pub(crate) fn leave_services(&mut self, session: SessionId) {
        let awaited = self.calls.awaited.range(ReplyTo::all_of(session));
        for to in awaited.map(|(&to, _)| to).collect::<Vec<_>>() {
            self.abandon_call(to);
        }
        self.close_mailbox(session);
        let held = self
            .servers
            .get(session)
            .into_iter()
            .flat_map(|s| s.holds.keys());
        let held: Vec<_> = held.copied().collect();
        let (job, orphaned) = self.servers.remove(session);
        self.lose_services(orphaned);
        if let Some((serial, call)) = job.and_then(|job| Some((job, self.calls.all.get(&job)?))) {
            let cause = format!("the server of {} died during the call", call.service);
            tracing::warn!("{cause}");
            self.fail_call(serial, ErrorKind::ServiceError.because(cause));
        }
        held.into_iter()
            .for_each(|serial| self.lose_branches(serial));
    }
}

fn turn(serial: Serial, call: &Call) -> Turn {
    (Reverse(call.priority), serial)
}

/// What a service sees of a queued message: its buffer and key, without its control block.
pub(crate) fn buffer_of(content: &Content) -> Content {
    Content {
        app_key: content.app_key,
        annex: content.annex.clone(),
        ..Content::new(content.buffer_type, content.data.clone())
    }
}

/// Whether a service's reply holds a buffer at all.
pub(crate) fn has_buffer(content: &Content) -> bool {
    content.buffer_type != BufferType::Null
}
