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
    io,
    thread::{self, JoinHandle},
};

pub use self::{
    commit_loop::CommitLoop,
    daemon::{Daemon, Ending, ServeError},
    storage::{Folder, StoreLocation},
};

/// Call it once the daemon's signals are blocked, or the thread might take one.
fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.to_owned()).spawn(run)
}
