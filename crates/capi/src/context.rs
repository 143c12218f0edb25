//! The state behind a thread's calls: its client, its transaction and its timeouts.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    time::Duration,
};

use atmiq_client::{Client, Session, Timeout, transport::fork::ForkSafe};
use atmiq_proto::model::{Error, Priority};

use super::{annex::Stamp, single_context::Hold, thread::Slot};

/// Set by a signal, once the servers of this process are to stop.
pub(super) static STOPPING: AtomicBool = AtomicBool::new(false);

pub(super) fn new_client(address: Option<&str>) -> Client {
    Client::over(Session::new(address).heeding(&STOPPING))
}

/// What C holds for a context. Never reused, so a stale one is always recognised.
pub(super) type Handle = usize;

pub(super) struct Context {
    pub client: Client,
    /// Between `tpopen` and `tpclose`.
    pub is_open: bool,
    /// For the next call and for all calls.
    pub next_timeout: Option<Duration>,
    pub timeout: Option<Duration>,
    /// For the calls of `atmiq.h`.
    pub native_timeout: Timeout,
    /// Whether a commit returns once its decision is on disk.
    pub returns_when_logged: bool,
    pub next_priority: Option<Priority>,
    pub last_priority: Priority,
    /// The settings of TX.
    pub chains_transactions: bool,
    pub transaction_timeout: u64,
    /// `None` for the context that a thread's first call makes, until C is given a handle.
    handle: Option<Handle>,
    pub ends_with_thread: bool,
    pub stamp: Stamp,
    pub is_server: bool,
    /// Whether it is a client's in Tuxedo sources, where all threads would share it.
    pub is_single: bool,
    hold: Option<Hold>,
}

impl Context {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            client: new_client(None),
            is_open: false,
            next_timeout: None,
            timeout: None,
            native_timeout: Timeout::Default,
            returns_when_logged: false,
            next_priority: None,
            last_priority: Priority::default(),
            chains_transactions: false,
            transaction_timeout: 0,
            handle: None,
            ends_with_thread: true,
            stamp: Stamp::next(),
            is_server: false,
            is_single: false,
            hold: None,
        })
    }

    pub fn has_handle(&self, handle: Handle) -> bool {
        self.handle == Some(handle)
    }

    pub fn is_implicit(&self) -> bool {
        self.handle.is_none()
    }

    /// For `tpinit`, and the calls that enter a transaction, in Tuxedo sources.
    pub fn claim_as_single(&mut self) {
        self.is_single = self.is_implicit() && !self.is_server;
    }

    fn note_transaction(&mut self) {
        match self.is_single && self.client.in_transaction() {
            true => _ = self.hold.get_or_insert_with(Hold::new),
            false => self.hold = None,
        }
    }

    pub fn handle(&mut self) -> Handle {
        static LAST: AtomicUsize = AtomicUsize::new(0x1000);
        *self
            .handle
            .get_or_insert_with(|| LAST.fetch_add(1, Ordering::Relaxed))
    }

    /// Rolls back and detaches from the daemon. The next call starts afresh.
    pub fn terminate(&mut self) {
        let _ = self.client.rollback();
        let _ = self.client.coordinator().close_resources();
        *self = Self {
            handle: self.handle,
            ends_with_thread: self.ends_with_thread,
            ..*Self::new()
        };
    }
}

/// Contexts that no thread is using.
static PARKED: ForkSafe<BTreeMap<Handle, Box<Context>>> = ForkSafe::new(BTreeMap::new());

pub(super) fn park(mut context: Box<Context>) -> Handle {
    let handle = context.handle();
    context.client.coordinator().leave_thread();
    PARKED.with(|parked| parked.insert(handle, context));
    handle
}

pub(super) fn unpark(handle: Handle) -> Option<Box<Context>> {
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
        let context = slot.get_or_insert_with(Context::new);
        let result = action(context);
        context.note_transaction();
        result
    })
}

pub(super) fn is_in_transaction() -> Result<bool, Error> {
    with_slot(|slot| {
        Ok(slot
            .as_ref()
            .is_some_and(|context| context.client.in_transaction()))
    })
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
