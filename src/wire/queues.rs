//! An operator's requests about queues themselves.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum QueueRequest {
    Unwritten,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum QueueReply {
    Unwritten,
}
