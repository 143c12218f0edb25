//! The PostgreSQL store and failover, against servers that the tests start.

mod backup;
mod cluster;
#[path = "../common/mod.rs"]
mod common;
mod copying;
mod daemon;
mod fencing;
mod load;
mod opening;
mod proxy;
