//! The server's side of a call: what it offers, the jobs that it takes, and its leaving.

use super::{Origin, no_service, turn, weight};
use crate::{
    config::{Object, Permission},
    engine::{Answer, Caller, Engine, ReplyTo, Timer, transaction::Role},
    model::{ErrorKind, Name, Result, Serial},
    wire::{Ending, Job, Reply, Response},
};

impl Engine {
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
    }

    /// Withholds what a server may no longer offer, and restores what it may again.
    pub(in crate::engine) fn enforce_on_server(&mut self, server: &Caller) {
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

    pub(super) fn next_job(&mut self, to: ReplyTo, has_resources: bool) -> Result<Option<Answer>> {
        self.note_resource_user(to.session, has_resources);
        match self.servers.server(to.session).map(|server| server.job) {
            // It was busy while the store was reopened, and must advertise again.
            None => return Ok(Some(Reply::Retry.into())),
            Some(Some(_)) => {
                return Err(ErrorKind::WrongState.because("this server has not finished its call"));
            }
            Some(None) => {}
        }
        self.park(to)?;
        self.servers.wait(to);
        if let Some(call) = self.servers.first_call_for(to.session) {
            self.assign(call, to);
        }
        Ok(None)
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

    pub(super) fn finish_job(&mut self, server: &Caller, ending: Ending, doom: Option<String>) {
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

    /// Fails the calls that wait for services with no server, but gives forwarding some patience.
    pub(super) fn lose_services(&mut self, services: Vec<Name>) {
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

    pub(in crate::engine) fn end_server_grace(&mut self) {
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
}
