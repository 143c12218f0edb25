//! Where the engine's changes are made durable: in SQLite, over a [`disk`], or in PostgreSQL.
//!
//! It owns the stored format, backups, copies and repair. It may use the engine's records and
//! configuration, and `atmiq_proto`.

mod backup;
mod checksum;
mod copy;
pub mod disk;
mod postgres;
mod repair;
mod rows;
mod sqlite;

use std::{rc::Rc, sync::Arc, time::Duration};

use atmiq_engine::{BodySource, Change, Meta, Record, Room};

pub use self::{
    backup::{BackupFile, BackupWriter, Contents, Export, Wake, restore},
    copy::{Progress, copy},
    postgres::{Candidate, LARGEST_POSTGRES_MESSAGE, Lease, PostgresStore, Purpose, Wait},
    repair::{Report, check, salvage},
    sqlite::{FolderOwner, Options, Sizes, SqliteStore},
};

type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "it has format version {found}, and this atmiq reads up to {supported}; \
         run a newer atmiq"
    )]
    TooNew { found: i64, supported: i64 },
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
    Read(#[from] atmiq_proto::model::Error),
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

    /// Says what to do about damage that keeps a store from being used.
    fn with_advice(self) -> Self {
        match self {
            Self::Damaged(cause) => Self::Damaged(format!(
                "{cause}. Restore a copy, or run `atmiq check --data DIR` to see the damage and \
                 add `--salvage NEW_DIR` to save the rest"
            )),
            other => other,
        }
    }
}

/// When [`Store::tidy`] wants to be called again.
pub enum Tidying {
    /// After the next change.
    Done,
    /// In a while, to see whether the space has stayed idle.
    Later,
    Underway,
}

pub trait Store: BodySource {
    fn meta(&mut self) -> Result<Meta, StoreError>;

    /// Gives every record but the bodies, in the order of [`Record`]'s variants.
    fn load(
        &mut self,
        visit: &mut dyn FnMut(Record) -> atmiq_proto::model::Result<()>,
    ) -> Result<(), StoreError>;

    /// Applies all of `changes` or none, and returns once they are on disk. After a failure
    /// it is unknown which, and the store must be dropped and opened again.
    fn commit(&mut self, changes: &[Change]) -> Result<(), StoreError>;

    /// Proves that no other daemon has taken over, as a commit with changes does. A failure
    /// counts as a commit's.
    fn fence(&mut self) -> Result<(), StoreError> {
        Ok(())
    }

    /// For a store that another daemon may take: how often it needs a commit, even of nothing,
    /// to say so.
    fn watch_interval(&self) -> Option<Duration> {
        None
    }

    /// Makes the next reads come from what is stored.
    fn forget_cached(&mut self) {}

    /// `None` if the disk is not this store's to manage.
    fn room(&self) -> Option<Rc<dyn Room>> {
        None
    }

    /// Gives back some idle disk space, but for `promised` bytes. It is called between batches,
    /// and a failure counts as a commit's.
    fn tidy(&mut self, _promised: u64) -> Result<Tidying, StoreError> {
        Ok(Tidying::Done)
    }

    /// Starts to read, on another thread, all that is committed.
    fn back_up(&mut self, _wake: Wake) -> Result<Arc<Export>, StoreError> {
        Err(StoreError::Unfit("its store makes none".to_owned()))
    }

    /// Tidies up at a clean stop. Nothing is lost if it fails or is never called.
    fn close(&mut self, _promised: u64) -> Result<(), StoreError> {
        Ok(())
    }
}
