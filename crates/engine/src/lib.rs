//! The rules of queues, transactions and all that is built on them, and the configuration.
//! It may use `atmiq_proto`, and no other crate of atmiq.
//!
//! The engine does no I/O and reads no clock. Its caller gives it requests and the time, then
//! takes a [`Batch`]: changes for the store, and replies to send once those are durable.
//!
//! | Module | Owns | May use |
//! |---|---|---|
//! | `core` | Queues, messages, locks, transactions, time, the batch | `config`, `record` |
//! | `admin` | What an operator sees and does | `core` |
//! | `parts` | One family of features each, with its state and records | `core`, `admin`, `access` |
//! | `record`, `receipt` | The lists of all that is stored, and of all that is confirmed | the parts' types |
//! | `access` | Whether a caller has a right | `core`, and each part's word on what is whose |
//! | `engine`, `route`, `restore`, `overview` | The list of parts, and who is handed what | all |

mod access;
mod admin;
pub mod config;
mod core;
mod engine;
pub mod hash;
mod metered;
mod overview;
mod parts;
mod receipt;
mod record;
mod restore;
mod route;
pub mod test_mode;

#[cfg(test)]
mod tests;

pub use self::{
    access::check_right,
    core::{
        Batch, Caller, Labels, Now, Output, PassedOver, Place, Receipt, ReplyTo, Room, SessionId,
        Spent, Tick,
    },
    engine::Engine,
    parts::services::CallRecord,
    parts::topics::{
        Entry, EntryKind, FeedRecord, LogSource, Mark, PageLimit, Payload, RecordVersion, TopicId,
        TopicRecord,
    },
    record::{
        Body, BodySource, BranchRecord, Change, DecisionRecord, Header, History, Meta, QueueId,
        QueueRecord, Record, SpaceRecord, Standing, StateRecord, StoredState, UNIQUE_IDS,
        WithheldRecord,
    },
    restore::Restorer,
};
