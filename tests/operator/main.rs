//! The operator's verbs, against a real daemon.

#[path = "../common/mod.rs"]
mod common;

mod backup;
mod console;
mod messages;
mod overview;
mod queues;
mod service;
