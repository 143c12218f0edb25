//! The other resource managers that this client's transactions include, and its branches in them.

use std::{
    collections::BTreeSet,
    ffi::{c_int, c_long},
    time::{Duration, Instant},
};

use atmiq_proto::{
    model::{ErrorKind, Name, Result, TransactionId},
    wire::{Order, request},
    xa::{Participant, Resource, Xid, abi::*},
};

use super::{
    Client,
    connection::Patience,
    manager::Manager,
    routing::Nodes,
    selection::select,
    transaction::{Director, Transaction},
};
use crate::switch::Switch;

/// A resolver may be starting, or connecting.
const RESOLVER_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    Active,
    Suspended,
    Idle,
    /// Or perhaps so: its resource failed during the prepare.
    Prepared,
}

pub(super) struct LocalBranch {
    pub participant: Participant,
    pub progress: Progress,
}

impl LocalBranch {
    pub fn order(&self, transaction: TransactionId, commit: bool) -> Order {
        let participant = self.participant.clone();
        Order {
            transaction,
            participant,
            commit,
            may_be_done: false,
        }
    }
}

#[derive(Default)]
pub(super) struct Resources {
    pub switches: Vec<Switch>,
    pub nodes: Nodes,
    /// XA opens a resource for one thread. This is false after a move to another, or a fork.
    pub is_open_here: bool,
    /// Suspended transactions that have branches of this client's.
    pub suspended: Vec<Transaction>,
    /// Callers' transactions of which this server keeps unprepared branches, between calls.
    pub held: Vec<Transaction>,
    /// Whether every branch of the last rollback had been committed by its resource.
    pub last_rollback_committed: bool,
    /// The rmids that have registered for work outside any transaction.
    pub working_outside: BTreeSet<c_int>,
    branches_made: u32,
}

impl Resources {
    pub fn any(&self) -> bool {
        !self.switches.is_empty()
    }

    /// Whether the daemon must have the resolvers look for branches when this client goes away.
    pub fn may_prepare(&self) -> bool {
        self.any() || self.nodes.may_prepare()
    }

    pub fn manager(&self, name: &Name) -> Option<&dyn Manager> {
        let switches = self.switches.iter().map(|switch| switch as &dyn Manager);
        let nodes = self.nodes.links.iter().map(|link| link as &dyn Manager);
        switches.chain(nodes).find(|manager| manager.name() == name)
    }

    pub fn switch(&self, name: &Name) -> Option<&Switch> {
        self.switches.iter().find(|switch| switch.name() == name)
    }

    pub fn forget_parent(&mut self) {
        *self = Self {
            switches: std::mem::take(&mut self.switches),
            ..Self::default()
        };
    }

    pub fn open_here(&mut self) -> Result<()> {
        if !self.is_open_here {
            for (opened, switch) in self.switches.iter().enumerate() {
                switch.open().inspect_err(|_| {
                    self.switches[..opened]
                        .iter()
                        .for_each(|earlier| drop(earlier.close()));
                })?;
            }
            self.is_open_here = true;
        }
        Ok(())
    }
}

impl Client {
    pub(super) fn configured_resources(&mut self) -> Result<Vec<Resource>> {
        self.ask(request::ListResources, self.steady_patience())
    }

    /// Loads and opens the configured resources, which later transactions then include.
    pub fn open_resources(&mut self) -> Result<()> {
        self.forget_parent();
        let is_new = !self.resources.any();
        if is_new {
            let configured = self.configured_resources()?;
            let is_trusted = self
                .connection
                .as_ref()
                .is_some_and(|c| c.daemon_is_trusted());
            let selected = select(configured, is_trusted)?.into_iter();
            let switches = selected.map(|(rmid, resource)| Switch::load(resource, rmid));
            self.resources.switches = switches.collect::<Result<_>>()?;
            self.resources.is_open_here = false;
        }
        let opened = self.resources.open_here();
        opened.inspect_err(|_| self.resources.switches.clear())?;
        match is_new {
            true => self
                .check_resolvers()
                .inspect_err(|_| drop(self.close_resources())),
            false => Ok(()),
        }
    }

    /// Branches that only this client can finish would be left prepared for ever.
    fn check_resolvers(&mut self) -> Result<()> {
        let switches = self.resources.switches.iter();
        let identities = switches.map(|switch| Ok((switch.name().clone(), switch.identity()?)));
        for (name, identity) in identities.collect::<Result<Vec<_>>>()? {
            // Where a library cannot say more than that it opens, only a refusal counts.
            let is_strict = !identity.is_empty();
            let resource = name.clone();
            let request = request::Vet { resource, identity };
            let wait = RESOLVER_PATIENCE / if is_strict { 1 } else { 5 };
            match self.ask(request, Patience::until(Some(Instant::now() + wait))) {
                Err(error) if error.kind() != ErrorKind::TimedOut => return Err(error),
                Err(_) if is_strict => {
                    return Err(ErrorKind::Resource.because(format!(
                        "resource {name}: the daemon's resolver for it is not running; \
                         see the daemon's log"
                    )));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Rolls back the branches of suspended transactions, and closes every resource.
    pub fn close_resources(&mut self) -> Result<()> {
        self.require_no_transaction()?;
        self.hand_over_held();
        if !self.resources.suspended.is_empty() && self.resources.open_here().is_ok() {
            self.discard_suspended(|_| true);
        }
        let switches = std::mem::take(&mut self.resources.switches);
        let is_open = std::mem::take(&mut self.resources.is_open_here);
        let results: Vec<_> = switches
            .iter()
            .filter(|_| is_open)
            .map(Switch::close)
            .collect();
        results.into_iter().collect()
    }

    /// Ends this thread's associations, so that another thread can take the client over.
    pub fn leave_thread(&mut self) {
        self.forget_parent();
        self.end_branches(TMSUCCESS);
        self.resources.is_open_here = false;
    }

    /// On failure the thread is in no branch, so the transaction is over or doomed.
    pub fn enter_thread(&mut self) -> Result<()> {
        self.forget_parent();
        if self.transaction.is_none() {
            // If this fails, the next transaction tries again and says so.
            let _ = self.resources.open_here();
            return Ok(());
        }
        let entered = self
            .resources
            .open_here()
            .and_then(|()| self.start_branches());
        entered.map_err(|cause| {
            self.transaction
                .iter_mut()
                .for_each(|transaction| transaction.doom(&cause));
            let _ = self.rollback();
            ErrorKind::TransactionEnded.because(format!("the transaction cannot go on: {cause}"))
        })
    }

    pub fn has_resources(&self) -> bool {
        self.resources.any()
    }

    pub fn has_outside_work(&self) -> bool {
        !self.resources.working_outside.is_empty()
    }

    /// `ax_reg`. Gives its result, and the branch that the resource is to work in.
    pub fn register(&mut self, rmid: c_int) -> (c_int, Option<Xid>) {
        self.forget_parent();
        let resource = match self.registering(rmid) {
            Ok(resource) => resource,
            Err(code) => return (code, None),
        };
        let participant = self.new_participant(resource);
        let Some(transaction) = &mut self.transaction else {
            let is_new = self.resources.working_outside.insert(rmid);
            return (if is_new { TM_OK } else { TMER_PROTO }, None);
        };
        let branches = &mut transaction.branches;
        let Some(branch) = branches
            .iter_mut()
            .find(|b| b.participant.resource == participant.resource)
        else {
            let xid = participant.xid(transaction.id);
            branches.push(LocalBranch {
                participant,
                progress: Progress::Active,
            });
            return (TM_OK, Some(xid));
        };
        let code = match branch.progress {
            Progress::Idle => TM_JOIN,
            Progress::Suspended => TM_RESUME,
            Progress::Active | Progress::Prepared => return (TMER_PROTO, None),
        };
        branch.progress = Progress::Active;
        (code, Some(branch.participant.xid(transaction.id)))
    }

    /// `ax_unreg`.
    pub fn unregister(&mut self, rmid: c_int) -> c_int {
        match self.registering(rmid) {
            Ok(_) if self.resources.working_outside.remove(&rmid) => TM_OK,
            Ok(_) => TMER_PROTO,
            Err(code) => code,
        }
    }

    fn registering(&self, rmid: c_int) -> std::result::Result<Name, c_int> {
        match self
            .resources
            .switches
            .iter()
            .find(|switch| switch.rmid == rmid)
        {
            Some(switch) if switch.registers_itself() => Ok(switch.name().clone()),
            Some(_) => Err(TMER_TMERR),
            None => Err(TMER_INVAL),
        }
    }

    /// What entering a transaction needs of the resources.
    pub(super) fn ready_resources(&mut self) -> Result<()> {
        if self.has_outside_work() {
            return Err(
                ErrorKind::WrongState.because("a resource has work open outside any transaction")
            );
        }
        self.resources.open_here()?;
        self.discard_suspended(Transaction::has_timed_out);
        Ok(())
    }

    pub(super) fn discard_suspended(&mut self, condition: impl Fn(&Transaction) -> bool) {
        let discarded: Vec<_> = self
            .resources
            .suspended
            .extract_if(.., |t| t.director == Director::Client && condition(t))
            .collect();
        for transaction in discarded {
            // The daemon must not go on thinking that it could commit.
            let _ = self.ask(request::Outcome(transaction.id), self.steady_patience());
            let _ = self.roll_back_branches(transaction);
        }
    }

    pub(super) fn new_participant(&mut self, resource: Name) -> Participant {
        let session = self
            .connection
            .as_ref()
            .map_or(0, |connection| connection.session);
        self.resources.branches_made = self.resources.branches_made.wrapping_add(1);
        Participant {
            resource,
            qualifier: session << 32 | u64::from(self.resources.branches_made),
        }
    }

    /// Makes this thread active in a branch of every resource that does not register itself.
    pub(super) fn start_branches(&mut self) -> Result<()> {
        for index in 0..self.resources.switches.len() {
            let participant = self.new_participant(self.resources.switches[index].name().clone());
            let switch = &self.resources.switches[index];
            let Some(transaction) = self
                .transaction
                .as_mut()
                .filter(|_| !switch.registers_itself())
            else {
                continue;
            };
            let branches = &mut transaction.branches;
            let existing = branches
                .iter()
                .position(|b| b.participant.resource == participant.resource);
            let flags = match existing.map(|index| branches[index].progress) {
                None => TMNOFLAGS,
                Some(Progress::Idle) => TMJOIN,
                Some(Progress::Suspended) => TMRESUME,
                Some(Progress::Active | Progress::Prepared) => continue,
            };
            let position = existing.unwrap_or_else(|| {
                branches.push(LocalBranch {
                    participant,
                    progress: Progress::Idle,
                });
                branches.len() - 1
            });
            let branch = &mut branches[position];
            let code = switch.start(&branch.participant.xid(transaction.id), flags);
            if code.0 != XA_OK {
                branch.progress = Progress::Idle;
                return Err(switch.failure("xa_start", code));
            }
            branch.progress = Progress::Active;
        }
        Ok(())
    }

    /// Ends or suspends this thread's associations. A failure dooms the transaction.
    pub(super) fn end_branches(&mut self, flags: c_long) {
        let Some(transaction) = &mut self.transaction else {
            return;
        };
        let mut branches = std::mem::take(&mut transaction.branches);
        for branch in &mut branches {
            let is_associated = branch.progress == Progress::Active
                || (branch.progress == Progress::Suspended && flags != TMSUSPEND);
            let switch = self.resources.switch(&branch.participant.resource);
            let Some(switch) = switch.filter(|_| is_associated) else {
                continue;
            };
            let code = switch.end(&branch.participant.xid(transaction.id), flags);
            branch.progress = match code.0 {
                XA_OK | XA_NOMIGRATE if flags == TMSUSPEND => Progress::Suspended,
                XA_OK => Progress::Idle,
                _ => {
                    transaction.doom_by_resource(&switch.failure("xa_end", code), code);
                    Progress::Idle
                }
            };
        }
        transaction.branches = branches;
    }

    /// The first phase. Gives the branches that voted to commit, or dooms the transaction.
    pub(super) fn prepare_branches(&mut self) -> Vec<Participant> {
        self.end_branches(TMSUCCESS);
        let Some(transaction) = &mut self.transaction else {
            return Vec::new();
        };
        let mut branches = std::mem::take(&mut transaction.branches);
        branches.retain_mut(|branch| {
            let manager = self.resources.manager(&branch.participant.resource);
            let Some(manager) = manager.filter(|_| transaction.abort_only.is_none()) else {
                return true;
            };
            let code = manager.prepare(&branch.participant.xid(transaction.id));
            if !code.is_rollback() {
                branch.progress = Progress::Prepared;
            }
            if ![XA_OK, XA_RDONLY].contains(&code.0) {
                transaction.doom_by_resource(&manager.failure("xa_prepare", code), code);
            }
            code.0 != XA_RDONLY
        });
        transaction.branches = branches;
        let voters = transaction
            .branches
            .iter()
            .filter(|_| transaction.abort_only.is_none());
        voters.map(|branch| branch.participant.clone()).collect()
    }
}
