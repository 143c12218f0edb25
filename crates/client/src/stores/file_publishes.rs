//! Unacknowledged commands in a file.

mod format_1;

use std::{
    borrow::Cow,
    hash::{BuildHasher, RandomState},
    path::Path,
    time::SystemTime,
};

use atmiq_proto::{
    model::{Command, Result},
    wire::encoded_len,
};
use serde::{Deserialize, Serialize};

use super::{
    MemoryPublishStore, PublishStore,
    record_file::{Format, RecordFile},
};

/// A change to the layout of [`Command`] needs a new version.
const FORMAT: Format = Format {
    description: "publish store",
    magic: *b"atmiqPUB",
    version: 2,
};

/// The most that a record adds to its command: the frame, the tag and the sequence id.
const RECORD_OVERHEAD: u64 = 23;

// Variants are stored by position.
#[derive(Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "records exist one at a time")]
enum Record<'a> {
    AppendedInFormat1(u64, format_1::Command),
    DiscardedThrough(u64),
    LastSequence(u64),
    Appended(u64, Cow<'a, Command>),
    Id(u64),
}

/// A [`PublishStore`] in a file, with a copy in memory.
///
/// An append is written before it returns, so it survives the process being killed. It is certain
/// to survive a power cut only after [`sync`](Self::sync). A discard compacts the file, by way of
/// `<path>.compacting`, once it is 4 MiB over twice the size of what it keeps.
#[derive(Debug)]
pub struct FilePublishStore {
    memory: MemoryPublishStore,
    file: RecordFile,
    live_len: u64,
    /// `None` while it has what format 1 left.
    id: Option<u64>,
    /// A new id is written with the first command.
    is_id_written: bool,
}

impl FilePublishStore {
    /// Opens or creates the store, and locks it. It treats a file as
    /// [`FileBookmarks::open`](super::FileBookmarks::open) does.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (mut memory, mut id) = (MemoryPublishStore::new(), None);
        let file = RecordFile::open(path.as_ref(), &FORMAT, |record| match record {
            Record::Appended(sequence, command) => memory.append(sequence, &command),
            Record::AppendedInFormat1(sequence, old) => memory.append(sequence, &old.into()),
            Record::Id(stored) => {
                id = Some(stored);
                Ok(())
            }
            Record::DiscardedThrough(sequence) => memory.discard_through(sequence),
            Record::LastSequence(sequence) => {
                memory.last_sequence = sequence;
                Ok(())
            }
        })?;
        let live_len = stored_len(memory.commands.iter());
        // An empty store takes a new id, so that copies of one file do not share theirs.
        let is_empty = memory.commands.is_empty();
        if is_empty {
            id = Some(RandomState::new().hash_one((std::process::id(), SystemTime::now())));
        }
        Ok(Self {
            memory,
            file,
            live_len,
            id,
            is_id_written: !is_empty,
        })
    }

    /// Waits until every change so far is on the disk.
    pub fn sync(&mut self) -> Result<()> {
        self.file.sync()
    }
}

impl PublishStore for FilePublishStore {
    fn append(&mut self, sequence: u64, command: &Command) -> Result<()> {
        self.memory.check_rising(sequence)?;
        if let Some(id) = self.id.filter(|_| !self.is_id_written) {
            self.file.append(&Record::Id(id))?;
            self.is_id_written = true;
        }
        self.file
            .append(&Record::Appended(sequence, Cow::Borrowed(command)))?;
        self.memory.append(sequence, command)?;
        self.live_len += stored_len(self.memory.commands.back());
        Ok(())
    }

    fn discard_through(&mut self, sequence: u64) -> Result<()> {
        let count = self.memory.count_through(sequence);
        if count == 0 {
            return Ok(());
        }
        let commands = &self.memory.commands;
        let freed = stored_len(commands.range(..count));
        if self.file.has_outgrown(self.live_len - freed) {
            let kept = commands
                .range(count..)
                .map(|(sequence, command)| Record::Appended(*sequence, Cow::Borrowed(command)));
            let last = Record::LastSequence(self.memory.last_sequence);
            self.file
                .compact(kept.chain([last]).chain(self.id.map(Record::Id)))?;
        } else {
            self.file.append(&Record::DiscardedThrough(sequence))?;
        }
        self.live_len -= freed;
        self.memory.discard_through(sequence)
    }

    fn unacknowledged(&mut self) -> Result<Vec<(u64, Command)>> {
        self.memory.unacknowledged()
    }

    fn last_sequence(&self) -> u64 {
        self.memory.last_sequence
    }

    fn id(&self) -> Option<u64> {
        self.id
    }
}

fn stored_len<'a>(commands: impl IntoIterator<Item = &'a (u64, Command)>) -> u64 {
    let len = |(_, command): &(u64, Command)| RECORD_OVERHEAD + encoded_len(command) as u64;
    commands.into_iter().map(len).sum()
}
