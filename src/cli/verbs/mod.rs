//! One file for each verb, in the groups that `atmiq --help` shows.

pub mod daemon;
pub mod queues;
pub mod sequencer;
pub mod setup;
pub mod stores;
pub mod topics;
pub mod tx;
pub mod watch;
