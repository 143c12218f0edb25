//! Transactional clients. Outside a transaction, each of their calls commits by itself.

use std::{
    collections::HashSet,
    ffi::{c_char, c_int},
};

use atmiq_proto::{
    format::event::{Code, Refusal, Verdict},
    model::TransactionId,
    wire::Operation,
};

use super::{
    client::{Opening, handle, open, with_link},
    error::guard,
    handles::out,
    link::Link,
    send::list,
    types::*,
};

/// From awGetTxState: no transaction is open.
pub const AW_TX_STATE_NONE: c_int = 0;
/// One is open.
pub const AW_TX_STATE_ACTIVE: c_int = 1;
/// One is open, but can only be aborted.
pub const AW_TX_STATE_ABORT_ONLY: c_int = 2;

fn with_transactional<T>(
    client: BrokerTxClient,
    action: impl FnOnce(&mut Link) -> Verdict<T>,
) -> Verdict<T> {
    match handle(client)?.is_transactional {
        true => with_link(client, action),
        false => Err(Code::InvalidClient.because("the client is not a transactional one")),
    }
}

fn none_open() -> Refusal {
    Code::BadState.because("the client has no open transaction")
}

fn transaction_id(client: BrokerTxClient) -> Verdict<i64> {
    with_transactional(client, |link| link.transaction.ok_or_else(none_open))
}

fn commit(link: &mut Link) -> Verdict<()> {
    link.transaction.take().ok_or_else(none_open)?;
    if !link.is_connected() {
        return Err(
            Code::BadState.because("the transaction was rolled back when the connection was lost")
        );
    }
    Ok(link.client.commit().inspect_err(|_| link.release())?)
}

fn abort(link: &mut Link) -> Verdict<()> {
    link.transaction.take().ok_or_else(none_open)?;
    if link.is_connected() {
        link.client.rollback()?;
        link.release();
    }
    Ok(())
}

/// Each of `others` once, if all have a transaction open.
fn all_open(client: BrokerTxClient, others: &[BrokerTxClient]) -> Verdict<Vec<BrokerTxClient>> {
    with_transactional(client, |_| Ok(()))?;
    let mut seen = HashSet::new();
    let distinct = others.iter().copied().filter(|&other| seen.insert(other));
    distinct
        .map(|other| transaction_id(other).map(|_| other))
        .collect()
}

/// Goes on after a failure, and gives the first.
fn abort_all(clients: &[BrokerTxClient]) -> Verdict<()> {
    let outcomes: Vec<_> = clients.iter().map(|&one| with_link(one, abort)).collect();
    outcomes.into_iter().collect()
}

/// The others hand their transactions over to the first, which commits them with its own.
fn commit_all(clients: &[BrokerTxClient]) -> Verdict<()> {
    let Some((&first, others)) = clients.split_first() else {
        return Ok(());
    };
    let mut ids = Vec::new();
    let handed_over = others.iter().try_for_each(|&other| {
        ids.push(with_link(other, hand_over)?);
        Ok(())
    });
    let outcome = with_link(first, |link| {
        match handed_over.and_then(|()| absorb(link, ids.clone())) {
            Ok(()) => commit(link),
            Err(cause) => {
                _ = abort(link);
                Err(Code::BadState.because(format!("all were rolled back: {}", cause.message)))
            }
        }
    });
    if outcome.is_err() {
        for (&other, &id) in others.iter().zip(&ids) {
            _ = with_link(other, |link| {
                // It is over already if the first had taken it.
                _ = link.client.resume(id).and_then(|()| link.client.rollback());
                link.release();
                Ok(())
            });
        }
        _ = abort_all(&others[ids.len()..]);
    }
    outcome
}

fn hand_over(link: &mut Link) -> Verdict<TransactionId> {
    link.attachment()?;
    let id = link.client.suspend()?;
    link.transaction = None;
    Ok(id)
}

fn absorb(link: &mut Link, others: Vec<TransactionId>) -> Verdict<()> {
    let own = link.client.transaction_id();
    if own.is_some_and(|own| others.iter().any(|other| other.store != own.store)) {
        return Err(Code::BadState.because("the clients are not all on one daemon"));
    }
    link.call(Operation::Absorb(others)).map(drop)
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
    unsafe { open(Opening::New, true, names, descriptor, client) }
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
    unsafe { open(Opening::Either, true, names, descriptor, client) }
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
    unsafe { open(Opening::Reconnect, true, names, descriptor, client) }
}

/// Later sends, gets and acknowledgements form one unit. external_id is ignored; id may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awTxBeginTransaction(
    client: BrokerTxClient,
    external_id: *const c_char,
    id: *mut BrokerLong,
) -> BrokerError {
    let _ = external_id;
    guard(|| {
        with_transactional(client, |link| {
            link.attachment()?;
            link.client.begin(None)?;
            link.transaction = link.client.transaction_id().map(|begun| begun.serial.0);
            // SAFETY: by the contract in `pointer`.
            if let (Ok(id), Some(begun)) = (unsafe { out(id) }, link.transaction) {
                id.set(begun);
            }
            Ok(())
        })
    })
}

/// AW_ERROR_BAD_STATE means that nothing was done; AW_ERROR_CONNECTION_CLOSED, that the outcome is
/// unknown.
#[unsafe(no_mangle)]
pub extern "C" fn awTxCommit(client: BrokerTxClient) -> BrokerError {
    guard(|| with_transactional(client, commit))
}

/// Discards the work, and puts every unacknowledged event back in the queue.
#[unsafe(no_mangle)]
pub extern "C" fn awTxAbort(client: BrokerTxClient) -> BrokerError {
    guard(|| with_transactional(client, abort))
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
    guard(|| unsafe { commit_all(&all_open(client, list(n, clients)?)?) })
}

/// Aborts each.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awAbortTransactions(
    client: BrokerTxClient,
    n: c_int,
    clients: *const BrokerTxClient,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe { abort_all(&all_open(client, list(n, clients)?)?) })
}

/// The id of the open transaction.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetTxId(client: BrokerTxClient, id: *mut BrokerLong) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        let open = transaction_id(client)?;
        out(id)?.set(open);
        Ok(())
    })
}

/// Gives an AW_TX_STATE value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetTxState(client: BrokerTxClient, state: *mut c_int) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        let now = with_transactional(client, |link| {
            let is_sound = link.is_connected() && !link.client.is_abort_only();
            Ok(match link.transaction {
                None => AW_TX_STATE_NONE,
                Some(_) if is_sound => AW_TX_STATE_ACTIVE,
                Some(_) => AW_TX_STATE_ABORT_ONLY,
            })
        })?;
        out(state)?.set(now);
        Ok(())
    })
}
