//! How a decision begins and ends.
//!
//! The database commits first: the core withholds a committed transaction's work until its other
//! branches have confirmed.

use std::time::Duration;

use atmiq_proto::{
    model::{ErrorKind, Result, Serial, TransactionId},
    xa::{Compliance, Participant},
};

use super::{
    Coordinator, Timer,
    decision::{Decision, Driver},
};
use crate::{
    Change, DecisionRecord, QueueId, Standing, WithheldRecord,
    core::{Answer, Caller, Core, SessionId, Tick, outcomes},
};

const MAX_ENLISTED: usize = 10_000;

/// How long a client has to commit its branches, if readers of a topic wait for that.
const PUBLISHER_TAKEN_OVER_AFTER: Duration = Duration::from_secs(1);

/// Of an open transaction, with no participants yet.
fn new_record(core: &Core, serial: Serial) -> DecisionRecord {
    let transaction = &core.transactions[&serial];
    DecisionRecord {
        owner: transaction.owner.to_string(),
        account: transaction.account.clone(),
        ..DecisionRecord::new(serial, false, transaction.began_at)
    }
}

fn qualifiers(record: &DecisionRecord) -> Vec<u64> {
    let participants = record.participants.iter();
    participants.map(|s| s.participant.qualifier).collect()
}

/// When the resolvers take over from a client that is about to commit its branches.
fn takeover_of(core: &Core, serial: Serial) -> Option<Tick> {
    let (transaction, now) = (&core.transactions[&serial], core.now.tick);
    if transaction.work.has_items() {
        return Some(now.after(PUBLISHER_TAKEN_OVER_AFTER));
    }
    // A client that commits at the last moment must still have time for its branches.
    let soonest = now.after(core.config.handover_timeout);
    transaction.deadline.map(|deadline| deadline.max(soonest))
}

impl Coordinator {
    /// Leaves prepared branches of an open transaction to the resolvers.
    pub fn enlist(
        &mut self,
        core: &mut Core,
        serial: Serial,
        participants: Vec<Participant>,
    ) -> Result<()> {
        let known = (self.enlisted.get(&serial)).map_or(0, |record| record.participants.len());
        if known + participants.len() > MAX_ENLISTED {
            return Err(ErrorKind::Full.because(format!(
                "a transaction may have {MAX_ENLISTED} branches in other resources"
            )));
        }
        if !participants.is_empty() {
            core.transactions.work_mut(serial).is_bound = true;
            let record = (self.enlisted.entry(serial)).or_insert_with(|| new_record(core, serial));
            (record.participants).extend(participants.into_iter().map(Standing::new));
        }
        Ok(())
    }

    pub fn has_enlisted(&self, serial: Serial) -> bool {
        self.enlisted.contains_key(&serial)
    }

    /// Commits a client's transaction. `prepared` are the branches that it will commit itself.
    pub fn commit(
        &mut self,
        core: &mut Core,
        session: SessionId,
        serial: Serial,
        prepared: Vec<Participant>,
    ) -> Result<Answer> {
        if prepared.is_empty() && !self.has_enlisted(serial) {
            core.commit_for_client(serial, false)?;
            return Ok(Answer::committed(serial, true));
        }
        let (empty, takeover) = (new_record(core, serial), takeover_of(core, serial));
        core.commit_for_client(serial, true)?;
        let mut record = self.enlisted.remove(&serial).unwrap_or(empty);
        let untried = qualifiers(&record);
        let mut qualifiers: Vec<_> = prepared.iter().map(|own| own.qualifier).collect();
        (record.participants).splice(..0, prepared.into_iter().map(Standing::new));
        let mut decision = Decision::to_commit(core, record, None);
        // The client cannot tell when its servers' branches have committed.
        qualifiers.retain(|own| untried.is_empty() || !decision.nodes.contains(own));
        decision.takeover = takeover.filter(|_| !qualifiers.is_empty());
        decision.untried = untried;
        decision.driver = Some(Driver {
            session,
            qualifiers,
        });
        let is_complete = !decision.has_resolver_work();
        self.add(core, decision);
        Ok(Answer::committed(serial, is_complete))
    }

    /// Commits a transaction that the daemon made for the queue `source`, and secured room for.
    pub fn commit_own(&mut self, core: &mut Core, serial: Serial, source: QueueId) {
        let Some(record) = self.enlisted.remove(&serial) else {
            return core.commit(serial);
        };
        core.withhold(serial);
        let decision = Decision {
            untried: qualifiers(&record),
            ..Decision::to_commit(core, record, Some(source))
        };
        self.add(core, decision);
    }

    /// Those of [`Coordinator::commit_own`] whose work still waits.
    pub fn withheld_sources(&self) -> impl Iterator<Item = (Serial, QueueId)> {
        (self.decisions.iter())
            .filter_map(|(&serial, d)| Some((serial, d.record.withheld.as_ref()?.forward_of?)))
    }

    pub(super) fn decide_to_roll_back(&mut self, core: &mut Core, serial: Serial) {
        if let Some(record) = self.enlisted.remove(&serial) {
            let decision = Decision {
                untried: qualifiers(&record),
                ..Decision::new(record, &core.config)
            };
            self.add(core, decision);
        }
    }

    fn add(&mut self, core: &mut Core, mut decision: Decision) {
        let (serial, has_resolver_work) = (decision.record.serial, decision.has_resolver_work());
        if decision.record.commit {
            decision.store(core);
        }
        if let Some(at) = decision.takeover {
            self.timers.set(at, Timer::Takeover(serial));
        }
        self.decisions.insert(serial, decision);
        if has_resolver_work {
            self.wake_resolvers(core);
        }
    }

    /// Settles a commit whose reply was lost.
    pub fn outcome(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        id: TransactionId,
    ) -> Result<Answer> {
        self.reserved.revoke(caller, id);
        let is_complete =
            !(self.decisions.get(&id.serial)).is_some_and(Decision::has_resolver_work);
        outcomes::outcome(core, caller, id, is_complete)
    }

    /// The store gives decisions after messages, so these are hidden and locked again here.
    pub fn restore(&mut self, core: &mut Core, record: DecisionRecord) {
        let serial = record.serial;
        if let Some(withheld) = &record.withheld {
            core.restore_withheld(serial, &withheld.enqueued, &withheld.dequeued);
            let will_answer = |standing: &Standing| {
                let mut resolvers = core.config.resolvers();
                !standing.answer.is_some_and(Compliance::is_damage)
                    && resolvers.any(|(name, _)| *name == standing.participant.resource)
            };
            if record.participants.iter().all(will_answer) {
                self.rechecked.insert(serial);
                core.parked.hold_readers();
            }
        }
        let decision = Decision {
            is_stored: true,
            ..Decision::new(record, &core.config)
        };
        self.decisions.insert(serial, decision);
    }

    /// Lets a decision's work take effect, and drops it. Its row is the caller's to delete.
    pub(super) fn end(&mut self, core: &mut Core, serial: Serial) -> Option<Decision> {
        let decision = self.decisions.remove(&serial)?;
        core.release_withheld(serial);
        if let Some(at) = decision.takeover {
            self.timers.cancel(at, Timer::Takeover(serial));
        }
        Some(decision)
    }

    /// Ends a decision that all have followed.
    pub(super) fn end_if_confirmed(&mut self, core: &mut Core, serial: Serial) {
        let decision = self.decisions.get(&serial);
        if decision.is_some_and(|d| d.record.participants.is_empty())
            && self.end(core, serial).is_some_and(|d| d.is_stored)
        {
            // Should this be lost, the orders are only given once more.
            core.defer(Change::DeleteDecision(serial));
        }
    }
}

impl Decision {
    /// For a transaction whose work the core has just withheld.
    fn to_commit(core: &mut Core, mut record: DecisionRecord, source: Option<QueueId>) -> Self {
        let (enqueued, dequeued) = core.withheld_messages(record.serial);
        record.commit = true;
        record.withheld =
            (!core.transactions.work_mut(record.serial).is_empty()).then_some(WithheldRecord {
                enqueued,
                dequeued,
                forward_of: source,
            });
        Self::new(record, &core.config)
    }
}
