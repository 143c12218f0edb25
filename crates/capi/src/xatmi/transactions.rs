use std::mem::replace;

use atmiq_client::Suspension;

use super::prelude::*;
use crate::{context::is_in_transaction, participant};

const SUSPEND_FLAGS: c_long = TPTXTMSUSPEND | TPTXNOOPTIM;

/// For a transaction that could not begin.
pub(super) fn begin_error(error: Error) -> TpError {
    match error.kind() {
        ErrorKind::Resource => TpError::new(TPETRAN, error.to_string()),
        _ => error.into(),
    }
}

pub(super) fn begin_call(seconds: c_ulong, flags: c_long, dialect: Dialect) -> c_int {
    status(|| {
        pointer::check_flags(flags, TPNOFLAGS)?;
        with_context(|context| {
            context.claim(dialect.rules());
            (context.begin(seconds, dialect.rules().tpbegin_needs_tpopen)).map_err(begin_error)
        })
    })
}

/// `tpcommit` or `tpabort`. `no_begin` is the error for one that worked, if the next did not begin.
fn end_call(
    dialect: Dialect,
    (no_begin, outcome): (c_int, &str),
    end: impl FnOnce(&mut Context) -> Result<()>,
) -> TpResult<()> {
    with_context(|context| {
        let ended = end(context);
        let obstacle = (dialect.rules().chains_tp_calls).then(|| context.chain(&ended));
        ended?;
        obstacle.flatten().map_or(Ok(()), |cause| {
            let text =
                format!("it was {outcome}, but the chained transaction did not begin: {cause}");
            Err(TpError::new(no_begin, text))
        })
    })
}

pub(super) fn commit_call(flags: c_long, dialect: Dialect) -> c_int {
    status(|| {
        pointer::check_flags(flags, TPTXCOMMITDLOG)?;
        // Any other error would tell the caller to do the work again.
        end_call(dialect, (TPEHAZARD, "committed"), |context| {
            context.commit(flags == TPTXCOMMITDLOG)
        })
    })
}

pub(super) fn abort_call(flags: c_long, dialect: Dialect) -> c_int {
    status(|| {
        pointer::check_flags(flags, TPNOFLAGS)?;
        end_call(dialect, (TPETRAN, "rolled back"), Context::rollback)
    })
}

exports! {
    /// Allows transactions in this context, and opens the resources that they include.
    /// Repeating it is harmless. TPERMERR: a resource could not be opened.
    fn tpopen() -> c_int = status(|| Ok(with_context(Context::open)?));

    /// Undoes tpopen. Fails with TPEPROTO inside a transaction.
    fn tpclose() -> c_int = status(|| Ok(with_context(Context::close)?));

    /// Starts a transaction that is rolled back after `timeout` seconds, or never if that is 0.
    /// Needs tpopen.
    fn tpbegin(timeout: c_ulong, flags: c_long) -> c_int =
        begin_call(timeout, flags, Dialect::Endurox);

    /// Commits. TPEABORT: it was rolled back. TPETIME: the outcome is unknown. TPEHAZARD,
    /// TPEHEURISTIC: a resource has not followed the decision, or went against it.
    /// Only TPEINVAL and TPEPROTO leave the caller inside the transaction.
    fn tpcommit(flags: c_long) -> c_int = commit_call(flags, Dialect::Endurox);

    /// Rolls back. Dequeued messages regain their places.
    fn tpabort(flags: c_long) -> c_int = abort_call(flags, Dialect::Endurox);

    /// Sets when tpcommit returns: once every resource has committed (TP_CMT_COMPLETE), or once
    /// the decision is on disk (TP_CMT_LOGGED). Gives the previous setting.
    fn tpscmt(flags: c_long) -> c_int = export(-1, || {
        let is_logged = match flags {
            TP_CMT_LOGGED | TP_CMT_COMPLETE => flags == TP_CMT_LOGGED,
            _ => return Err(invalid("flags must be TP_CMT_LOGGED or TP_CMT_COMPLETE").into()),
        };
        with_context(|context| match replace(&mut context.returns_when_logged, is_logged) {
            true => Ok(TP_CMT_LOGGED as c_int),
            false => Ok(TP_CMT_COMPLETE as c_int),
        })
    });

    /// Gives 1 inside a transaction or another coordinator's branch, else 0.
    fn tpgetlev() -> c_int = export(-1, || {
        Ok((is_in_transaction()? || participant::is_associated()).into())
    });

    /// Leaves the transaction open and describes it in `*tranid`. Its timeout keeps running.
    /// TPTXNOOPTIM prepares its branches in other resources, so that another process can resume.
    fn tpsuspend(tranid: *mut TPTRANID, flags: c_long) -> c_int = status(|| {
        pointer::check_flags(flags, SUSPEND_FLAGS)?;
        let tranid = pointer::required(tranid, "tranid")?;
        with_context(|context| {
            let client = context.timed_client()?;
            let is_abort_only = client.is_abort_only();
            let id = client.coordinator().suspend(match flags {
                TPNOFLAGS => Suspension::End,
                TPTXTMSUSPEND => Suspension::Suspend,
                _ => Suspension::Prepare,
            })?;
            // SAFETY: all zeroes is a valid TPTRANID. This clears its padding too, as callers
            // write the whole struct to pipes and files.
            std::ptr::from_mut(tranid).write_bytes(0, 1);
            tranid.tmtxflags = is_abort_only.into();
            tranid.is_tx_initiator = 1;
            pointer::fill_text(&mut tranid.tmxid, &id.to_string());
            Ok(())
        })
    });

    /// Enters a suspended transaction, in any process. TPESYSTEM if it has been rolled back.
    fn tpresume(tranid: *mut TPTRANID, flags: c_long) -> c_int = status(|| {
        pointer::check_flags(flags, SUSPEND_FLAGS)?;
        let tranid = pointer::required(tranid, "tranid")?;
        let id = pointer::field_text(&tranid.tmxid, "tranid").and_then(str::parse);
        let id = id.map_err(|_| invalid("tranid was not filled in by tpsuspend"))?;
        with_context(|context| {
            context.require_no_foreign_branch()?;
            context.claim(dialect_of_program().rules());
            let client = context.timed_client()?;
            client.resume(id).map_err(|error| match error.kind() {
                ErrorKind::TransactionEnded => TpError::new(TPESYSTEM, error.to_string()),
                _ => error.into(),
            })
        })
    });
}
