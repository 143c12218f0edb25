//! The server that a thread is running. Each thread may run one, and they share nothing.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::atomic::Ordering::Relaxed,
};

use atmiq_client::{
    Client,
    transport::fork::Generation,
    xatmi::{
        Notes,
        server::{Options, Table},
    },
};

use super::Entry;
use crate::{context::HOST, xatmi::prelude::*};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// In `tpsvrinit` or `tpsvrdone`.
    Hook,
    Idle,
    /// With the notes of the request.
    InService(Notes),
    /// The service has replied, and has yet to return.
    Replied,
}

pub(super) struct Server {
    pub options: Options,
    pub table: Table<Entry>,
    pub phase: Cell<Phase>,
    /// Set by TPEXIT.
    pub is_exiting: Cell<bool>,
    generation: Generation,
}

thread_local! {
    static CURRENT: RefCell<Option<Rc<Server>>> = const { RefCell::new(None) };
}

impl Server {
    /// Runs `body` with this thread as a new server's.
    pub fn with_new<T>(dialect: Dialect, options: Options, body: impl FnOnce(&Self) -> T) -> T {
        let server = Rc::new(Self {
            options,
            table: Table::new(dialect),
            phase: Cell::new(Phase::Hook),
            is_exiting: Cell::new(false),
            generation: Generation::current(),
        });
        CURRENT.set(Some(Rc::clone(&server)));
        let result = body(&server);
        CURRENT.set(None);
        result
    }

    pub fn current() -> Result<Rc<Self>> {
        let current = CURRENT.try_with(|current| current.borrow().clone());
        (current.ok().flatten())
            .filter(|server| !server.is_forked())
            .ok_or_else(|| ErrorKind::WrongState.because("only a server's own thread can do that"))
    }

    /// Whether this is a child that the application forked, which must not become a server.
    pub fn is_forked(&self) -> bool {
        !self.generation.is_current()
    }

    pub fn is_stopping(&self) -> bool {
        self.is_exiting.get() || self.is_forked() || HOST.stopping.load(Relaxed)
    }

    /// Services go live when `tpsvrinit` returns; from then on, a change counts at once.
    /// Fails only if it is forbidden. If the daemon is away, the main loop tells its successor.
    pub fn publish_services(&self) -> Result<()> {
        if self.phase.get() == Phase::Hook {
            return Ok(());
        }
        match with_client(|client| client.server().advertise(self.table.names())) {
            Err(refusal) if refusal.kind() == ErrorKind::PermissionDenied => Err(refusal),
            _ => Ok(()),
        }
    }
}

pub(crate) fn is_server_thread() -> bool {
    Server::current().is_ok()
}

pub(super) fn with_client<T>(action: impl FnOnce(&mut Client) -> Result<T>) -> Result<T> {
    with_context(|context| action(context.timed_client()?))
}
