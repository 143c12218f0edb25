//! Bookmarks in a file.

use std::path::Path;

use atmiq_proto::model::{Bookmark, Name, Result};
use serde::{Deserialize, Serialize};

use super::{
    BookmarkStore, MemoryBookmarks,
    progress::{Progress, Standing},
    record_file::{Format, RecordFile},
};

const FORMAT: Format = Format {
    description: "bookmark store",
    magic: *b"atmiqBMK",
    version: 1,
};

// Variants are stored by position.
#[derive(Serialize, Deserialize)]
enum Record {
    Logged(Name, Bookmark),
    Discarded(Name, Bookmark),
    Persisted(Name, Bookmark),
    Purged(Option<Name>),
    Snapshot(Name, Vec<u8>),
}

impl Record {
    fn replay(self, memory: &mut MemoryBookmarks) -> Result<()> {
        match self {
            Self::Logged(name, bookmark) => memory.log(&name, bookmark).map(drop),
            Self::Discarded(name, bookmark) => memory.discard(&name, bookmark),
            Self::Persisted(name, bookmark) => memory.persisted(&name, bookmark),
            Self::Purged(name) => memory.purge(name.as_ref()),
            Self::Snapshot(name, value) => {
                memory.subscriptions.insert(name, Progress::decode(&value)?);
                Ok(())
            }
        }
    }
}

/// A [`BookmarkStore`] in a file.
///
/// Each change is written before its call returns, so it survives the process being killed. It is
/// certain to survive a power cut only after [`sync`](Self::sync); dropping the store does not
/// sync. A discard that is lost makes its message come again.
///
/// The file is compacted, by way of `<path>.compacting`, once it is 4 MiB over twice the size that
/// the last compaction left.
#[derive(Debug)]
pub struct FileBookmarks {
    memory: MemoryBookmarks,
    file: RecordFile,
    compacted_len: u64,
}

impl FileBookmarks {
    /// Opens or creates the store, and locks it. A torn last record is dropped.
    ///
    /// A file that is in use gives [`Conflict`](atmiq_proto::model::ErrorKind::Conflict), one with earlier
    /// damage [`Damaged`](atmiq_proto::model::ErrorKind::Damaged), and one of another kind or a newer format
    /// [`InvalidArgument`](atmiq_proto::model::ErrorKind::InvalidArgument). None of them is changed.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let mut memory = MemoryBookmarks::new();
        let replay = |record: Record| record.replay(&mut memory);
        let file = RecordFile::open(path.as_ref(), &FORMAT, replay)?;
        Ok(Self {
            memory,
            file,
            compacted_len: 0,
        })
    }

    /// Waits until every change so far is on the disk.
    pub fn sync(&mut self) -> Result<()> {
        self.file.sync()
    }

    fn standing(&self, subscription: &Name, bookmark: Bookmark) -> Result<Standing> {
        self.memory
            .read(subscription, |progress| progress.standing(bookmark))
    }

    /// Comes before the change in memory, so that a failure leaves no effect.
    fn write(&mut self, record: Record) -> Result<()> {
        if self.file.has_outgrown(self.compacted_len) {
            let subscriptions = self.memory.subscriptions.iter();
            let snapshots = subscriptions
                .map(|(name, progress)| Record::Snapshot(name.clone(), progress.encode()));
            self.file.compact(snapshots)?;
            self.compacted_len = self.file.len();
        }
        self.file.append(&record)
    }
}

impl BookmarkStore for FileBookmarks {
    fn log(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<u64> {
        if self.standing(subscription, bookmark)? == Standing::New {
            self.write(Record::Logged(subscription.clone(), bookmark))?;
        }
        self.memory.log(subscription, bookmark)
    }

    fn discard(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<()> {
        if self.standing(subscription, bookmark)? == Standing::Undiscarded {
            self.write(Record::Discarded(subscription.clone(), bookmark))?;
        }
        self.memory.discard(subscription, bookmark)
    }

    fn is_discarded(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<bool> {
        self.memory.is_discarded(subscription, bookmark)
    }

    fn most_recent(&mut self, subscription: &Name) -> Result<Option<Bookmark>> {
        self.memory.most_recent(subscription)
    }

    fn oldest_bookmark_seq(&mut self, subscription: &Name) -> Result<u64> {
        self.memory.oldest_bookmark_seq(subscription)
    }

    fn persisted(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<()> {
        if self.standing(subscription, bookmark)? == Standing::New {
            self.write(Record::Persisted(subscription.clone(), bookmark))?;
        }
        self.memory.persisted(subscription, bookmark)
    }

    fn purge(&mut self, subscription: Option<&Name>) -> Result<()> {
        self.write(Record::Purged(subscription.cloned()))?;
        self.compacted_len = 0;
        self.memory.purge(subscription)
    }
}
