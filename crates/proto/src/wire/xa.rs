//! The terms of two-phase commit.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    model::TransactionId,
    xa::{Participant, Xid},
};

/// A foreign coordinator's call on one branch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum BranchCall {
    Start,
    Join,
    Resume,
    End,
    /// Ends the association and makes the branch rollback-only.
    Fail,
    Suspend {
        may_migrate: bool,
    },
    Prepare,
    Commit,
    CommitInOnePhase,
    Rollback,
    Forget,
    /// Starts a branch that is rolled back after this long, unless it is prepared.
    StartWithin(Duration),
}

/// What a participant is to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub transaction: TransactionId,
    pub participant: Participant,
    pub commit: bool,
    /// Whether someone may have carried it out already, so that XAER_NOTA is no surprise.
    pub may_be_done: bool,
}

impl Order {
    pub fn xid(&self) -> Xid {
        self.participant.xid(self.transaction)
    }
}

/// A resolver's next work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    pub orders: Vec<Order>,
    /// A client may have left prepared branches that the daemon knows nothing of.
    pub scan: bool,
    /// First and last of transactions that have ended, and whose clients may be at work still.
    pub evictions: Vec<(TransactionId, TransactionId)>,
    /// Clients that wait for [`Vetted`](super::request::Vetted), each with its identity in the resource.
    pub applicants: Vec<(u64, String)>,
}

/// An operator's word on a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Force {
    Commit,
    Rollback,
    Forget,
    /// Lets a committed transaction's messages appear, though a resource has not confirmed.
    Release,
}

/// How many ids of transactions a client is given ahead.
pub const RESERVED_IDS: u32 = 256;
