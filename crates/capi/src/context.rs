//! Which context each thread is using, and those that none is.

use std::{
    collections::BTreeMap,
    ffi::{CStr, c_char},
    sync::atomic::AtomicBool,
};

use atmiq_client::{
    transport::fork::ForkSafe,
    xatmi::{Context, Host},
};
use atmiq_proto::model::Error;

use super::{participant, thread::Slot};

pub(super) static HOST: Host = Host {
    stopping: AtomicBool::new(false),
    is_in_foreign_branch: participant::is_associated,
    built_resource,
};

fn built_resource() -> Option<String> {
    unsafe extern "C" {
        safe fn atmiq_private_built_resource() -> *const c_char;
    }
    let name = atmiq_private_built_resource();
    // SAFETY: a string that `buildserver` or `buildclient` wrote.
    (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy().into())
}

pub(super) fn new_context() -> Box<Context> {
    Box::new(Context::new(&HOST))
}

/// Contexts that no thread is using.
static PARKED: ForkSafe<BTreeMap<usize, Box<Context>>> = ForkSafe::new(BTreeMap::new());

pub(super) fn park(mut context: Box<Context>) -> usize {
    let handle = context.handle();
    context.client.coordinator().leave_thread();
    PARKED.with(|parked| parked.insert(handle, context));
    handle
}

pub(super) fn unpark(handle: usize) -> Option<Box<Context>> {
    PARKED.with(|parked| parked.remove(&handle))
}

thread_local! {
    static CURRENT: Slot<Context> = const { Slot::new() };
}

/// Gives `action` the thread's place for a context, which it may fill, empty or replace.
pub(super) fn with_slot<T, E: From<Error>>(
    action: impl FnOnce(&mut Option<Box<Context>>) -> Result<T, E>,
) -> Result<T, E> {
    CURRENT.with(|slot| slot.with(action))
}

/// Gives `action` the thread's context, making one at the first call.
pub(super) fn with_context<T, E: From<Error>>(
    action: impl FnOnce(&mut Context) -> Result<T, E>,
) -> Result<T, E> {
    with_slot(|slot| {
        let context = slot.get_or_insert_with(new_context);
        let result = action(context);
        context.note_transaction();
        result
    })
}

pub(super) fn is_in_transaction() -> Result<bool, Error> {
    with_slot(|slot| Ok(slot.as_ref().is_some_and(|it| it.client.in_transaction())))
}

pub(super) fn on_thread_exit() -> Result<(), Error> {
    with_slot(|slot| {
        match slot.take() {
            Some(mut context) if context.ends_with_thread => context.terminate(),
            kept => drop(kept.map(park)),
        }
        Ok(())
    })
}
