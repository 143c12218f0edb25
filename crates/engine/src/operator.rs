//! What an operator can see of transactions, and do to them.

use std::collections::BTreeMap;

use atmiq_proto::{
    model::{
        ErrorKind, Holding, ParticipantStatus, Result, Serial, TransactionId, TransactionState,
        TransactionStatus,
    },
    wire::{Force, Reply},
    xa::{Compliance, Participant, abi::XA_RBOTHER},
};

use super::{
    Caller, Engine, StoredState,
    branch::BranchState,
    coordinator::Decision,
    forward::Forward,
    transaction::{Role, Transaction, Work},
};

const LIST_PAGE_LEN: usize = 1000;

fn state_of(transaction: &Transaction) -> TransactionState {
    match transaction.branch.as_ref().map(|branch| branch.state) {
        Some(BranchState::Stored(StoredState::Prepared)) => TransactionState::Prepared,
        Some(BranchState::Stored(StoredState::ForcedCommit)) => TransactionState::ForcedCommit,
        Some(BranchState::Stored(StoredState::ForcedRollback)) => TransactionState::ForcedRollback,
        Some(BranchState::RolledBack { .. }) => TransactionState::RolledBack,
        _ if transaction.has(Role::Active) || transaction.forward.is_some() => {
            TransactionState::Active
        }
        _ => TransactionState::Idle,
    }
}

fn state_of_decision(decision: &Decision) -> TransactionState {
    let participants = decision.record.participants.iter();
    let mut due = participants
        .filter(|s| !decision.holds_back(&s.participant))
        .peekable();
    if due.peek().is_some() && due.all(|s| s.answer.is_some_and(Compliance::is_damage)) {
        TransactionState::Mixed
    } else if decision.record.commit {
        TransactionState::Committing
    } else {
        TransactionState::RollingBack
    }
}

fn participant_status(
    id: TransactionId,
    participant: &Participant,
    state: String,
) -> ParticipantStatus {
    ParticipantStatus {
        resource: participant.resource.clone(),
        xid: participant.xid(id).to_string(),
        state,
    }
}

impl Engine {
    pub(super) fn list_transactions(&self, after: Option<TransactionId>) -> Vec<TransactionStatus> {
        let serials = self
            .transactions
            .keys()
            .chain(self.coordinator.decisions.keys());
        let is_next = |serial: &Serial| after.is_none_or(|after| *serial > after.serial);
        let mut serials: Vec<_> = serials.copied().filter(is_next).collect();
        serials.sort_unstable();
        let page = serials.into_iter().take(LIST_PAGE_LEN);
        page.filter_map(|serial| self.transaction_status(serial))
            .collect()
    }

    pub(super) fn force(
        &mut self,
        caller: &Caller,
        id: TransactionId,
        word: Force,
    ) -> Result<Reply> {
        use TransactionState::*;
        let serial = id.serial;
        let status = self
            .transaction_status(serial)
            .filter(|status| status.id == id);
        let status = status.ok_or_else(|| {
            ErrorKind::InvalidArgument.because(format!("there is no transaction {id}"))
        })?;
        let is_configured = |participant: &ParticipantStatus| {
            let mut resolvers = self.config.resolvers();
            resolvers.any(|(name, _)| *name == participant.resource)
        };
        let decision = self.coordinator.decisions.get(&serial);
        let is_withholding = decision.is_some_and(Decision::is_withholding);
        let holds_back_nodes = decision.is_some_and(Decision::holds_back_nodes);
        let refuse = |reason: &str| {
            Err(ErrorKind::WrongState
                .because(format!("the transaction is {}: {reason}", status.state)))
        };
        match (status.state, word) {
            (Active | Idle, Force::Rollback) => {
                self.evict(serial);
                self.abort(serial, XA_RBOTHER);
                self.ask_for_scans();
            }
            (Prepared, Force::Commit | Force::Rollback) => {
                self.force_branch(serial, word == Force::Commit)
            }
            (ForcedCommit | ForcedRollback, Force::Forget) => self.forget_branch(serial),
            (Committing, Force::Commit) | (RollingBack, Force::Rollback) => {
                self.press_decision(serial)
            }
            (Committing | Mixed, Force::Release) | (Mixed, Force::Rollback) if is_withholding => {
                self.force_withheld(serial, word == Force::Release)
            }
            (Mixed, Force::Forget) if holds_back_nodes => {
                return refuse(
                    "its branches on other nodes wait; release it or roll it back first",
                );
            }
            (_, Force::Release) => return refuse("it has nothing that waits for a resource"),
            (Committing, Force::Forget) if status.participants.iter().any(is_configured) => {
                return refuse(
                    "its branches would then be rolled back; finish them by hand, \
                     or take their resource out of the configuration",
                );
            }
            (Committing | RollingBack | Mixed, Force::Forget) => {
                let behind = self.waiting_behind(serial);
                self.forget_decision(serial);
                behind.into_iter().for_each(|next| self.end_confirmed(next));
            }
            (Active | Idle, _) => {
                return refuse("it is not prepared, so it can only be rolled back");
            }
            (Prepared, _) => return refuse("commit it or roll it back first"),
            _ => return refuse("its outcome is already decided"),
        }
        tracing::warn!(
            %id, xid = status.xid, was = %status.state, action = ?word, by = &*caller.label,
            "an operator forced a transaction"
        );
        Ok(Reply::Done)
    }

    fn transaction_status(&self, serial: Serial) -> Option<TransactionStatus> {
        let id = self.decided_id(serial);
        if let Some(transaction) = self.transactions.get(&serial) {
            let enlisted = transaction.enlisted.iter();
            return Some(TransactionStatus {
                id,
                xid: transaction
                    .branch
                    .as_ref()
                    .map(|branch| branch.xid.to_string()),
                state: state_of(transaction),
                age: self.now.wall.since(transaction.began_at),
                owner: transaction.owner.to_string(),
                holds: self.holdings(&transaction.work, transaction.forward.as_ref()),
                publishes: transaction.work.topics.publications.len() as u64,
                participants: enlisted
                    .map(|p| participant_status(id, p, "prepared".into()))
                    .collect(),
            });
        }
        let whole = self.coordinator.decisions.get(&serial)?;
        let (decision, work) = (&whole.record, &whole.work);
        let participants = decision.participants.iter().map(|standing| {
            let state = match standing.answer {
                _ if whole.holds_back(&standing.participant) => "waits for the others".into(),
                Some(answer) => answer.to_string(),
                None => "prepared".into(),
            };
            participant_status(id, &standing.participant, state)
        });
        Some(TransactionStatus {
            id,
            xid: None,
            state: state_of_decision(whole),
            age: self.now.wall.since(decision.began_at),
            owner: decision.owner.clone(),
            holds: self.holdings(work, None),
            publishes: work.topics.publications.len() as u64,
            participants: participants.collect(),
        })
    }

    fn holdings(&self, work: &Work, forward: Option<&Forward>) -> Vec<Holding> {
        let mut counts = BTreeMap::<_, [u64; 2]>::new();
        let request = forward.iter().map(|forward| forward.message).collect();
        for (side, messages) in [(0, &work.enqueued), (1, &work.dequeued), (1, &request)] {
            for message in messages {
                counts.entry(self.messages[message].queue).or_default()[side] += 1;
            }
        }
        let holdings = counts
            .into_iter()
            .map(|(queue, [enqueued, dequeued])| Holding {
                queue: self.catalog.describe(queue),
                enqueued,
                dequeued,
            });
        holdings.collect()
    }
}
