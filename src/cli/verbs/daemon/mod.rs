//! Running the daemon.

pub mod reload;
pub mod resolve;
pub mod serve;
