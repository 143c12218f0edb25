//! What an operator can see of decisions, and do to them.

use atmiq_proto::{
    model::{ParticipantStatus, Serial, TransactionId, TransactionState, TransactionStatus},
    wire::{Force, Reply},
    xa::{Compliance, Participant},
};

use super::{Coordinator, decision::Decision};
use crate::{Change, DecisionRecord, admin::transactions::holdings, core::Core};

fn state_of(decision: &Decision) -> TransactionState {
    let participants = decision.record.participants.iter();
    let mut due = (participants.filter(|s| !decision.holds_back(&s.participant))).peekable();
    if due.peek().is_some() && due.all(|s| s.answer.is_some_and(Compliance::is_damage)) {
        TransactionState::Mixed
    } else if decision.record.commit {
        TransactionState::Committing
    } else {
        TransactionState::RollingBack
    }
}

pub(super) fn participants(
    id: TransactionId,
    record: &DecisionRecord,
    is_held_back: impl Fn(&Participant) -> bool,
) -> Vec<ParticipantStatus> {
    let all = record
        .participants
        .iter()
        .map(|standing| ParticipantStatus {
            resource: standing.participant.resource.clone(),
            xid: standing.participant.xid(id).to_string(),
            state: match standing.answer {
                _ if is_held_back(&standing.participant) => "waits for the others".into(),
                Some(answer) => answer.to_string(),
                None => "prepared".into(),
            },
        });
    all.collect()
}

impl Coordinator {
    pub fn decided(&self) -> impl Iterator<Item = Serial> {
        self.decisions.keys().copied()
    }

    pub fn status_of(&self, core: &Core, serial: Serial) -> Option<TransactionStatus> {
        let (decision, id) = (self.decisions.get(&serial)?, self.id_of(core, serial));
        let work = core.transactions.withheld.get(&serial);
        Some(TransactionStatus {
            id,
            xid: None,
            state: state_of(decision),
            age: core.now.wall.since(decision.record.began_at),
            owner: decision.record.owner.clone(),
            holds: work.map_or_else(Vec::new, |work| holdings(core, work)),
            publishes: 0,
            participants: participants(id, &decision.record, |p| decision.holds_back(p)),
        })
    }

    /// Acts on the decision that `status` describes, or says why not.
    pub fn force(
        &mut self,
        core: &mut Core,
        status: &TransactionStatus,
        word: Force,
    ) -> Result<(), &'static str> {
        use TransactionState::*;
        let serial = status.id.serial;
        let decision = &self.decisions[&serial];
        let holds_back_nodes = decision.holds_back_nodes();
        let is_withholding = decision.record.withheld.is_some() || holds_back_nodes;
        let is_configured = |participant: &ParticipantStatus| {
            let mut resolvers = core.config.resolvers();
            resolvers.any(|(name, _)| *name == participant.resource)
        };
        match (status.state, word) {
            (Committing, Force::Commit) | (RollingBack, Force::Rollback) => {
                self.press(core, serial)
            }
            (Committing | Mixed, Force::Release) | (Mixed, Force::Rollback) if is_withholding => {
                self.stop_withholding(core, serial, word == Force::Release);
            }
            (Mixed, Force::Forget) if holds_back_nodes => {
                return Err("its branches on other nodes wait; release it or roll it back first");
            }
            (_, Force::Release) => return Err("it has nothing that waits for a resource"),
            (Committing, Force::Forget) if status.participants.iter().any(is_configured) => {
                return Err(
                    "its branches would then be rolled back; finish them by hand, \
                     or take their resource out of the configuration",
                );
            }
            (_, Force::Forget) => self.forget(core, serial),
            _ => return Err("its outcome is already decided"),
        }
        Ok(())
    }

    /// Lets a decision's messages appear, here and on nodes, or else takes them back.
    fn stop_withholding(&mut self, core: &mut Core, serial: Serial, commit: bool) {
        match commit {
            true => core.release_withheld(serial),
            false => core.discard_withheld(serial),
        }
        if let Some(decision) = self.decisions.get_mut(&serial) {
            decision.record.commit &= commit || !decision.holds_back_nodes();
            (decision.record.withheld, decision.record.is_released) = (None, true);
            decision.let_nodes_go();
            decision.store(core);
        }
        self.end_if_confirmed(core, serial);
        self.wake_resolvers(core);
    }

    fn forget(&mut self, core: &mut Core, serial: Serial) {
        if let Some(decision) = self.end(core, serial) {
            if decision.is_stored {
                core.batch.push(Change::DeleteDecision(serial));
            }
            let reply = Reply::Noncompliant(decision.record.answers());
            core.answer_parked(decision.watcher, reply);
        }
    }
}
