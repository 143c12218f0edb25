use std::{
    ffi::{CStr, c_char, c_int, c_long, c_ulong},
    time::Duration,
};

use atmiq_client::{Client, Suspension};
use atmiq_proto::model::{Dialect, ErrorKind};

use super::{
    constants::*,
    dialect_of_program,
    errors::{TpError, TpResult, export, status},
    timeouts,
    types::TPTRANID,
};
use crate::{
    context::{Context, is_in_transaction, with_context},
    participant,
    pointer::{self, invalid},
};

const SUSPEND_FLAGS: c_long = TPTXTMSUSPEND | TPTXNOOPTIM;

fn with_client(action: impl FnOnce(&mut Client) -> TpResult<()>) -> TpResult<()> {
    with_context(|context| action(timeouts::client(context)?))
}

/// Without it, the program's work in that resource would be outside every transaction.
fn check_built_resource(client: &mut Client) -> TpResult<()> {
    unsafe extern "C" {
        safe fn atmiq_private_built_resource() -> *const c_char;
    }
    let name = atmiq_private_built_resource();
    if name.is_null()
        || client.coordinator().has_resources()
        || std::env::var_os("ATMIQ_RESOURCES").is_some()
    {
        return Ok(());
    }
    // SAFETY: a string that `buildserver` or `buildclient` wrote.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    Err(TpError::new(
        TPERMERR,
        format!(
            "this program was built with -r {name}, and the daemon gives it no [resource]; \
             configure one, or set ATMIQ_RESOURCES=none"
        ),
    ))
}

pub(super) fn open(context: &mut Context) -> TpResult<()> {
    if !context.is_open {
        timeouts::client(context)?.coordinator().open_resources()?;
        check_built_resource(&mut context.client)?;
        context.is_open = true;
    }
    Ok(())
}

pub(super) fn close(context: &mut Context) -> TpResult<()> {
    let closed = context.client.coordinator().close_resources();
    context.is_open &= context.client.in_transaction();
    Ok(closed?)
}

pub(super) fn begin(context: &mut Context, seconds: u64) -> TpResult<()> {
    if !context.is_open {
        return Err(TpError::new(TPEPROTO, "call tpopen before tpbegin"));
    }
    begin_unopened(context, seconds)
}

/// For the ways into a transaction that have one symbol in both dialects.
pub(super) fn claim_if_shared(context: &mut Context) {
    if dialect_of_program().rules().threads_share_context {
        context.claim_as_single();
    }
}

fn begin_unopened(context: &mut Context, seconds: u64) -> TpResult<()> {
    participant::require_unassociated()?;
    let begun =
        timeouts::client(context)?.begin((seconds > 0).then(|| Duration::from_secs(seconds)));
    begun.map_err(|error| match error.kind() {
        ErrorKind::Resource => TpError::new(TPETRAN, error.to_string()),
        _ => error.into(),
    })
}

pub(super) fn commit(context: &mut Context, returns_when_logged: bool) -> TpResult<()> {
    let waits = !(returns_when_logged || context.returns_when_logged);
    Ok(timeouts::client(context)?.coordinator().commit(waits)?)
}

pub(super) fn rollback(context: &mut Context) -> TpResult<()> {
    Ok(timeouts::client(context)?.rollback()?)
}

/// Runs `end`, and gives its result. If that ended a transaction and they are chained, it begins
/// the next, and gives too why it could not.
pub(super) fn end_and_chain(
    context: &mut Context,
    end: impl FnOnce(&mut Context) -> TpResult<()>,
) -> (TpResult<()>, Option<TpError>) {
    let ended = end(context);
    let has_ended = !matches!(&ended, Err(error) if error.code == TPEPROTO);
    let chains = context.chains_transactions && has_ended;
    let next = chains.then(|| match context.client.coordinator().has_outside_work() {
        true => Err(TpError::new(
            TPEPROTO,
            "a resource is working outside any transaction",
        )),
        false => begin(context, context.transaction_timeout),
    });
    (ended, next.and_then(Result::err))
}

/// `tpcommit` or `tpabort`. `no_begin` is the error for one that worked, if the next did not begin.
fn end_call(
    dialect: Dialect,
    (no_begin, outcome): (c_int, &str),
    end: impl FnOnce(&mut Context) -> TpResult<()>,
) -> TpResult<()> {
    with_context(|context| match dialect.rules().chains_tp_calls {
        false => end(context),
        true => match end_and_chain(context, end) {
            (Ok(()), Some(cause)) => Err(TpError::new(
                no_begin,
                format!(
                    "it was {outcome}, but the chained transaction did not begin: {}",
                    cause.message
                ),
            )),
            (ended, _) => ended,
        },
    })
}

pub(super) fn begin_call(seconds: c_ulong, flags: c_long, dialect: Dialect) -> c_int {
    let rules = dialect.rules();
    status(|| {
        pointer::check_flags(flags, TPNOFLAGS)?;
        with_context(|context| {
            if rules.threads_share_context {
                context.claim_as_single();
            }
            match rules.tpbegin_needs_tpopen {
                true => begin(context, seconds),
                false => begin_unopened(context, seconds),
            }
        })
    })
}

pub(super) fn commit_call(flags: c_long, dialect: Dialect) -> c_int {
    status(|| {
        pointer::check_flags(flags, TPTXCOMMITDLOG)?;
        // Any other error would tell the caller to do the work again.
        end_call(dialect, (TPEHAZARD, "committed"), |context| {
            commit(context, flags == TPTXCOMMITDLOG)
        })
    })
}

pub(super) fn abort_call(flags: c_long, dialect: Dialect) -> c_int {
    status(|| {
        pointer::check_flags(flags, TPNOFLAGS)?;
        end_call(dialect, (TPETRAN, "rolled back"), rollback)
    })
}

/// Allows transactions in this context, and opens the resources that they include.
/// Repeating it is harmless. TPERMERR: a resource could not be opened.
#[unsafe(no_mangle)]
pub extern "C" fn tpopen() -> c_int {
    status(|| with_context(open))
}

/// Undoes tpopen. Fails with TPEPROTO inside a transaction.
#[unsafe(no_mangle)]
pub extern "C" fn tpclose() -> c_int {
    status(|| with_context(close))
}

/// Starts a transaction that is rolled back after `timeout` seconds, or never if that is 0.
/// Needs tpopen.
#[unsafe(no_mangle)]
pub extern "C" fn tpbegin(timeout: c_ulong, flags: c_long) -> c_int {
    begin_call(timeout, flags, Dialect::Endurox)
}

/// Commits. TPEABORT: it was rolled back. TPETIME: the outcome is unknown. TPEHAZARD,
/// TPEHEURISTIC: a resource has not followed the decision, or went against it.
/// Only TPEINVAL and TPEPROTO leave the caller inside the transaction.
#[unsafe(no_mangle)]
pub extern "C" fn tpcommit(flags: c_long) -> c_int {
    commit_call(flags, Dialect::Endurox)
}

/// Rolls back. Dequeued messages regain their places.
#[unsafe(no_mangle)]
pub extern "C" fn tpabort(flags: c_long) -> c_int {
    abort_call(flags, Dialect::Endurox)
}

/// Sets when tpcommit returns: once every resource has committed (TP_CMT_COMPLETE), or once
/// the decision is on disk (TP_CMT_LOGGED). Gives the previous setting.
#[unsafe(no_mangle)]
pub extern "C" fn tpscmt(flags: c_long) -> c_int {
    export(-1, || {
        if ![TP_CMT_LOGGED, TP_CMT_COMPLETE].contains(&flags) {
            return Err(invalid("flags must be TP_CMT_LOGGED or TP_CMT_COMPLETE").into());
        }
        with_context(|context| {
            let was_logged =
                std::mem::replace(&mut context.returns_when_logged, flags == TP_CMT_LOGGED);
            Ok(if was_logged {
                TP_CMT_LOGGED
            } else {
                TP_CMT_COMPLETE
            } as c_int)
        })
    })
}

/// Gives 1 inside a transaction or another coordinator's branch, else 0.
#[unsafe(no_mangle)]
pub extern "C" fn tpgetlev() -> c_int {
    export(-1, || {
        Ok((is_in_transaction()? || participant::is_associated()).into())
    })
}

/// Leaves the transaction open and describes it in `*tranid`. Its timeout keeps running.
/// TPTXNOOPTIM prepares its branches in other resources, so that another process can resume.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpsuspend(tranid: *mut TPTRANID, flags: c_long) -> c_int {
    status(|| {
        pointer::check_flags(flags, SUSPEND_FLAGS)?;
        // SAFETY: by the contract in `pointer`.
        let tranid = unsafe { pointer::required(tranid, "tranid") }?;
        with_client(|client| {
            let is_abort_only = client.is_abort_only();
            let id = client.coordinator().suspend(match flags {
                TPNOFLAGS => Suspension::End,
                TPTXTMSUSPEND => Suspension::Suspend,
                _ => Suspension::Prepare,
            })?;
            // SAFETY: all zeroes is a valid TPTRANID. This clears its padding too, as callers
            // write the whole struct to pipes and files.
            unsafe { std::ptr::from_mut(tranid).write_bytes(0, 1) };
            tranid.tmtxflags = is_abort_only.into();
            tranid.is_tx_initiator = 1;
            pointer::fill_text(&mut tranid.tmxid, &id.to_string());
            Ok(())
        })
    })
}

/// Enters a suspended transaction, in any process. TPESYSTEM if it has been rolled back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpresume(tranid: *mut TPTRANID, flags: c_long) -> c_int {
    status(|| {
        pointer::check_flags(flags, SUSPEND_FLAGS)?;
        // SAFETY: by the contract in `pointer`.
        let tranid = unsafe { pointer::required(tranid, "tranid") }?;
        let id = pointer::field_text(&tranid.tmxid, "tranid").and_then(str::parse);
        let id = id.map_err(|_| invalid("tranid was not filled in by tpsuspend"))?;
        with_context(|context| {
            participant::require_unassociated()?;
            claim_if_shared(context);
            let client = timeouts::client(context)?;
            client.resume(id).map_err(|error| match error.kind() {
                ErrorKind::TransactionEnded => TpError::new(TPESYSTEM, error.to_string()),
                _ => error.into(),
            })
        })
    })
}
