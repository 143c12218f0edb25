//! Watching the daemon.

pub mod clients;
pub mod console;
pub mod ls;
pub mod services;
pub mod status;
pub mod subscriptions;
pub mod top;
pub mod topics;
