//! Queues and their messages.

pub mod browse;
pub mod edit;
pub mod export;
pub mod get;
pub mod import;
pub mod r#move;
pub mod purge;
pub mod put;
pub mod queue;
pub mod remove;
pub mod replay;
pub mod retry;
