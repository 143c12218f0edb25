//! What passes between services and their callers.

use std::{ops::Range, time::Duration};

use serde::{Deserialize, Serialize};

use crate::model::{Content, Error, ErrorKind, Name, Priority, Serial, TransactionId};

/// The caller's name for a reply that it will collect later.
pub type Descriptor = u32;

/// Those that name loans. A request for any reply passes them over.
pub const LOAN_DESCRIPTORS: Range<Descriptor> = 1 << 31..(1 << 31) + 4;

/// Of each ring of a direct channel.
pub const CHANNEL_CAPACITY: usize = 64 << 10;

/// A server takes one caller's calls directly for a while. Both get this, and a channel with it.
///
/// On the channel the caller sends `CallService`. The server sends `Some` response to each, and
/// `None` when it ends the loan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loan {
    pub id: Serial,
    /// The sessions of the caller and the server.
    pub parties: [u64; 2],
    /// Those of the server's that the caller may call.
    pub services: Vec<Name>,
    /// The caller, in the daemon's words.
    pub sender: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ReplyMode {
    Wait,
    Collect(Descriptor),
    None,
}

/// A call, as its server gets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub service: Name,
    pub content: Content,
    pub sender: String,
    pub priority: Priority,
    /// With the time that it has left.
    pub transaction: Option<(TransactionId, Option<Duration>)>,
    pub expects_reply: bool,
    /// Whether this server holds branches of the transaction, from an earlier call.
    pub is_continued: bool,
    /// Whether its return ends the transaction, so that the server prepares without being asked.
    pub is_last: bool,
    /// For a queued message that has failed before: how often, and why it last did.
    pub failures: Option<Box<(u32, String)>>,
}

/// Why a server finds that its caller's transaction cannot commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RollbackCause {
    pub cause: String,
    pub fault: Fault,
}

impl From<Error> for RollbackCause {
    fn from(cause: Error) -> Self {
        Self {
            cause: cause.to_string(),
            fault: Fault::Work,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Fault {
    #[default]
    Work,
    /// A resource would not start a branch, or had no room to prepare it.
    ResourceDown,
    /// The connection to a resource broke while the service ran.
    ResourceLost,
}

/// How a call ended. A content's `user_code` is the service's return code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Response {
    Success(Content),
    Failure(Content),
    /// The service chose the caller's `tperrno`.
    SoftError(i32, Content),
    /// There is no reply.
    Error(Error),
}

impl Response {
    pub fn content(&self) -> Option<&Content> {
        match self {
            Self::Success(content) | Self::Failure(content) | Self::SoftError(_, content) => {
                Some(content)
            }
            Self::Error(_) => None,
        }
    }
}

/// How a server finishes its job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Return(Response),
    Forward(Name, Content, Priority),
}

impl Ending {
    /// That of a job whose own ending cannot be used.
    pub fn failed(cause: impl Into<String>) -> Self {
        Self::Return(Response::Error(
            ErrorKind::ServiceError.because(cause.into()),
        ))
    }

    pub fn unsendable(refusal: &Error) -> Self {
        Self::failed(format!("the service's reply cannot be sent: {refusal}"))
    }

    pub fn content(&self) -> Option<&Content> {
        match self {
            Self::Return(response) => response.content(),
            Self::Forward(_, content, _) => Some(content),
        }
    }
}
