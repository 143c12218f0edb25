//! The PostgreSQL store and failover, against servers that the tests start.

mod backup;
mod cluster;
mod copying;
mod daemon;
mod fencing;
mod libpq;
mod load;
mod opening;
mod pooler;
mod proxy;
mod upgrade;
