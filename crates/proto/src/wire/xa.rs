//! The requests of two-phase commit.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    model::{DeliveryId, Name, TransactionId},
    wire::Doom,
    xa::{Compliance, Participant, Xid},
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
    /// Clients that wait for [`Coordination::Vetted`], each with its identity in the resource.
    pub applicants: Vec<(u64, String)>,
}

/// Requests about the participants of transactions that atmiq coordinates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Coordination {
    /// The resources that are configured. The client may go on to prepare branches in them.
    Resources,
    /// Leaves prepared branches to whoever ends the transaction, and so to the resolvers.
    Enlist(TransactionId, Vec<Participant>),
    /// How orders were taken.
    Report(Vec<(Order, Compliance)>),
    /// Waits until each participant has been given its order once, and says who has not obeyed.
    AwaitCompletion(TransactionId),
    /// A resolver waits for new orders, or with `repeat` takes all that stand.
    Orders { resource: Name, repeat: bool },
    /// A resolver asks what to do with the prepared branches that it found.
    Verdicts { resource: Name, found: Vec<Xid> },
    /// The other daemons that are configured, and whether the client may prepare branches there.
    Nodes { will_prepare: bool },
    /// A server has prepared the branches that it held, or could not.
    Vote {
        transaction: TransactionId,
        prepared: Vec<Participant>,
        doom: Option<Doom>,
    },
    /// Asks a resolver whether it could finish the branches of a client with this identity.
    Vet { resource: Name, identity: String },
    /// A resolver's answer.
    Vetted {
        resource: Name,
        applicant: u64,
        refusal: Option<String>,
    },
    /// Says whether the reply to a reader's last dequeue reached it.
    Settle { last: DeliveryId, received: bool },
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
