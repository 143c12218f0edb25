//! Several clients' transactions, joined for one commit.

use std::collections::BTreeSet;

use atmiq_proto::model::{ErrorKind, Result, Serial, TransactionId};

use crate::core::{Caller, Core, Role, ended};

/// Takes all of `others`, or none.
pub(super) fn absorb(
    core: &mut Core,
    caller: &Caller,
    own: Option<Serial>,
    others: Vec<TransactionId>,
) -> Result<()> {
    let own = own.ok_or_else(|| ErrorKind::WrongState.because("there is no transaction"))?;
    let others = others.into_iter().map(|id| handed_over(core, caller, id));
    for other in others.collect::<Result<BTreeSet<_>>>()? {
        core.merge(other, own);
    }
    Ok(())
}

/// The transaction, if the caller could resume it, and it has only what a Broker client does.
fn handed_over(core: &Core, caller: &Caller, id: TransactionId) -> Result<Serial> {
    let serial = core
        .transactions
        .live(id)
        .ok_or_else(|| ended(ErrorKind::RolledBack))?;
    let other = &core.transactions[&serial];
    (caller.rights).check_owner(&other.account, format_args!("transaction {id}"))?;
    core.transactions.require_ours(serial)?;
    let is_suspended = other.has(Role::Migrating) && other.members.len() == 1;
    if !(is_suspended && other.can_commit()) || other.work.is_bound {
        let problem = format!("transaction {id} cannot commit with the others");
        return Err(ErrorKind::WrongState.because(problem));
    }
    Ok(serial)
}
