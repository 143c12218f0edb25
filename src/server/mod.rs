//! The daemon: one thread that reads requests, runs the engine, commits and replies.

mod budget;
mod connection;
mod core;
mod event_loop;
mod lock;
mod refusals;
mod resolvers;

use std::{
    fs::{DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::sys::{
    resource::{Resource, getrlimit, setrlimit},
    signal::{SigSet, Signal},
    signalfd::{SfdFlags, SignalFd},
};

pub(crate) use self::core::Core;
use self::{
    core::LoadConfig,
    event_loop::{Clock, EventLoop},
    resolvers::Resolvers,
};
use crate::{
    config::Config,
    store::{SqliteStore, Store, StoreError},
    transport::{Address, Listener},
};

const STORE_FILE: &str = "atmiq.db";

/// Descriptors kept from clients, for the store and for turning a client away with a reason.
const RESERVED_DESCRIPTORS: u64 = 32;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ServeError {
    #[error("cannot use the data folder {0}: {1}")]
    Data(PathBuf, io::Error),
    #[error("cannot open the store {0}: {1}")]
    Store(PathBuf, StoreError),
    #[error("cannot listen at {0}: {1}")]
    Listen(Address, io::Error),
    #[error("{0}")]
    Network(io::Error),
    #[error("a system call failed: {0}")]
    System(#[from] nix::Error),
}

/// Serves until SIGTERM or SIGINT. Reloads on SIGHUP. Calls `on_ready` once clients can attach.
pub(crate) fn serve(
    config: Config,
    load_config: LoadConfig,
    data: &Path,
    address: &Address,
    on_ready: impl FnOnce(),
) -> Result<(), ServeError> {
    let signals = catch_signals()?;
    let max_clients = config.max_clients.min(raise_descriptor_limit()?);
    let _data_lock = claim_data(data).map_err(|cause| ServeError::Data(data.into(), cause))?;
    // Clients that come during recovery wait in the backlog rather than find nobody.
    let listener = Listener::bind(address, lock::claim)
        .map_err(|cause| ServeError::Listen(address.clone(), cause))?;

    let clock = Clock::start();
    let path = data.join(STORE_FILE);
    let open_store = {
        let path = path.clone();
        move || Ok(Box::new(SqliteStore::open(&path, None)?) as Box<dyn Store>)
    };
    let resolvers = Resolvers::new(&config, address);
    let core = Core::start(
        Arc::new(config),
        load_config,
        Box::new(open_store),
        clock.now(),
    )
    .map_err(|cause| ServeError::Store(path, cause))?;
    let mut event_loop = EventLoop::new(core, listener, resolvers, signals, clock, max_clients)?;
    event_loop.listen().map_err(ServeError::Network)?;
    tracing::info!(%address, data = %data.display(), max_clients, "serving");
    on_ready();
    event_loop.run()?;
    tracing::info!("stopped");
    Ok(())
}

fn claim_data(data: &Path) -> io::Result<File> {
    let data = std::path::absolute(data)?;
    let missing = data
        .ancestors()
        .take_while(|folder| !folder.exists())
        .count();
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&data)?;
    // A new folder survives a power cut only once its parent is synced.
    for parent in data.ancestors().skip(1).take(missing) {
        File::open(parent)?.sync_all()?;
    }
    lock::claim(&data.join("lock"))
}

fn catch_signals() -> nix::Result<SignalFd> {
    // A write past the file size limit should fail as a full disk does, not kill the daemon.
    SigSet::from(Signal::SIGXFSZ).thread_block()?;
    let signals = Signal::SIGTERM | Signal::SIGINT | Signal::SIGCHLD | Signal::SIGHUP;
    signals.thread_block()?;
    SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
}

/// Says how many clients the limit allows: each takes one descriptor.
fn raise_descriptor_limit() -> nix::Result<usize> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let limit = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
    Ok(limit.saturating_sub(RESERVED_DESCRIPTORS) as usize)
}
