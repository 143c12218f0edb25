//! A call to a service, from its caller to a server and back. None of this is stored.

mod shares;

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use crate::engine::hash::HashMap;

use self::shares::{Payer, Shares};
use super::{Answer, Caller, Engine, ReplyTo, SessionId, Timer, servers::Turn, transaction::Role};
use crate::{
    config::{Object, Permission},
    model::{BufferType, Content, Error, ErrorKind, Name, Priority, Result, Serial},
    wire::{Descriptor, Ending, Job, Reply, ReplyMode, Response, ServiceCall, ServiceRequest},
};

const BYTES_PER_CALL: usize = 512;

/// A client that waits for its one call may make one this large, whatever others have left behind.
const ALWAYS_ROOM_FOR: usize = 64 << 10;

const MAX_SERVICES_PER_SERVER: usize = 10_000;

/// Who gets the response.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Waiting(ReplyTo),
    Descriptor(SessionId, Descriptor),
    /// The forwarder, in this transaction.
    Forward(Serial),
    Nobody,
}

pub(super) struct Call {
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
}

enum Pending {
    Calling(Serial),
    /// With its place in order of arrival.
    Answered(Serial, Box<Response>),
}

#[derive(Default)]
struct Mailbox {
    pending: BTreeMap<Descriptor, Pending>,
    answered: BTreeMap<Serial, Descriptor>,
    collector: Option<(ReplyTo, Option<Descriptor>)>,
}

#[derive(Default)]
pub(super) struct Calls {
    all: HashMap<Serial, Call>,
    /// Calls whose caller waits for them.
    awaited: BTreeMap<ReplyTo, Serial>,
    mailboxes: HashMap<SessionId, Mailbox>,
    shares: Shares,
    /// Who is charged for each call that no server has taken.
    payers: HashMap<Serial, Payer>,
}

impl Calls {
    fn is_queued(&self, call: Serial) -> bool {
        self.all
            .get(&call)
            .is_some_and(|call| call.request.is_some())
    }
}

fn weight(content: Option<&Content>) -> usize {
    content.map_or(0, |content| content.data.len()) + BYTES_PER_CALL
}

fn weight_of_response(response: &Response) -> usize {
    match response {
        Response::Error(error) => error.to_string().len() + BYTES_PER_CALL,
        _ => weight(response.content()),
    }
}

pub(super) fn no_service(service: &Name) -> Error {
    ErrorKind::NoService.because(format!("no server offers the service {service}"))
}

impl Engine {
    pub(super) fn service_request(
        &mut self,
        caller: &Caller,
        to: ReplyTo,
        request: ServiceRequest,
    ) -> Result<Option<Answer>> {
        request
            .content()
            .map(|content| self.check_content(content))
            .transpose()?;
        let session = caller.session;
        match request {
            ServiceRequest::Call(call) => return self.call(caller, to, *call),
            ServiceRequest::Collect { descriptor, wait } => {
                return self.collect(to, descriptor, wait);
            }
            ServiceRequest::Discard(descriptor) => self.discard_reply(session, descriptor),
            ServiceRequest::Advertise(services) if services.len() > MAX_SERVICES_PER_SERVER => {
                return Err(ErrorKind::Busy.because(format!(
                    "a server may offer {MAX_SERVICES_PER_SERVER} services"
                )));
            }
            ServiceRequest::Advertise(services) => self.offer_services(caller, services),
            ServiceRequest::Next { has_resources } => {
                self.note_resource_user(session, has_resources);
                match self.servers.server(session).map(|server| server.job) {
                    // It was busy while the store was reopened, and must advertise again.
                    None => return Ok(Some(Reply::Retry.into())),
                    Some(Some(_)) => {
                        return Err(
                            ErrorKind::WrongState.because("this server has not finished its call")
                        );
                    }
                    Some(None) => {}
                }
                self.park(to)?;
                self.servers.wait(to);
                if let Some(call) = self.servers.first_call_for(session) {
                    self.assign(call, to);
                }
                return Ok(None);
            }
            ServiceRequest::Finish { ending, doom } => self.finish_job(caller, *ending, doom),
        }
        Ok(Some(Reply::Done.into()))
    }

    fn offer_services(&mut self, server: &Caller, services: Vec<Name>) {
        let (offers, withheld) = services.into_iter().partition(|service| {
            server
                .rights
                .allow(Permission::Advertise, Object::Named(service.as_str()))
        });
        let orphaned = self.servers.advertise(server.session, offers);
        self.servers.withhold(server.session, withheld);
        self.lose_services(orphaned);
        self.stir_all_forwarders();
    }

    /// Withholds what a server may no longer offer, and restores what it may again.
    pub(super) fn enforce_on_server(&mut self, server: &Caller) {
        let Some(services) = self.servers.advertised_by(server.session) else {
            return;
        };
        for service in &services {
            let verdict = server
                .rights
                .check(Permission::Advertise, Object::Named(service.as_str()));
            let _ = verdict.inspect_err(|refusal| self.note_refusal(refusal));
        }
        self.offer_services(server, services);
        if let Some(to) = self.servers.request_for_job(server.session)
            && self.parked.contains(&to)
            && let Some(call) = self.servers.first_call_for(server.session)
        {
            self.assign(call, to);
        }
    }

    /// Whether a call that nobody waits for would be taken.
    pub(super) fn can_call(&self, service: &Name) -> bool {
        self.is_expected(service, Origin::Nobody) && self.check_share(None, 0).is_ok()
    }

    fn check_share(&self, payer: Payer, bytes: usize) -> Result<()> {
        let shares = &self.calls.shares;
        shares.check_room(payer, bytes, self.config.max_message_size)
    }

    fn call(&mut self, caller: &Caller, to: ReplyTo, call: ServiceCall) -> Result<Option<Answer>> {
        let session = caller.session;
        // Just after a restart, its servers may be on their way back.
        if !self.is_expected(&call.service, Origin::Nobody) {
            return Err(no_service(&call.service));
        }
        let transaction = self.joined(session, call.transaction)?;
        let (payer, bytes) = (Some(session), weight(Some(&call.content)));
        let is_modest = call.reply == ReplyMode::Wait
            && bytes <= ALWAYS_ROOM_FOR
            && self.calls.shares.held_by(payer) == 0;
        if !is_modest {
            self.check_share(payer, bytes)?;
        }
        let serial = self.new_serial();
        let origin = match call.reply {
            ReplyMode::Wait => {
                self.park(to)?;
                self.calls.awaited.insert(to, serial);
                Origin::Waiting(to)
            }
            ReplyMode::Collect(descriptor) => {
                self.discard_reply(session, descriptor);
                let mailbox = self.calls.mailboxes.entry(session).or_default();
                mailbox.pending.insert(descriptor, Pending::Calling(serial));
                Origin::Descriptor(session, descriptor)
            }
            ReplyMode::None => Origin::Nobody,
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
            },
        );
        Ok((call.reply != ReplyMode::Wait).then(|| Reply::Done.into()))
    }

    pub(super) fn place_call(&mut self, serial: Serial, call: Call) {
        let payer = match call.origin {
            Origin::Waiting(ReplyTo { session, .. }) | Origin::Descriptor(session, _) => {
                Some(session)
            }
            Origin::Forward(_) | Origin::Nobody => None,
        };
        self.place_call_for(payer, serial, call);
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
        let server = self
            .servers
            .idlest(&call.service, |to| self.parked.contains(to));
        self.calls.all.insert(serial, call);
        if let Some(server) = server {
            self.assign(serial, server);
        }
    }

    fn assign(&mut self, serial: Serial, to: ReplyTo) {
        let call = self
            .calls
            .all
            .get_mut(&serial)
            .expect("it is in a service's queue");
        self.servers.withdraw(&call.service, turn(serial, call));
        let payer = self.calls.payers.remove(&serial).flatten();
        self.calls
            .shares
            .refund(payer, weight(call.request.as_ref()));
        let (origin, shared) = (
            call.origin,
            call.transaction.filter(|_| call.shares_transaction),
        );
        let mut job = Job {
            service: call.service.clone(),
            content: call.request.take().unwrap_or_default(),
            sender: call.sender.to_string(),
            priority: call.priority,
            transaction: None,
            expects_reply: origin != Origin::Nobody,
        };
        if let Origin::Forward(transaction) = origin {
            self.forward_was_sent(transaction);
        }
        if let Some(transaction) = shared {
            self.set_role(transaction, to.session, Role::Serving);
            let deadline = self.transactions[&transaction].deadline;
            let time_left = deadline.map(|tick| tick.since(self.now.tick));
            job.transaction = Some((self.transaction_id(transaction), time_left));
        }
        if let Some(server) = self.servers.server(to.session) {
            server.job = Some(serial);
        }
        self.answer_parked(Some(to), Reply::Job(Box::new(job)));
    }

    fn finish_job(&mut self, server: &Caller, ending: Ending, doom: Option<String>) {
        let job = self
            .servers
            .server(server.session)
            .and_then(|server| server.job.take());
        let Some((serial, mut call)) = job.and_then(|job| Some((job, self.take_call(job)?))) else {
            return;
        };
        if let Some(transaction) = call.transaction.filter(|_| call.shares_transaction) {
            self.fail_waiters(server.session, transaction, ErrorKind::TransactionEnded);
            self.change_members(transaction, |all| {
                all.retain(|m| m.session != Some(server.session))
            });
        }
        let dooms = doom.is_some();
        let broken = |cause| Response::Error(ErrorKind::ServiceError.because(cause));
        let ending = match self.check_ending(&server.rights, &ending) {
            Ok(()) => ending,
            Err(refusal) => {
                self.note_refusal(&refusal);
                Ending::Return(broken(format!(
                    "service {} forwarded the call, but {refusal}",
                    call.service
                )))
            }
        };
        let response = match (ending, doom) {
            (Ending::Return(Response::Success(_)) | Ending::Forward(..), Some(cause)) => {
                broken(format!(
                    "service {} left the transaction unable to commit: {cause}",
                    call.service
                ))
            }
            (Ending::Return(response), _) => response,
            (Ending::Forward(next, ..), _) if !self.is_expected(&next, call.origin) => {
                broken(format!(
                    "service {} forwarded the call, but {}",
                    call.service,
                    no_service(&next)
                ))
            }
            (Ending::Forward(next, content, priority), _) => {
                (call.service, call.request, call.priority) = (next, Some(content), priority);
                return self.place_call(serial, call);
            }
        };
        call.no_abort &= !dooms;
        self.respond(call, response, &server.label);
    }

    /// Whether a call may wait for `service`. Only forwarding waits for a server that has left.
    fn is_expected(&self, service: &Name, origin: Origin) -> bool {
        self.servers.is_offered(service)
            || self.startup_grace.is_some()
            || (matches!(origin, Origin::Forward(_)) && self.servers.awaited.contains_key(service))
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

    /// Replies are far larger than their calls may be, so they are held to the share too.
    fn vet_response(&self, call: &Call, response: Response) -> Response {
        let Origin::Descriptor(session, descriptor) = call.origin else {
            return response;
        };
        let collector = self.calls.mailboxes.get(&session).and_then(|m| m.collector);
        let is_awaited = collector.is_some_and(|(to, wanted)| {
            self.parked.contains(&to) && wanted.is_none_or(|wanted| wanted == descriptor)
        });
        match self.check_share(Some(session), weight_of_response(&response)) {
            Err(cause) if !is_awaited => Response::Error(ErrorKind::ServiceError.because(format!(
                "the reply of {} was dropped, since {cause}",
                call.service
            ))),
            _ => response,
        }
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
    pub(super) fn drop_calls(&mut self, transaction: Serial, kind: ErrorKind) {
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
    pub(super) fn abandon_call(&mut self, to: ReplyTo) -> bool {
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
    pub(super) fn leave_services(&mut self, session: SessionId) {
        let awaited = self.calls.awaited.range(ReplyTo::all_of(session));
        for to in awaited.map(|(&to, _)| to).collect::<Vec<_>>() {
            self.abandon_call(to);
        }
        let mailbox = self.calls.mailboxes.remove(&session).unwrap_or_default();
        mailbox
            .pending
            .into_values()
            .for_each(|pending| self.drop_pending(session, pending));

        let (job, orphaned) = self.servers.remove(session);
        self.lose_services(orphaned);
        if let Some((serial, call)) = job.and_then(|job| Some((job, self.calls.all.get(&job)?))) {
            let cause = format!("the server of {} died during the call", call.service);
            tracing::warn!("{cause}");
            self.fail_call(serial, ErrorKind::ServiceError.because(cause));
        }
    }

    /// Fails the calls that wait for services with no server, but gives forwarding some patience.
    fn lose_services(&mut self, services: Vec<Name>) {
        let until = self.now.tick.after(self.config.server_grace);
        for service in services {
            self.servers.awaited.insert(service.clone(), until);
            self.timers.insert((until, Timer::Forwarding));
            self.close_service(&service);
        }
    }

    fn close_service(&mut self, service: &Name) {
        for serial in self.servers.close(service) {
            match self.calls.all.get(&serial).map(|call| call.origin) {
                Some(Origin::Forward(transaction)) if !self.has_begun(transaction) => {
                    self.recall_forward(transaction);
                }
                _ => self.fail_call(serial, no_service(service)),
            }
        }
    }

    pub(super) fn end_server_grace(&mut self) {
        let now = self.now.tick;
        self.servers.awaited.retain(|_, until| *until > now);
        self.startup_grace.take_if(|until| *until <= now);
        for service in self.servers.unserved() {
            if self.startup_grace.is_none() && !self.servers.awaited.contains_key(&service) {
                self.close_service(&service);
            }
        }
        self.stir_all_forwarders();
    }

    fn post(&mut self, session: SessionId, descriptor: Descriptor, response: Response) {
        let arrival = self.new_serial();
        let Some(mailbox) = self.calls.mailboxes.get_mut(&session) else {
            return;
        };
        self.calls
            .shares
            .charge(Some(session), weight_of_response(&response));
        mailbox
            .pending
            .insert(descriptor, Pending::Answered(arrival, Box::new(response)));
        mailbox.answered.insert(arrival, descriptor);
        if let Some((to, wanted)) = mailbox.collector.filter(|(to, _)| self.parked.contains(to))
            && let Some(reply) = self.take_response(session, wanted)
        {
            self.answer_parked(Some(to), reply);
        }
    }

    fn collect(
        &mut self,
        to: ReplyTo,
        wanted: Option<Descriptor>,
        wait: bool,
    ) -> Result<Option<Answer>> {
        if let Some(reply) = self.take_response(to.session, wanted) {
            return Ok(Some(reply.into()));
        }
        let is_expected = |pending: &BTreeMap<_, _>| {
            wanted.map_or(!pending.is_empty(), |d| pending.contains_key(&d))
        };
        let mailbox = self
            .calls
            .mailboxes
            .get_mut(&to.session)
            .filter(|m| is_expected(&m.pending));
        let mailbox =
            mailbox.ok_or_else(|| ErrorKind::BadDescriptor.because("no such reply is expected"))?;
        if !wait {
            return Err(ErrorKind::WouldBlock.because("the reply has not come yet"));
        }
        mailbox.collector = Some((to, wanted));
        self.park(to).map(|()| None)
    }

    fn take_response(&mut self, session: SessionId, wanted: Option<Descriptor>) -> Option<Reply> {
        let mailbox = self.calls.mailboxes.get_mut(&session)?;
        let descriptor = wanted.or_else(|| mailbox.answered.values().next().copied())?;
        match mailbox.pending.remove(&descriptor)? {
            Pending::Answered(arrival, response) => {
                mailbox.answered.remove(&arrival);
                self.calls
                    .shares
                    .refund(Some(session), weight_of_response(&response));
                Some(Reply::Response(Some(descriptor), response))
            }
            calling => {
                mailbox.pending.insert(descriptor, calling);
                None
            }
        }
    }

    fn discard_reply(&mut self, session: SessionId, descriptor: Descriptor) {
        if self.take_response(session, Some(descriptor)).is_none()
            && let Some(mailbox) = self.calls.mailboxes.get_mut(&session)
            && let Some(pending) = mailbox.pending.remove(&descriptor)
        {
            self.drop_pending(session, pending);
        }
    }

    fn drop_pending(&mut self, session: SessionId, pending: Pending) {
        match pending {
            Pending::Calling(serial) => self.disown(serial),
            Pending::Answered(_, response) => self
                .calls
                .shares
                .refund(Some(session), weight_of_response(&response)),
        }
    }
}

fn turn(serial: Serial, call: &Call) -> Turn {
    (Reverse(call.priority), serial)
}

/// What a service sees of a queued message: its buffer and key, without its control block.
pub(super) fn buffer_of(content: &Content) -> Content {
    Content {
        app_key: content.app_key,
        ..Content::new(content.buffer_type, content.data.clone())
    }
}

/// Whether a service's reply holds a buffer at all.
pub(super) fn has_buffer(content: &Content) -> bool {
    content.buffer_type != BufferType::Null
}
