//! Calling services.

use atmiq_proto::{
    model::{Content, ErrorKind, Name, Priority, Result},
    wire::{Descriptor, ReplyMode, Response, request, unexpected_reply},
};

use crate::{CallOptions, Coordinator, coordinator::Pending};

/// What to ask of which service.
#[derive(Clone)]
pub struct Invocation {
    pub service: Name,
    pub content: Content,
    pub priority: Priority,
}

pub struct Caller<'a>(pub(crate) &'a mut Coordinator);

impl Caller<'_> {
    pub fn call(&mut self, what: Invocation, call: CallOptions) -> Result<Response> {
        let request = self.request(what, ReplyMode::Wait, call);
        let Coordinator {
            borrowed, routing, ..
        } = self.0;
        let limits = routing.home.limits(call);
        let direct = match request.transaction {
            None => borrowed.call(&mut routing.home, &request, limits)?,
            Some(_) => None,
        };
        let response = match direct {
            Some(response) => response,
            None => (self.0.work(|_| request, call))
                .inspect_err(|_| self.0.borrowed.note_refusal())?
                .ok_or_else(unexpected_reply)?,
        };
        self.accept(response, call)
    }

    /// Calls a service, and leaves its reply for [`Caller::collect`].
    pub fn start(&mut self, what: Invocation, call: CallOptions) -> Result<Descriptor> {
        let descriptor = self.0.replies.next_free()?;
        self.send(what, ReplyMode::Collect(descriptor), call)?;
        let pending = Pending {
            transaction: self.0.joined(call),
            no_abort: call.no_abort,
            connection: self.0.routing.home.last_connection(),
        };
        self.0.replies.pending.insert(descriptor, pending);
        Ok(descriptor)
    }

    pub fn call_without_reply(&mut self, what: Invocation, call: CallOptions) -> Result<()> {
        if self.0.joined(call).is_some() {
            return Err(
                ErrorKind::InvalidArgument.because("in a transaction, TPNOREPLY needs TPNOTRAN")
            );
        }
        self.send(what, ReplyMode::None, call)
    }

    /// Takes one reply, or any. The outer error leaves every descriptor as it was.
    pub fn collect(
        &mut self,
        wanted: Option<Descriptor>,
        mut call: CallOptions,
    ) -> Result<(Descriptor, Result<Response>)> {
        let (candidates, current) = (self.0.replies.matching(wanted)?, self.0.transaction_id());
        call.outside_transaction = !candidates.iter().any(|(_, pending)| pending.is_in(current));
        let request = request::Collect {
            descriptor: wanted,
            wait: !std::mem::take(&mut call.no_block),
        };
        let first_lost = |coordinator: &Coordinator| {
            let home = &coordinator.routing.home;
            let lost = candidates.iter().find(|(_, p)| !home.holds(p.connection));
            lost.map(|&(descriptor, _)| descriptor)
        };
        let answer = match first_lost(self.0) {
            Some(_) => Err(unexpected_reply()),
            None => self.0.work(|_| request, call),
        };
        let unknown = |cause| {
            let cause = format!("{cause}; the outcome is unknown");
            Response::Error(ErrorKind::DaemonLost.because(cause))
        };
        let (descriptor, response) = match (answer, first_lost(self.0)) {
            (Ok(collected), _) => collected,
            (_, Some(lost)) => (lost, unknown("the daemon went away before the reply came")),
            // The daemon has reopened its store, and knows the call no more.
            (Err(error), None) if error.kind() == ErrorKind::BadDescriptor => {
                (candidates[0].0, unknown("the daemon lost the call"))
            }
            (Err(error), None) => return Err(error),
        };
        let pending = (self.0.replies.pending.remove(&descriptor)).ok_or_else(unexpected_reply)?;
        call.outside_transaction = !pending.is_in(current);
        call.no_abort |= pending.no_abort;
        Ok((descriptor, self.accept(response, call)))
    }

    /// Whether `descriptor` is of a call made in the current transaction.
    pub fn is_in_transaction(&self, descriptor: Descriptor) -> bool {
        let pending = self.0.replies.pending.get(&descriptor);
        pending.is_some_and(|pending| pending.is_in(self.0.transaction_id()))
    }

    /// Gives up a reply. The service still runs.
    pub fn discard(&mut self, descriptor: Descriptor) -> Result<()> {
        self.0.replies.discard(descriptor, &mut self.0.routing.home)
    }

    fn send(&mut self, what: Invocation, reply: ReplyMode, call: CallOptions) -> Result<()> {
        let request = self.request(what, reply, call);
        self.0.work(|_| request, call).map(drop)
    }

    fn request(
        &self,
        what: Invocation,
        reply: ReplyMode,
        call: CallOptions,
    ) -> request::CallService {
        request::CallService {
            service: what.service,
            content: what.content,
            priority: what.priority,
            transaction: self.0.joined(call),
            no_abort: call.no_abort,
            may_wait: !call.no_block,
            reply,
        }
    }

    fn accept(&mut self, response: Response, call: CallOptions) -> Result<Response> {
        match response {
            Response::Success(_) => Ok(response),
            Response::Error(error) => {
                self.0.note_failure(&error, call);
                Err(error)
            }
            _ => {
                (self.0).note_failure(&ErrorKind::ServiceError.because("a service failed"), call);
                Ok(response)
            }
        }
    }
}
