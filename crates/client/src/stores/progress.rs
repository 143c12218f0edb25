//! One subscription's progress, as every bookmark store keeps it.

use std::collections::BTreeMap;

use atmiq_proto::model::{Bookmark, ErrorKind, Result, Serial, StoreId, TransactionId, invalid};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

const ENCODING_VERSION: u8 = 1;

/// Discarded messages take no room: they are whatever lies between the undiscarded ones.
#[derive(Debug, Default)]
pub(super) struct Progress {
    /// The latest position that was logged or reported persisted.
    newest: Option<Bookmark>,
    last_sequence: u64,
    undiscarded: BTreeMap<Bookmark, Entry>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    sequence: u64,
    /// The known position before it: where to resume while it is the oldest.
    previous: Option<Bookmark>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    New,
    Undiscarded,
    Discarded,
    /// Never logged, though a later one was.
    Skipped,
}

impl Progress {
    pub fn standing(&self, bookmark: Bookmark) -> Result<Standing> {
        let Some(newest) = self.newest else {
            return Ok(Standing::New);
        };
        // Bookmarks of two logs compare by chance, which would skip messages in silence.
        if split(newest).0 != split(bookmark).0 {
            return Err(ErrorKind::BadBookmark.because(format!(
                "bookmark {bookmark} is from another log than the subscription's earlier ones; \
                 purge the subscription to start afresh"
            )));
        }
        Ok(match self.undiscarded.range(bookmark..).next() {
            Some((&next, _)) if next == bookmark => Standing::Undiscarded,
            Some((_, entry)) if entry.previous < Some(bookmark) => Standing::Skipped,
            None if bookmark > newest => Standing::New,
            _ => Standing::Discarded,
        })
    }

    pub fn is_discarded(&self, bookmark: Bookmark) -> Result<bool> {
        Ok(self.standing(bookmark)? == Standing::Discarded)
    }

    pub fn log(&mut self, bookmark: Bookmark) -> Result<u64> {
        match self.standing(bookmark)? {
            Standing::New => {
                self.last_sequence += 1;
                let (sequence, previous) = (self.last_sequence, self.newest.replace(bookmark));
                self.undiscarded
                    .insert(bookmark, Entry { sequence, previous });
                Ok(sequence)
            }
            Standing::Undiscarded => Ok(self.undiscarded[&bookmark].sequence),
            Standing::Discarded => Ok(0),
            Standing::Skipped => Err(invalid(format!(
                "cannot log bookmark {bookmark}: a later one is already logged"
            ))),
        }
    }

    /// Gives the entry, unless it was discarded before.
    pub fn discard(&mut self, bookmark: Bookmark) -> Result<Option<Entry>> {
        match self.standing(bookmark)? {
            Standing::Undiscarded | Standing::Discarded => Ok(self.undiscarded.remove(&bookmark)),
            Standing::New | Standing::Skipped => Err(invalid(format!(
                "cannot discard bookmark {bookmark}: it was never logged"
            ))),
        }
    }

    pub fn undo_discards(&mut self, discards: impl IntoIterator<Item = (Bookmark, Entry)>) {
        self.undiscarded.extend(discards);
    }

    pub fn persisted(&mut self, bookmark: Bookmark) -> Result<()> {
        if self.standing(bookmark)? == Standing::New {
            self.newest = Some(bookmark);
        }
        Ok(())
    }

    pub fn most_recent(&self) -> Option<Bookmark> {
        self.oldest().map_or(self.newest, |entry| entry.previous)
    }

    pub fn oldest_sequence(&self) -> u64 {
        self.oldest().map_or(0, |entry| entry.sequence)
    }

    fn oldest(&self) -> Option<&Entry> {
        self.undiscarded.values().next()
    }

    /// Nothing if it is empty; otherwise a version byte, then [`Stored`] in postcard.
    pub fn encode(&self) -> Vec<u8> {
        let Some((log, newest)) = self.newest.map(split) else {
            return Vec::new();
        };
        let (mut later_position, mut later_sequence) = (newest, self.last_sequence);
        let steps = self.undiscarded.iter().rev().map(|(&bookmark, entry)| {
            let position = split(bookmark).1;
            let step = Step {
                position: later_position - position,
                sequence: later_sequence - entry.sequence,
                previous: entry
                    .previous
                    .map_or(0, |previous| position - split(previous).1),
            };
            (later_position, later_sequence) = (position, entry.sequence);
            step
        });
        let stored = Stored {
            log: log.0,
            newest,
            last_sequence: self.last_sequence,
            steps: steps.collect(),
        };
        postcard::to_extend(&stored, vec![ENCODING_VERSION]).expect("numbers always encode")
    }

    pub fn decode(value: &[u8]) -> Result<Self> {
        match value {
            [] => Ok(Self::default()),
            [ENCODING_VERSION, body @ ..] => Self::from_stored(body)
                .ok_or_else(|| ErrorKind::Damaged.because("the stored bookmarks are damaged")),
            [version, ..] => Err(invalid(format!(
                "the stored bookmarks have format {version}; this atmiq reads {ENCODING_VERSION}"
            ))),
        }
    }

    fn from_stored(body: &[u8]) -> Option<Self> {
        let (stored, []) = postcard::take_from_bytes::<Stored>(body).ok()? else {
            return None;
        };
        let at = |position: u64| Bookmark::new(StoreId(stored.log), Serial(position.cast_signed()));
        let (mut position, mut sequence) = (stored.newest, stored.last_sequence);
        let mut undiscarded = BTreeMap::new();
        for step in &stored.steps {
            position = position.checked_sub(step.position)?;
            sequence = sequence.checked_sub(step.sequence)?;
            let previous = match step.previous {
                0 => None,
                distance => Some(at(position.checked_sub(distance)?)),
            };
            undiscarded.insert(at(position), Entry { sequence, previous });
        }
        Some(Self {
            newest: Some(at(stored.newest)),
            last_sequence: stored.last_sequence,
            undiscarded,
        })
    }
}

/// Gives encoded progress in the log `from` as progress in the log `to`, and any other as it is.
pub fn rebase_bookmarks(value: &Bytes, from: StoreId, to: StoreId) -> Bytes {
    let start = |log: StoreId| [&[ENCODING_VERSION], &log.0[..]].concat();
    match value.strip_prefix(&start(from)[..]) {
        Some(rest) => [&start(to), rest].concat().into(),
        None => value.clone(),
    }
}

/// Version 1 of the encoding. Daemons and files keep it for good, so it must not change.
#[derive(Serialize, Deserialize)]
struct Stored {
    log: [u8; 16],
    newest: u64,
    last_sequence: u64,
    steps: Vec<Step>,
}

/// An undiscarded message, as distances back from the one after it, which are mostly a byte each.
#[derive(Serialize, Deserialize)]
struct Step {
    position: u64,
    sequence: u64,
    /// Back from its own position; 0 if nothing is known before it.
    previous: u64,
}

/// A bookmark's log, and its position there.
fn split(bookmark: Bookmark) -> (StoreId, u64) {
    let mut bytes = [0; 24];
    postcard::to_slice(&bookmark, &mut bytes).expect("a bookmark has 24 bytes");
    let TransactionId { store, serial } = TransactionId::from_bytes(bytes);
    (store, serial.0.cast_unsigned())
}
