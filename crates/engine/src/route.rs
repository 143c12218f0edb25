//! Takes each request through the checks that all share, and to its handler.

use atmiq_proto::{
    model::{ErrorKind, Result, TransactionId, invalid},
    wire::{AdminRequest, CoreRequest, Force, Reply, Request, Waits, request},
};

use crate::{
    access::{check_right, visible_branches, visible_queues},
    admin::{
        definitions::queue_request,
        messages::{
            change_messages, edit_message, import, last_failures, list_messages, preview_change,
            read_messages,
        },
        queues::require_settled,
        transactions,
    },
    core::{Answer, Caller, Core, Entrance, ReplyTo, branch, demarcation, holds, retry},
    engine::Engine,
    record::BodySource,
};

impl Engine {
    /// Gives `None` if the request waits.
    pub(crate) fn route(
        &mut self,
        caller: &Caller,
        to: ReplyTo,
        mut request: Request,
        source: &mut dyn BodySource,
    ) -> Result<Option<Answer>> {
        self.readers
            .deliveries
            .hear_from_reader(&mut self.core, to, &request);
        self.deliver_events();
        if self.core.parked.readers_are_held() && park_if_reader(&mut self.core, to, &request)? {
            return Ok(None);
        }
        self.readers
            .short_names
            .expand_all(&self.core, &mut request)?;
        if !caller.rights.is_unlimited() {
            let permitted = request.authorize(&|right| check_right(Some(self), caller, right));
            permitted.inspect_err(|refusal| self.core.note_refusal(refusal))?;
        }
        let core = &mut self.core;
        core.check_disk_room_for(request.nature().load)?;
        core.transactions
            .note_indirect_work(request.indirect_work());
        let reply = match request {
            Request::Hello { .. } | Request::Daemon(_) => {
                return Err(ErrorKind::Protocol.because("that request is not the engine's"));
            }
            Request::Cancel if !core.parked.remove(to) => return Ok(None),
            Request::Cancel => match self.cancel(to) {
                true => Reply::Abandoned,
                false => Reply::Cancelled,
            },
            Request::Core(request) => return self.core_request(caller, to, request, source),
            Request::Admin(request) => self.admin_request(caller, *request, source)?,
            Request::Coordinator(request) => {
                return self.coordinator.handle(core, caller, to, request);
            }
            Request::Service(request) => {
                return self
                    .services
                    .handle(core, &mut self.coordinator, caller, to, *request);
            }
            Request::Topic(request) => {
                return self
                    .topics
                    .handle(core, &mut self.services, caller, to, *request, source);
            }
            Request::Broker(request) => {
                return (self.broker).handle(core, &mut self.topics, caller, to, *request, source);
            }
            Request::Sequencer(request) => {
                let reply = self.sequencers.handle(core, caller, to, *request, source)?;
                return Ok(reply.map(Answer::from));
            }
        };
        Ok(Some(reply.into()))
    }

    fn core_request(
        &mut self,
        caller: &Caller,
        to: ReplyTo,
        request: CoreRequest,
        source: &mut dyn BodySource,
    ) -> Result<Option<Answer>> {
        use CoreRequest::*;
        let (core, session) = (&mut self.core, caller.session);
        let reply = match request {
            Enqueue(r) => {
                let entrance = Entrance::Sent(source);
                let placed = core.enqueue(caller, r.transaction, &r.queue, *r.message, entrance);
                Reply::Enqueued(placed.map_err(|cause| holds::refusal_by(core, &r.queue, cause))?)
            }
            EnqueueBatch(r) => {
                let placed =
                    core.enqueue_batch(caller, r.transaction, &r.queue, r.messages, source);
                Reply::EnqueuedBatch(
                    placed.map_err(|cause| holds::refusal_by(core, &r.queue, cause))?,
                )
            }
            Dequeue(r) => {
                return (self.readers.dequeue(core, caller, to, r, source)).map(|()| None);
            }
            Settle(r) => (self.readers.deliveries).settle(core, r.last, r.received),
            Begin(r) => {
                self.coordinator.note_user(session, r.has_resources);
                demarcation::begin(core, caller, r.timeout)?
            }
            Commit(request::Commit(id, prepared)) => {
                return self
                    .services
                    .commit(core, &mut self.coordinator, to, id, prepared);
            }
            Rollback(request::Rollback(id)) => demarcation::rollback(core, session, id)?,
            Outcome(request::Outcome(id)) => {
                return self.coordinator.outcome(core, caller, id).map(Some);
            }
            Suspend(r) => {
                demarcation::suspend(core, session, r.transaction, r.abort_only, r.may_migrate)?
            }
            Resume(r) => {
                self.coordinator.note_user(session, r.has_resources);
                demarcation::resume(core, session, r.transaction)?
            }
            Branch(request::Branch(xid, call)) => branch::handle(core, caller, xid, call)?,
            Recover(r) => Reply::Xids(visible_branches(core, &caller.rights, r.after, r.count)),
            Reject(r) => {
                retry::reject(core, session, r.transaction, r.message, r.rejection)?;
                Reply::Done
            }
            OpenTemporary(r) => Reply::Name(self.readers.temporaries.open(core, caller, &r.0)?),
            CloseTemporary(r) => {
                self.readers.temporaries.close(core, session, &r.0)?;
                Reply::Done
            }
        };
        Ok(Some(reply.into()))
    }

    fn admin_request(
        &mut self,
        caller: &Caller,
        request: AdminRequest,
        source: &mut dyn BodySource,
    ) -> Result<Reply> {
        use AdminRequest::*;
        require_settled(&mut self.core, &request)?;
        let (core, rights) = (&mut self.core, &caller.rights);
        Ok(match request {
            ListQueues(r) => Reply::Queues(visible_queues(core, rights, r.after)),
            ListTransactions(r) => Reply::Transactions(self.visible_transactions(rights, r.after)),
            ListSubscriptions(r) => Reply::Subscriptions(self.list_subscriptions(r.after, source)?),
            Force(request::Force(id, word)) => self.force(caller, id, word)?,
            AboutQueue(r) => {
                let queue = core.catalog.existing_queue(&r.queue).ok();
                let kept_because =
                    (self.parts().iter()).find_map(|part| part.keeps_queue(&self.core, queue?));
                let deliveries = &mut self.readers.deliveries;
                let before_deletion = |core: &mut Core, id| deliveries.end_all_from(core, id);
                queue_request(&mut self.core, caller, r, kept_because, before_deletion)?
            }
            ListMessages(r) => {
                let queue = core.catalog.visible_queue(&r.queue)?;
                list_messages(core, queue, &r.choice, r.from, r.most, source)?
            }
            ReadMessages(r) => {
                let queue = core.catalog.visible_queue(&r.queue)?;
                read_messages(core, queue, &r.ids, r.largest_body, source)?
            }
            ListFailures(r) => last_failures(core, core.catalog.existing_queue(&r.queue)?, &r.ids),
            ChangeMessages(r) => {
                let queue = core.catalog.existing_queue(&r.queue)?;
                match r.for_real {
                    true => change_messages(core, caller, queue, &r.ids, &r.action, source)?,
                    false => preview_change(core, queue, &r.ids, &r.action)?,
                }
            }
            ImportMessages(r) => import(core, caller, &r.queue, r.messages, source)?,
            EditMessage(r) => edit_message(core, caller, r, source)?,
        })
    }

    fn force(&mut self, caller: &Caller, id: TransactionId, word: Force) -> Result<Reply> {
        let status = (self.transaction_status(id.serial)).filter(|status| status.id == id);
        let status = status.ok_or_else(|| invalid(format!("there is no transaction {id}")))?;
        let forced = match self.core.transactions.live(id) {
            Some(_) => transactions::force(&mut self.core, &status, word),
            None => self.coordinator.force(&mut self.core, &status, word),
        };
        forced.map_err(|reason| {
            ErrorKind::WrongState.because(format!("the transaction is {}: {reason}", status.state))
        })?;
        tracing::warn!(
            %id, xid = status.xid, was = %status.state, action = ?word, by = &*caller.label,
            "an operator forced a transaction"
        );
        Ok(Reply::Done)
    }
}

/// Says whether the request reads queues, and now waits until readers resume.
fn park_if_reader(core: &mut Core, to: ReplyTo, request: &Request) -> Result<bool> {
    let nature = request.nature();
    let transaction = match nature.waits {
        Waits::ForRecovery | Waits::ForMessage => nature.joins.transaction().map(|id| id.serial),
        Waits::Never | Waits::ForJob | Waits::ForEvent => return Ok(false),
    };
    // It is about to be refused.
    if transaction.is_some_and(|serial| !core.transactions.contains_key(&serial)) {
        return Ok(false);
    }
    core.parked.add_held_reader(to, transaction).map(|()| true)
}
