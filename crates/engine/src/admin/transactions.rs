//! What an operator can see of transactions, and do to them.

use atmiq_proto::{
    model::{Holding, Serial, TransactionState, TransactionStatus},
    wire::Force,
};

use crate::{
    core::{BranchState, Cause, Core, Role, Transaction, Work, branch, chunks},
    record::StoredState,
};

fn state_of(transaction: &Transaction) -> TransactionState {
    match transaction.branch.as_ref().map(|branch| branch.state) {
        Some(BranchState::Stored(StoredState::Prepared)) => TransactionState::Prepared,
        Some(BranchState::Stored(StoredState::ForcedCommit)) => TransactionState::ForcedCommit,
        Some(BranchState::Stored(StoredState::ForcedRollback)) => TransactionState::ForcedRollback,
        Some(BranchState::RolledBack { .. }) => TransactionState::RolledBack,
        _ if transaction.has(Role::Active) || transaction.is_own => TransactionState::Active,
        _ => TransactionState::Idle,
    }
}

/// Of a transaction that is open or prepared, without what the parts add.
pub(crate) fn status_of(core: &Core, serial: Serial) -> Option<TransactionStatus> {
    let transaction = core.transactions.get(&serial)?;
    Some(TransactionStatus {
        id: core.transaction_id(serial),
        xid: (transaction.branch.as_ref()).map(|branch| branch.xid.to_string()),
        state: state_of(transaction),
        age: core.now.wall.since(transaction.began_at),
        owner: transaction.owner.to_string(),
        holds: holdings(core, &transaction.work),
        publishes: 0,
        participants: Vec::new(),
    })
}

/// By queue.
pub(crate) fn holdings(core: &Core, work: &Work) -> Vec<Holding> {
    let holding = |(queue, [enqueued, dequeued]): (_, [u64; 2])| Holding {
        queue: core.catalog.describe(queue),
        enqueued,
        dequeued,
    };
    chunks::tally(core, work).into_iter().map(holding).collect()
}

/// Ends an open or prepared transaction, or says why not.
pub(crate) fn force(
    core: &mut Core,
    status: &TransactionStatus,
    word: Force,
) -> std::result::Result<(), &'static str> {
    use TransactionState::*;
    let serial = status.id.serial;
    match (status.state, word) {
        (Active | Idle, Force::Rollback) => core.abort(serial, Cause::Forced),
        (Prepared, Force::Commit | Force::Rollback) => {
            branch::force(core, serial, word == Force::Commit)
        }
        (ForcedCommit | ForcedRollback, Force::Forget) => branch::forget(core, serial),
        (_, Force::Release) => return Err("it has nothing that waits for a resource"),
        (Active | Idle, _) => return Err("it is not prepared, so it can only be rolled back"),
        (Prepared, _) => return Err("commit it or roll it back first"),
        _ => return Err("its outcome is already decided"),
    }
    Ok(())
}
