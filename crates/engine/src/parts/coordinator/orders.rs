//! The orders that participants are given, and what is made of their answers.

use atmiq_proto::{
    model::{ErrorKind, Name, Result, Serial, TransactionId},
    wire::{Order, Orders, Reply},
    xa::{Code, Compliance, Participant, Xid, abi::XAER_NOTA},
};

use super::{Coordinator, decision::Decision};
use crate::{
    DecisionRecord,
    core::{Answer, Caller, Core, ReplyTo, outcomes},
};

const MAX_ORDERS: usize = 1000;

impl Coordinator {
    /// The orders that are new to a resolver, or with `repeat` all that stand, and its other
    /// tasks. Gives `None` if it is to wait.
    pub(super) fn take_orders(
        &mut self,
        core: &Core,
        resource: &Name,
        repeat: bool,
    ) -> Option<Reply> {
        let mut orders = Vec::new();
        for (&serial, decision) in &mut self.decisions {
            let store = decision.record.store.unwrap_or(core.meta.store);
            let due = decision.outstanding().filter(|standing| {
                standing.participant.resource == *resource && (repeat || standing.answer.is_none())
            });
            let first = orders.len();
            orders.extend(due.take(MAX_ORDERS - first).map(|standing| Order {
                transaction: TransactionId { store, serial },
                participant: standing.participant.clone(),
                commit: decision.record.commit,
                may_be_done: !decision.untried.contains(&standing.participant.qualifier),
            }));
            for order in &orders[first..] {
                (decision.untried).retain(|&other| other != order.participant.qualifier);
            }
            if orders.len() == MAX_ORDERS {
                break;
            }
        }
        let all = Orders {
            orders,
            ..self.resolvers.take_tasks(core, resource)
        };
        (repeat || all != Orders::default()).then(|| Reply::Orders(Box::new(all)))
    }

    pub(super) fn wake_resolvers(&mut self, core: &mut Core) {
        for (resource, to) in self.resolvers.waiting(core) {
            if let Some(reply) = self.take_orders(core, &resource, false) {
                core.answer_parked(Some(to), reply);
            }
        }
    }

    /// Has the resolvers look for branches in doubt, and give standing orders again.
    pub fn ask_for_scans(&mut self, core: &mut Core) {
        self.resolvers.want_scans();
        self.wake_resolvers(core);
    }

    /// Has the resolvers give every standing order of a decision again, now.
    pub(super) fn press(&mut self, core: &mut Core, serial: Serial) {
        if let Some(decision) = self.decisions.get_mut(&serial) {
            decision.driver = None;
            decision.repeat_orders(|_| true);
            self.wake_resolvers(core);
        }
    }

    /// What to do with a prepared branch that a scan found. Gives `None` for one that is another
    /// coordinator's, or in a client's hands.
    pub(super) fn verdict(&self, core: &Core, resource: &Name, xid: &Xid) -> Option<Order> {
        let (transaction, qualifier) = xid.as_ours()?;
        let serial = transaction.serial;
        // A serial that is yet to be given out comes from a later copy of this store.
        let is_ours = transaction == self.id_of(core, serial) && serial < core.next_serial;
        let decision = self.decisions.get(&serial);
        let known = (decision.iter().flat_map(|d| &d.record.participants))
            .map(|standing| standing.participant.clone())
            .find(|known| known.qualifier == qualifier && known.resource == *resource);
        let participant = known.unwrap_or_else(|| Participant::new(resource.clone(), qualifier));
        // One that is still untried has its order on the way, perhaps to another resolver.
        let is_not_due = |d: &Decision| {
            d.is_driven(&participant)
                || d.holds_back(&participant)
                || d.untried.contains(&qualifier)
        };
        let is_live = core.transactions.contains_key(&serial) || self.reserved.contains(serial);
        if !is_ours || is_live || decision.is_some_and(is_not_due) {
            return None;
        }
        Some(Order {
            transaction,
            participant,
            commit: decision.map_or_else(
                || (core.outcomes.get(&serial)).is_some_and(|commit| commit.is_stored),
                |decision| decision.record.commit,
            ),
            may_be_done: true,
        })
    }

    pub(super) fn record_answer(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        order: Order,
        answer: Compliance,
    ) {
        let (id, serial) = (order.transaction, order.transaction.serial);
        if id != self.id_of(core, serial) || core.transactions.contains_key(&serial) {
            return;
        }
        let Some(answer) = self.presume(core, caller, &order, answer) else {
            return;
        };
        if answer.is_damage() {
            let resource = order.participant.resource.as_str();
            tracing::error!(%id, resource, xid = %order.xid(), "a participant's branch: {answer}");
        }
        // A rollback has no record until one of its participants gives trouble.
        if answer != Compliance::Done && (answer.is_damage() || !order.commit) {
            self.decisions.entry(serial).or_insert_with(|| {
                let record = DecisionRecord {
                    owner: caller.label.to_string(),
                    account: caller.rights.account().clone(),
                    ..DecisionRecord::new(serial, order.commit, core.now.wall)
                };
                Decision::new(record, &core.config)
            });
        }
        let Some(decision) = self.decisions.get_mut(&serial) else {
            return;
        };
        decision.take_answer(order.participant, order.commit, answer);
        if answer.is_damage() {
            decision.store(core);
        }
        if let Some(reply) = decision.completion() {
            core.answer_parked(decision.watcher, reply);
            if self.rechecked.remove(&serial) && self.rechecked.is_empty() {
                self.end_recheck(core);
            }
        }
        self.end_if_confirmed(core, serial);
        // A resolver schedules its own retries, but must be told of those that a client leaves it.
        if matches!(answer, Compliance::Pending(_)) && self.users.contains(&caller.session) {
            self.ask_for_scans(core);
        }
    }

    /// Decides what to make of a participant that does not know the branch it was to commit, or
    /// that a client found busy with a resolver's order. Gives `None` if it says nothing.
    fn presume(
        &self,
        core: &mut Core,
        caller: &Caller,
        order: &Order,
        answer: Compliance,
    ) -> Option<Compliance> {
        let serial = order.transaction.serial;
        let decision = self.decisions.get(&serial);
        let was_taken_over = self.users.contains(&caller.session)
            && decision.is_none_or(|decision| !decision.is_driven(&order.participant));
        Some(match answer {
            Compliance::Hazard(Code(XAER_NOTA)) if was_taken_over => Compliance::Done,
            Compliance::Pending(_) if was_taken_over && order.commit && decision.is_some() => {
                return None;
            }
            Compliance::Presumed if decision.is_some() => {
                let (resource, xid) = (order.participant.resource.as_str(), order.xid());
                tracing::warn!(resource, %xid, "a branch to commit was not found, so is presumed committed");
                // In case the resolver was looking in the wrong place, and finds it later.
                outcomes::keep_outcome(core, serial);
                Compliance::Done
            }
            Compliance::Presumed => Compliance::Done,
            _ => answer,
        })
    }

    pub(super) fn await_completion(
        &mut self,
        core: &mut Core,
        to: ReplyTo,
        id: TransactionId,
    ) -> Result<Option<Answer>> {
        // The client may have lost its home, and attached to another daemon in its list.
        if id.store != core.meta.store {
            return Err(ErrorKind::Hazard.because("the transaction is another store's"));
        }
        let Some(decision) = self.decisions.get_mut(&id.serial) else {
            return Ok(Some(Reply::Noncompliant(Vec::new()).into()));
        };
        let reply = decision.completion();
        if reply.is_none() {
            core.parked.add(to)?;
            decision.watcher = Some(to);
        }
        Ok(reply.map(Into::into))
    }
}
