//! The server's side of a call: what it offers, and the jobs that it takes.

use atmiq_proto::{
    model::{ErrorKind, Name, Result, Serial, TransactionId},
    wire::{Doom, Ending, Job, Reply, Response},
};

use super::{Origin, no_service, turn, weight};
use crate::{
    config::{Object, Permission},
    core::{Answer, Caller, Core, ReplyTo, Role, SessionId},
    parts::services::forward::Setback,
};

impl Core {
    pub(super) fn offer_services(&mut self, server: &Caller, services: Vec<Name>) {
        let (offers, withheld) = services.into_iter().partition(|service| {
            server
                .rights
                .allow(Permission::Advertise, Object::Named(service.as_str()))
        });
        let orphaned = self.servers.advertise(server.session, offers);
        self.servers.withhold(server.session, withheld);
        self.lose_services(orphaned);
        self.stir_all_forwarders();
        self.topics.note_room();
        // Calls that waited for this server alone may now go to any.
        if (self.servers.get(server.session)).is_some_and(|server| !server.holds.is_empty()) {
            (self.servers.sessions().into_iter()).for_each(|other| self.find_job_for(other));
        }
    }

    /// Withholds what a server may no longer offer, and restores what it may again.
    pub(crate) fn enforce_on_server(&mut self, server: &Caller) {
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
        self.find_job_for(server.session);
    }

    pub(super) fn next_job(
        &mut self,
        to: ReplyTo,
        has_resources: bool,
        holding: &[TransactionId],
    ) -> Result<Option<Answer>> {
        self.note_resource_user(to.session, has_resources);
        match self.servers.server(to.session) {
            // It was busy while the store was reopened, and must advertise again.
            None => return Ok(Some(Reply::Retry.into())),
            Some(server) if server.job.is_some() => {
                return Err(ErrorKind::WrongState.because("this server has not finished its call"));
            }
            Some(server) => server.has_resources = has_resources,
        }
        if let Some(word) = self.word_for_holder(to.session, holding) {
            return Ok(Some(word.into()));
        }
        self.park(to)?;
        self.servers.wait(to);
        self.find_job_for(to.session);
        Ok(None)
    }

    /// The request of a server that is idle.
    pub(super) fn idle_request(&self, session: SessionId) -> Option<ReplyTo> {
        (self.servers.request_for_job(session)).filter(|to| self.is_parked(*to))
    }

    pub(crate) fn find_job_for(&mut self, session: SessionId) {
        let Some(to) = self.idle_request(session) else {
            return;
        };
        let call = self.next_call_of_held(session).or_else(|| {
            let may_take = self.may_take(session);
            (self.servers).first_call_for(session, |call| may_take(&self.calls.all[&call]))
        });
        if let Some(call) = call {
            self.assign(call, to);
        }
    }

    pub(super) fn assign(&mut self, serial: Serial, to: ReplyTo) {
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
            expects_reply: !matches!(origin, Origin::OneWay | Origin::Feed(..) | Origin::Nobody),
            is_continued: false,
            is_last: matches!(origin, Origin::Forward(_)),
        };
        match origin {
            Origin::Forward(transaction) => self.forward_was_sent(transaction),
            Origin::Feed(feed, entry) => {
                call.origin = Origin::OneWay;
                self.note_event_taken(feed, entry);
            }
            _ => {}
        }
        if let Some(transaction) = shared {
            self.set_role(transaction, to.session, Role::Guest);
            let has_resources = self
                .servers
                .get(to.session)
                .is_some_and(|s| s.has_resources);
            let holders = &mut self.transaction_mut(transaction).holders;
            job.is_continued = holders.has(to.session);
            if has_resources {
                holders.note_run(to.session, &job.service);
            }
            let deadline = self.transactions[&transaction].deadline;
            let time_left = deadline.map(|tick| tick.since(self.now.tick));
            job.transaction = Some((self.transaction_id(transaction), time_left));
        }
        if let Some(server) = self.servers.server(to.session) {
            server.job = Some(serial);
        }
        self.answer_parked(Some(to), Reply::Job(Box::new(job)));
    }

    pub(super) fn finish_job(
        &mut self,
        server: &Caller,
        ending: Ending,
        mut doom: Option<Doom>,
        holds: bool,
    ) {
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
            if let Err(refusal) = self.set_holder(transaction, server.session, holds) {
                doom.get_or_insert(refusal.into());
            }
            doom.iter()
                .for_each(|doom| self.note_doom(transaction, doom));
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
            (
                Ending::Return(Response::Success(_)) | Ending::Forward(..),
                Some(Doom { cause, .. }),
            ) => broken(format!(
                "service {} left the transaction unable to commit: {cause}",
                call.service
            )),
            (Ending::Return(response), _) => response,
            (Ending::Forward(next, ..), _) if !self.is_expected(&next, call.origin) => {
                if let Origin::Forward(transaction) = call.origin {
                    self.note_setback(transaction, Setback::NoServer(next.clone()));
                }
                broken(format!(
                    "service {} forwarded the call, but {}",
                    call.service,
                    no_service(&next)
                ))
            }
            (Ending::Forward(next, content, priority), _) => {
                match self.check_not_sealed(call.transaction, &next) {
                    Err(refusal) => broken(refusal.to_string()),
                    Ok(()) => {
                        (call.service, call.request) = (next, Some(content));
                        call.priority = priority;
                        return self.place_call(serial, call);
                    }
                }
            }
        };
        call.no_abort &= !dooms;
        self.respond(call, response, &server.label);
    }
}
