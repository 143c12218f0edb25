//! A client for atmiq, a transactional queue server.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use atmiq::{Client, Dequeue, NewMessage};
//!
//! # fn main() -> atmiq::Result<()> {
//! let (orders, shipments) = ("QSPACE/ORDERS".parse()?, "QSPACE/SHIPMENTS".parse()?);
//! let mut client = Client::connect()?;
//! client.enqueue(&orders, NewMessage::new("two crates"))?;
//!
//! // The order leaves one queue and joins the other in one commit, or neither happens.
//! client.transact(Some(Duration::from_secs(30)), |client| {
//!     let order = client.dequeue(&orders, Dequeue::default().waiting())?;
//!     client.enqueue(&shipments, order.content.into())
//! })?;
//! # Ok(())
//! # }
//! ```
//!
//! The default feature `daemon` builds the server and the `atmiq` command. A program that only
//! needs [`Client`] can turn it off.

// The shared layers hold code for the daemon and for the C library, and few builds have both.
#![cfg_attr(
    not(all(feature = "daemon", feature = "xatmi")),
    allow(dead_code, unused_imports)
)]

// In order of layer: each imports only from those above it.
mod model;

mod format;

mod xa;

mod wire;

#[cfg(feature = "daemon")]
mod config;

#[cfg(feature = "daemon")]
mod engine;

#[cfg(feature = "daemon")]
mod store;

mod transport;

#[cfg(feature = "daemon")]
mod server;

mod client;

#[cfg(feature = "daemon")]
mod report;

#[cfg(feature = "daemon")]
mod edge;

#[cfg(all(test, feature = "daemon"))]
mod sim;

#[cfg(all(test, feature = "daemon"))]
mod compatibility;

#[cfg(feature = "xatmi")]
mod capi;

#[cfg(feature = "daemon")]
#[doc(hidden)]
pub mod cli;

#[cfg(all(any(test, fuzzing), feature = "daemon"))]
#[doc(hidden)]
pub mod fuzz;

pub use client::{CallOptions, Client, FailedWrite, Stream, StreamOptions, Timeout, stores};
pub use model::{
    Ack, Acks, Bookmark, BufferType, Cause, Command, Content, CorrelationId, Deletion, Delivery,
    Dequeue, Disposition, Durability, Enqueued, Error, ErrorKind, Event, Expiry, Filter,
    FirstNumber, Holding, Incident, IncidentKind, Message, MessageId, Name, NewMessage,
    ParticipantStatus, Placement, Priority, Publication, Query, QueuePath, QueueStatus, Result,
    Selector, Sequenced, SequencerCounters, SequencerStatus, Space, Start, Stats, StreamStatus,
    Subscription, Thread, Timestamp, Topics, TransactionId, TransactionState, TransactionStatus,
    When,
};
pub use transport::Credentials;
