//! What a client of topics remembers, so that it can carry on after a crash or a reconnect.
//!
//! A subscriber notes its progress in a [`BookmarkStore`]. A publisher keeps what the daemon has
//! yet to persist in a [`PublishStore`].
//!
//! | Outlives | Bookmarks | Publishes |
//! |---|---|---|
//! | A connection | [`MemoryBookmarks`] | [`MemoryPublishStore`] |
//! | The process | [`FileBookmarks`] | [`FilePublishStore`] |
//! | The process, and joins transactions | [`DaemonBookmarks`] | |

mod daemon_bookmarks;
mod file_bookmarks;
mod file_publishes;
mod memory_bookmarks;
mod memory_publishes;
pub(crate) mod progress;
mod record_file;
#[cfg(test)]
mod tests;

use atmiq_proto::model::{Bookmark, Command, Delivery, Name, Result};

pub use self::{
    daemon_bookmarks::DaemonBookmarks, file_bookmarks::FileBookmarks,
    file_publishes::FilePublishStore, memory_bookmarks::MemoryBookmarks,
    memory_publishes::MemoryPublishStore,
};

/// How far each subscription has got.
///
/// Log each message as it arrives, and discard it when its work is done. Messages must be logged
/// in the order of the log, which a query's records and a queue's messages do not follow. They
/// may be discarded in any order.
///
/// A store holds only undiscarded messages and where the gaps between them end. So a bookmark
/// counts as discarded if the next logged or persisted one is, even if it was never logged itself.
/// A bookmark from another daemon's log than the subscription's earlier ones is refused with
/// [`BadBookmark`](atmiq_proto::model::ErrorKind::BadBookmark) until the subscription is purged.
pub trait BookmarkStore {
    /// Notes a message's arrival and gives its store sequence number, counted from 1 for each
    /// subscription. Logging it again gives the same number, or 0 once it is discarded.
    fn log(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<u64>;

    /// Notes that a logged message is done with. Discarding it again does nothing.
    fn discard(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<()>;

    /// Discards `message`.
    fn discard_message(&mut self, message: &Delivery) -> Result<()> {
        self.discard(&message.subscription, message.bookmark)
    }

    /// Whether the message is done with, and must not be processed again.
    fn is_discarded(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<bool>;

    /// The position to resume after: the latest with nothing undiscarded at or before it.
    /// `None` means the subscription's original start.
    fn most_recent(&mut self, subscription: &Name) -> Result<Option<Bookmark>>;

    /// The store sequence number of the oldest undiscarded message, or 0 if there is none.
    fn oldest_bookmark_seq(&mut self, subscription: &Name) -> Result<u64>;

    /// Notes a position that the daemon reported safe, so that a quiet subscription resumes late
    /// in the log. The messages that came before the report must have been logged.
    fn persisted(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<()>;

    /// Forgets one subscription, or all.
    fn purge(&mut self, subscription: Option<&Name>) -> Result<()>;
}

/// The commands that a publisher must send again unless the daemon persists them.
pub trait PublishStore: Send {
    /// Keeps `command`. Its `sequence` must be above [`last_sequence`](Self::last_sequence).
    fn append(&mut self, sequence: u64, command: &Command) -> Result<()>;

    /// Drops the commands up to and including `sequence`.
    fn discard_through(&mut self, sequence: u64) -> Result<()>;

    /// The commands that are kept, in order.
    fn unacknowledged(&mut self) -> Result<Vec<(u64, Command)>>;

    /// The highest sequence id ever appended, or 0 if none was.
    fn last_sequence(&self) -> u64;

    /// A random number that no other store has, and that stays the same while commands are kept.
    /// By it the daemon tells this store's writes from those of other clients under the name.
    /// Without one it goes by the content of the last that were sent, and may be left in doubt.
    fn id(&self) -> Option<u64> {
        None
    }
}
