//! Commit and rollback, in one phase or two.

use atmiq_proto::{
    model::{Durability, ErrorKind, Name, Result, TransactionId},
    wire::{Order, request},
    xa::{Code, Compliance, Participant, abi::*},
};

use super::{
    Coordinator,
    transaction::{Branch, Progress, Transaction},
};
use crate::{
    routing::NodeLink,
    xa::{Manager, Switch},
};

/// An order, and how its participant took it.
pub(super) struct Answer {
    pub order: Order,
    pub code: Code,
    pub compliance: Compliance,
}

impl Answer {
    pub fn to(order: Order, manager: &mut dyn Manager, may_be_done: impl FnOnce() -> bool) -> Self {
        let (mut code, was_repeated) = manager.finish(&order.xid(), order.commit);
        // Somebody else has ended it, and perhaps by hand the other way.
        if let (XAER_NOTA, Some(local_id)) = (code.0, order.participant.local_id) {
            code = manager.outcome(local_id).unwrap_or(code);
        }
        let is_repeat = was_repeated || order.may_be_done || (code.0 == XAER_NOTA && may_be_done());
        let compliance = Compliance::of(code, order.commit, is_repeat);
        Self::new(order, manager, code, compliance)
    }

    /// For an order that has not been given.
    pub fn pending(order: Order, code: Code) -> Self {
        Self {
            order,
            code,
            compliance: Compliance::Pending(code),
        }
    }

    /// A heuristic that agrees is forgotten first: once the daemon drops its decision, a scan
    /// that still found the branch would presume a rollback.
    fn new(
        order: Order,
        manager: &mut dyn Manager,
        code: Code,
        mut compliance: Compliance,
    ) -> Self {
        if code.is_heuristic() && compliance.is_done() {
            let forgot = manager.forget(&order.xid());
            if ![XA_OK, XAER_NOTA].contains(&forgot.0) {
                compliance = Compliance::Pending(forgot);
            }
        }
        Self {
            order,
            code,
            compliance,
        }
    }
}

/// The daemon's word that a transaction committed.
#[derive(Clone, Copy)]
struct Decision {
    /// Whether no branch is left to the resolvers.
    is_complete: bool,
    /// Whether the reply was lost, so that the word came from asking.
    was_asked: bool,
}

fn manager<'a>(
    switches: &'a mut [Switch],
    nodes: &'a mut [NodeLink],
    name: &Name,
) -> Option<&'a mut dyn Manager> {
    let switches = switches.iter_mut().map(|switch| switch as &mut dyn Manager);
    let nodes = nodes.iter_mut().map(|link| link as &mut dyn Manager);
    switches.chain(nodes).find(|manager| manager.name() == name)
}

fn by_resource(answers: Vec<Answer>) -> Vec<(Name, Compliance)> {
    let pair = |answer: Answer| (answer.order.participant.resource, answer.compliance);
    answers.into_iter().map(pair).collect()
}

/// Fails if any participant has not done as it was told.
fn check_answers(outcome: &str, answers: &[(Name, Compliance)]) -> Result<()> {
    let details: Vec<_> = (answers.iter().filter(|(_, answer)| !answer.is_done()))
        .map(|(name, answer)| format!("resource {name}: {answer}"))
        .collect();
    let kind = match answers
        .iter()
        .any(|(_, a)| matches!(a, Compliance::Defied(_)))
    {
        _ if details.is_empty() => return Ok(()),
        true => ErrorKind::Heuristic,
        false => ErrorKind::Hazard,
    };
    Err(kind.because(format!(
        "the transaction was {outcome}, but {}; see `atmiq tx list`",
        details.join(", and ")
    )))
}

impl Coordinator {
    /// Unless it `waits`, it returns once the decision is on disk, and the resolvers do the rest.
    pub fn commit(&mut self, waits: bool) -> Result<()> {
        let id = self.own_transaction()?.id;
        self.discard_replies(false);
        self.end_branches(TMSUCCESS);
        let transaction = self.own_transaction()?;
        let is_one_phase = transaction.branches.len() == 1 && !transaction.involves_daemon;
        let mut prepared = Vec::new();
        match waits {
            _ if is_one_phase => {}
            true => prepared = self.prepare_branches(),
            false => self.enlist_branches(),
        }
        if let Some(cause) = self.own_transaction()?.abort_only.take() {
            self.rollback()?;
            return Err(ErrorKind::RolledBack.because(format!(
                "the transaction was rolled back because a call in it failed: {cause}"
            )));
        }
        let decision = self.decide(id, prepared);
        let Some(transaction) = self.transaction.take() else {
            return decision.map(drop);
        };
        match decision {
            Ok(_) if is_one_phase => self.commit_in_one_phase(transaction),
            Ok(decision) => self.second_phase(transaction, decision, waits),
            // Prepared branches are left for the resolvers, which will know.
            Err(error) if error.kind() == ErrorKind::CommitUnknown && !is_one_phase => Err(error),
            Err(error) => {
                self.roll_back_branches(transaction)?;
                Err(ErrorKind::RolledBack.because(error.to_string()))
            }
        }
    }

    pub(crate) fn rollback(&mut self) -> Result<()> {
        let id = self.own_transaction()?.id;
        self.discard_replies(false);
        self.end_branches(TMFAIL);
        // The branches go first, so that the next reader of a message finds no row locked.
        let transaction = self.own_transaction()?;
        let branches = std::mem::take(&mut transaction.branches);
        let parts = branches.len() + usize::from(transaction.involves_daemon);
        let answers = self.order_rollback(id, branches);
        let committed = answers.iter().filter(|answer| answer.code.0 == XA_HEURCOM);
        self.last_rollback_committed = parts > 0 && committed.count() == parts;
        if self.control(request::Rollback(id)).is_err() {
            self.routing.home.disconnect();
        }
        self.transaction = None;
        self.report_rollback(answers)
    }

    /// Whether the last rollback undid nothing, as every resource had committed.
    pub fn last_rollback_committed(&self) -> bool {
        self.last_rollback_committed
    }

    pub(super) fn manager(&mut self, name: &Name) -> Option<&mut dyn Manager> {
        manager(&mut self.resources.switches, &mut self.routing.nodes, name)
    }

    /// The first phase. Gives the branches that voted to commit, or dooms the transaction.
    pub(super) fn prepare_branches(&mut self) -> Vec<Participant> {
        self.end_branches(TMSUCCESS);
        let Some(transaction) = &mut self.transaction else {
            return Vec::new();
        };
        let mut branches = std::mem::take(&mut transaction.branches);
        branches.retain_mut(|branch| {
            let (switches, nodes) = (&mut self.resources.switches, &mut self.routing.nodes);
            let manager = manager(switches, nodes, branch.resource());
            let Some(manager) = manager.filter(|_| transaction.abort_only.is_none()) else {
                return true;
            };
            let code = manager.prepare(&branch.xid);
            if !code.is_rollback() {
                branch.progress = Progress::Prepared;
            }
            if code.0 == XA_OK {
                branch.participant.local_id = manager.local_id();
            }
            if ![XA_OK, XA_RDONLY].contains(&code.0) {
                transaction.doom_by_resource(&manager.failure("xa_prepare", code), code);
            }
            code.0 != XA_RDONLY
        });
        transaction.branches = branches;
        let voters = (transaction.branches.iter()).filter(|_| transaction.abort_only.is_none());
        voters.map(|branch| branch.participant.clone()).collect()
    }

    /// Prepares this client's branches and leaves them to whoever ends the transaction.
    pub(super) fn enlist_branches(&mut self) {
        let prepared = self.prepare_branches();
        let Some(transaction) = self.transaction.as_mut().filter(|_| !prepared.is_empty()) else {
            return;
        };
        transaction.involves_daemon = true;
        transaction.durability = Some(Durability::Persistent);
        let request = request::Enlist(transaction.id, prepared);
        match self.control(request) {
            Ok(()) => self.transaction.iter_mut().for_each(|t| t.branches.clear()),
            Err(error) => self.doom(&error),
        }
    }

    /// For a transaction that the daemon has already ended.
    pub(super) fn roll_back_branches(&mut self, transaction: Transaction) -> Result<()> {
        let answers = self.order_rollback(transaction.id, transaction.branches);
        self.report_rollback(answers)
    }

    fn order_rollback(&mut self, id: TransactionId, branches: Vec<Branch>) -> Vec<Answer> {
        let roll_back = |branch: Branch| {
            if matches!(branch.progress, Progress::Active | Progress::Suspended) {
                self.resources
                    .switch(branch.resource())?
                    .end(&branch.xid, TMFAIL);
            }
            let manager = self.manager(branch.resource())?;
            let answer = Answer::to(branch.order(id, false), manager, || true);
            // A resource that cannot be reached rolls back by itself what is not prepared.
            let is_settled = branch.progress != Progress::Prepared && !answer.code.is_heuristic();
            (!is_settled && answer.code.0 != XA_OK).then_some(answer)
        };
        branches.into_iter().filter_map(roll_back).collect()
    }

    fn report_rollback(&mut self, answers: Vec<Answer>) -> Result<()> {
        self.report(&answers);
        let mut answers = by_resource(answers);
        answers.retain(|(_, answer)| answer.is_damage());
        check_answers("rolled back", &answers)
    }

    /// Fails with `CommitUnknown`, or else with an error that means a rollback.
    fn decide(&mut self, id: TransactionId, prepared: Vec<Participant>) -> Result<Decision> {
        let is_volatile = prepared.is_empty()
            && (self.current()).is_some_and(|t| t.durability == Some(Durability::Volatile));
        let decision = |is_complete, was_asked| {
            Ok(Decision {
                is_complete,
                was_asked,
            })
        };
        let cause = match self.control(request::Commit(id, prepared)) {
            Ok(committed) => {
                self.beginnings.note_commit(&self.routing.home);
                return decision(committed.is_complete, false);
            }
            Err(error) if error.kind() == ErrorKind::RolledBack => return Err(error),
            Err(e) if e.kind().outcome_is_unknown() || e.kind() == ErrorKind::Protocol => e,
            Err(error) => {
                self.routing.home.disconnect();
                return Err(ErrorKind::RolledBack.because(format!("rolled back: {error}")));
            }
        };
        let is_answer = |kind| matches!(kind, ErrorKind::RolledBack | ErrorKind::CommitUnknown);
        let home = &mut self.routing.home;
        match home.keep_asking(request::Outcome(id), home.default_limits(), is_answer) {
            Ok(committed) => decision(committed.is_complete, true),
            Err(error) if error.kind() == ErrorKind::RolledBack && is_volatile => {
                Err(ErrorKind::CommitUnknown.because(format!(
                    "the commit may have happened, as one of volatile messages alone leaves no \
                     record: {cause}"
                )))
            }
            Err(error) if is_answer(error.kind()) => Err(error),
            Err(_) => Err(ErrorKind::CommitUnknown.because(format!(
                "no daemon could say in time whether the commit happened: {cause}"
            ))),
        }
    }

    fn commit_in_one_phase(&mut self, transaction: Transaction) -> Result<()> {
        let branch = &transaction.branches[0];
        let Some(manager) = self.manager(branch.resource()) else {
            return Ok(());
        };
        let code = manager.commit_in_one_phase(&branch.xid);
        let kind = match code.0 {
            XA_OK => return Ok(()),
            XA_HEURCOM => None,
            XA_HEURMIX => Some(ErrorKind::Heuristic),
            XA_HEURHAZ | XAER_RMFAIL => Some(ErrorKind::Hazard),
            _ => Some(ErrorKind::RolledBack),
        };
        let result = kind.map_or(Ok(()), |kind| {
            Err(kind.because(manager.failure("xa_commit", code).to_string()))
        });
        if !code.is_heuristic() {
            // Some resources keep a branch that they refused to commit.
            manager.finish(&branch.xid, false);
            return result;
        }
        let compliance = Compliance::of(code, code.0 != XA_HEURRB, false);
        let answer = Answer::new(
            branch.order(transaction.id, true),
            manager,
            code,
            compliance,
        );
        self.report(&[answer]);
        result
    }

    fn second_phase(
        &mut self,
        transaction: Transaction,
        decision: Decision,
        waits: bool,
    ) -> Result<()> {
        let id = transaction.id;
        // A node's branch holds messages, so it commits once the others have.
        let (branches, on_nodes): (Vec<_>, Vec<_>) = (transaction.branches.iter())
            .partition(|branch| self.resources.switch(branch.resource()).is_some());
        let mut commit = |branch: &Branch| {
            let (switches, nodes) = (&mut self.resources.switches, &mut self.routing.nodes);
            let manager = manager(switches, nodes, branch.resource())?;
            // A daemon that has lost this client gives its branches to the resolvers.
            let may_be_done = || decision.was_asked || !self.routing.home.is_connected();
            Some(Answer::to(branch.order(id, true), manager, may_be_done))
        };
        let postpone = |branch: &Branch| Answer::pending(branch.order(id, true), Code(XA_RETRY));
        let mut answers: Vec<_> = branches.into_iter().filter_map(&mut commit).collect();
        match answers.iter().all(|answer| answer.compliance.is_done()) {
            // Then the resolvers have the nodes too.
            _ if !decision.is_complete => {}
            true => answers.extend(on_nodes.into_iter().filter_map(commit)),
            false => answers.extend(on_nodes.into_iter().map(postpone)),
        }
        let is_reported = self.report(&answers);
        let mut answers = by_resource(answers);
        // A resolver may have taken over a branch, and committed it first. The daemon knows.
        let is_unclear = (answers.iter()).any(|(_, answer)| {
            matches!(
                answer,
                Compliance::Pending(_) | Compliance::Hazard(Code(XAER_NOTA))
            )
        });
        if (is_unclear && is_reported) || (waits && !decision.is_complete) {
            let Ok(all) = self.routing.home.ask(request::AwaitCompletion(id)) else {
                check_answers("committed", &answers)?;
                return Err(ErrorKind::Hazard.because(
                    "the transaction was committed, but a resolver has yet to confirm a branch",
                ));
            };
            answers = all;
        }
        check_answers("committed", &answers)
    }

    /// Tells the daemon how orders were taken, and says whether it has heard. Damage is forgotten
    /// only then.
    pub(super) fn report(&mut self, answers: &[Answer]) -> bool {
        let report = request::Report(
            answers
                .iter()
                .map(|a| (a.order.clone(), a.compliance))
                .collect(),
        );
        if !answers.is_empty() && self.routing.home.ask(report).is_err() {
            return false;
        }
        let is_damage = |a: &&Answer| a.code.is_heuristic() && a.compliance.is_damage();
        for Answer { order, .. } in answers.iter().filter(is_damage) {
            let manager = self.manager(&order.participant.resource);
            manager.map(|manager| manager.forget(&order.xid()));
        }
        true
    }
}
