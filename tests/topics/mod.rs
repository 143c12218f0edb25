//! Topics, against a real daemon.

mod command;
mod crash;
mod deltas;
mod leftovers;
mod publish;
mod purge;
mod query;
mod queues;
mod replay;
