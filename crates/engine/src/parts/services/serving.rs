//! The server's side of a call: what it offers, and the jobs that it takes.

use atmiq_proto::{
    model::{ErrorKind, Name, Rejection, Result, Serial},
    wire::{Ending, Job, Reply, Response, request},
    xa::Participant,
};

use super::{
    Notice, Services,
    calls::{Call, Origin},
    loans::is_local,
    servers::no_service,
};
use crate::{
    config::{Object, Permission},
    core::{Answer, Caller, Core, Observed, Receipt, ReplyTo, Role, SessionId, ended},
    parts::coordinator::Coordinator,
};

const MAX_SERVICES_PER_SERVER: usize = 10_000;

fn check_right(server: &Caller, permission: Permission, service: &Name) -> Result<()> {
    (server.rights).check(permission, Object::Named(service.as_str()))
}

impl Services {
    pub(super) fn advertise(
        &mut self,
        core: &mut Core,
        server: &Caller,
        services: Vec<Name>,
    ) -> Result<()> {
        if services.len() > MAX_SERVICES_PER_SERVER {
            return Err(ErrorKind::Busy.because(format!(
                "a server may offer {MAX_SERVICES_PER_SERVER} services"
            )));
        }
        self.offer(core, server, services);
        Ok(())
    }

    /// Withholds what a server may no longer offer, and restores what it may again.
    pub(super) fn enforce_on_server(&mut self, core: &mut Core, caller: &Caller) {
        if let Some(server) = self.servers.get(caller.session) {
            let services: Vec<_> = server.advertised().collect();
            let check = |service| check_right(caller, Permission::Advertise, service).err();
            (services.iter().filter_map(check)).for_each(|refusal| core.note_refusal(&refusal));
            self.offer(core, caller, services);
            self.find_job_for(core, caller.session);
        }
    }

    fn offer(&mut self, core: &mut Core, server: &Caller, services: Vec<Name>) {
        let (offers, withheld) = services
            .into_iter()
            .partition(|service| check_right(server, Permission::Advertise, service).is_ok());
        let orphaned = self.servers.advertise(server.session, offers, withheld);
        (self.servers.get_mut(server.session).into_iter())
            .for_each(|entry| entry.is_local = is_local(server));
        self.lose_services(core, orphaned);
        self.forwarders.wake_all(core);
        self.one_way.announce_readiness();
        // Calls that waited for this server alone may now go to any.
        if (self.servers.get(server.session)).is_some_and(|server| !server.holds.is_empty()) {
            let all: Vec<_> = self.servers.iter().map(|(&session, _)| session).collect();
            (all.into_iter()).for_each(|other| self.find_job_for(core, other));
        }
    }

    pub(super) fn next_job(
        &mut self,
        core: &mut Core,
        to: ReplyTo,
        request: request::NextJob,
    ) -> Result<Option<Answer>> {
        match self.servers.get_mut(to.session) {
            // It was busy while the store was reopened, and must advertise again.
            None => return Ok(Some(Reply::Retry.into())),
            Some(server) if server.job.is_some() => {
                return Err(ErrorKind::WrongState.because("this server has not finished its call"));
            }
            Some(server) => server.has_resources = request.has_resources,
        }
        if let Some(word) = self.word_for_holder(core, to.session, &request.holding) {
            return Ok(Some(word.into()));
        }
        core.parked.add(to)?;
        self.servers.wait(to);
        self.find_job_for(core, to.session);
        Ok(None)
    }

    pub(super) fn job_of(&self, server: SessionId) -> Option<&Call> {
        self.calls.get(&self.servers.get(server)?.job?)
    }

    pub(super) fn find_job_for(&mut self, core: &mut Core, session: SessionId) {
        let request = self.servers.request_for_job(session);
        let Some(to) = request.filter(|&to| core.parked.contains(to)) else {
            return;
        };
        let call = self.next_call_of_held(core, session).or_else(|| {
            let may_take = self.may_take(core, session);
            (self.servers).first_call_for(session, |call| may_take(&self.calls[&call]))
        });
        if let Some(call) = call {
            self.assign(core, call, to);
        }
    }

    /// Gives a queued call to the idle server whose request is `to`.
    pub(super) fn assign(&mut self, core: &mut Core, serial: Serial, to: ReplyTo) {
        let call = self.leave_line(core, serial).expect("it is in line");
        let (origin, shared, ticket) = (call.origin, call.shared(), call.ticket.take());
        let mut job = Job {
            service: call.service.clone(),
            content: match origin {
                Origin::OneWay => call.request.clone(),
                _ => std::mem::take(&mut call.request),
            },
            sender: call.sender.to_string(),
            priority: call.priority,
            transaction: None,
            expects_reply: !matches!(origin, Origin::OneWay | Origin::Nobody),
            is_continued: false,
            is_last: matches!(origin, Origin::Forward(_)),
            failures: None,
        };
        self.one_way.notices.extend(ticket.map(Notice::Taken));
        let observed = match origin {
            Origin::Forward(transaction) => {
                job.failures = self.forwarders.failures_of(core, transaction);
                self.forwarders.begin(core, transaction)
            }
            _ if ticket.is_some() => Observed::Everything,
            _ => Observed::Memory,
        };
        let server = self.servers.get_mut(to.session).expect("it is idle");
        server.job = Some(serial);
        if let Some(transaction) = shared {
            core.set_role(transaction, to.session, Role::Guest);
            job.is_continued = server.holds.contains_key(&transaction);
            if server.has_resources {
                let runs = &mut self.transactions.entry(transaction).or_default().runs;
                if (runs.iter()).all(|run| (run.0, &run.1) != (to.session, &job.service)) {
                    runs.push((to.session, job.service.clone()));
                }
            }
            let deadline = core.transactions[&transaction].deadline;
            let time_left = deadline.map(|tick| tick.since(core.now.tick));
            job.transaction = Some((core.transaction_id(transaction), time_left));
        }
        let answer = Answer {
            reply: Reply::Job(Box::new(job)),
            receipt: (origin == Origin::OneWay).then_some(Receipt::Job(serial)),
        };
        core.parked.remove(to);
        core.answer_observing(to, Ok(answer), observed);
    }

    pub(super) fn reject_job(&mut self, server: SessionId, rejection: Rejection) -> Result<()> {
        rejection.check()?;
        let job = self.servers.get(server).and_then(|server| server.job);
        let call = job.and_then(|job| self.calls.get_mut(&job));
        let Some(call) = call.filter(|call| matches!(call.origin, Origin::Forward(_))) else {
            let cause = "this server is not at work on a message of an automatic queue";
            return Err(ErrorKind::WrongState.because(cause));
        };
        call.rejection = Some(Box::new(rejection));
        Ok(())
    }

    pub(super) fn finish_job(
        &mut self,
        core: &mut Core,
        coordinator: &mut Coordinator,
        server: &Caller,
        mut request: request::Finish,
    ) {
        let prepared = std::mem::take(&mut request.prepared);
        let enlisted = self.enlist_for_forward(core, coordinator, server, prepared);
        if let Err(refusal) = &enlisted {
            request.doom.get_or_insert(refusal.clone().into());
        }
        self.end_job(core, coordinator, server, request);
        // The server has let go of its branches, and their transaction is over.
        if enlisted.is_err() {
            coordinator.ask_for_scans(core);
        }
    }

    fn enlist_for_forward(
        &self,
        core: &mut Core,
        coordinator: &mut Coordinator,
        server: &Caller,
        prepared: Vec<Participant>,
    ) -> Result<()> {
        if prepared.is_empty() {
            return Ok(());
        }
        let may_coordinate =
            |it: &Participant| check_right(server, Permission::Coordinate, &it.resource);
        (prepared.iter().try_for_each(may_coordinate)).inspect_err(|e| core.note_refusal(e))?;
        let job = self.job_of(server.session);
        let forward = job.filter(|job| matches!(job.origin, Origin::Forward(_)));
        let transaction = forward.and_then(Call::shared);
        let transaction = transaction.ok_or_else(|| ended(ErrorKind::TransactionEnded))?;
        coordinator.enlist(core, transaction, prepared)
    }

    fn end_job(
        &mut self,
        core: &mut Core,
        coordinator: &mut Coordinator,
        server: &Caller,
        request: request::Finish,
    ) {
        let (mut ending, mut doom) = (request.ending, request.doom);
        // The server does not wait to hear of a refusal, so its caller must.
        if let Some(Err(refusal)) = ending.content().map(|content| core.check_content(content)) {
            ending = Ending::unsendable(&refusal);
        }
        let session = server.session;
        let job = self.servers.get_mut(session).and_then(|s| s.job.take());
        let Some((serial, mut call)) = job.and_then(|job| Some((job, self.take_call(core, job)?)))
        else {
            return;
        };
        if let Some(transaction) = call.shared() {
            core.fail_waiters(session, transaction, ErrorKind::TransactionEnded);
            core.change_members(transaction, |all| {
                all.retain(|member| member.session != Some(session));
            });
            self.remove_holder(transaction, session);
            if request.holds
                && let Err(refusal) = self.add_holder(core, transaction, session)
            {
                doom.get_or_insert(refusal.into());
            }
            if let Some(doom) = &doom {
                self.forwarders.note_doom(transaction, doom);
            }
        }
        let broken = |fault: String| {
            let cause = format!("{} {fault}", call.subject());
            Response::Error(ErrorKind::ServiceError.because(cause))
        };
        let response = match (ending, &doom) {
            (Ending::Return(Response::Success(_)) | Ending::Forward(..), Some(doom)) => broken(
                format!("left the transaction unable to commit: {}", doom.cause),
            ),
            (Ending::Return(response), _) => response,
            (Ending::Forward(next, request, priority), None) => {
                let Err(refusal) = self.check_onward(core, server, &call, &next) else {
                    (call.service, call.request, call.priority) = (next, request, priority);
                    let serial = self.place_in_line(core, serial, &call);
                    return self.place_call(core, serial, call);
                };
                broken(format!("forwarded the call, but {refusal}"))
            }
        };
        call.no_abort &= doom.is_none();
        match (call.origin, response) {
            (Origin::Forward(transaction), Response::Success(reply))
                if call.rejection.is_none() =>
            {
                self.commit_forward(core, coordinator, transaction, reply, &server.label);
            }
            (_, response) => self.respond(core, call, response),
        }
    }

    /// Whether a server can pass its call on to the service `next`.
    fn check_onward(
        &mut self,
        core: &mut Core,
        server: &Caller,
        call: &Call,
        next: &Name,
    ) -> Result<()> {
        check_right(server, Permission::Call, next).inspect_err(|e| core.note_refusal(e))?;
        // Only a call that nobody waits for waits for a server that has left.
        let is_expected = match call.origin {
            Origin::Forward(_) | Origin::OneWay => self.servers.may_return(next),
            _ => self.servers.is_expected(next),
        };
        if !is_expected {
            if let Origin::Forward(_) = call.origin {
                self.note_missing_server(call.origin, next);
            }
            return Err(no_service(next));
        }
        self.check_not_sealed(call.transaction, next)
    }
}
