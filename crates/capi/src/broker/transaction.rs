//! Transactional clients.

use std::sync::Arc;

use atmiq_client::broker::{Handle, TransactionState};

use super::{
    client::{Mode, open},
    *,
};

/// From awGetTxState: no transaction is open.
pub const AW_TX_STATE_NONE: c_int = 0;
/// One is open.
pub const AW_TX_STATE_ACTIVE: c_int = 1;
/// One is open, but can only be aborted.
pub const AW_TX_STATE_ABORT_ONLY: c_int = 2;

fn handles(clients: &[BrokerTxClient]) -> Verdict<Vec<Arc<Handle>>> {
    clients.iter().map(|&one| CLIENTS.get(one)).collect()
}

/// As awNewBrokerClient, for a client that can begin transactions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awNewBrokerTxClient(
    host: *const c_char,
    broker: *const c_char,
    id: *const c_char,
    group: *const c_char,
    application: *const c_char,
    descriptor: BrokerConnectionDescriptor,
    client: *mut BrokerTxClient,
) -> BrokerError {
    let names = [host, broker, id, group, application];
    // SAFETY: by the contract in `pointer`.
    unsafe { open(Mode::New, true, names, descriptor, client) }
}

/// As awNewOrReconnectBrokerClient, for a client that can begin transactions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awNewOrReconnectBrokerTxClient(
    host: *const c_char,
    broker: *const c_char,
    id: *const c_char,
    group: *const c_char,
    application: *const c_char,
    descriptor: BrokerConnectionDescriptor,
    client: *mut BrokerTxClient,
) -> BrokerError {
    let names = [host, broker, id, group, application];
    // SAFETY: by the contract in `pointer`.
    unsafe { open(Mode::Either, true, names, descriptor, client) }
}

/// As awReconnectBrokerClient, for a client that can begin transactions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awReconnectBrokerTxClient(
    host: *const c_char,
    broker: *const c_char,
    id: *const c_char,
    descriptor: BrokerConnectionDescriptor,
    client: *mut BrokerTxClient,
) -> BrokerError {
    let names = [host, broker, id, std::ptr::null(), std::ptr::null()];
    // SAFETY: by the contract in `pointer`.
    unsafe { open(Mode::Reconnect, true, names, descriptor, client) }
}

/// Later sends, gets and acknowledgements form one unit. external_id is ignored; id may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awTxBeginTransaction(
    client: BrokerTxClient,
    external_id: *const c_char,
    id: *mut BrokerLong,
) -> BrokerError {
    let _ = external_id;
    with_client(client, |handle| {
        let begun = handle.begin()?;
        // SAFETY: by the contract in `pointer`.
        _ = unsafe { out(id) }.map(|id| id.set(begun));
        Ok(())
    })
}

/// AW_ERROR_BAD_STATE means that nothing was done; AW_ERROR_CONNECTION_CLOSED, that the outcome is
/// unknown.
#[unsafe(no_mangle)]
pub extern "C" fn awTxCommit(client: BrokerTxClient) -> BrokerError {
    with_client(client, |handle| handle.commit())
}

/// Discards the work, and puts every unacknowledged event back in the queue.
#[unsafe(no_mangle)]
pub extern "C" fn awTxAbort(client: BrokerTxClient) -> BrokerError {
    with_client(client, |handle| handle.abort())
}

/// Commits all as one unit, or none. The clients must be on one daemon. Errors are as for
/// awTxCommit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awCommitTransactions(
    client: BrokerTxClient,
    n: c_int,
    clients: *const BrokerTxClient,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    with_client(client, |handle| unsafe {
        handle.commit_all(&handles(list(n, clients)?)?)
    })
}

/// Aborts each.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awAbortTransactions(
    client: BrokerTxClient,
    n: c_int,
    clients: *const BrokerTxClient,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    with_client(client, |handle| unsafe {
        handle.abort_all(&handles(list(n, clients)?)?)
    })
}

/// The id of the open transaction.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetTxId(client: BrokerTxClient, id: *mut BrokerLong) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    with_client(client, |handle| unsafe {
        let open = handle.transaction_id()?;
        give(id, || Ok(open))
    })
}

/// Gives an AW_TX_STATE value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetTxState(client: BrokerTxClient, state: *mut c_int) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    with_client(client, |handle| unsafe {
        let now = match handle.transaction_state()? {
            TransactionState::None => AW_TX_STATE_NONE,
            TransactionState::Active => AW_TX_STATE_ACTIVE,
            TransactionState::AbortOnly => AW_TX_STATE_ABORT_ONLY,
        };
        give(state, || Ok(now))
    })
}
