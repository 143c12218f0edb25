//! X/Open XA: branch ids, result codes, and how a resource is described.

pub mod abi;
mod xid;

use std::{collections::BTreeMap, ffi::c_int, fmt, num::NonZeroU64, path::PathBuf};

use derive_more::Display;
use serde::{Deserialize, Serialize};

use self::abi::*;
pub use self::xid::Xid;
use crate::model::{Name, Space, TransactionId};

/// What an XA call returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Code(pub c_int);

impl Code {
    pub fn is_rollback(self) -> bool {
        (XA_RBBASE..=XA_RBEND).contains(&self.0)
    }

    /// Whether the resource manager remembers the branch until it is told to forget it.
    pub fn is_heuristic(self) -> bool {
        (XA_HEURMIX..=XA_HEURHAZ).contains(&self.0)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        macro_rules! names {
            ($($code:ident)*) => {
                match self.0 {
                    $($code => f.write_str(stringify!($code)),)*
                    other => write!(f, "XA code {other}"),
                }
            };
        }
        names!(
            XA_OK XA_RDONLY XA_RETRY XA_HEURMIX XA_HEURRB XA_HEURCOM XA_HEURHAZ XA_NOMIGRATE
            XA_RBROLLBACK XA_RBCOMMFAIL XA_RBDEADLOCK XA_RBINTEGRITY XA_RBOTHER XA_RBPROTO
            XA_RBTIMEOUT XA_RBTRANSIENT XAER_ASYNC XAER_RMERR XAER_NOTA XAER_INVAL XAER_PROTO
            XAER_RMFAIL XAER_DUPID XAER_OUTSIDE
        )
    }
}

/// Another resource manager, and how to reach it. `Debug` leaves out what may hold passwords.
#[derive(Clone, PartialEq, Serialize, Deserialize, derive_more::Debug)]
#[debug("Resource({name:?}, ..)")]
pub struct Resource {
    pub name: Name,
    /// Tried in turn.
    pub libraries: Vec<PathBuf>,
    pub switch: String,
    pub open: String,
    pub close: String,
    /// Variables for its resolver.
    pub environment: BTreeMap<String, String>,
}

/// Another atmiq daemon, and the spaces whose calls go to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: Name,
    /// As in `ATMIQ_ADDR`.
    pub address: String,
    pub spaces: Vec<Name>,
    pub nodeid: Option<i16>,
}

impl Node {
    pub fn serves(&self, space: &Space) -> bool {
        match space {
            Space::Named(name) => self.spaces.contains(name),
            Space::Numbered { nodeid, .. } => self.nodeid == Some(*nodeid),
        }
    }
}

/// One branch of a transaction that atmiq coordinates.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Participant {
    pub resource: Name,
    /// Unique within the transaction.
    pub qualifier: u64,
    /// The resource's own number for the prepared branch, by which it can say how that ended.
    #[serde(default)]
    pub local_id: Option<NonZeroU64>,
}

impl Participant {
    pub fn new(resource: Name, qualifier: u64) -> Self {
        Self {
            resource,
            qualifier,
            local_id: None,
        }
    }

    pub fn xid(&self, transaction: TransactionId) -> Xid {
        Xid::ours(transaction, self.qualifier)
    }
}

/// How a participant took the order to commit or roll back.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compliance {
    #[display("done")]
    Done,
    /// It no longer knows the branch, which an earlier order must have committed.
    #[display("done")]
    Presumed,
    /// Not yet; the order stands.
    #[display("not finished yet ({_0})")]
    Pending(Code),
    /// It may have done the opposite, and cannot tell.
    #[display("outcome unknown ({_0})")]
    Hazard(Code),
    /// It did the opposite, wholly or in part.
    #[display("went against the decision ({_0})")]
    Defied(Code),
}

impl Compliance {
    pub fn is_done(self) -> bool {
        matches!(self, Self::Done | Self::Presumed)
    }

    /// Whether an operator needs to look at what the participant did.
    pub fn is_damage(self) -> bool {
        matches!(self, Self::Hazard(_) | Self::Defied(_))
    }

    /// `is_repeat` says that the order may have been carried out before.
    pub fn of(code: Code, commit: bool, is_repeat: bool) -> Self {
        match (code.0, commit) {
            (XA_OK, _) | (XA_HEURCOM, true) | (XA_HEURRB | XAER_NOTA, false) => Self::Done,
            (XAER_NOTA, true) if is_repeat => Self::Presumed,
            (XAER_NOTA | XA_HEURHAZ, _) => Self::Hazard(code),
            (XA_HEURMIX | XA_HEURCOM | XA_HEURRB, _) | (XAER_RMERR, true) => Self::Defied(code),
            (_, true) if code.is_rollback() => Self::Defied(code),
            (_, false) if code.is_rollback() => Self::Done,
            _ => Self::Pending(code),
        }
    }
}
