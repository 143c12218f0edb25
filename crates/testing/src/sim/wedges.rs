//! Four ways for a store to wedge on a full disk, for the simulator to catch. In each, some work
//! that cannot be refused needs room that nobody has secured, and so its commit fails each time.

use std::{cell::Cell, io, rc::Rc};

use atmiq_engine::{Change, EntryKind, LogSource, Room};
use atmiq_proto::model::Serial;
use atmiq_store::{SqliteStore, Store};

/// What such a store keeps free for work that nobody asked about.
const RESERVE: u64 = 16 << 10;

/// Trimming a topic writes pages of the log's table, of its index and of the topic's record.
const ROOM_PER_TRIM: u64 = 3 * 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wedge {
    /// A delta is accepted for its own size, and not that of the record that it makes.
    SmallDeltas,
    /// The headers of a backlog that has failed are written with no room secured.
    FailedTries,
    /// Trimming takes room for each topic.
    Retention,
    /// Removing a record takes as much room as it has.
    Expiry,
}

impl Wedge {
    pub const ALL: [Self; 4] = [
        Self::SmallDeltas,
        Self::FailedTries,
        Self::Retention,
        Self::Expiry,
    ];

    pub fn spoil(self, room: Rc<dyn Room>) -> Rc<dyn Room> {
        let granted = Cell::new(0);
        match self {
            Self::SmallDeltas => Rc::new(Careless {
                room,
                granted,
                unchecked: 200 << 10,
            }),
            Self::FailedTries => Rc::new(Careless {
                room,
                granted,
                unchecked: 1 << 10,
            }),
            Self::Retention | Self::Expiry => room,
        }
    }

    /// Fails if the batch would not fit such a store.
    pub fn check(self, store: &mut SqliteStore, changes: &[Change]) -> io::Result<()> {
        let needed = changes
            .iter()
            .map(|change| self.room_for(store, change))
            .sum();
        match needed <= RESERVE || store.room().is_none_or(|room| room.secure(needed)) {
            true => Ok(()),
            false => Err(io::Error::other(format!("no room for {self:?}"))),
        }
    }

    fn room_for(self, store: &mut SqliteStore, change: &Change) -> u64 {
        match (self, change) {
            (Self::SmallDeltas, Change::AppendEntry(entry)) if entry.previous.is_some() => {
                change.disk_cost()
            }
            (Self::FailedTries, Change::UpdateMessage(_)) => change.disk_cost(),
            (Self::Retention, Change::TrimLog { .. }) => ROOM_PER_TRIM,
            (Self::Expiry, Change::AppendEntry(entry)) if entry.kind == EntryKind::Expired => {
                let key = entry.key.as_deref().unwrap_or_default();
                let record = store.record(entry.topic, key, Serial(i64::MAX));
                record.ok().flatten().map_or(0, |record| record.size())
            }
            _ => 0,
        }
    }
}

/// Does not look for room for a change below some size.
struct Careless {
    room: Rc<dyn Room>,
    unchecked: u64,
    /// The last that it granted unseen. The next change of that batch comes on top.
    granted: Cell<u64>,
}

impl Room for Careless {
    fn secure(&self, bytes: u64) -> bool {
        let is_small = bytes.checked_sub(self.granted.get()).unwrap_or(bytes) <= self.unchecked;
        if is_small {
            self.granted.set(bytes);
        }
        is_small || self.room.secure(bytes)
    }
}
