//! Setting up a site, without a daemon.

pub mod cert;
pub mod completions;
pub mod man;
pub mod mkfldhdr;
pub mod passwd;
