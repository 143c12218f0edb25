//! The rules of queues and transactions.
//!
//! The engine does no I/O and reads no clock. Its caller gives it requests and the time, then
//! takes a [`Batch`]: changes for the store, and replies to send once those are durable.

mod access;
mod batch;
mod branch;
mod broker;
mod bulk;
mod calls;
mod catalog;
mod clock;
pub mod config;
mod coordinator;
mod damage;
mod definitions;
mod deliveries;
mod demarcation;
mod dequeue;
mod disk;
mod enqueue;
mod forward;
pub mod hash;
mod invariants;
mod lifecycle;
mod messages;
mod operator;
mod overview;
mod queue;
mod rank;
mod record;
mod resolvers;
mod restore;
mod retry;
mod sequencer;
mod servers;
mod short_names;
pub mod test_mode;
mod topics;
mod traffic;
mod transaction;
mod waiters;
mod withheld;

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use atmiq_proto::{
    model::{ErrorKind, MessageId, Result, Serial},
    wire::{AdminRequest, CallId, CoreRequest, Reply, Request, request},
    xa::Xid,
};

pub use self::{
    access::{Caller, check_right},
    batch::{Batch, Output, Receipt},
    clock::{Now, Tick},
    damage::PassedOver,
    disk::Room,
    rank::Place,
    record::{
        Body, BodySource, BranchRecord, Change, DecisionRecord, Header, History, Meta, QueueId,
        QueueRecord, Record, SpaceRecord, Standing, StoredState, WithheldRecord,
    },
    restore::Restorer,
    topics::{Entry, EntryKind, LogSource, Mark, StateRecord, TopicId, TopicRecord},
};
use self::{
    calls::Calls, catalog::Catalog, coordinator::Coordinator, forward::Forwarders, lifecycle::Slot,
    servers::Servers, transaction::Transaction, waiters::Waiters,
};
use crate::{config::Config, hash::HashMap};

/// One client connection, for as long as the daemon runs.
pub type SessionId = u64;

/// Where a reply goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReplyTo {
    pub session: SessionId,
    pub call: CallId,
}

impl ReplyTo {
    fn all_of(session: SessionId) -> std::ops::RangeInclusive<Self> {
        Self { session, call: 0 }..=Self {
            session,
            call: CallId::MAX,
        }
    }
}

/// A successful reply, and what to do once it is known whether the client read it.
struct Answer {
    reply: Reply,
    receipt: Option<Receipt>,
}

impl From<Reply> for Answer {
    fn from(reply: Reply) -> Self {
        Self {
            reply,
            receipt: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    // Expiry sorts first, so that a message due and expired at one instant is never seen.
    Expire(Serial),
    Due(Serial),
    TransactionTimeout(Serial),
    ForgetOutcome(Serial),
    /// Forwarding may have waited long enough, for a server or for the store.
    Forwarding,
    Trim(TopicId),
    ExpireRecords,
    /// A quiet subscription may have a position to report.
    Stream(SessionId),
    /// A gap's wait, or the resend window, may have run out.
    Sequencers,
    /// A disk that was full may have room.
    DiskRoom,
    /// A dequeue may have been in doubt, or a message on offer, long enough.
    Deliveries,
    /// Deletions have waited long enough for a commit to ride with.
    Deferred,
    /// A server has waited long enough for the next call of a transaction.
    Server(SessionId),
    /// A client's time is up, and it has yet to commit its branches.
    Decision(Serial),
    /// Readers have waited long enough for the resolvers.
    Recheck,
    /// So has a client that is opening a resource.
    Vetting(SessionId),
}

pub struct Engine {
    config: Arc<Config>,
    meta: Meta,
    next_serial: Serial,
    now: Now,
    eras: clock::Eras,
    catalog: Catalog,

    messages: hash::DenseMap<Serial, Slot>,
    /// Bodies that the store cannot give: volatile, uncommitted, or in the current batch.
    resident: HashMap<Serial, Arc<Body>>,
    transactions: HashMap<Serial, Transaction>,
    memberships: BTreeSet<(SessionId, Serial)>,
    branches: BTreeMap<Xid, Serial>,
    coordinator: Coordinator,
    outcomes: HashMap<Serial, demarcation::UnheardCommit>,
    deliveries: deliveries::Deliveries,
    resolvers: resolvers::Resolvers,
    recheck: withheld::Recheck,
    servers: Servers,
    calls: Calls,
    forwarders: Forwarders,
    topics: topics::TopicState,
    broker: broker::Broker,
    sequencers: sequencer::Sequencers,
    /// Until when, after a restart, a service with no server is expected to get one.
    startup_grace: Option<Tick>,
    waiters: Waiters,
    /// Requests other than dequeues that await an answer. One not here has had it, or left.
    parked: BTreeSet<ReplyTo>,
    /// Messages that became available in this step and may satisfy a waiter.
    stirred: Vec<Serial>,
    /// Queues whose pause ended in this step.
    resumed: Vec<QueueId>,
    timers: BTreeSet<(Tick, Timer)>,
    batch: Batch,
    /// Batches that had changes.
    commits: u64,
    /// Tidying that nobody waits for. It rides with the next batch that has changes.
    deferred: Vec<Change>,
    /// When it is written even so.
    write_deferred_at: Option<Tick>,
    /// For the log.
    refusals: Vec<String>,
}

impl Engine {
    /// Runs one request. Its reply is in the batch, unless it waits.
    pub fn handle(
        &mut self,
        caller: &Caller,
        call: CallId,
        request: Request,
        now: Now,
        bodies: &mut dyn BodySource,
    ) {
        self.advance(now, bodies);
        let to = ReplyTo {
            session: caller.session,
            call,
        };
        if let Some(result) = self.dispatch(caller, to, request, bodies).transpose() {
            self.answer(to, result);
        }
        self.settle(bodies);
    }

    fn dispatch(
        &mut self,
        caller: &Caller,
        to: ReplyTo,
        mut request: Request,
        bodies: &mut dyn BodySource,
    ) -> Result<Option<Answer>> {
        self.hear_from_reader(to, &request);
        if self.awaits_recheck(to, &request)? {
            return Ok(None);
        }
        self.expand_short_names(&mut request)?;
        if !caller.rights.is_unlimited() {
            let permitted = request.authorize(&|right| check_right(Some(self), caller, right));
            permitted.inspect_err(|refusal| self.note_refusal(refusal))?;
        }
        self.check_disk_room_for(request.nature().load)?;
        self.note_indirect_work(request.indirect_work());
        match request {
            Request::Hello { .. } | Request::Daemon(_) => {
                Err(ErrorKind::Protocol.because("that request is not the engine's"))
            }
            Request::Cancel => Ok(self.cancel(to)),
            Request::Core(request) => self.core_request(caller, to, request, bodies),
            Request::Admin(request) => {
                Ok(Some(self.admin_request(caller, *request, bodies)?.into()))
            }
            Request::Coordinator(request) => self.coordinate(caller, to, request),
            Request::Service(request) => self.service_request(caller, to, *request),
            Request::Topic(request) => self.topic_request(caller, to, *request, bodies),
            Request::Broker(request) => self.broker_request(caller, to, *request, bodies),
            Request::Sequencer(request) => Ok(Some(
                self.sequencer_request(caller, *request, bodies)?.into(),
            )),
        }
    }

    fn cancel(&mut self, to: ReplyTo) -> Option<Answer> {
        let was_waiting = self.waiters.remove(to).is_some() || self.parked.remove(&to);
        let reply = match self.abandon_call(to) {
            true => Reply::Abandoned,
            false => Reply::Cancelled,
        };
        was_waiting.then(|| reply.into())
    }

    fn core_request(
        &mut self,
        caller: &Caller,
        to: ReplyTo,
        request: CoreRequest,
        bodies: &mut dyn BodySource,
    ) -> Result<Option<Answer>> {
        use CoreRequest::*;
        let session = caller.session;
        let reply = match request {
            Enqueue(r) => self.enqueue(caller, r.transaction, &r.queue, *r.message)?,
            EnqueueBatch(r) => self.enqueue_batch(caller, r.transaction, &r.queue, r.messages)?,
            Dequeue(r) => {
                return self.dequeue(caller, to, r.transaction, &r.queue, r.options, bodies);
            }
            Settle(r) => self.settle_deliveries(r.last, r.received),
            Begin(r) => {
                self.note_resource_user(session, r.has_resources);
                self.begin(caller, r.timeout)?
            }
            Commit(request::Commit(id, prepared)) => return self.commit(to, id, prepared),
            Rollback(request::Rollback(id)) => self.rollback(session, id)?,
            Outcome(request::Outcome(id)) => return self.outcome(caller, id).map(Some),
            Suspend(r) => self.suspend(session, r.transaction, r.abort_only, r.may_migrate)?,
            Resume(r) => {
                self.note_resource_user(session, r.has_resources);
                self.resume(session, r.transaction)?
            }
            Branch(request::Branch(xid, call)) => self.branch_call(caller, xid, call)?,
            Recover(r) => Reply::Xids(self.visible_branches(&caller.rights, r.after, r.count)),
        };
        Ok(Some(reply.into()))
    }

    fn admin_request(
        &mut self,
        caller: &Caller,
        request: AdminRequest,
        bodies: &mut dyn BodySource,
    ) -> Result<Reply> {
        use AdminRequest::*;
        let rights = &caller.rights;
        Ok(match request {
            ListQueues(r) => Reply::Queues(self.visible_queues(rights, r.after)),
            ListTransactions(r) => Reply::Transactions(self.visible_transactions(rights, r.after)),
            ListSubscriptions(r) => Reply::Subscriptions(self.list_subscriptions(r.after, bodies)?),
            Force(request::Force(id, word)) => self.force(caller, id, word)?,
            AboutQueue(r) => self.queue_request(caller, r)?,
            ListMessages(r) => {
                self.list_messages(self.visible_queue(&r.queue)?, &r.choice, r.from, r.most)
            }
            ReadMessages(r) => self.read_messages(
                self.visible_queue(&r.queue)?,
                &r.ids,
                r.largest_body,
                bodies,
            )?,
            ListFailures(r) => self.last_failures(self.existing_queue(&r.queue)?, &r.ids),
            ChangeMessages(r) => {
                let queue = self.existing_queue(&r.queue)?;
                match r.for_real {
                    true => self.change_messages(caller, queue, &r.ids, &r.treatment)?,
                    false => self.preview_change(queue, &r.ids, &r.treatment)?,
                }
            }
            ImportMessages(r) => self.import(caller, &r.queue, r.messages)?,
        })
    }

    /// Does what has fallen due.
    pub fn advance(&mut self, now: Now, bodies: &mut dyn BodySource) {
        self.now = now;
        self.eras.note(now, self.next_serial);
        self.time_recheck();
        while let Some(&(tick, timer)) = self.timers.first()
            && tick <= now.tick
        {
            self.timers.pop_first();
            match timer {
                Timer::Expire(message) => self.expire(message),
                Timer::Forwarding => self.end_server_grace(),
                Timer::Trim(topic) => self.note_trim_due(topic),
                Timer::ExpireRecords => self.note_expiry_due(),
                Timer::Stream(session) => self.stir_stream(session),
                Timer::Sequencers => self.sequencers.stir(),
                Timer::DiskRoom => self.look_for_disk_room(),
                Timer::Deliveries => self.review_deliveries(),
                Timer::Deferred => self.write_deferred(),
                Timer::Server(session) => self.find_job_for(session),
                Timer::Decision(transaction) => self.press_decision(transaction),
                Timer::Recheck => self.end_recheck(),
                Timer::Vetting(session) => self.stop_vetting(session),
                Timer::Due(message) => self.release(message),
                Timer::TransactionTimeout(transaction) => self.time_out(transaction),
                Timer::ForgetOutcome(transaction) => self.forget_unheard_outcome(transaction),
            }
        }
        self.settle(bodies);
    }

    /// When [`Engine::advance`] next has work.
    pub fn next_deadline(&self) -> Option<Tick> {
        let first_timer = self.timers.first().map(|&(tick, _)| tick);
        (self.forwarders.has_work()
            || self.topics.has_work()
            || self.sequencers.has_work()
            || !self.catalog.depth_changed.is_empty()
            || !self.catalog.disk.expired.is_empty())
        .then_some(self.now.tick)
        .or(first_timer)
    }

    /// Ends what a departed client held.
    pub fn disconnect(&mut self, session: SessionId, now: Now, bodies: &mut dyn BodySource) {
        self.waiters.remove_session(session);
        self.parked
            .extract_if(ReplyTo::all_of(session), |_| true)
            .for_each(drop);
        self.advance(now, bodies);
        self.lose_reader(session);
        self.leave_topics(session);
        self.leave_services(session);
        self.abandon_transactions(session);
        self.abandon_decisions(session);
        self.resolvers.note_departure(session);
        self.leave_broker(session);
        self.settle(bodies);
    }

    /// Notes that the client has read the reply that carried `receipt`.
    pub fn reply_was_read(&mut self, receipt: Receipt) {
        match receipt {
            Receipt::Outcome(transaction) => self.forget_outcome(transaction),
            Receipt::Taken(delivery) => self.confirm_delivery(delivery),
        }
    }

    /// Notes that the client left and never will read the reply that carried `receipt`.
    pub fn reply_was_lost(&mut self, receipt: Receipt, now: Now, bodies: &mut dyn BodySource) {
        if let Receipt::Taken(delivery) = receipt {
            self.advance(now, bodies);
            self.return_delivery(delivery);
            self.settle(bodies);
        }
    }

    /// Adds a reply that the caller has made, so that it too waits for what it observed.
    pub fn send(&mut self, to: ReplyTo, reply: Reply) {
        self.answer(to, Ok(reply.into()));
    }

    /// Whether the batch holds enough that it should be committed before more is added.
    pub fn batch_is_full(&self) -> bool {
        self.batch.is_full()
    }

    /// Whether the batch will cost a sync.
    pub fn has_changes(&self) -> bool {
        !self.batch.changes.is_empty()
    }

    /// Hands over the batch. Unless the caller makes it durable, it must drop the engine.
    pub fn take_batch(&mut self) -> Batch {
        self.seal_topics();
        self.delete_expired();
        if self.has_changes() || self.batch.removals_left() == 0 {
            self.write_deferred();
            self.commits += 1;
        }
        let batch = std::mem::take(&mut self.batch);
        self.catalog.disk.spend(batch.unchecked_cost);
        for change in &batch.changes {
            if let Change::InsertMessage(header, _) = change {
                self.resident.remove(&header.serial);
            }
        }
        if batch.changes.is_empty() {
            self.batch.removals = batch.removals;
        }
        hash::shrink(&mut self.messages);

        batch
    }

    /// Prepares the last batch of a clean stop.
    pub fn wind_down(&mut self) {
        self.drop_one_way_calls();
        self.write_deferred();
    }

    /// Puts in the batch what would otherwise wait for a commit to ride with.
    pub fn write_deferred(&mut self) {
        self.batch.changes.append(&mut self.deferred);
        self.plan_deferred(None);
    }

    fn write_within(&mut self, span: Duration) {
        let at = self.now.tick.after(span);
        if self.write_deferred_at.is_none_or(|planned| at < planned) {
            self.plan_deferred(Some(at));
        }
    }

    fn plan_deferred(&mut self, at: Option<Tick>) {
        if let Some(old) = std::mem::replace(&mut self.write_deferred_at, at) {
            self.timers.remove(&(old, Timer::Deferred));
        }
        self.timers.extend(at.map(|at| (at, Timer::Deferred)));
    }

    /// Deletes a stored message with the next commit that is made anyway.
    fn delete_later(&mut self, message: Serial) {
        self.batch.removals += 1;
        self.deferred.push(Change::DeleteMessage(message));
    }

    /// Takes back every forward without counting a try, and starts no more, ahead of a clean stop.
    pub fn stop_forwarding(&mut self) {
        self.forwarders.is_stopped = true;
        let forwards = self
            .transactions
            .iter()
            .filter(|(_, t)| t.forward.is_some());
        for serial in forwards.map(|(&serial, _)| serial).collect::<Vec<_>>() {
            self.recall_forward(serial);
        }
    }

    /// Answers every waiting request, ahead of dropping the engine.
    pub fn dismiss_waiters(&mut self) -> Vec<Output> {
        let dequeues = std::mem::take(&mut self.waiters).into_callers();
        let dismissed = dequeues.chain(std::mem::take(&mut self.parked));
        let mut answer = |to| match self.abandon_call(to) {
            true => Err(ErrorKind::DaemonLost
                .because("the daemon stopped during the call; the outcome is unknown")),
            false => Ok(Reply::Retry),
        };
        dismissed.map(|to| Output::new(to, answer(to))).collect()
    }

    /// Hands what this step made available to those who wait for it.
    fn settle(&mut self, bodies: &mut dyn BodySource) {
        self.append_committed(bodies);
        self.run_sequencers(bodies);
        self.wake_waiters(bodies);
        if self.forwarders.has_work() {
            self.run_forwarders(bodies);
            self.wake_waiters(bodies);
        }
        self.serve_gets(bodies);
        self.wake_callers();
        // Last, so that a message that went straight to its reader crosses no threshold.
        if self.report_depths(bodies) {
            self.wake_waiters(bodies);
        }
        self.note_passed_over(bodies);
        if test_mode::is_on() {
            self.check();
        }
    }

    fn answer(&mut self, to: ReplyTo, result: Result<Answer>) {
        self.batch.push_output(match result {
            Ok(Answer { reply, receipt }) => Output {
                to,
                result: Ok(reply),
                receipt,
            },
            Err(error) => Output::new(to, Err(error)),
        });
    }

    fn park(&mut self, to: ReplyTo) -> Result<()> {
        let others = self.parked.range(ReplyTo::all_of(to.session));
        waiters::check_room(others.count(), self.parked.contains(&to))?;
        self.parked.insert(to);
        Ok(())
    }

    fn answer_parked(&mut self, to: Option<ReplyTo>, reply: Reply) {
        if let Some(to) = to.filter(|to| self.parked.remove(to)) {
            self.answer(to, Ok(reply.into()));
        }
    }

    fn new_serial(&mut self) -> Serial {
        let serial = self.next_serial;
        self.next_serial.0 += 1;
        if serial.epoch() > self.meta.epoch {
            self.meta.epoch = serial.epoch();
            self.batch.push(Change::Meta(self.meta));
        }
        serial
    }

    fn message_id(&self, serial: Serial) -> MessageId {
        MessageId::new(self.meta.store, serial)
    }
}
