//! A transaction or branch is its beginner's. Others enter it only as services that it calls.

use atmiq_proto::{
    model::{Account, Result, Serial, TransactionId},
    xa::Xid,
};

use crate::{config::Rights, core::Caller, engine::Engine};

impl Engine {
    /// Of a transaction that is open or decided, or whose client may not have heard of its commit.
    pub(crate) fn owner_of(&self, serial: Serial) -> Option<&Account> {
        let open = self.core.transactions.get(&serial);
        (open.map(|open| &open.account))
            .or_else(|| self.core.outcomes.get(&serial)?.owner.as_ref())
            .or_else(|| self.coordinator.owner_of(serial))
    }

    pub(super) fn check_transaction(&self, rights: &Rights, id: TransactionId) -> Result<()> {
        let owner = self.owner_of(id.serial);
        owner.map_or(Ok(()), |owner| {
            rights.check_owner(owner, format_args!("transaction {id}"))
        })
    }

    /// For a request that only a member can make. What its role allows is checked later.
    pub(super) fn check_member(&self, caller: &Caller, id: TransactionId) -> Result<()> {
        let open = self.core.transactions.get(&id.serial);
        match open.is_some_and(|open| open.role_of(caller.session).is_none()) {
            true => self.check_transaction(&caller.rights, id),
            false => Ok(()),
        }
    }

    pub(super) fn check_branch(&self, rights: &Rights, xid: &Xid) -> Result<()> {
        let serial = self.core.transactions.branches.get(xid);
        let owner = serial.and_then(|&serial| self.owner_of(serial));
        owner.map_or(Ok(()), |owner| {
            rights.check_owner(owner, format_args!("branch {xid}"))
        })
    }
}
