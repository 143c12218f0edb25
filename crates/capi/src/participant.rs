//! `atmiq_xa_switch`: atmiq as a resource manager under another coordinator.

use std::{
    ffi::{c_char, c_int, c_long},
    time::{Duration, Instant},
};

use atmiq_client::{Client, transport::fork::ForkSafe};
use atmiq_proto::{
    model::{Error, ErrorKind, Result},
    wire::BranchCall,
    xa::{Xid, abi::*},
};

use super::{boundary::shield, context, pointer, thread::Slot};

/// One rmid that this thread has opened.
struct Opened {
    rmid: c_int,
    /// `None` for the daemon at `ATMIQ_ADDR`.
    address: Option<String>,
    client: Client,
    /// While a recovery scan is open, the last XID that it gave.
    scan: Option<Option<Xid>>,
}

// XA ties these to the thread, not to an XATMI context.
thread_local! {
    static OPENED: Slot<Vec<Opened>> = const { Slot::new() };
}

fn with_opened<T>(action: impl FnOnce(&mut Vec<Opened>) -> Result<T>) -> Result<T> {
    OPENED.with(|slot| slot.with(|opened| action(opened.get_or_insert_default())))
}

pub(super) fn on_thread_exit() -> Result<()> {
    OPENED
        .with(|slot| slot.with(|opened| Ok(opened.take())))
        .map(drop)
}

/// Whether this thread is working in another coordinator's branch.
pub(super) fn is_associated() -> bool {
    with_opened(|opened| Ok(opened.iter().any(|rm| rm.client.in_transaction()))) == Ok(true)
}

pub(super) fn require_unassociated() -> Result<()> {
    match is_associated() {
        true => {
            Err(ErrorKind::WrongState.because("this thread is in another coordinator's branch"))
        }
        false => Ok(()),
    }
}

/// Makes a queue call with the client that it belongs to. If several could take it, as when a
/// transaction includes two daemons, it goes to the first that has the space.
pub(super) fn route<T>(
    own: &mut Client,
    own_is_open: bool,
    mut call: impl FnMut(&mut Client) -> Result<T>,
) -> Result<T> {
    with_opened(|opened| {
        // Inside a transaction, no call may fall to a client that would commit it alone.
        let in_transaction =
            own.in_transaction() || opened.iter().any(|rm| rm.client.in_transaction());
        let uses_own = own_is_open || opened.is_empty() || own.in_transaction();
        let others = opened.iter_mut().map(|rm| &mut rm.client);
        let mut clients = (uses_own.then_some(own).into_iter().chain(others))
            .filter(|client| client.in_transaction() == in_transaction);
        let is_elsewhere =
            |result: &Result<T>| matches!(result, Err(e) if e.kind() == ErrorKind::UnknownSpace);
        let first = call(
            clients
                .next()
                .expect("one of them is as `in_transaction` says"),
        );
        if !is_elsewhere(&first) {
            return first;
        }
        clients
            .map(call)
            .find(|result| !is_elsewhere(result))
            .unwrap_or(first)
    })
}

/// Runs an entry point that needs its rmid open.
fn entry(rmid: c_int, flags: c_long, body: impl FnOnce(&mut Opened) -> c_int) -> c_int {
    guarded(flags, |opened| {
        opened
            .iter_mut()
            .find(|rm| rm.rmid == rmid)
            .map_or(XAER_PROTO, body)
    })
}

fn guarded(flags: c_long, body: impl FnOnce(&mut Vec<Opened>) -> c_int) -> c_int {
    if flags & TMASYNC != 0 {
        return XAER_ASYNC;
    }
    shield(|| with_opened(|opened| Ok(body(opened)))).unwrap_or_else(|error: Error| {
        match error.kind() {
            ErrorKind::WrongState => XAER_PROTO,
            _ => XAER_RMFAIL,
        }
    })
}

/// `call` is `None` if the flags are not valid.
unsafe fn branch_entry(
    xid: *mut XID,
    rmid: c_int,
    flags: c_long,
    call: Option<BranchCall>,
) -> c_int {
    entry(rmid, flags, |rm| {
        // SAFETY: by the contract in `pointer`.
        match (unsafe { xid.as_ref() }.and_then(Xid::from_c), call) {
            (Some(xid), Some(call)) => rm.client.coordinator().branch_call(&xid, call).0,
            _ => XAER_INVAL,
        }
    })
}

fn parse_open_string(text: &str) -> Result<Option<String>> {
    match text.trim().split_once('=') {
        None if text.trim().is_empty() => Ok(None),
        Some((key, address)) if key.trim() == "addr" && !address.trim().is_empty() => {
            Ok(Some(address.trim().trim_matches('"').to_owned()))
        }
        _ => Err(pointer::invalid(
            "the open string must be empty or addr=ADDRESS",
        )),
    }
}

/// A coordinator logs only the code, and may try again and again.
fn report_failed_open(place: &str, cause: &Error) {
    const QUIET: Duration = Duration::from_secs(60);
    static LAST: ForkSafe<Option<(String, Instant)>> = ForkSafe::new(None);
    let text = format!("atmiq: xa_open failed {place}: {cause}");
    let is_new = LAST.with(|last| {
        last.take_if(|(last, when)| *last != text || when.elapsed() > QUIET);
        last.is_none() && last.replace((text.clone(), Instant::now())).is_none()
    });
    if is_new {
        super::xatmi::report(&text);
    }
}

unsafe extern "C" fn open(info: *mut c_char, rmid: c_int, flags: c_long) -> c_int {
    guarded(flags, |opened| {
        let text = match info.is_null() {
            true => Ok(""),
            // SAFETY: by the contract in `pointer`.
            false => unsafe { pointer::text(info, "the open string") },
        };
        let address = text.and_then(|text| {
            let place = || format!("with the open string {text:?}");
            parse_open_string(text).inspect_err(|cause| report_failed_open(&place(), cause))
        });
        let address = address.inspect_err(super::native::remember);
        let (Ok(address), TMNOFLAGS) = (address, flags) else {
            return XAER_INVAL;
        };
        let mut fresh = None;
        let client = match opened.iter_mut().find(|rm| rm.rmid == rmid) {
            Some(rm) if rm.address != address => return XAER_INVAL,
            Some(rm) => &mut rm.client,
            None => fresh.insert(context::new_client(address.as_deref())),
        };
        if let Err(cause) = client.session().attach() {
            let tried = address.or_else(|| std::env::var("ATMIQ_ADDR").ok());
            let tried = tried.as_deref().unwrap_or("the default address");
            report_failed_open(&format!("at {tried}"), &cause);
            super::native::remember(&cause);
            return XAER_RMERR;
        }
        opened.extend(fresh.map(|client| Opened {
            rmid,
            address,
            client,
            scan: None,
        }));
        XA_OK
    })
}

unsafe extern "C" fn close(_: *mut c_char, rmid: c_int, flags: c_long) -> c_int {
    guarded(flags, |opened| {
        if flags != TMNOFLAGS {
            return XAER_INVAL;
        }
        opened.retain(|rm| rm.rmid != rmid || rm.client.in_transaction());
        match opened.iter().any(|rm| rm.rmid == rmid) {
            true => XAER_PROTO,
            false => XA_OK,
        }
    })
}

unsafe extern "C" fn start(xid: *mut XID, rmid: c_int, flags: c_long) -> c_int {
    let call = match flags & !TMNOWAIT {
        TMNOFLAGS => Some(BranchCall::Start),
        TMJOIN => Some(BranchCall::Join),
        TMRESUME => Some(BranchCall::Resume),
        _ => None,
    };
    // The context is busy, and so says no, when the caller is atmiq's own coordinator.
    if call.is_some() && context::is_in_transaction() == Ok(true) {
        return entry(rmid, flags, |_| XAER_OUTSIDE);
    }
    // SAFETY: by the contract in `pointer`.
    unsafe { branch_entry(xid, rmid, flags, call) }
}

unsafe extern "C" fn end(xid: *mut XID, rmid: c_int, flags: c_long) -> c_int {
    let call = match flags {
        TMSUCCESS => Some(BranchCall::End),
        TMFAIL => Some(BranchCall::Fail),
        _ if flags & !TMMIGRATE == TMSUSPEND => Some(BranchCall::Suspend {
            may_migrate: flags & TMMIGRATE != 0,
        }),
        _ => None,
    };
    // SAFETY: by the contract in `pointer`.
    unsafe { branch_entry(xid, rmid, flags, call) }
}

unsafe extern "C" fn commit(xid: *mut XID, rmid: c_int, flags: c_long) -> c_int {
    let call = match flags & !TMNOWAIT {
        TMNOFLAGS => Some(BranchCall::Commit),
        TMONEPHASE => Some(BranchCall::CommitInOnePhase),
        _ => None,
    };
    // SAFETY: by the contract in `pointer`.
    unsafe { branch_entry(xid, rmid, flags, call) }
}

macro_rules! flagless_entry {
    ($name:ident, $call:ident) => {
        unsafe extern "C" fn $name(xid: *mut XID, rmid: c_int, flags: c_long) -> c_int {
            let call = (flags == TMNOFLAGS).then_some(BranchCall::$call);
            // SAFETY: by the contract in `pointer`.
            unsafe { branch_entry(xid, rmid, flags, call) }
        }
    };
}

flagless_entry!(prepare, Prepare);
flagless_entry!(rollback, Rollback);
flagless_entry!(forget, Forget);

unsafe extern "C" fn recover(xids: *mut XID, count: c_long, rmid: c_int, flags: c_long) -> c_int {
    entry(rmid, flags, |rm| {
        let is_valid = flags & !(TMSTARTRSCAN | TMENDRSCAN) == 0 && (count == 0 || !xids.is_null());
        let cursor = if flags & TMSTARTRSCAN != 0 {
            Some(None)
        } else {
            rm.scan.clone()
        };
        let (true, Ok(count), Some(after)) = (is_valid, usize::try_from(count), cursor) else {
            return XAER_INVAL;
        };
        let Ok(found) = atmiq_client::recover(
            rm.client.session(),
            after.clone(),
            count.min(c_int::MAX as usize),
        ) else {
            return XAER_RMFAIL;
        };
        for (index, xid) in found.iter().enumerate() {
            // SAFETY: the caller's array has `count` places, and no more were asked for.
            unsafe { xids.add(index).write(xid.to_c()) };
        }
        rm.scan = (flags & TMENDRSCAN == 0).then(|| found.last().cloned().or(after));
        found.len() as c_int
    })
}

/// No call is ever asynchronous, so there is none to complete.
unsafe extern "C" fn complete(_: *mut c_int, _: *mut c_int, _: c_int, _: c_long) -> c_int {
    XAER_PROTO
}

const NAME: [c_char; RMNAMESZ] = {
    let (mut name, mut index) = ([0; RMNAMESZ], 0);
    while index < b"atmiq".len() {
        name[index] = b"atmiq"[index] as c_char;
        index += 1;
    }
    name
};

/// Declared by hand in `atmiq.h`, which must not bring in `xa.h`.
#[unsafe(no_mangle)]
static mut atmiq_xa_switch: xa_switch_t = xa_switch_t {
    name: NAME,
    flags: TMNOFLAGS,
    version: 0,
    xa_open_entry: Some(open),
    xa_close_entry: Some(close),
    xa_start_entry: Some(start),
    xa_end_entry: Some(end),
    xa_rollback_entry: Some(rollback),
    xa_prepare_entry: Some(prepare),
    xa_commit_entry: Some(commit),
    xa_recover_entry: Some(recover),
    xa_forget_entry: Some(forget),
    xa_complete_entry: Some(complete),
};
