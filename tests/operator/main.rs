//! The operator's verbs, against a real daemon.

#[path = "../common/mod.rs"]
mod common;

mod backup;
mod browsing;
mod messages;
mod overview;
mod queues;
mod service;
mod terminal;
mod transfer;
