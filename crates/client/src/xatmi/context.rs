//! The state behind a thread's calls: its client, its transaction and its timeouts.

use std::{
    env,
    num::NonZeroU32,
    sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use atmiq_proto::model::{Error, ErrorKind, Priority, Result, Rules, invalid};

use super::{
    Host, Stamp,
    shared_context::{self, Hold},
};
use crate::{CallOptions, Client, Timeout};

const TIMEOUT_VARIABLE: &str = "NDRX_TOUT";

/// Seconds; 0 if nobody has set it.
static PROCESS_TIMEOUT: AtomicU32 = AtomicU32::new(NOT_READ);
const NOT_READ: u32 = u32::MAX;

pub fn process_timeout() -> Result<Option<Duration>> {
    if PROCESS_TIMEOUT.load(Relaxed) == NOT_READ {
        let seconds = match env::var(TIMEOUT_VARIABLE).unwrap_or_default().trim() {
            "" => 0,
            text => (text.parse::<i32>().ok().filter(|&seconds| seconds > 0)).ok_or_else(|| {
                invalid(format!(
                    "{TIMEOUT_VARIABLE} is {text:?}, not a number of seconds above 0"
                ))
            })?,
        };
        let _ = PROCESS_TIMEOUT.compare_exchange(NOT_READ, seconds as u32, Relaxed, Relaxed);
    }
    Ok(seconds(PROCESS_TIMEOUT.load(Relaxed).into()))
}

pub fn set_process_timeout(seconds: NonZeroU32) {
    PROCESS_TIMEOUT.store(seconds.get(), Relaxed);
}

/// `None` for 0.
fn seconds(count: u64) -> Option<Duration> {
    (count > 0).then(|| Duration::from_secs(count))
}

pub struct Context {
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
    pub ends_with_thread: bool,
    pub stamp: Stamp,
    pub is_server: bool,
    /// Whether it is a client's in Tuxedo sources, where all threads would share it.
    pub(super) is_single: bool,
    hold: Option<Hold>,
    /// `None` for the context that a thread's first call makes, until C is given a handle.
    handle: Option<usize>,
    host: &'static Host,
}

impl Context {
    pub fn new(host: &'static Host) -> Self {
        Self {
            client: host.client(None),
            is_open: false,
            next_timeout: None,
            timeout: None,
            native_timeout: Timeout::Default,
            returns_when_logged: false,
            next_priority: None,
            last_priority: Priority::default(),
            chains_transactions: false,
            transaction_timeout: 0,
            ends_with_thread: true,
            stamp: Stamp::next(),
            is_server: false,
            is_single: false,
            hold: None,
            handle: None,
            host,
        }
    }

    /// What C holds for it. None is reused, so a stale one is always recognised.
    pub fn handle(&mut self) -> usize {
        static LAST: AtomicUsize = AtomicUsize::new(0x1000);
        *self
            .handle
            .get_or_insert_with(|| LAST.fetch_add(1, Relaxed))
    }

    pub fn has_handle(&self, handle: usize) -> bool {
        self.handle == Some(handle)
    }

    pub fn is_implicit(&self) -> bool {
        self.handle.is_none()
    }

    /// For `tpinit`, and the calls that enter a transaction.
    pub fn claim(&mut self, rules: &Rules) {
        if rules.threads_share_context {
            self.is_single = self.is_implicit() && !self.is_server;
        }
    }

    /// To be called after each use.
    pub fn note_transaction(&mut self) {
        match self.is_single && self.client.in_transaction() {
            true => _ = self.hold.get_or_insert_with(Hold::new),
            false => self.hold = None,
        }
    }

    /// Rolls back and detaches from the daemon. The next call starts afresh.
    pub fn terminate(&mut self) {
        let _ = self.client.rollback();
        let _ = self.client.coordinator().close_resources();
        *self = Self {
            handle: self.handle,
            ends_with_thread: self.ends_with_thread,
            ..Self::new(self.host)
        };
    }

    /// Its client, with the timeout that is now in force.
    pub fn timed_client(&mut self) -> Result<&mut Client> {
        let timeout = self.timeout.or(process_timeout()?);
        (self.client).set_timeout(timeout.map_or(Timeout::Default, Timeout::After));
        Ok(&mut self.client)
    }

    /// The timeout that is set for the next call, else for the context, else for the process.
    pub fn coming_timeout(&self) -> Result<Option<Duration>> {
        Ok(self.next_timeout.or(self.timeout).or(process_timeout()?))
    }

    /// Checks that a call may be made, and gives it the timeout that was set for it.
    pub fn start_call(&mut self, call: CallOptions) -> Result<CallOptions> {
        self.client.set_timeout(Timeout::Default);
        if !call.outside_transaction {
            shared_context::check_work(self)?;
        }
        let set = self.coming_timeout();
        self.next_timeout = None;
        let timeout = call
            .timeout
            .or(set?.map_or(Timeout::Default, Timeout::After));
        Ok(CallOptions { timeout, ..call })
    }

    /// The priority that `tpsprio` set for the next request.
    pub fn spend_priority(&mut self) -> Priority {
        self.last_priority = self.next_priority.take().unwrap_or_default();
        self.last_priority
    }

    pub fn open(&mut self) -> Result<()> {
        if self.is_open {
            return Ok(());
        }
        let built_resource = self.host.built_resource;
        let coordinator = self.timed_client()?.coordinator();
        coordinator.open_resources()?;
        // The program's work in that resource would be outside every transaction.
        let has_chosen = coordinator.has_resources() || env::var_os("ATMIQ_RESOURCES").is_some();
        if let Some(name) = built_resource().filter(|_| !has_chosen) {
            return Err(ErrorKind::Resource.because(format!(
                "this program was built with -r {name}, and the daemon gives it no [resource]; \
                 configure one, or set ATMIQ_RESOURCES=none"
            )));
        }
        self.is_open = true;
        Ok(())
    }

    pub fn close(&mut self) -> Result<()> {
        let closed = self.client.coordinator().close_resources();
        self.is_open &= self.client.in_transaction();
        closed
    }

    /// For each way into a transaction.
    pub fn require_no_foreign_branch(&self) -> Result<()> {
        match (self.host.is_in_foreign_branch)() {
            true => {
                Err(ErrorKind::WrongState.because("this thread is in another coordinator's branch"))
            }
            false => Ok(()),
        }
    }

    /// A timeout of 0 is none.
    pub fn begin(&mut self, timeout: u64, needs_open: bool) -> Result<()> {
        if needs_open && !self.is_open {
            return Err(ErrorKind::WrongState.because("call tpopen before tpbegin"));
        }
        self.require_no_foreign_branch()?;
        self.timed_client()?.begin(seconds(timeout))
    }

    pub fn commit(&mut self, returns_when_logged: bool) -> Result<()> {
        let waits = !(returns_when_logged || self.returns_when_logged);
        self.timed_client()?.coordinator().commit(waits)
    }

    pub fn rollback(&mut self) -> Result<()> {
        self.timed_client()?.rollback()
    }

    /// Takes the result of a commit or a rollback. If that ended a transaction and they are
    /// chained, it begins the next, or says why it could not.
    pub fn chain(&mut self, ended: &Result<()>) -> Option<Error> {
        let has_ended = !(ended.as_ref()).is_err_and(|error| error.kind() == ErrorKind::WrongState);
        match self.chains_transactions && has_ended {
            false => None,
            true if self.client.coordinator().has_outside_work() => {
                Some(ErrorKind::WrongState.because("a resource is working outside any transaction"))
            }
            true => self.begin(self.transaction_timeout, true).err(),
        }
    }
}
