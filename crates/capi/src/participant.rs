//! `atmiq_xa_switch`: atmiq as a resource manager under another coordinator.

use std::ffi::{c_char, c_int, c_long};

use atmiq_client::{
    Client,
    xatmi::{Context, ResourceManagers},
};
use atmiq_proto::{
    model::{Error, ErrorKind, Result},
    wire::BranchCall,
    xa::{Xid, abi::*},
};

use super::{boundary::shield, context, native::remember, pointer, thread::Slot};

thread_local! {
    static OPENED: Slot<ResourceManagers> = const { Slot::new() };
}

fn with_opened<T>(action: impl FnOnce(&mut ResourceManagers) -> Result<T>) -> Result<T> {
    OPENED.with(|slot| slot.with(|opened| action(opened.get_or_insert_default())))
}

pub(super) fn on_thread_exit() -> Result<()> {
    (OPENED.with(|slot| slot.with(|opened| Ok(opened.take())))).map(drop)
}

/// Whether this thread is working in another coordinator's branch.
pub(super) fn is_associated() -> bool {
    with_opened(|opened| Ok(opened.is_associated())) == Ok(true)
}

/// Makes a call with the client that this thread's work belongs to.
pub(super) fn route<T>(
    context: &mut Context,
    call: impl FnMut(&mut Client) -> Result<T>,
) -> Result<T> {
    with_opened(|opened| opened.route(context, call))
}

/// Runs the body of an entry point.
fn entry(flags: c_long, body: impl FnOnce(&mut ResourceManagers) -> c_int) -> c_int {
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
    entry(flags, |opened| {
        // SAFETY: by the contract in `pointer`.
        let xid = unsafe { xid.as_ref() }.and_then(Xid::from_c);
        opened.branch_call(rmid, xid.zip(call))
    })
}

unsafe extern "C" fn open(info: *mut c_char, rmid: c_int, flags: c_long) -> c_int {
    entry(flags, |opened| {
        // SAFETY: by the contract in `pointer`.
        let (code, cause) = match unsafe { pointer::optional_text(info, "the open string") } {
            Ok(text) => opened.open(&context::HOST, text.unwrap_or_default(), rmid, flags),
            Err(cause) => (XAER_INVAL, Some(cause)),
        };
        cause.iter().for_each(remember);
        code
    })
}

unsafe extern "C" fn close(_: *mut c_char, rmid: c_int, flags: c_long) -> c_int {
    entry(flags, |opened| opened.close(rmid, flags))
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
        return entry(flags, |opened| match opened.is_open(rmid) {
            true => XAER_OUTSIDE,
            false => XAER_PROTO,
        });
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
    entry(flags, |opened| {
        let count = usize::try_from(count.min(c_int::MAX.into())).ok();
        let found = match opened.recover(rmid, count.filter(|&n| n == 0 || !xids.is_null()), flags)
        {
            Ok(found) => found,
            Err(code) => return code,
        };
        for (index, xid) in found.iter().enumerate() {
            // SAFETY: the caller's array has `count` places, and no more were asked for.
            unsafe { xids.add(index).write(xid.to_c()) };
        }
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
