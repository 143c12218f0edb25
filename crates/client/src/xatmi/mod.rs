//! The rules of XATMI, TX and atmiq's XA switch. The C library adds only pointers, flags and codes.

pub mod call_info;
mod context;
mod events;
mod extras;
pub mod long_ids;
pub mod notices;
mod participant;
pub mod server;
mod shared_context;
pub mod ulog;

use std::sync::atomic::AtomicBool;

pub use self::{
    context::{Context, process_timeout, set_process_timeout},
    events::feed,
    extras::{Conversion, Extras, Notes, Stamp, Unflagged, UnflaggedNumbers},
    participant::ResourceManagers,
};
use crate::{Client, Session};

/// What the rules need to know of the C program that they run in.
pub struct Host {
    /// Set once its servers are to stop.
    pub stopping: AtomicBool,
    /// Whether the calling thread is working in another coordinator's branch.
    pub is_in_foreign_branch: fn() -> bool,
    /// What the option `-r` of `buildserver` or `buildclient` named.
    pub built_resource: fn() -> Option<String>,
}

impl Host {
    fn client(&'static self, address: Option<&str>) -> Client {
        Client::over(Session::new(address).heeding(&self.stopping))
    }
}
