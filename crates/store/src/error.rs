//! What can go wrong with a store, and what each failure means to its user.

use std::{fmt::Display, time::Duration};

use atmiq_proto::model::{self, ErrorKind};
use rusqlite::{ErrorCode, ffi};

use crate::rows::{FORMAT_VERSION, damaged};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "it has format version {0}, and this atmiq reads up to {FORMAT_VERSION}; run a newer atmiq"
    )]
    TooNew(i64),
    #[error("it is not an atmiq store, or its first page is damaged")]
    Foreign,
    #[error("it is a backup; make a store from it with `atmiq restore`")]
    Backup,
    /// Of a backup, or of what is asked of one.
    #[error("{0}")]
    Unfit(String),
    #[error("it is damaged: {0}")]
    Damaged(String),
    /// Its files were removed, swapped or overwritten while it was open.
    #[error("{0}")]
    Gone(String),
    #[error("another program holds it open in a transaction")]
    Busy,
    #[error("the schema holds tables that are not an atmiq store's; name another with ?schema=")]
    ForeignSchema,
    #[error("{reason}. To serve it all the same, {remedy}")]
    Sealed { reason: String, remedy: String },
    /// By a database server, which will say the same again.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("PostgreSQL, or its synchronous standby, did not answer in {0:?}")]
    Silent(Duration),
    #[error("another daemon has taken over")]
    Replaced,
    #[error("it has been out of reach for so long that another daemon may have taken over")]
    LeaseExpired,
    #[error("the daemon is stopping")]
    Stopped,

    #[error(transparent)]
    Read(#[from] model::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl StoreError {
    /// Whether the daemon must stop serving, rather than open the store again.
    pub fn ends_lease(&self) -> bool {
        matches!(self, Self::Replaced | Self::LeaseExpired | Self::Stopped)
    }

    /// Whether it is an outage of a database server.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Silent(_))
    }

    pub(crate) fn is_full(&self) -> bool {
        matches!(self, Self::Sqlite(cause) if cause.sqlite_error().is_some_and(|error| {
            error.code == ErrorCode::DiskFull || error.extended_code.get() == ffi::SQLITE_IOERR_SHMSIZE
        }))
    }

    /// Says what to do about damage that keeps a store from being used.
    pub(crate) fn with_advice(self) -> Self {
        match self {
            Self::Damaged(cause) => Self::Damaged(format!(
                "{cause}. Restore a copy, or run `atmiq check --data DIR` to see the damage and \
                 add `--salvage NEW_DIR` to save the rest"
            )),
            other => other,
        }
    }

    /// Tells bad data, which stays bad, from a failed read, which may work next time.
    pub(crate) fn classify(self) -> Self {
        match self {
            Self::Sqlite(cause) => match cause.sqlite_error_code() {
                None | Some(ErrorCode::DatabaseCorrupt | ErrorCode::TooBig) => damaged(cause),
                Some(_) => cause.into(),
            },
            other => other,
        }
    }

    /// Gives the cause if it is damage, and fails with itself otherwise.
    pub(crate) fn into_damage(self) -> Result<String, Self> {
        match self.classify() {
            Self::Damaged(cause) => Ok(cause),
            other => Err(other),
        }
    }

    /// Says where damage is.
    pub(crate) fn within(self, place: impl Display) -> Self {
        match self.into_damage() {
            Ok(cause) => damaged(format!("{place}: {cause}")),
            Err(other) => other,
        }
    }

    /// What a client is told of a read that failed.
    pub(crate) fn for_client(self) -> model::Error {
        match self.into_damage() {
            Ok(cause) => ErrorKind::Damaged.because(cause),
            Err(cause) => {
                ErrorKind::Storage.because(format!("the daemon cannot read its store: {cause}"))
            }
        }
    }
}
