//! Commit and rollback, in one phase or two.

use atmiq_proto::{
    model::{Durability, ErrorKind, Name, Result, TransactionId},
    wire::{Committed, Order, request},
    xa::{Code, Compliance, Participant, abi::*},
};

use super::{
    Client,
    manager::Manager,
    resources::{LocalBranch, Progress},
    transaction::Transaction,
};

/// An order, and the code that its participant answered with.
pub(super) struct Obeyed {
    pub order: Order,
    pub code: Code,
    pub compliance: Compliance,
}

impl Obeyed {
    pub fn carry_out(
        manager: &dyn Manager,
        order: Order,
        may_be_done: impl FnOnce() -> bool,
    ) -> Self {
        let (code, was_repeated) = manager.finish(&order.xid(), order.commit);
        let is_repeat = was_repeated || order.may_be_done || (code.0 == XAER_NOTA && may_be_done());
        let compliance = Compliance::of(code, order.commit, is_repeat);
        Self::new(manager, order, code, compliance)
    }

    /// A heuristic that agrees is forgotten first: once the daemon drops its decision, a scan
    /// that still found the branch would presume a rollback.
    fn new(manager: &dyn Manager, order: Order, code: Code, mut compliance: Compliance) -> Self {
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

/// The error for participants that have not done as they were told, if any has not.
fn disobedience(outcome: &str, answers: &[(Name, Compliance)]) -> Result<()> {
    let answers = answers.iter().filter(|(_, answer)| !answer.is_done());
    let is_defied = answers
        .clone()
        .any(|(_, answer)| matches!(answer, Compliance::Defied(_)));
    let details: Vec<_> = answers
        .map(|(name, answer)| format!("resource {name}: {answer}"))
        .collect();
    if details.is_empty() {
        return Ok(());
    }
    let kind = if is_defied {
        ErrorKind::Heuristic
    } else {
        ErrorKind::Hazard
    };
    Err(kind.because(format!(
        "the transaction was {outcome}, but {}; see `atmiq tx list`",
        details.join(", and ")
    )))
}

impl Client {
    /// Makes the transaction's work durable and visible, all at once, and leaves it.
    ///
    /// Fails with [`ErrorKind::RolledBack`] if none of it was done. If the daemon dies during
    /// the commit, this waits up to the client's timeout to ask its successor what happened,
    /// and only then fails with [`ErrorKind::CommitUnknown`].
    pub fn commit(&mut self) -> Result<()> {
        self.commit_with(true)
    }

    /// Unless `waits`, returns once the decision is on disk, and the resolvers do the rest.
    pub fn commit_with(&mut self, waits: bool) -> Result<()> {
        self.require_own_transaction()?;
        self.discard_replies(false);
        self.end_branches(TMSUCCESS);
        let transaction = self.require_own_transaction()?;
        let is_one_phase = transaction.branches.len() == 1 && !transaction.involves_daemon;
        let prepared = match waits {
            _ if is_one_phase => Vec::new(),
            true => self.prepare_branches(),
            false => {
                self.enlist_branches();
                Vec::new()
            }
        };
        let transaction = self.require_own_transaction()?;
        let id = transaction.id;
        if let Some(cause) = transaction.abort_only.take() {
            self.rollback()?;
            return Err(ErrorKind::RolledBack.because(format!(
                "the transaction was rolled back because a call in it failed: {cause}"
            )));
        }
        let decided = self.decide(id, prepared);
        let Some(transaction) = self.transaction.take() else {
            return decided.map(drop);
        };
        match decided {
            Ok(_) if is_one_phase => self.commit_in_one_phase(transaction),
            Ok(decided) => self.second_phase(transaction, decided, waits),
            // Prepared branches are left for the resolvers, which will know.
            Err(error) if error.kind() == ErrorKind::CommitUnknown && !is_one_phase => Err(error),
            Err(error) => {
                self.roll_back_branches(transaction)?;
                Err(ErrorKind::RolledBack.because(error.to_string()))
            }
        }
    }

    /// Undoes the transaction's work and leaves it.
    ///
    /// Fails only if there is no transaction, or another resource has committed on its own.
    pub fn rollback(&mut self) -> Result<()> {
        let id = self.require_own_transaction()?.id;
        self.discard_replies(false);
        self.end_branches(TMFAIL);
        // The branches go first, so that the next reader of a message finds no row locked.
        let transaction = self.require_own_transaction()?;
        let branches = std::mem::take(&mut transaction.branches);
        let parts = branches.len() + usize::from(transaction.involves_daemon);
        let answers = self.order_rollback(id, branches);
        let committed = answers.iter().filter(|answer| answer.code.0 == XA_HEURCOM);
        self.resources.last_rollback_committed = parts > 0 && committed.count() == parts;
        if self
            .ask(request::Rollback(id), self.steady_patience())
            .is_err()
        {
            self.drop_connection();
        }
        self.transaction = None;
        self.report_rollback(answers)
    }

    /// Whether the last [`Client::rollback`] undid nothing, as every resource had committed.
    pub fn last_rollback_committed(&self) -> bool {
        self.resources.last_rollback_committed
    }

    /// For a transaction that the daemon has already ended.
    pub(super) fn roll_back_branches(&mut self, transaction: Transaction) -> Result<()> {
        let answers = self.order_rollback(transaction.id, transaction.branches);
        self.report_rollback(answers)
    }

    fn order_rollback(
        &self,
        transaction: TransactionId,
        branches: Vec<LocalBranch>,
    ) -> Vec<Obeyed> {
        let roll_back = |branch: LocalBranch| {
            let manager = self.resources.manager(&branch.participant.resource)?;
            let order = branch.order(transaction, false);
            if matches!(branch.progress, Progress::Active | Progress::Suspended)
                && let Some(switch) = self.resources.switch(manager.name())
            {
                switch.end(&order.xid(), TMFAIL);
            }
            let obeyed = Obeyed::carry_out(manager, order, || true);
            // A resource that cannot be reached rolls back by itself what is not prepared.
            let is_settled = branch.progress != Progress::Prepared && !obeyed.code.is_heuristic();
            (!is_settled && obeyed.code.0 != XA_OK).then_some(obeyed)
        };
        branches.into_iter().filter_map(roll_back).collect()
    }

    fn report_rollback(&mut self, answers: Vec<Obeyed>) -> Result<()> {
        let mut answers = self.report(answers);
        answers.retain(|(_, answer)| answer.is_damage());
        disobedience("rolled back", &answers)
    }

    /// Fails with `CommitUnknown`, or else with an error that means a rollback.
    fn decide(&mut self, id: TransactionId, prepared: Vec<Participant>) -> Result<Decided> {
        let is_volatile = prepared.is_empty()
            && (self.current()).is_some_and(|t| t.durability == Some(Durability::Volatile));
        let cause = match self.ask(request::Commit(id, prepared), self.steady_patience()) {
            Ok(reply) => return Ok(Decided::new(reply, false)),
            Err(error) if error.kind() == ErrorKind::RolledBack => return Err(error),
            Err(e) if e.kind().outcome_is_unknown() || e.kind() == ErrorKind::Protocol => e,
            Err(error) => {
                self.drop_connection();
                return Err(ErrorKind::RolledBack.because(format!("rolled back: {error}")));
            }
        };
        let is_answer = |kind| matches!(kind, ErrorKind::RolledBack | ErrorKind::CommitUnknown);
        match self.keep_asking(request::Outcome(id), self.steady_patience(), is_answer) {
            Ok(reply) => Ok(Decided::new(reply, true)),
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
        let order = transaction.branches[0].order(transaction.id, true);
        let Some(manager) = self.resources.manager(&order.participant.resource) else {
            return Ok(());
        };
        let code = manager.commit_in_one_phase(&order.xid());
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
            manager.finish(&order.xid(), false);
            return result;
        }
        let compliance = Compliance::of(code, code.0 != XA_HEURRB, false);
        let obeyed = Obeyed::new(manager, order, code, compliance);
        self.report(vec![obeyed]);
        result
    }

    fn second_phase(
        &mut self,
        transaction: Transaction,
        decided: Decided,
        waits: bool,
    ) -> Result<()> {
        let id = transaction.id;
        // A daemon that has lost this client gives its branches to the resolvers.
        let may_be_done =
            || decided.was_asked || self.connection.as_ref().is_none_or(|c| c.is_closed());
        let commit = |branch: &LocalBranch| {
            let manager = self.resources.manager(&branch.participant.resource)?;
            Some(Obeyed::carry_out(
                manager,
                branch.order(id, true),
                may_be_done,
            ))
        };
        // A node's branch holds messages, so it commits once the others have.
        let (branches, on_nodes): (Vec<_>, Vec<_>) =
            (transaction.branches.iter()).partition(|branch| {
                self.resources
                    .switch(&branch.participant.resource)
                    .is_some()
            });
        let mut answers: Vec<_> = branches.into_iter().filter_map(commit).collect();
        match answers.iter().all(|obeyed| obeyed.compliance.is_done()) {
            // Then the resolvers have the nodes too.
            _ if !decided.is_complete => {}
            true => answers.extend(on_nodes.into_iter().filter_map(commit)),
            false => answers.extend(on_nodes.into_iter().map(|branch| Obeyed {
                order: branch.order(id, true),
                code: Code(XA_RETRY),
                compliance: Compliance::Pending(Code(XA_RETRY)),
            })),
        }
        let mut answers = self.report(answers);
        if waits && !decided.is_complete {
            let request = request::AwaitCompletion(id);
            match self.ask(request, self.steady_patience()) {
                Ok(all) => answers = all,
                _ => {
                    disobedience("committed", &answers)?;
                    return Err(ErrorKind::Hazard.because(
                        "the transaction was committed, but a resolver has yet to confirm a branch",
                    ));
                }
            }
        }
        disobedience("committed", &answers)
    }

    /// Tells the daemon how orders were taken. Damage is forgotten only once it knows.
    pub(super) fn report(&mut self, answers: Vec<Obeyed>) -> Vec<(Name, Compliance)> {
        let report = answers
            .iter()
            .map(|obeyed| (obeyed.order.clone(), obeyed.compliance));
        let request = request::Report(report.collect());
        if !answers.is_empty() && self.ask(request, self.steady_patience()).is_ok() {
            for Obeyed { order, .. } in answers
                .iter()
                .filter(|obeyed| obeyed.code.is_heuristic() && obeyed.compliance.is_damage())
            {
                let manager = self.resources.manager(&order.participant.resource);
                manager.map(|manager| manager.forget(&order.xid()));
            }
        }
        let by_resource = |obeyed: Obeyed| (obeyed.order.participant.resource, obeyed.compliance);
        answers.into_iter().map(by_resource).collect()
    }
}

/// The daemon's word that a transaction committed.
#[derive(Clone, Copy)]
struct Decided {
    /// Whether no branch is left to the resolvers.
    is_complete: bool,
    /// Whether the reply was lost, so that the word came from asking.
    was_asked: bool,
}

impl Decided {
    fn new(Committed { is_complete }: Committed, was_asked: bool) -> Self {
        Self {
            is_complete,
            was_asked,
        }
    }
}
