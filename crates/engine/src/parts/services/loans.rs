//! Lending an idle server to a busy caller, whose calls then pass the daemon by.
//!
//! A loan is the server's job, and a call whose reply its borrower has yet to collect. So it ends
//! in any way that a call can.

use std::time::Duration;

use atmiq_proto::{
    model::{Content, ErrorKind, Name, Principal, Result, Serial, invalid},
    wire::{CONNECTION, Descriptor, LOAN_DESCRIPTORS, Loan, Reply, Response},
};

use super::{
    Services,
    calls::{Call, Origin, Stage},
};
use crate::{
    config::{Object, Permission},
    core::{Caller, Core, Observed, ReplyTo, SessionId},
};

/// A server that others have had to wait for is not lent again for this long.
const PAUSE_AFTER_RECALL: Duration = Duration::from_millis(50);

/// How many of a server's services one loan is good for, besides the one that was asked for.
const MAX_OTHER_SERVICES: usize = 64;

/// Only such a client can be handed a channel.
pub(super) fn is_local(client: &Caller) -> bool {
    matches!(client.principal, Principal::Local { .. })
}

impl Services {
    /// Gives `Done` if no server can be spared.
    pub(super) fn lend(
        &mut self,
        core: &mut Core,
        borrower: &Caller,
        service: Name,
        descriptor: Descriptor,
    ) -> Result<Reply> {
        if !LOAN_DESCRIPTORS.contains(&descriptor) {
            return Err(invalid(format!("{descriptor} cannot name a loan")));
        }
        let session = borrower.session;
        let can_be_spared = |to: ReplyTo| {
            let server = self.servers.get(to.session);
            to.session != session
                && core.parked.contains(to)
                && server.is_some_and(|it| {
                    it.is_local && it.holds.is_empty() && it.lendable_from <= core.now.tick
                })
        };
        // The last reply may be of any size, and wait here.
        let has_room = (self.shares).has_room(core, Some(session), largest_reply(core));
        let idle = self.servers.idlest(&service, can_be_spared);
        let Some(to) = idle.filter(|_| has_room && is_local(borrower)) else {
            return Ok(Reply::Done);
        };
        let serial = core.new_serial();
        let server = self.servers.get_mut(to.session).expect("it is idle");
        server.job = Some(serial);
        let may_call = |name: &&Name| {
            **name != service
                && (borrower.rights).allow(Permission::Call, Object::Named(name.as_str()))
        };
        let others = server
            .offers
            .iter()
            .take(MAX_OTHER_SERVICES)
            .filter(may_call);
        let loan = Reply::Loan(Box::new(Loan {
            id: serial,
            parties: [session, to.session],
            services: others.chain([&service]).cloned().collect(),
            sender: borrower.label.to_string(),
        }));
        let origin = Origin::Descriptor(session, descriptor);
        let call = Call {
            stage: Stage::Lent { is_recalled: false },
            ..Call::new(service, Content::default(), borrower.label.clone(), origin)
        };
        self.expect_reply(session, descriptor, serial);
        self.calls.insert(serial, call);
        core.answer_parked(Some(to), loan.clone());
        Ok(loan)
    }

    /// Its server has no call to answer, unless it could not read one.
    pub(super) fn end_loan(&mut self, core: &mut Core, server: SessionId) {
        let is_lent = self.job_of(server).is_some_and(Call::is_loan);
        let server = self.servers.get_mut(server).filter(|_| is_lent);
        if let Some(serial) = server.and_then(|server| server.job.take())
            && let Some(loan) = self.calls.remove(&serial)
            && let Origin::Descriptor(borrower, descriptor) = loan.origin
        {
            if self.is_collecting(core, borrower, descriptor) {
                let cause = ErrorKind::ServiceError.because("the server did not answer the call");
                self.respond(core, loan, Response::Error(cause));
            }
            self.remove_reply(borrower, descriptor);
        }
    }

    /// The serial by which a call that is forwarded waits. A loan's is older than its call.
    pub(super) fn place_in_line(&mut self, core: &mut Core, serial: Serial, call: &Call) -> Serial {
        if !call.is_loan() {
            return serial;
        }
        let serial = core.new_serial();
        if let Origin::Descriptor(borrower, descriptor) = call.origin {
            self.expect_reply(borrower, descriptor, serial);
        }
        serial
    }

    /// Asks for the servers of a service back, since a call waits for one.
    pub(super) fn recall_for(&mut self, core: &mut Core, service: &Name) {
        let offering = self.servers.sessions_offering(service);
        let lent = offering.filter(|&server| self.job_of(server).is_some_and(Call::is_loan));
        (lent.collect::<Vec<_>>().into_iter()).for_each(|server| self.recall(core, server));
    }

    /// A loan rests on the rules under which it was made.
    pub(super) fn recall_all(&mut self, core: &mut Core) {
        let all: Vec<_> = self.servers.iter().map(|(&session, _)| session).collect();
        (all.into_iter()).for_each(|server| self.recall(core, server));
    }

    fn recall(&mut self, core: &mut Core, session: SessionId) {
        if let Some(server) = self.servers.get_mut(session)
            && let Some(call) = server.job.and_then(|job| self.calls.get_mut(&job))
            && call.stage == (Stage::Lent { is_recalled: false })
        {
            call.stage = Stage::Lent { is_recalled: true };
            server.lendable_from = core.now.tick.after(PAUSE_AFTER_RECALL);
            let call = CONNECTION;
            let recall = Ok(Reply::Recall.into());
            core.answer_observing(ReplyTo { session, call }, recall, Observed::Memory);
        }
    }
}

fn largest_reply(core: &Core) -> usize {
    core.config.max_message_size as usize + super::shares::BYTES_PER_CALL
}
