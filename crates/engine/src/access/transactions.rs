//! A transaction or branch is its beginner's. Others enter it only as services that it calls.

use atmiq_proto::{
    model::{Account, Name, Result, Serial, TransactionId},
    wire::{BranchCall, Coordination},
    xa::{Participant, Xid},
};

use crate::{
    Caller, Engine,
    config::{OWN_RESOURCE, Object, Permission, Rights},
};

fn check_resource(rights: &Rights, resource: &Name) -> Result<()> {
    rights.check(Permission::Coordinate, Object::Named(resource.as_str()))
}

pub(super) fn check_participants(rights: &Rights, participants: &[Participant]) -> Result<()> {
    let mut resources = participants.iter().map(|participant| &participant.resource);
    resources.try_for_each(|resource| check_resource(rights, resource))
}

pub(super) fn check_coordinator(rights: &Rights) -> Result<()> {
    rights.check(Permission::Coordinate, Object::Named(OWN_RESOURCE))
}

/// A resolver finishes everyone's branches.
fn check_resolver(rights: &Rights, resource: &Name) -> Result<()> {
    check_resource(rights, resource)?;
    rights.check(Permission::Administer, Object::Daemon)
}

impl Engine {
    /// Of a transaction that is open or decided, or whose client may not have heard of its commit.
    pub(super) fn owner_of(&self, serial: Serial) -> Option<&Account> {
        let open = self.transactions.get(&serial).map(|open| &open.account);
        open.or_else(|| self.outcomes.get(&serial)?.owner.as_ref())
            .or_else(|| Some(&self.coordinator.decisions.get(&serial)?.record.account))
    }

    pub(super) fn check_transaction(&self, rights: &Rights, id: TransactionId) -> Result<()> {
        let owner = self.owner_of(id.serial);
        owner.map_or(Ok(()), |owner| {
            rights.check_owner(owner, format_args!("transaction {id}"))
        })
    }

    /// For a request that only a member can make. What its role allows is checked later.
    pub(super) fn check_member(&self, caller: &Caller, id: TransactionId) -> Result<()> {
        let open = self.transactions.get(&id.serial);
        match open.is_some_and(|open| open.role_of(caller.session).is_none()) {
            true => self.check_transaction(&caller.rights, id),
            false => Ok(()),
        }
    }

    pub(super) fn check_branch(&self, rights: &Rights, xid: &Xid, call: BranchCall) -> Result<()> {
        use BranchCall::*;
        match call {
            Start | StartWithin(_) | Join | Resume | Prepare => check_coordinator(rights)?,
            // No change of the rules keeps an owner from finishing what it began.
            End | Fail | Suspend { .. } | Commit | CommitInOnePhase | Rollback | Forget => {}
        }
        let owner = self
            .branches
            .get(xid)
            .and_then(|&serial| self.owner_of(serial));
        owner.map_or(Ok(()), |owner| {
            rights.check_owner(owner, format_args!("branch {xid}"))
        })
    }

    pub(super) fn check_coordination(&self, caller: &Caller, request: &Coordination) -> Result<()> {
        let rights = &caller.rights;
        match request {
            // A listing.
            Coordination::Resources => Ok(()),
            // Only where the spaces are. Each node has its own rules.
            Coordination::Nodes { .. } => Ok(()),
            Coordination::Enlist(id, participants) => {
                self.check_member(caller, *id)?;
                check_participants(rights, participants)
            }
            Coordination::Report(answers) => answers.iter().try_for_each(|(order, _)| {
                let (id, resource) = (order.transaction, &order.participant.resource);
                check_resource(rights, resource)?;
                // A false report would erase a decision, and its branches would be rolled back.
                // One about an open transaction, as from a service, has no effect.
                match self.transactions.contains_key(&id.serial) {
                    true => Ok(()),
                    false => check_resolver(rights, resource)
                        .or_else(|_| self.check_transaction(rights, id)),
                }
            }),
            Coordination::AwaitCompletion(id) => self.check_transaction(rights, *id),
            Coordination::Orders { resource, .. }
            | Coordination::Verdicts { resource, .. }
            | Coordination::Vetted { resource, .. } => check_resolver(rights, resource),
            // Only a server that holds branches of the transaction has a vote.
            Coordination::Vote { prepared, .. } => check_participants(rights, prepared),
            Coordination::Vet { resource, .. } => check_resource(rights, resource),
            // Only the reader knows its id.
            Coordination::Settle { .. } => Ok(()),
        }
    }

    pub(super) fn enforce_on_resolver(&mut self, caller: &Caller) {
        for (resource, to) in self.resolvers.waiting() {
            if to.session == caller.session
                && let Err(refusal) = check_resolver(&caller.rights, &resource)
                && self.parked.remove(&to)
            {
                self.note_refusal(&refusal);
                self.answer(to, Err(refusal));
            }
        }
    }
}
