//! Listings of who and what is using the daemon.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum OverviewRequest {
    Unwritten,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum OverviewReply {
    Unwritten,
}
