//! The daemon's life: signals and limits, taking the store, and serving it until a stop.

use std::{io, path::PathBuf, sync::Arc};

use atmiq_client::transport::{Address, Listener, overflow_uid};
use atmiq_engine::config::Config;
use atmiq_store::StoreError;
use nix::{
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
    unistd::Uid,
};

use crate::{
    commit_loop::{CommitLoop, LoadConfig},
    edge,
    event_loop::{Clock, EventLoop},
    lock,
    resolvers::Resolvers,
    storage::{Claimant, Ownership, StoreLocation},
    systemd,
};

/// Descriptors kept from clients, for the store and for turning a client away with a reason.
pub(crate) const RESERVED_DESCRIPTORS: u64 = 40;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot use the data folder {0}: {1}")]
    Data(PathBuf, io::Error),
    #[error("cannot open the store {0}: {1}")]
    Store(String, StoreError),
    #[error("cannot listen at {0}: {1}")]
    Listen(Address, io::Error),
    #[error("{0}")]
    Network(io::Error),
    #[error(
        "it runs as uid {0}, which this user namespace also gives to every user that it does not \
         map, so it cannot tell them from its own; run it as another uid"
    )]
    OverflowUser(Uid),
    #[error("a system call failed: {0}")]
    System(#[from] nix::Error),
}

/// A daemon serves in turns: one for a store of its own, and any number for one that it shares.
pub struct Daemon {
    location: StoreLocation,
    claimant: Claimant,
    /// The last that was in force, which the next turn starts with.
    config: Arc<Config>,
    load_config: LoadConfig,
    max_clients: usize,
}

/// Why a turn ended.
#[derive(PartialEq)]
pub enum Ending {
    Stopped,
    Replaced,
}

impl Daemon {
    /// Call it before starting any thread, which would take the daemon's signals.
    pub fn new(
        config: Config,
        load_config: LoadConfig,
        location: StoreLocation,
    ) -> Result<Self, ServeError> {
        let user = Uid::effective();
        if overflow_uid() == Some(user.as_raw()) {
            return Err(ServeError::OverflowUser(user));
        }
        catch_signals()?;
        spare_address_space()?;
        Ok(Self {
            claimant: Claimant::new(&location)?,
            location,
            max_clients: config.max_clients.min(raise_descriptor_limit()?),
            config: Arc::new(config),
            load_config,
        })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Stands by while another daemon serves the store. Gives `None` on SIGTERM or SIGINT.
    pub fn acquire(&mut self) -> Result<Option<Ownership>, ServeError> {
        self.claimant.acquire(&self.location)
    }

    /// Serves until SIGTERM or SIGINT, or until it loses the store. Reloads on SIGHUP.
    /// Calls `on_ready` once clients can attach, and `on_upkeep` whenever it finds its socket in
    /// place. That says whether the console's link is in place too.
    pub fn serve(
        &mut self,
        ownership: &Ownership,
        address: &Address,
        on_ready: impl FnOnce(),
        on_upkeep: impl Fn() -> bool,
    ) -> Result<Ending, ServeError> {
        let (signals, max_clients) = (catch_signals()?, self.max_clients);
        let cannot_listen = |cause| ServeError::Listen(address.clone(), cause);
        let _claim = lock::claim_path(&address.path).map_err(cannot_listen)?;
        // Clients that come during recovery wait in the backlog rather than find nobody.
        let listener = Listener::bind(address, lock::claim).map_err(cannot_listen)?;

        let clock = Clock::start();
        let resolvers = Resolvers::new(&self.config, address);
        let commit_loop = match CommitLoop::start(
            Arc::clone(&self.config),
            Arc::clone(&self.load_config),
            ownership.opener(),
            clock.now(),
        ) {
            Ok(commit_loop) => commit_loop,
            Err(StoreError::Stopped) => return Ok(Ending::Stopped),
            Err(cause) if cause.ends_lease() || cause.may_pass() => {
                tracing::error!("giving up the store: {cause}");
                return Ok(Ending::Replaced);
            }
            Err(cause) => return Err(self.location.failure(cause)),
        };
        if commit_loop.has_new_store() {
            tracing::warn!(
                store = %self.location,
                "made a new, empty store, since it found none. If there should be one, stop the \
                 daemon and look for it"
            );
        }
        let mut files = ownership.files();
        let socket = &address.path;
        files.extend([
            socket.clone(),
            socket.with_added_extension("lock"),
            edge::link_file(address),
        ]);
        let mut event_loop = EventLoop::new(
            commit_loop,
            listener,
            resolvers,
            signals,
            clock,
            max_clients,
            files,
        )?;
        event_loop.listen().map_err(ServeError::Network)?;
        tracing::info!(%address, store = %self.location, max_clients, "serving");
        on_ready();
        systemd::serving(address);
        Ok(match event_loop.run(&mut self.config, &on_upkeep)? {
            true => Ending::Stopped,
            false => Ending::Replaced,
        })
    }
}

fn catch_signals() -> nix::Result<SignalFd> {
    // A write past the file size limit should fail as a full disk does, not kill the daemon.
    SigSet::from(Signal::SIGXFSZ).thread_block()?;
    let signals = Signal::SIGTERM | Signal::SIGINT | Signal::SIGCHLD | Signal::SIGHUP;
    signals.thread_block()?;
    SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
}

/// The GNU allocator reserves 64 MiB of addresses for each thread. Under `ulimit -v` that would
/// come out of what the budgets count on, so there the threads share one heap.
#[allow(unsafe_code, reason = "a call to the C library")]
fn spare_address_space() -> nix::Result<()> {
    #[cfg(target_env = "gnu")]
    if getrlimit(Resource::RLIMIT_AS)?.0 != libc::RLIM_INFINITY {
        // SAFETY: no memory is passed.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
    Ok(())
}

/// Says how many clients the limit allows: each takes one descriptor.
fn raise_descriptor_limit() -> nix::Result<usize> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let limit = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
    Ok(limit.saturating_sub(RESERVED_DESCRIPTORS) as usize)
}
