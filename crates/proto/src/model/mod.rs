//! The vocabulary that every other layer shares: names, ids, messages and errors.

mod authorship;
mod correlation;
mod dialect;
mod error;
mod feed;
mod headers;
mod id;
mod message;
mod name;
mod permission;
mod principal;
mod rejection;
mod sequencer;
mod shared_body;
mod status;
mod time;
mod topic;

pub use self::time::{Timestamp, When, calendar, parse_time, rfc3339};
pub use authorship::{Author, Authorship, Outcomes, Run, Signature};
pub use correlation::CorrelationId;
pub use dialect::{Dialect, Rules};
pub use error::{Error, ErrorKind, Result, invalid};
pub use feed::{Feed, FeedTarget};
pub use headers::{HeaderEntry, HeaderValue, Headers};
pub use id::{MessageId, Serial, StoreId, TransactionId};
pub use message::{
    BufferType, Content, DeliveryId, Dequeue, Durability, Enqueued, Expiry, LARGEST_MESSAGE,
    MAX_REASON_CHARS, Message, NewMessage, Placement, Priority, Selector, check_label,
};
pub use name::{Name, QueuePath, Space};
pub use permission::{OWN_RESOURCE, Permission};
pub use principal::{Account, Principal};
pub use rejection::{Fate, Rejection, check_reason};
pub use sequencer::{
    Disposition, FirstNumber, Incident, IncidentKind, Sequenced, SequencerCounters,
    SequencerStatus, StreamStatus, Thread,
};
pub(crate) use shared_body::sharing;
pub use status::{Holding, ParticipantStatus, QueueStatus, TransactionState, TransactionStatus};
pub use topic::{
    Ack, Acks, Bookmark, BookmarkKey, Cause, Command, Deletion, Delivery, Event, Filter, Numbered,
    Publication, Query, Start, Stats, Subscription, Topics,
};
