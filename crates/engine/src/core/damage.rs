//! Rows that the store could not read. Each is logged once, and counted as a damaged message
//! so that it shows in a listing of the queues.

use atmiq_proto::model::{Durability, Name, Priority, Serial, Timestamp};

use super::{Core, State};
use crate::{
    config::SpaceConfig,
    record::{Header, QueueId},
};

/// Counts damage that belongs to no queue. It has a queue for each owner of such a row.
const SPACE: &str = "DAMAGED";
const UNKNOWN_OWNER: &str = "unknown";

/// A message's header, a log entry or a keyed record that is damaged. It stays in the store.
#[derive(Clone, Debug)]
pub struct PassedOver {
    /// Like `owner`, it may be what is damaged.
    pub serial: Serial,
    /// The id of its queue or log.
    pub owner: Option<u32>,
    pub cause: String,
}

impl Core {
    /// All sound messages must have been admitted.
    pub(crate) fn set_header_aside(&mut self, row: PassedOver) {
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

    fn count_damage(&mut self, serial: Serial, queue: QueueId, durability: Durability) {
        let header = Header::bare(serial, queue, durability, self.now.wall);
        self.admit(header, None);
        self.set_state(serial, State::Damaged);
    }

    /// Counts a row that is no message, under the name of what it belongs to.
    pub(crate) fn count_damage_of(&mut self, owner: Option<Name>, stand_in: Serial) {
        let queue = self.damage_queue(owner);
        self.count_damage(stand_in, queue, Durability::Volatile);
    }

    fn damage_queue(&mut self, owner: Option<Name>) -> QueueId {
        let space = self.catalog.space_names.get(SPACE).copied();
        let space = space.unwrap_or_else(|| {
            let config = SpaceConfig {
                auto_create: false,
                ..SpaceConfig::default()
            };
            self.add_space(SPACE.parse().expect("a valid name"), config)
        });
        let name = owner.unwrap_or_else(|| UNKNOWN_OWNER.parse().expect("a valid name"));
        self.open_queue_in(space, &name)
    }
}

impl Header {
    /// With no size, and none of the options.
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
