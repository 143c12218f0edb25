//! Calling services.

use std::collections::BTreeMap;

use atmiq_proto::{
    model::{Content, ErrorKind, Name, Priority, Result, TransactionId},
    wire::{Descriptor, ReplyMode, Response, request},
};

use super::{CallOptions, Client, unexpected_reply};

/// XATMI's MAX_ASYNC_CALLS.
const MAX_PENDING: Descriptor = 16_384;

/// Replies that have yet to be collected.
#[derive(Default)]
pub(super) struct Expected {
    pending: BTreeMap<Descriptor, Pending>,
    last: Descriptor,
}

#[derive(Clone, Copy)]
struct Pending {
    transaction: Option<TransactionId>,
    no_abort: bool,
    /// The connection that would have brought it has gone.
    is_lost: bool,
}

impl Expected {
    pub fn lose_all(&mut self) {
        self.pending
            .values_mut()
            .for_each(|pending| pending.is_lost = true);
    }

    pub fn any_in(&self, transaction: TransactionId) -> bool {
        self.pending
            .values()
            .any(|pending| pending.transaction == Some(transaction))
    }

    /// Goes round, so that a stale descriptor is unlikely to name a new call.
    fn next_free(&mut self) -> Result<Descriptor> {
        let candidates = (self.last + 1..=MAX_PENDING).chain(1..=self.last);
        let free = candidates
            .into_iter()
            .find(|descriptor| !self.pending.contains_key(descriptor));
        self.last = free.ok_or_else(|| {
            ErrorKind::Busy.because(format!("{MAX_PENDING} replies are waiting to be collected"))
        })?;
        Ok(self.last)
    }
}

/// What to ask of which service.
#[derive(Clone)]
pub struct Invocation {
    pub service: Name,
    pub content: Content,
    pub priority: Priority,
}

impl Client {
    pub fn call_service(&mut self, what: Invocation, call: CallOptions) -> Result<Response> {
        let response = self.send_call(what, ReplyMode::Wait, call)?;
        self.take_response(response.ok_or_else(unexpected_reply)?, call)
    }

    /// Calls a service, and leaves its reply for [`Client::collect`].
    pub fn start_call(&mut self, what: Invocation, call: CallOptions) -> Result<Descriptor> {
        self.forget_parent();
        let descriptor = self.expected.next_free()?;
        self.send_call(what, ReplyMode::Collect(descriptor), call)?;
        let pending = Pending {
            transaction: self.transaction_id().filter(|_| !call.outside_transaction),
            no_abort: call.no_abort,
            is_lost: false,
        };
        self.expected.pending.insert(descriptor, pending);
        Ok(descriptor)
    }

    pub fn call_without_reply(&mut self, what: Invocation, call: CallOptions) -> Result<()> {
        if self.in_transaction() && !call.outside_transaction {
            return Err(
                ErrorKind::InvalidArgument.because("in a transaction, TPNOREPLY needs TPNOTRAN")
            );
        }
        self.send_call(what, ReplyMode::None, call).map(drop)
    }

    /// Takes one reply, or any. The outer error leaves every descriptor as it was.
    pub fn collect(
        &mut self,
        wanted: Option<Descriptor>,
        mut call: CallOptions,
    ) -> Result<(Descriptor, Result<Response>)> {
        self.forget_parent();
        let matching = |client: &Self| {
            let range = wanted.map_or(1..=MAX_PENDING, |descriptor| descriptor..=descriptor);
            let pending = client.expected.pending.range(range);
            pending
                .map(|(&descriptor, &pending)| (descriptor, pending))
                .collect::<Vec<_>>()
        };
        let candidates = matching(self);
        if candidates.is_empty() {
            return Err(ErrorKind::BadDescriptor.because("no such reply is expected"));
        }
        let current = self.transaction_id();
        let is_outside = |pending: &Pending| current.is_none() || pending.transaction != current;
        call.outside_transaction = candidates.iter().all(|(_, pending)| is_outside(pending));
        let wait = !std::mem::take(&mut call.no_block);
        let request = request::Collect {
            descriptor: wanted,
            wait,
        };
        let answer = match candidates.iter().any(|(_, pending)| pending.is_lost) {
            true => Err(unexpected_reply()),
            false => self.work(|_| request, call),
        };
        let lost = matching(self)
            .into_iter()
            .find(|(_, pending)| pending.is_lost);
        let (descriptor, response) = match (answer, lost) {
            (Ok(collected), _) => collected,
            (_, Some((descriptor, _))) => {
                let cause = "the daemon went away before the reply came; the outcome is unknown";
                (
                    descriptor,
                    Response::Error(ErrorKind::DaemonLost.because(cause)),
                )
            }
            // The daemon has reopened its store, and knows the call no more.
            (Err(error), None) if error.kind() == ErrorKind::BadDescriptor => {
                let cause = "the daemon lost the call; the outcome is unknown";
                (
                    candidates[0].0,
                    Response::Error(ErrorKind::DaemonLost.because(cause)),
                )
            }
            (Err(error), None) => return Err(error),
        };
        let pending = self
            .expected
            .pending
            .remove(&descriptor)
            .ok_or_else(unexpected_reply)?;
        call.outside_transaction = is_outside(&pending);
        call.no_abort |= pending.no_abort;
        Ok((descriptor, self.take_response(response, call)))
    }

    /// Whether `descriptor` is of a call made in the current transaction.
    pub fn is_transactional_call(&self, descriptor: Descriptor) -> bool {
        let pending = self.expected.pending.get(&descriptor);
        pending.is_some_and(|p| p.transaction.is_some() && p.transaction == self.transaction_id())
    }

    /// Gives up a reply. The service still runs.
    pub fn discard_reply(&mut self, descriptor: Descriptor) -> Result<()> {
        self.forget_parent();
        let pending = self.expected.pending.remove(&descriptor);
        let pending =
            pending.ok_or_else(|| ErrorKind::BadDescriptor.because("no such reply is expected"))?;
        if !pending.is_lost {
            let request = request::Discard(descriptor);
            let _ = self.ask(request, self.steady_patience());
        }
        Ok(())
    }

    /// Gives up replies, of the current transaction or all. If the transaction had any, it is doomed.
    pub(super) fn discard_replies(&mut self, all: bool) {
        let current = self.transaction_id();
        if let Some(transaction) = &mut self.transaction
            && self.expected.any_in(transaction.id)
        {
            transaction.doom(&ErrorKind::WrongState.because("a service's reply was not collected"));
        }
        let pending = self.expected.pending.iter();
        let discarded =
            pending.filter(|(_, p)| all || (current.is_some() && p.transaction == current));
        for descriptor in discarded
            .map(|(&descriptor, _)| descriptor)
            .collect::<Vec<_>>()
        {
            let _ = self.discard_reply(descriptor);
        }
    }

    fn send_call(
        &mut self,
        what: Invocation,
        reply: ReplyMode,
        call: CallOptions,
    ) -> Result<Option<Response>> {
        let request = |transaction| request::CallService {
            service: what.service,
            content: what.content,
            priority: what.priority,
            transaction,
            no_abort: call.no_abort,
            may_wait: !call.no_block,
            reply,
        };
        self.work(request, call)
    }

    fn take_response(&mut self, response: Response, call: CallOptions) -> Result<Response> {
        match response {
            Response::Success(_) => Ok(response),
            Response::Error(error) => {
                self.note_failure(&error, call);
                Err(error)
            }
            _ => {
                self.note_failure(&ErrorKind::ServiceError.because("a service failed"), call);
                Ok(response)
            }
        }
    }
}
