//! Transactions of transactional clients.

use std::sync::Arc;

use atmiq_client::broker::Handle;

use super::*;

fn handles(clients: &[BrokerTxClient]) -> Verdict<Vec<Arc<Handle>>> {
    clients.iter().map(|&one| handle(one)).collect()
}

calls!(
    /// Later sends, gets and acknowledgements are one unit. external_id is ignored; id may be NULL.
    fn awTxBeginTransaction(
        client: BrokerTxClient,
        external_id: *const c_char,
        id: *mut BrokerLong,
    ) {
        let _ = external_id;
        _ = put(id, handle(client)?.begin()?);
        Ok(())
    }

    /// AW_ERROR_BAD_STATE means that nothing was done; AW_ERROR_CONNECTION_CLOSED, that the outcome
    /// is unknown.
    fn awTxCommit(client: BrokerTxClient) {
        handle(client)?.commit()
    }

    /// Discards the work, and puts every unacknowledged event back in the queue.
    fn awTxAbort(client: BrokerTxClient) {
        handle(client)?.abort()
    }

    /// Commits all as one unit, or none. The clients must be on one daemon. Errors are as for
    /// awTxCommit.
    fn awCommitTransactions(client: BrokerTxClient, n: c_int, clients: *const BrokerTxClient) {
        handle(client)?.commit_all(&handles(list(n, clients)?)?)
    }

    /// Aborts each.
    fn awAbortTransactions(client: BrokerTxClient, n: c_int, clients: *const BrokerTxClient) {
        handle(client)?.abort_all(&handles(list(n, clients)?)?)
    }

    /// The id of the open transaction.
    fn awGetTxId(client: BrokerTxClient, id: *mut BrokerLong) {
        put(id, handle(client)?.transaction_id()?)
    }

    /// Gives an AW_TX_STATE value.
    fn awGetTxState(client: BrokerTxClient, state: *mut c_int) {
        put(state, handle(client)?.transaction_state()? as c_int)
    }
);
