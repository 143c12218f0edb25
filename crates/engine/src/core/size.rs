//! How large a change is, and how much room it takes in a store.

use std::io;

use atmiq_proto::model::{Headers, Name};
use serde::Serialize;

use crate::record::{Body, Change, Header};

const PAGE: u64 = 4096;

/// A row's numbers, its checksum, and its entries in indexes.
const ROW_OVERHEAD: u64 = 256;

/// The most that a row with `size` bytes of data takes: it may have a page to itself.
pub(crate) fn cost_of_row(size: usize) -> u64 {
    let size = size as u64;
    size + size.min(PAGE) + size / 64 + ROW_OVERHEAD
}

/// The same for a record that is kept as JSON, which takes up to four characters for a byte.
pub(crate) fn cost_of_json_row(size: usize) -> u64 {
    cost_of_row(4 * size)
}

/// Of a body with its headers, which are stored in base64.
pub(crate) fn stored_size(data: &[u8], headers: &Headers) -> usize {
    data.len() + headers.size().div_ceil(3) * 4
}

pub(crate) fn cost_of_queue(space: &Name, queue: &Name) -> u64 {
    cost_of_row(space.as_str().len() + queue.as_str().len())
}

impl Change {
    /// The most by which it makes a store grow.
    pub fn disk_cost(&self) -> u64 {
        self.size().map_or(0, cost_of_row)
    }

    /// The bytes of text and data that it stores, or `None` if it takes no new room.
    pub(super) fn size(&self) -> Option<usize> {
        Some(match self {
            Self::PutSpace(space) => space.name.as_str().len(),
            Self::InsertQueue(queue) => queue.space.as_str().len() + queue.name.as_str().len(),
            Self::InsertMessage(header, body) => header.stored_size() + body.stored_size(),
            Self::UpdateMessage(header) => header.stored_size(),
            Self::InsertOutcome(_) => 0,
            Self::PutBranch(branch) => json_len(&**branch),
            Self::PutDecision(decision) => json_len(&**decision),
            Self::PutState(record) => 2 * record.key().len() + json_len(&**record),
            // A record's key is in an index too.
            Self::AppendEntry(entry) | Self::InsertRecord(entry) => {
                entry.size() as usize + 2 * entry.key.as_ref().map_or(0, String::len)
            }
            Self::Meta(_)
            | Self::EndRecord { .. }
            | Self::DeleteSpace(_)
            | Self::DeleteQueue(_)
            | Self::DeleteMessage(_)
            | Self::DeleteOutcome(_)
            | Self::DeleteBranch(_)
            | Self::DeleteDecision(_)
            | Self::DeleteState(_)
            | Self::TrimLog { .. } => return None,
        })
    }
}

impl Header {
    pub(super) fn stored_size(&self) -> usize {
        self.correlation
            .as_ref()
            .map_or(0, |id| id.as_bytes().len())
            + self
                .labels
                .as_ref()
                .map_or(0, |labels| labels.stored_size())
            + self.place.as_ref().map_or(0, json_len)
            + self.history.as_ref().map_or(0, json_len)
    }
}

impl Body {
    pub(super) fn stored_size(&self) -> usize {
        let content = &self.content;
        let queues = content.reply_queue.iter().chain(&content.failure_queue);
        let names: usize = queues.map(|name| name.as_str().len()).sum();
        stored_size(&content.data, &content.headers)
            + content.annex.len()
            + names
            + self.sender.len()
    }
}

fn json_len(value: &impl Serialize) -> usize {
    struct Counter(usize);

    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut counter = Counter(0);
    // The store meets the same error, and reports it.
    _ = serde_json::to_writer(&mut counter, value);
    counter.0
}
