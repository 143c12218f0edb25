//! The other resources that this client's transactions include, and this thread's associations
//! with its branches in them.

use std::{
    collections::BTreeSet,
    ffi::{c_int, c_long},
    time::Duration,
};

use atmiq_proto::{
    model::{ErrorKind, Name, Result},
    wire::request,
    xa::{Xid, abi::*},
};

use super::{Coordinator, transaction::Progress};
use crate::{
    session::CallLimits,
    xa::{Manager, Switch, select},
};

/// A resolver may be starting, or connecting.
const RESOLVER_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Resources {
    pub switches: Vec<Switch>,
    /// XA opens a resource for one thread. This is false after a move to another, or a fork.
    pub is_open_here: bool,
    /// The rmids that have registered for work outside any transaction.
    pub working_outside: BTreeSet<c_int>,
}

impl Resources {
    pub fn switch(&self, name: &Name) -> Option<&Switch> {
        self.switches.iter().find(|switch| switch.name() == name)
    }

    pub fn forget_parent(&mut self) {
        (self.is_open_here, self.working_outside) = Default::default();
    }

    pub fn open_here(&mut self) -> Result<()> {
        if !self.is_open_here {
            for (opened, switch) in self.switches.iter().enumerate() {
                switch.open().inspect_err(|_| {
                    (self.switches[..opened].iter()).for_each(|earlier| drop(earlier.close()));
                })?;
            }
            self.is_open_here = true;
        }
        Ok(())
    }

    /// The resource with this rmid, if it is one that registers itself.
    fn registering(&self, rmid: c_int) -> std::result::Result<&Name, c_int> {
        match self.switches.iter().find(|switch| switch.rmid == rmid) {
            Some(switch) if switch.registers_itself() => Ok(switch.name()),
            Some(_) => Err(TMER_TMERR),
            None => Err(TMER_INVAL),
        }
    }
}

impl Coordinator {
    /// Loads and opens the configured resources, which later transactions then include.
    pub fn open_resources(&mut self) -> Result<()> {
        let is_new = !self.has_resources();
        if is_new {
            let home = &mut self.routing.home;
            let configured = home.ask(request::ListResources)?;
            let is_trusted = (home.connection()).is_some_and(|open| open.link.daemon_is_trusted());
            let selected = select(configured, is_trusted)?.into_iter();
            let switches = selected.map(|(rmid, resource)| Switch::load(resource, rmid));
            self.resources.switches = switches.collect::<Result<_>>()?;
            self.resources.is_open_here = false;
        }
        let opened = self.resources.open_here();
        opened.inspect_err(|_| self.resources.switches.clear())?;
        if is_new {
            (self.check_resolvers()).inspect_err(|_| drop(self.close_resources()))?;
        }
        Ok(())
    }

    /// Branches that only this client can finish would be left prepared for ever.
    fn check_resolvers(&mut self) -> Result<()> {
        for switch in &self.resources.switches {
            let (resource, identity) = (switch.name().clone(), switch.identity()?);
            // Where a library cannot say more than that it opens, only a refusal counts.
            let is_strict = !identity.is_empty();
            let limits = CallLimits::within(RESOLVER_WAIT / if is_strict { 1 } else { 5 });
            match (self.routing.home).ask_within(request::Vet { resource, identity }, limits) {
                Err(error) if error.kind() != ErrorKind::TimedOut => return Err(error),
                Err(_) if is_strict => {
                    return Err(ErrorKind::Resource.because(format!(
                        "resource {}: the daemon's resolver for it is not running; \
                         see the daemon's log",
                        switch.name()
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
        if !self.suspended.is_empty() && self.resources.open_here().is_ok() {
            self.discard_suspended(|_| true);
        }
        let switches = std::mem::take(&mut self.resources.switches);
        let is_open = std::mem::take(&mut self.resources.is_open_here);
        let closed = switches.iter().filter(|_| is_open).map(Switch::close);
        closed.fold(Ok(()), Result::and)
    }

    /// Ends this thread's associations, so that another thread can take the client over.
    pub fn leave_thread(&mut self) {
        self.end_branches(TMSUCCESS);
        self.resources.is_open_here = false;
    }

    /// On failure the thread is in no branch, so the transaction is over or doomed.
    pub fn enter_thread(&mut self) -> Result<()> {
        let opened = self.resources.open_here();
        if self.transaction.is_none() {
            // After a failure, the next transaction tries again and says so.
            return Ok(());
        }
        opened
            .and_then(|()| self.start_branches())
            .map_err(|cause| {
                self.doom(&cause);
                let _ = self.rollback();
                ErrorKind::TransactionEnded
                    .because(format!("the transaction cannot go on: {cause}"))
            })
    }

    pub fn has_resources(&self) -> bool {
        !self.resources.switches.is_empty()
    }

    pub fn has_outside_work(&self) -> bool {
        !self.resources.working_outside.is_empty()
    }

    /// `ax_reg`. Gives its result, and the branch that the resource is to work in.
    pub fn register(&mut self, rmid: c_int) -> (c_int, Option<Xid>) {
        let resource = match self.resources.registering(rmid) {
            Ok(resource) => resource,
            Err(code) => return (code, None),
        };
        let Some(transaction) = &mut self.transaction else {
            let is_new = self.resources.working_outside.insert(rmid);
            return (if is_new { TM_OK } else { TMER_PROTO }, None);
        };
        let (branch, is_new) = transaction.branch_in(resource, &mut self.routing.home);
        let code = match branch.progress {
            _ if is_new => TM_OK,
            Progress::Idle => TM_JOIN,
            Progress::Suspended => TM_RESUME,
            Progress::Active | Progress::Prepared => return (TMER_PROTO, None),
        };
        branch.progress = Progress::Active;
        (code, Some(branch.xid.clone()))
    }

    /// `ax_unreg`.
    pub fn unregister(&mut self, rmid: c_int) -> c_int {
        match self.resources.registering(rmid).map(drop) {
            Ok(()) if self.resources.working_outside.remove(&rmid) => TM_OK,
            Ok(()) => TMER_PROTO,
            Err(code) => code,
        }
    }

    /// Makes this thread active in a branch of every resource that does not register itself.
    pub(super) fn start_branches(&mut self) -> Result<()> {
        let Some(transaction) = &mut self.transaction else {
            return Ok(());
        };
        for switch in (self.resources.switches.iter()).filter(|switch| !switch.registers_itself()) {
            let (branch, is_new) = transaction.branch_in(switch.name(), &mut self.routing.home);
            let flags = match branch.progress {
                _ if is_new => TMNOFLAGS,
                Progress::Idle => TMJOIN,
                Progress::Suspended => TMRESUME,
                Progress::Active | Progress::Prepared => continue,
            };
            let code = switch.start(&branch.xid, flags);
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
            let switch = self.resources.switch(branch.resource());
            let Some(switch) = switch.filter(|_| is_associated) else {
                continue;
            };
            let code = switch.end(&branch.xid, flags);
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
}
