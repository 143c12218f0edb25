//! The daemon: one thread that reads requests, runs the engine, commits and replies.
//!
//! It owns the sockets and the clock (`event_loop`, `network`), the joining of engine and store
//! (`commit_loop`), the hold on the store (`storage`), child processes, and the [`edge`]s. It may
//! use every other crate but the C interface.

mod commit_loop;
mod daemon;
pub mod edge;
mod event_loop;
mod lock;
mod network;
pub mod report;
mod resolvers;
mod storage;
mod systemd;

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    thread::{self, JoinHandle},
};

pub use self::{
    commit_loop::CommitLoop,
    daemon::{Daemon, Ending, ServeError},
    storage::{Folder, StoreLocation},
};

/// Never writes into a file that is there, which might be another user's.
pub fn write_new(path: &Path, mode: u32, text: &str) -> io::Result<()> {
    let mut options = File::options();
    let mut file = options.write(true).create_new(true).mode(mode).open(path)?;
    file.write_all(text.as_bytes())
}

/// Call it once the daemon's signals are blocked, or the thread might take one.
fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.to_owned()).spawn(run)
}
