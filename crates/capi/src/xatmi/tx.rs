//! X/Open TX. It shares its transaction with `tpbegin` and its family, and sets `tperrno` too.

#![allow(dead_code, reason = "C programs use the constants")]

use atmiq_proto::xa::{Xid, abi::XID};

use super::{prelude::*, transactions::begin_error};

/// Results.
pub const TX_NOT_SUPPORTED: c_int = 1;
pub const TX_OK: c_int = 0;
pub const TX_OUTSIDE: c_int = -1;
pub const TX_ROLLBACK: c_int = -2;
pub const TX_MIXED: c_int = -3;
pub const TX_HAZARD: c_int = -4;
pub const TX_PROTOCOL_ERROR: c_int = -5;
pub const TX_ERROR: c_int = -6;
pub const TX_FAIL: c_int = -7;
pub const TX_EINVAL: c_int = -8;
pub const TX_COMMITTED: c_int = -9;

/// Added to a result when a chained transaction could not begin.
pub const TX_NO_BEGIN: c_int = -100;
pub const TX_ROLLBACK_NO_BEGIN: c_int = -102;
pub const TX_MIXED_NO_BEGIN: c_int = -103;
pub const TX_HAZARD_NO_BEGIN: c_int = -104;
pub const TX_COMMITTED_NO_BEGIN: c_int = -109;

pub type COMMIT_RETURN = c_long;
/// Values of COMMIT_RETURN.
pub const TX_COMMIT_COMPLETED: c_long = 0;
pub const TX_COMMIT_DECISION_LOGGED: c_long = 1;

pub type TRANSACTION_CONTROL = c_long;
/// Values of TRANSACTION_CONTROL.
pub const TX_UNCHAINED: c_long = 0;
pub const TX_CHAINED: c_long = 1;

pub type TRANSACTION_TIMEOUT = c_long;

pub type TRANSACTION_STATE = c_long;
/// Values of TRANSACTION_STATE.
pub const TX_ACTIVE: c_long = 0;
pub const TX_TIMEOUT_ROLLBACK_ONLY: c_long = 1;
pub const TX_ROLLBACK_ONLY: c_long = 2;

#[repr(C)]
pub struct tx_info_t {
    pub xid: XID,
    pub when_return: COMMIT_RETURN,
    pub transaction_control: TRANSACTION_CONTROL,
    pub transaction_timeout: TRANSACTION_TIMEOUT,
    pub transaction_state: TRANSACTION_STATE,
}
pub type TXINFO = tx_info_t;

/// Runs `body`, and gives its value or the TX code for its error.
fn tx_call(body: impl FnOnce(&mut Context) -> TpResult<c_int>) -> c_int {
    let mut failure = TX_FAIL;
    let result = export(None, || {
        with_context(body).map(Some).inspect_err(|error| {
            failure = match error.code {
                TPEABORT => TX_ROLLBACK,
                TPEHEURISTIC => TX_MIXED,
                TPEHAZARD => TX_HAZARD,
                TPEPROTO => TX_PROTOCOL_ERROR,
                TPEINVAL => TX_EINVAL,
                _ => TX_ERROR,
            };
        })
    });
    result.unwrap_or(failure)
}

fn when_open(body: impl FnOnce(&mut Context) -> TpResult<c_int>) -> c_int {
    tx_call(|context| match context.is_open {
        true => body(context),
        false => Err(TpError::new(TPEPROTO, "call tx_open first")),
    })
}

/// Ends the transaction with `end`, and begins the next if they are chained.
fn finish(end: impl FnOnce(&mut Context) -> Result<()>) -> c_int {
    let mut no_begin = 0;
    let code = when_open(|context| {
        let ended = end(context);
        let obstacle = context.chain(&ended).map(begin_error);
        no_begin = obstacle.as_ref().map_or(0, |_| TX_NO_BEGIN);
        ended
            .map_err(TpError::from)
            .map_err(|error| match error.code {
                TPETIME => TpError::new(TPEHAZARD, error.message),
                _ => error,
            })?;
        // For `tperrno`.
        Ok(obstacle.map_or(TX_OK, |cause| export(TX_OK, || Err(cause))))
    });
    code + no_begin
}

fn choice(value: c_long) -> TpResult<bool> {
    match value {
        0 | 1 => Ok(value == 1),
        _ => Err(invalid(format!("{value} is not one of the two settings")).into()),
    }
}

exports! {
    /// As tpopen.
    fn tx_open() -> c_int = tx_call(|context| Ok(context.open().map(|()| TX_OK)?));

    /// As tpclose.
    fn tx_close() -> c_int = tx_call(|context| Ok(context.close().map(|()| TX_OK)?));

    /// As tpbegin, with the timeout from tx_set_transaction_timeout.
    fn tx_begin() -> c_int = when_open(|context| {
        if context.client.coordinator().has_outside_work() {
            return Ok(TX_OUTSIDE);
        }
        context.claim(dialect_of_program().rules());
        (context.begin(context.transaction_timeout, true)).map_err(begin_error)?;
        Ok(TX_OK)
    });

    /// As tpcommit. An unknown outcome is TX_HAZARD.
    fn tx_commit() -> c_int = finish(|context| context.commit(false));

    /// As tpabort. TX_COMMITTED: every resource had committed on its own. TX_MIXED: some had.
    fn tx_rollback() -> c_int = {
        let mut was_committed = false;
        let code = finish(|context| {
            let ended = context.rollback();
            was_committed = context.client.coordinator().last_rollback_committed();
            ended
        });
        match code {
            TX_MIXED if was_committed => TX_COMMITTED,
            TX_MIXED_NO_BEGIN if was_committed => TX_COMMITTED_NO_BEGIN,
            code => code,
        }
    };

    /// As tpscmt.
    fn tx_set_commit_return(when_return: COMMIT_RETURN) -> c_int = when_open(|context| {
        context.returns_when_logged = choice(when_return)?;
        Ok(TX_OK)
    });

    /// With TX_CHAINED, tx_commit and tx_rollback begin the next transaction.
    fn tx_set_transaction_control(control: TRANSACTION_CONTROL) -> c_int = when_open(|context| {
        context.chains_transactions = choice(control)?;
        Ok(TX_OK)
    });

    /// Sets the timeout of later transactions, in seconds. 0 means none.
    fn tx_set_transaction_timeout(timeout: TRANSACTION_TIMEOUT) -> c_int = when_open(|context| {
        let seconds = timeout.try_into();
        context.transaction_timeout = seconds.map_err(|_| invalid("the timeout is negative"))?;
        Ok(TX_OK)
    });

    /// Gives 1 inside a transaction, else 0. Fills in `*info` unless that is NULL.
    fn tx_info(info: *mut TXINFO) -> c_int = when_open(|context| {
        let client = &mut context.client;
        let id = client.transaction_id();
        let report = TXINFO {
            xid: id.map_or(Xid::NULL, |id| Xid::ours(id, 0).to_c()),
            when_return: context.returns_when_logged.into(),
            transaction_control: context.chains_transactions.into(),
            transaction_timeout: context.transaction_timeout as c_long,
            transaction_state: match (client.coordinator().has_timed_out(), client.is_abort_only())
            {
                (true, _) => TX_TIMEOUT_ROLLBACK_ONLY,
                (_, true) => TX_ROLLBACK_ONLY,
                _ => TX_ACTIVE,
            },
        };
        if !info.is_null() {
            // SAFETY: not null, and writable by the contract in `pointer`.
            info.write(report);
        }
        Ok(id.is_some().into())
    });
}
