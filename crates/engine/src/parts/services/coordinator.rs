//! atmiq as the coordinator: decisions, and the orders that carry them out.
//!
//! Abort is presumed. Only a commit is stored, with the queue work and before any participant
//! hears of it, and it stays until all have obeyed. So a prepared branch of ours whose
//! transaction is neither live nor decided is to be rolled back.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use atmiq_proto::{
    model::{ErrorKind, Name, Result, Serial, TransactionId},
    wire::{CoordinatorRequest, Order, Orders, Reply, request},
    xa::{Code, Compliance, Participant, Xid, abi::XAER_NOTA},
};

use super::calls::Conclusion;
use crate::{
    config::Config,
    core::{Answer, Caller, Core, ReplyTo, SessionId, Tick, Transaction},
    parts::unmoved::Timer,
    record::{Change, DecisionRecord, QueueId, Standing},
};

const MAX_ORDERS: usize = 1000;
const MAX_ENLISTED: usize = 10_000;

pub(crate) struct Decision {
    /// Lists the participants that have not obeyed.
    pub record: DecisionRecord,
    is_stored: bool,
    /// The client that is giving some participants their orders itself, and their qualifiers.
    driver: Option<(SessionId, Vec<u64>)>,
    watcher: Option<ReplyTo>,
    /// The qualifiers of branches that nobody can have been given an order for yet.
    untried: Vec<u64>,
    /// The qualifiers of branches on other nodes, which hold messages and so commit last.
    nodes: Vec<u64>,

    /// When the resolvers take over from the driver.
    deadline: Option<Tick>,
}

impl Decision {
    fn new(record: DecisionRecord, is_stored: bool) -> Self {
        Self {
            record,
            is_stored,
            driver: None,
            watcher: None,
            untried: Vec::new(),
            nodes: Vec::new(),

            deadline: None,
        }
    }

    /// Gives `None` if no participant needs to hear of it.
    fn of(
        serial: Serial,
        transaction: &Transaction,
        commit: bool,
        driver: Option<(SessionId, Vec<Participant>)>,
    ) -> Option<Self> {
        let qualifiers = |all: &[Participant]| all.iter().map(|p| p.qualifier).collect();
        let untried = qualifiers(&transaction.enlisted);
        let own = driver.iter().flat_map(|(_, own)| own).cloned();
        let participants: Vec<_> = own
            .chain(transaction.enlisted.clone())
            .map(Standing::new)
            .collect();
        if participants.is_empty() {
            return None;
        }
        let record = DecisionRecord {
            owner: transaction.owner.to_string(),
            account: transaction.account.clone(),
            participants,
            ..DecisionRecord::new(serial, commit, transaction.began_at)
        };
        Some(Self {
            driver: driver.map(|(session, own)| (session, qualifiers(&own))),
            untried,
            deadline: transaction.deadline.filter(|_| commit),
            ..Self::new(record, false)
        })
    }

    fn is_driven(&self, participant: &Participant) -> bool {
        (self.driver.as_ref()).is_some_and(|(_, own)| own.contains(&participant.qualifier))
    }

    fn note_nodes(&mut self, config: &Config) {
        let participants = self.record.participants.iter().map(|s| &s.participant);
        let is_node = |p: &&Participant| config.nodes.iter().any(|n| n.route.name == p.resource);
        let waiting = participants.filter(|_| self.record.commit && !self.record.is_released);
        self.nodes = waiting.filter(is_node).map(|p| p.qualifier).collect();
    }

    /// Whether it is a node's branch that must wait for another resource to commit.
    pub fn holds_back(&self, participant: &Participant) -> bool {
        let is_node = |participant: &Participant| self.nodes.contains(&participant.qualifier);
        is_node(participant)
            && !self
                .record
                .participants
                .iter()
                .all(|s| is_node(&s.participant))
    }

    /// Whether any message waits for it, here or on a node.
    pub fn is_withholding(&self) -> bool {
        self.record.withheld.is_some() || self.holds_back_nodes()
    }

    pub fn holds_back_nodes(&self) -> bool {
        (self.record.participants.iter()).any(|standing| self.holds_back(&standing.participant))
    }

    /// Has the nodes that were held back given their order, anew if a client passed them over.
    pub fn let_nodes_go(&mut self) {
        let nodes = std::mem::take(&mut self.nodes);
        let participants = self.record.participants.iter_mut();
        for standing in participants.filter(|s| nodes.contains(&s.participant.qualifier)) {
            (standing.answer).take_if(|answer| matches!(answer, Compliance::Pending(_)));
        }
    }

    fn is_left_to_resolvers(&self, standing: &Standing) -> bool {
        matches!(standing.answer, None | Some(Compliance::Pending(_)))
            && !self.is_driven(&standing.participant)
    }

    /// The participants that a resolver is to bring round now.
    fn outstanding(&self) -> impl Iterator<Item = &Standing> {
        self.record.participants.iter().filter(|standing| {
            self.is_left_to_resolvers(standing) && !self.holds_back(&standing.participant)
        })
    }
}

#[derive(Default)]
pub(crate) struct Coordinator {
    pub decisions: BTreeMap<Serial, Decision>,
    /// Sessions that may have prepared branches that we have not been told of.
    users: BTreeSet<SessionId>,
}

impl Coordinator {
    pub fn has_resolver_work(&self, serial: Serial) -> bool {
        self.decisions.get(&serial).is_some_and(|decision| {
            let mut participants = decision.record.participants.iter();
            participants.any(|standing| decision.is_left_to_resolvers(standing))
        })
    }

    /// A resource that has failed to follow a decision.
    pub fn laggard_of(&self, serial: Serial) -> Option<&Name> {
        let mut participants = self.decisions.get(&serial)?.record.participants.iter();
        let laggard = participants.find(|standing| standing.answer.is_some())?;
        Some(&laggard.participant.resource)
    }
}

impl Core {
    pub(crate) fn coordinate(
        &mut self,
        caller: &Caller,
        to: ReplyTo,
        request: CoordinatorRequest,
    ) -> Result<Option<Answer>> {
        use CoordinatorRequest::*;
        let reply = match request {
            ListResources(_) => Some(Reply::Resources(self.visible_resources(&caller.rights))),
            ListNodes(request::ListNodes { will_prepare }) => {
                let nodes: Vec<_> = self.config.nodes.iter().map(|n| n.route.clone()).collect();
                self.note_resource_user(to.session, will_prepare && !nodes.is_empty());
                Some(Reply::Nodes(nodes))
            }
            Enlist(request::Enlist(id, participants)) => {
                let serial = self.attached(to.session, id, ErrorKind::TransactionEnded)?;
                self.require_ours(serial)?;
                self.enlist(serial, participants)?;
                Some(Reply::Done)
            }
            Report(request::Report(answers)) => {
                answers
                    .into_iter()
                    .for_each(|(order, answer)| self.record_answer(caller, order, answer));
                self.wake_resolvers();
                Some(Reply::Done)
            }
            // The client may have lost its home, and attached to another daemon in its list.
            AwaitCompletion(request::AwaitCompletion(id)) if id.store != self.meta.store => {
                return Err(ErrorKind::Hazard.because("the transaction is another store's"));
            }
            AwaitCompletion(request::AwaitCompletion(id)) => {
                self.completion(id.serial).or_else(|| {
                    self.coordinator.decisions.get_mut(&id.serial)?.watcher = Some(to);
                    None
                })
            }
            NextOrders(request::NextOrders { resource, repeat }) => {
                self.next_orders(to, &resource, repeat)
            }
            Verdicts(request::Verdicts { resource, found }) => {
                let orders = found.iter().filter_map(|xid| self.verdict(&resource, xid));
                Some(Reply::Orders(Box::new(Orders {
                    orders: orders.collect(),
                    ..Orders::default()
                })))
            }
            Vet(request::Vet { resource, identity }) => {
                return self.vet_client(to, &resource, identity).map(|()| None);
            }
            Vetted(request::Vetted {
                resource,
                applicant,
                refusal,
            }) => Some(self.finish_vetting(&resource, applicant, refusal)),
        };
        if reply.is_none() {
            self.park(to)?;
        }
        Ok(reply.map(Into::into))
    }

    /// A decision that came from a backup keeps the id that its participants know.
    pub(crate) fn decided_id(&self, serial: Serial) -> TransactionId {
        let decision = self.coordinator.decisions.get(&serial);
        let store = decision.and_then(|decision| decision.record.store);
        let store = store.unwrap_or(self.meta.store);
        TransactionId { store, serial }
    }

    /// Notes a session that has opened resources, whose death calls for a scan of them.
    pub(crate) fn note_resource_user(&mut self, session: SessionId, has_resources: bool) {
        self.coordinator
            .users
            .extend(has_resources.then_some(session));
    }

    pub(crate) fn enlist(&mut self, serial: Serial, participants: Vec<Participant>) -> Result<()> {
        let enlisted = &mut self.transaction_mut(serial).enlisted;
        if enlisted.len() + participants.len() > MAX_ENLISTED {
            return Err(ErrorKind::Full.because(format!(
                "a transaction may have {MAX_ENLISTED} branches in other resources"
            )));
        }
        enlisted.extend(participants);
        Ok(())
    }

    /// `prepared` are the branches that the client will go on to commit itself.
    pub(crate) fn request_commit(
        &mut self,
        to: ReplyTo,
        id: TransactionId,
        prepared: Vec<Participant>,
    ) -> Result<Option<Answer>> {
        let serial = self.directed_by(to.session, id, ErrorKind::RolledBack)?;
        let transaction = &self.transactions[&serial];
        if transaction.holders.is_voting() {
            return Err(ErrorKind::WrongState.because("the transaction is being committed"));
        }
        if transaction.can_commit() && transaction.holders.any() {
            self.park(to)?;
            self.call_vote(serial, Conclusion::Commit(to, prepared));
            return Ok(None);
        }
        self.finish_commit(to.session, serial, prepared).map(Some)
    }

    /// Commits a transaction of which no server holds an unprepared branch.
    pub(crate) fn finish_commit(
        &mut self,
        session: SessionId,
        serial: Serial,
        prepared: Vec<Participant>,
    ) -> Result<Answer> {
        let decision = Decision::of(
            serial,
            &self.transactions[&serial],
            true,
            Some((session, prepared)),
        );
        self.commit_for_client(serial, decision.is_some())?;
        if let Some(decision) = decision {
            self.record_commit(decision, None);
        }
        Ok(Answer::committed(
            serial,
            !self.coordinator.has_resolver_work(serial),
        ))
    }

    pub(crate) fn commit_forward(&mut self, serial: Serial, queue: QueueId) {
        let Some(decision) = Decision::of(serial, &self.transactions[&serial], true, None) else {
            return self.commit(serial);
        };
        self.withhold(serial);
        self.record_commit(decision, Some(queue));
    }

    fn record_commit(&mut self, mut decision: Decision, forward_of: Option<QueueId>) {
        let (serial, deadline, has_enlisted) = (
            decision.record.serial,
            decision.deadline,
            !decision.untried.is_empty(),
        );
        decision.record.withheld = self.withheld_record(serial, forward_of);
        decision.note_nodes(&self.config);
        // The client cannot tell when its servers' branches have committed.
        if let Some((_, own)) = decision.driver.as_mut().filter(|_| has_enlisted) {
            own.retain(|qualifier| !decision.nodes.contains(qualifier));
        }
        decision.deadline = deadline.filter(|_| decision.driver.is_some());
        // A client that commits at the last moment must still have time for its branches.
        let soonest = self.now.tick.after(self.config.handover_timeout);
        decision.deadline = decision.deadline.map(|tick| tick.max(soonest));
        self.old_timers.extend(
            decision
                .deadline
                .map(|tick| (tick, Timer::Decision(serial))),
        );
        if let Some(queue) = forward_of {
            self.forwarders.occupy_worker(queue, serial);
        }
        self.coordinator.decisions.insert(serial, decision);
        self.store_decision(serial);
        if self.coordinator.has_resolver_work(serial) {
            self.wake_resolvers();
        }
    }

    /// Has the participants of a closed transaction roll back, if it has any.
    pub(crate) fn decide_to_roll_back(&mut self, serial: Serial, transaction: &Transaction) {
        if let Some(decision) = Decision::of(serial, transaction, false, None) {
            self.coordinator.decisions.insert(serial, decision);
            self.wake_resolvers();
        }
    }

    pub(crate) fn restore_decision(&mut self, record: DecisionRecord) {
        self.restore_decision_work(&record);
        let mut decision = Decision::new(record, true);
        decision.note_nodes(&self.config);
        (self.coordinator.decisions).insert(decision.record.serial, decision);
    }

    /// Lets a decision's work take effect, and drops it. Its row is the caller's to delete.
    fn end_decision(&mut self, serial: Serial) -> Option<Decision> {
        self.release_decision_work(serial);
        let decision = self.coordinator.decisions.remove(&serial)?;
        if let Some(tick) = decision.deadline {
            self.old_timers.remove(&(tick, Timer::Decision(serial)));
        }
        Some(decision)
    }

    /// Ends a decision that all have followed, once no earlier one has the same record to write.
    pub(crate) fn end_confirmed(&mut self, first: Serial) {
        let mut candidates = vec![first];
        while let Some(serial) = candidates.pop() {
            let decision = self.coordinator.decisions.get(&serial);
            if !decision.is_some_and(|d| d.record.participants.is_empty())
                || self.waits_for_earlier(serial)
            {
                continue;
            }
            candidates.extend(self.waiting_behind(serial));
            let is_stored = self.end_decision(serial).is_some_and(|d| d.is_stored);
            // Should this be lost, the orders are only given once more.
            self.deferred
                .extend(is_stored.then_some(Change::DeleteDecision(serial)));
        }
    }

    /// Gives the resolvers what a departed client left undone.
    pub(crate) fn abandon_decisions(&mut self, session: SessionId) {
        let mut left_work = self.coordinator.users.remove(&session);
        for decision in self.coordinator.decisions.values_mut() {
            left_work |= decision
                .driver
                .take_if(|(driver, _)| *driver == session)
                .is_some();
        }
        if left_work {
            self.ask_for_scans();
        }
    }

    /// Has the resolvers give every standing order of a decision again, now.
    pub(crate) fn press_decision(&mut self, serial: Serial) {
        if let Some(decision) = self.coordinator.decisions.get_mut(&serial) {
            decision.driver = None;
            for standing in &mut decision.record.participants {
                standing
                    .answer
                    .take_if(|answer| matches!(answer, Compliance::Pending(_)));
            }
            self.wake_resolvers();
        }
    }

    pub(crate) fn forget_decision(&mut self, serial: Serial) {
        if let Some(decision) = self.end_decision(serial) {
            if decision.is_stored {
                self.batch.push(Change::DeleteDecision(serial));
            }
            self.answer_parked(
                decision.watcher,
                Reply::Disobedient(decision.record.answers()),
            );
        }
    }

    pub(crate) fn store_decision(&mut self, serial: Serial) {
        if let Some(decision) = self.coordinator.decisions.get_mut(&serial) {
            decision.is_stored = true;
            self.deferred
                .retain(|change| !matches!(change, Change::DeleteDecision(s) if *s == serial));
            self.batch
                .push(Change::PutDecision(Arc::new(decision.record.clone())));
        }
    }

    /// Decides what to make of a participant that does not know the branch it was to commit.
    fn presume(&mut self, caller: &Caller, order: &Order, answer: Compliance) -> Compliance {
        let serial = order.transaction.serial;
        let decision = self.coordinator.decisions.get(&serial);
        let was_taken_over = self.coordinator.users.contains(&caller.session)
            && decision.is_none_or(|decision| !decision.is_driven(&order.participant));
        match answer {
            Compliance::Hazard(Code(XAER_NOTA)) if was_taken_over => Compliance::Done,
            Compliance::Presumed if decision.is_some() => {
                let (resource, xid) = (order.participant.resource.as_str(), order.xid());
                tracing::warn!(resource, %xid, "a branch to commit was not found, so is presumed committed");
                // In case the resolver was looking in the wrong place, and finds it later.
                self.keep_outcome(serial);
                Compliance::Done
            }
            Compliance::Presumed => Compliance::Done,
            _ => answer,
        }
    }

    fn record_answer(&mut self, caller: &Caller, order: Order, answer: Compliance) {
        let serial = order.transaction.serial;
        if order.transaction != self.decided_id(serial) || self.transactions.contains_key(&serial) {
            return;
        }
        let answer = self.presume(caller, &order, answer);
        let is_damage = answer.is_damage();
        if is_damage {
            let (id, resource) = (order.transaction, order.participant.resource.as_str());
            tracing::error!(%id, resource, xid = %order.xid(), "a participant's branch: {answer}");
        }
        // A rollback has no record until one of its participants gives trouble.
        let decisions = &mut self.coordinator.decisions;
        if !decisions.contains_key(&serial)
            && answer != Compliance::Done
            && (is_damage || !order.commit)
        {
            let record = DecisionRecord {
                owner: caller.label.to_string(),
                account: caller.rights.account().clone(),
                ..DecisionRecord::new(serial, order.commit, self.now.wall)
            };
            decisions.insert(serial, Decision::new(record, false));
        }
        let Some(decision) = decisions.get_mut(&serial) else {
            return;
        };
        let (qualifier, held_nodes) = (order.participant.qualifier, decision.holds_back_nodes());
        if let Some((_, own)) = &mut decision.driver {
            own.retain(|&other| other != qualifier);
        }
        let participants = &mut decision.record.participants;
        let index = participants
            .iter()
            .position(|s| s.participant.qualifier == qualifier);
        let earlier = index.map(|index| participants.remove(index));
        let earlier_damage = earlier
            .as_ref()
            .and_then(|standing| standing.answer)
            .filter(|a| a.is_damage());
        let stands = earlier.is_some() || is_damage || !order.commit;
        // Damage is for an operator to clear, even once the participant has forgotten it.
        match earlier_damage.unwrap_or(answer) {
            Compliance::Done => {}
            _ if !stands => {}
            answer => participants.push(Standing {
                participant: order.participant,
                answer: Some(answer),
            }),
        }
        let is_over = participants.is_empty();
        if held_nodes && !decision.holds_back_nodes() {
            decision.let_nodes_go();
        }
        let watcher = decision.watcher;
        if let Some(reply) = self.completion(serial) {
            self.answer_parked(watcher, reply);
            self.note_rechecked(serial);
        }
        if is_over {
            self.end_confirmed(serial);
        } else if is_damage {
            self.store_decision(serial);
        }
        // A resolver schedules its own retries, but must be told of those that a client leaves it.
        if matches!(answer, Compliance::Pending(_))
            && self.coordinator.users.contains(&caller.session)
        {
            self.ask_for_scans();
        }
    }

    fn completion(&self, serial: Serial) -> Option<Reply> {
        match self.coordinator.decisions.get(&serial) {
            Some(decision) if decision.outstanding().any(|s| s.answer.is_none()) => None,
            Some(decision) => Some(Reply::Disobedient(decision.record.answers())),
            None => Some(Reply::Disobedient(Vec::new())),
        }
    }

    /// The orders that are new to a resolver, or with `repeat` all that stand.
    pub(crate) fn orders(&mut self, resource: &Name, repeat: bool) -> Vec<Order> {
        let decisions = self.coordinator.decisions.iter();
        let orders = decisions.flat_map(|(&serial, decision)| {
            let due = decision.outstanding().filter(move |standing| {
                standing.participant.resource == *resource && (repeat || standing.answer.is_none())
            });
            let transaction = self.decided_id(serial);
            due.map(move |standing| Order {
                transaction,
                participant: standing.participant.clone(),
                commit: decision.record.commit,
                may_be_done: !decision.untried.contains(&standing.participant.qualifier),
            })
        });
        let orders: Vec<_> = orders.take(MAX_ORDERS).collect();
        for order in &orders {
            if let Some(decision) = self
                .coordinator
                .decisions
                .get_mut(&order.transaction.serial)
            {
                decision
                    .untried
                    .retain(|&other| other != order.participant.qualifier);
            }
        }
        orders
    }

    /// Gives `None` for a branch that is another coordinator's, or in a client's hands.
    fn verdict(&self, resource: &Name, xid: &Xid) -> Option<Order> {
        let (transaction, qualifier) = xid.as_ours()?;
        // A serial that is yet to be given out comes from a later copy of this store.
        let is_ours = transaction == self.decided_id(transaction.serial)
            && transaction.serial < self.next_serial;
        if !is_ours || self.transactions.contains_key(&transaction.serial) {
            return None;
        }
        let participant = Participant {
            resource: resource.clone(),
            qualifier,
        };
        let decision = self.coordinator.decisions.get(&transaction.serial);
        // One that is still untried has its order on the way, perhaps to another resolver.
        let is_not_due = |d: &Decision| {
            d.is_driven(&participant)
                || d.holds_back(&participant)
                || d.untried.contains(&qualifier)
        };
        if decision.is_some_and(is_not_due) {
            return None;
        }
        Some(Order {
            transaction,
            participant,
            commit: decision.map_or_else(
                || (self.outcomes.get(&transaction.serial)).is_some_and(|commit| commit.is_stored),
                |decision| decision.record.commit,
            ),
            may_be_done: true,
        })
    }
}
