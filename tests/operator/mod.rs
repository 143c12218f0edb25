//! The operator's verbs, against a real daemon.

mod backup;
mod browsing;
mod messages;
mod overview;
mod queues;
mod service;
mod terminal;
mod transfer;
