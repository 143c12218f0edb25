//! Unique ids in a store. They are keyed records under an id that no topic has, so they are looked
//! up on disk, and end as any record does whose lifetime is over.

use std::sync::Arc;

use atmiq_proto::model::{BufferType, Result, Serial, Timestamp};

use super::{BodySource, Change, Entry, TopicId};

pub const UNIQUE_IDS: TopicId = 0;

/// The first message that had a unique id.
#[derive(Clone, Copy)]
pub(crate) struct UniqueRecord {
    /// The record has it too.
    pub message: Serial,
    /// Of its body.
    pub digest: [u8; 8],
    /// The end of its window.
    pub until: Timestamp,
}

impl UniqueRecord {
    pub fn find(source: &mut dyn BodySource, key: &str) -> Result<Option<Self>> {
        let found = source.record(UNIQUE_IDS, key, Serial(i64::MAX))?;
        Ok(found.and_then(|entry| {
            Some(Self {
                message: entry.serial,
                digest: entry.data[..].try_into().ok()?,
                until: entry.expires_at?,
            })
        }))
    }

    pub fn insertion(self, key: String, now: Timestamp) -> Change {
        let digest = self.digest.to_vec().into();
        Change::InsertRecord(Arc::new(Entry {
            serial: self.message,
            key: Some(key),
            expires_at: Some(self.until),
            ..Entry::published(UNIQUE_IDS, BufferType::Carray, digest, now)
        }))
    }

    /// It does no harm if there is none.
    pub fn deletion(message: Serial) -> Change {
        Change::EndRecord {
            serial: message,
            kept_until: None,
        }
    }
}
