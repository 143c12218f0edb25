use serde::{Deserialize, Serialize};

/// The result of an atmiq call.
pub type Result<T> = std::result::Result<T, Error>;

/// A failed call: a kind for programs, and a message that names the cause for people.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// Why a call failed. The call had no effect unless [`ErrorKind::outcome_is_unknown`].
// Variants travel by position: add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// An argument is malformed or over a limit.
    InvalidArgument,
    /// A message option has a value outside its range.
    InvalidOption,
    /// The call makes no sense now, such as a commit with no transaction.
    WrongState,
    /// Nothing serves the address.
    NoDaemon,
    /// The daemon does not admit this user.
    PermissionDenied,
    /// The daemon has no such queue space.
    UnknownSpace,
    /// The space has no such queue and does not make queues on first use.
    UnknownQueue,
    /// The message named by [`Placement::Before`](crate::Placement::Before) is not in the queue.
    UnknownMessage,
    /// No message is available.
    NoMessage,
    /// A limit of the queue, the space or the transaction has been reached.
    Full,
    /// The message has another buffer type than the one required. It stays queued.
    WrongType,
    /// The call or its transaction ran out of time.
    TimedOut,
    /// A signal interrupted the call.
    Interrupted,
    /// The daemon did not take up a request that was not allowed to wait for it.
    WouldBlock,
    /// The transaction was rolled back before this work reached it.
    TransactionEnded,
    /// The transaction was rolled back instead of committed.
    RolledBack,
    /// The daemon died or stopped answering during the call.
    DaemonLost,
    /// The daemon could not write or read its store.
    Storage,
    /// The daemon was lost during a commit and did not come back in time to be asked.
    CommitUnknown,
    /// A stored message failed its checksum and was set aside.
    Damaged,
    /// A system call failed in the client.
    Os,
    /// The other side does not speak this protocol, or has no room for another client.
    Protocol,
    /// Another resource manager could not be loaded, opened or brought into the transaction.
    Resource,
    /// The transaction was decided, but some participant has not confirmed that it followed.
    Hazard,
    /// The transaction was decided, but some participant did the opposite.
    Heuristic,
    /// No server offers the service.
    NoService,
    /// The service broke, or its server died in the call.
    ServiceError,
    /// No such reply is expected.
    BadDescriptor,
    /// Too many calls or replies are waiting, or another open transaction has this unique id.
    Busy,
    /// A publish has a sequence id that its publisher has already used.
    Duplicate,
    /// A bookmark is unknown, or retention has passed it.
    BadBookmark,
    /// Another client has this name or has changed these bookmarks, or another body has this
    /// unique id.
    Conflict,
}

impl ErrorKind {
    /// Whether the call may have taken effect in spite of the error.
    pub fn outcome_is_unknown(self) -> bool {
        matches!(
            self,
            Self::DaemonLost
                | Self::Storage
                | Self::CommitUnknown
                | Self::Hazard
                | Self::Heuristic
                | Self::ServiceError
        )
    }

    #[doc(hidden)]
    pub fn because(self, message: impl Into<String>) -> Error {
        Error {
            kind: self,
            message: message.into(),
        }
    }
}

impl Error {
    /// What went wrong, for a program to act on.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Says which message of a batch is at fault.
    #[doc(hidden)]
    pub fn in_batch(self, index: usize) -> Self {
        self.kind
            .because(format!("the batch is refused at index {index}: {self}"))
    }

    #[doc(hidden)]
    pub fn os(action: &str, cause: impl Into<std::io::Error>) -> Self {
        ErrorKind::Os.because(format!("cannot {action}: {}", cause.into()))
    }
}

pub fn invalid(problem: impl ToString) -> Error {
    ErrorKind::InvalidArgument.because(problem.to_string())
}
