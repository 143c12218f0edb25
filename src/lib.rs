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
//! Structs may gain fields and enums variants. Make values with their constructors or `Default`,
//! and match with `..` and `_`.
//!
//! The default feature `daemon` builds the server and the `atmiq` command. A program that only
//! needs [`Client`] can turn it off.

#![warn(missing_docs)]

pub use atmiq_client::{
    CallOptions, Client, FailedWrite, Stream, StreamOptions, Timeout, stores,
    transport::Credentials,
};
pub use atmiq_proto::model::{
    Ack, Acks, Bookmark, BufferType, Cause, Command, Content, CorrelationId, Deletion, Delivery,
    Dequeue, Disposition, Durability, Enqueued, Error, ErrorKind, Event, Expiry, Fate, Filter,
    FirstNumber, HeaderValue, Headers, Holding, Incident, IncidentKind, Message, MessageId, Name,
    NewMessage, ParticipantStatus, Placement, Priority, Publication, Query, QueuePath, QueueStatus,
    Rejection, Result, Selector, Sequenced, SequencerCounters, SequencerStatus, Space, Start,
    Stats, StreamStatus, Subscription, Thread, Timestamp, Topics, TransactionId, TransactionState,
    TransactionStatus, When,
};
