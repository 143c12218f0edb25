//! The parts of a copy of the store.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::model::Timestamp;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BackupReply {
    Begun {
        /// The store's format version, which says what its rows mean.
        format: i64,
        taken_at: Timestamp,
        /// About how many bytes will follow, if the store can tell cheaply.
        size: Option<u64>,
    },
    /// More of the rows that `crates/store/src/backup/stream.rs` describes, cut anywhere.
    Part(Bytes),
    End,
}
