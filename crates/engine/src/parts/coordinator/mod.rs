//! atmiq as the coordinator of other resources: decisions, and the orders that carry them out.
//!
//! Abort is presumed. Only a commit is stored, with the queue work and before any participant
//! hears of it, and it stays until all have obeyed. So a prepared branch of ours whose
//! transaction is neither live nor decided is to be rolled back.

mod deciding;
mod decision;
mod operator;
mod orders;
mod reserved;
mod resolvers;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use atmiq_proto::{
    model::{Account, ErrorKind, Result, Serial, TransactionId, TransactionStatus},
    wire::{CoordinatorRequest, Orders, Reply, Summary},
    xa::Compliance,
};

use self::{decision::Decision, reserved::Reserved, resolvers::Resolvers};
use super::Part;
use crate::{
    DecisionRecord,
    config::{Object, Permission},
    core::{Answer, Caller, Cause, Core, Event, ReplyTo, SessionId, Tick, Timers},
    hash::HashMap,
};

/// The longest that readers wait for the resolvers after a start.
const RECHECK_LASTS: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// A client's time is up, and it has yet to commit its branches.
    Takeover(Serial),
    /// Readers have waited long enough for the resolvers.
    Recheck,
    /// So has a client that is opening a resource.
    Vetting(SessionId),
}

#[derive(Default)]
pub(crate) struct Coordinator {
    /// Open transactions with prepared branches that are left to the resolvers, each as the
    /// record of its rollback.
    enlisted: HashMap<Serial, DecisionRecord>,
    decisions: BTreeMap<Serial, Decision>,
    /// Sessions that may have prepared branches that we have not been told of.
    users: BTreeSet<SessionId>,
    reserved: Reserved,
    resolvers: Resolvers,
    /// Decisions that a start found, and that may have been carried out before it. Clients may
    /// have been told of their work, so readers wait for the resolvers' first answers.
    rechecked: BTreeSet<Serial>,
    is_recheck_timed: bool,
    timers: Timers<Timer>,
}

impl Coordinator {
    pub fn handle(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        to: ReplyTo,
        request: CoordinatorRequest,
    ) -> Result<Option<Answer>> {
        use CoordinatorRequest::*;
        let reply = match request {
            ListResources(_) => {
                let mut resources = core.config.resources.clone();
                resources.retain(|resource| {
                    let name = Object::Named(resource.name.as_str());
                    caller.rights.allow(Permission::Coordinate, name)
                });
                Reply::Resources(resources)
            }
            ListNodes(r) => {
                let nodes: Vec<_> = core.config.nodes.iter().map(|n| n.route.clone()).collect();
                self.note_user(to.session, r.will_prepare && !nodes.is_empty());
                Reply::Nodes(nodes)
            }
            ReserveIds(_) => self.reserved.grant(core, caller),
            BeginReserved(r) => {
                self.note_user(to.session, r.begin.has_resources);
                self.reserved.begin(core, caller, r)?;
                Reply::Done
            }
            Enlist(r) => {
                let serial =
                    core.transactions
                        .attached(to.session, r.0, ErrorKind::TransactionEnded)?;
                core.transactions.require_ours(serial)?;
                self.enlist(core, serial, r.1)?;
                Reply::Done
            }
            Report(r) => {
                for (order, answer) in r.0 {
                    self.record_answer(core, caller, order, answer);
                }
                self.wake_resolvers(core);
                Reply::Done
            }
            AwaitCompletion(r) => return self.await_completion(core, to, r.0),
            NextOrders(r) => {
                self.resolvers.attach(core, &r.resource, to);
                match self.take_orders(core, &r.resource, r.repeat) {
                    Some(orders) => orders,
                    None => return core.parked.add(to).map(|()| None),
                }
            }
            Verdicts(r) => {
                let orders =
                    (r.found.iter()).filter_map(|xid| self.verdict(core, &r.resource, xid));
                Reply::Orders(Box::new(Orders {
                    orders: orders.collect(),
                    ..Orders::default()
                }))
            }
            Vet(r) => {
                let until = self.resolvers.add_applicant(core, to, r)?;
                self.timers.set(until, Timer::Vetting(to.session));
                self.wake_resolvers(core);
                return Ok(None);
            }
            Vetted(r) => {
                (self.resolvers).finish_vetting(core, &r.resource, r.applicant, r.refusal);
                Reply::Done
            }
        };
        Ok(Some(reply.into()))
    }

    /// Notes a session that has opened resources, whose death calls for a scan of them.
    pub fn note_user(&mut self, session: SessionId, has_resources: bool) {
        self.users.extend(has_resources.then_some(session));
    }

    pub fn owner_of(&self, serial: Serial) -> Option<&Account> {
        Some(&self.decisions.get(&serial)?.record.account)
    }

    /// What a decision waits for, if a resource has failed to follow it.
    pub fn cause_of_delay(&self, serial: Serial) -> Option<String> {
        let mut participants = self.decisions.get(&serial)?.record.participants.iter();
        participants.find_map(|standing| {
            let resource = &standing.participant.resource;
            match standing.answer? {
                answer if answer.is_damage() => Some(format!(
                    "an operator, since resource {resource} may not have committed; see `atmiq tx list`"
                )),
                Compliance::Pending(_) => Some(format!("resource {resource} to commit")),
                _ => None,
            }
        })
    }

    /// A decision that came from a backup keeps the id that its participants know.
    fn id_of(&self, core: &Core, serial: Serial) -> TransactionId {
        let store = (self.decisions.get(&serial)).and_then(|decision| decision.record.store);
        let store = store.unwrap_or(core.meta.store);
        TransactionId { store, serial }
    }

    /// Gives the resolvers what a departed client left undone.
    fn lose_client(&mut self, core: &mut Core, session: SessionId) {
        self.resolvers.detach(session);
        self.reserved.forget(session);
        let mut left_work = self.users.remove(&session);
        for decision in self.decisions.values_mut() {
            left_work |= (decision.driver.take_if(|driver| driver.session == session)).is_some();
        }
        if left_work {
            self.ask_for_scans(core);
        }
    }

    fn end_recheck(&mut self, core: &mut Core) {
        self.rechecked.clear();
        if core.parked.readers_are_held() {
            core.resume_readers();
        }
    }
}

impl Part for Coordinator {
    fn on(&mut self, core: &mut Core, event: Event) {
        match event {
            Event::Disconnected(session) => self.lose_client(core, session),
            Event::RolledBack {
                transaction,
                cause,
                is_branch,
                had_guests,
            } => {
                // Its clients may be stalled or blocked, and its timeout has gone with it.
                if !is_branch && (had_guests || matches!(cause, Cause::TimedOut | Cause::Forced)) {
                    self.resolvers.evict(core, transaction);
                    self.wake_resolvers(core);
                }
                self.decide_to_roll_back(core, transaction);
                if cause == Cause::Forced {
                    self.ask_for_scans(core);
                }
            }
            _ => {}
        }
    }

    fn advance(&mut self, core: &mut Core) {
        // Not at the start itself, whose clock stands still while it reads the store.
        if !self.rechecked.is_empty() && !std::mem::replace(&mut self.is_recheck_timed, true) {
            (self.timers).set(core.now.tick.after(RECHECK_LASTS), Timer::Recheck);
        }
        while let Some(timer) = self.timers.pop_due(core.now.tick) {
            match timer {
                Timer::Takeover(serial) => self.press(core, serial),
                Timer::Recheck => self.end_recheck(core),
                Timer::Vetting(session) => self.resolvers.stop_vetting(core, session),
            }
        }
    }

    fn next_deadline(&self, _: Tick) -> Option<Tick> {
        self.timers.next()
    }

    fn enforce(&mut self, core: &mut Core, caller: &Caller) {
        self.resolvers.enforce(core, caller);
    }

    fn summarize(&self, core: &Core, summary: &mut Summary) {
        summary.in_doubt += self.decisions.len() as u64;
        let oldest = self.decisions.values().map(|d| d.record.began_at).min();
        let age = oldest.map(|began_at| core.now.wall.since(began_at).as_secs());
        summary.oldest_in_doubt_seconds = summary.oldest_in_doubt_seconds.max(age);
    }

    fn describe_transaction(&self, _: &Core, status: &mut TransactionStatus) {
        if let Some(record) = self.enlisted.get(&status.id.serial) {
            status.participants = operator::participants(status.id, record, |_| false);
        }
    }

    fn check(&self, core: &Core, _: &mut Vec<Serial>) {
        assert!((self.enlisted.keys()).all(|serial| core.transactions.contains_key(serial)));
        for (serial, decision) in &self.decisions {
            assert!(!core.transactions.contains_key(serial), "{serial:?}");
            assert!(!decision.record.participants.is_empty(), "{serial:?}");
        }
        for (serial, work) in &core.transactions.withheld {
            let record = &self.decisions[serial].record;
            assert!(record.withheld.is_some() || work.is_empty(), "{serial:?}");
        }
        for (_, timer) in self.timers.iter() {
            if let Timer::Takeover(serial) = timer {
                assert!(self.decisions.contains_key(serial), "{serial:?}");
            }
        }
    }
}
