//! Rows that the store could not read. Each is logged once, and counted as a damaged message
//! so that it shows in a listing of the queues.

use atmiq_proto::model::{Durability, Error, ErrorKind, Name, Priority, Serial, Timestamp};

use super::{
    BodySource, Change, Engine, Header, QueueId, SpaceRecord, catalog::Lookup, lifecycle::State,
};
use crate::config::SpaceConfig;

/// Counts damage that belongs to no queue. It has a queue for each damaged topic.
const SPACE: &str = "DAMAGED";
const UNKNOWN_OWNER: &str = "unknown";

/// A message's header, a log entry or a keyed record that is damaged. It stays in the store.
#[derive(Clone, Debug)]
pub struct PassedOver {
    /// Like `owner`, it may be what is damaged.
    pub serial: Serial,
    /// The id of its queue or topic.
    pub owner: Option<u32>,
    pub cause: String,
}

impl Engine {
    /// All sound messages must have been admitted.
    pub(super) fn set_header_aside(&mut self, row: PassedOver) {
        let known = row.owner.filter(|id| self.catalog.queues.contains_key(id));
        let queue = known.unwrap_or_else(|| self.damage_queue(None));
        tracing::error!(
            id = %self.message_id(row.serial),
            queue = self.catalog.describe(queue),
            "a message is damaged and was set aside: its header: {}", row.cause
        );
        if row.serial < self.next_serial && !self.messages.contains_key(&row.serial) {
            self.count_damage(row.serial, queue, Durability::Persistent);
        } else {
            // The serial is wrong, and removing the row by it would remove another message.
            let serial = self.new_serial();
            self.count_damage(serial, queue, Durability::Volatile);
        }
    }

    /// Notes the entries and records that reads have passed over since the last call, and gives
    /// what to tell the reader of each.
    pub(super) fn note_passed_over(&mut self, source: &mut dyn BodySource) -> Vec<Error> {
        let rows = source.take_passed_over().into_iter();
        rows.map(|row| self.set_entry_aside(row)).collect()
    }

    fn set_entry_aside(&mut self, row: PassedOver) -> Error {
        let topic = row.owner.and_then(|id| self.topics.find_name(id)).cloned();
        let problem = format!(
            "the message at position {} of topic {} is damaged and was passed over: {}",
            row.serial.0,
            topic.as_ref().map_or(UNKNOWN_OWNER, Name::as_str),
            row.cause
        );
        // No message has a negative serial.
        let stand_in = Serial(row.serial.0 | i64::MIN);
        if !self.messages.contains_key(&stand_in) {
            tracing::error!("{problem}");
            let queue = self.damage_queue(topic);
            self.count_damage(stand_in, queue, Durability::Volatile);
        }
        ErrorKind::Damaged.because(problem)
    }

    fn count_damage(&mut self, serial: Serial, queue: QueueId, durability: Durability) {
        let header = Header::bare(serial, queue, durability, self.now.wall);
        self.admit(header, None);
        self.set_state(serial, State::Damaged);
    }

    fn damage_queue(&mut self, topic: Option<Name>) -> QueueId {
        let space = self.catalog.space_names.get(SPACE).copied();
        let space = space.unwrap_or_else(|| {
            let record = SpaceRecord {
                name: SPACE.parse().expect("a valid name"),
                nodeid: 0,
                srvid: 0,
            };
            self.batch.push(Change::PutSpace(record.clone()));
            let config = SpaceConfig {
                auto_create: false,
                ..SpaceConfig::default()
            };
            self.catalog.add_space(record, config)
        });
        let name = topic.unwrap_or_else(|| UNKNOWN_OWNER.parse().expect("a valid name"));
        let existing = self.catalog.spaces[space].queues.get(&name).copied();
        self.open_queue(
            existing.map_or(Lookup::Creatable(space), Lookup::Existing),
            &name,
        )
    }
}

impl Header {
    /// Stands in for a header that is lost.
    pub fn bare(serial: Serial, queue: QueueId, durability: Durability, now: Timestamp) -> Self {
        Self {
            serial,
            queue,
            size: 0,
            priority: Priority::default(),
            durability,
            enqueued_at: now,
            correlation: None,
            not_before: None,
            expires_at: None,
            place: None,
            history: None,
        }
    }
}
