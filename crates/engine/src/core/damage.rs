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

/// All sound messages must have been admitted.
pub(crate) fn set_header_aside(core: &mut Core, row: PassedOver) {
    let known = row.owner.filter(|id| core.catalog.queues.contains_key(id));
    let queue = known.unwrap_or_else(|| damage_queue(core, None));
    tracing::error!(
        id = %core.message_id(row.serial),
        queue = core.catalog.describe(queue),
        "a message is damaged and was set aside: its header: {}", row.cause
    );
    if row.serial < core.next_serial && !core.messages.contains_key(&row.serial) {
        count_damage(core, row.serial, queue, Durability::Persistent);
    } else {
        // The serial is wrong, and removing the row by it would remove another message.
        let serial = core.new_serial();
        count_damage(core, serial, queue, Durability::Volatile);
    }
}

fn count_damage(core: &mut Core, serial: Serial, queue: QueueId, durability: Durability) {
    let header = Header::bare(serial, queue, durability, core.now.wall);
    core.admit(header, None);
    core.set_state(serial, State::Damaged);
}

/// Counts a row that is no message, under the name of what it belongs to.
pub(crate) fn count_damage_of(core: &mut Core, owner: Option<Name>, stand_in: Serial) {
    let queue = damage_queue(core, owner);
    count_damage(core, stand_in, queue, Durability::Volatile);
}

fn damage_queue(core: &mut Core, owner: Option<Name>) -> QueueId {
    let space = core.catalog.space_names.get(SPACE).copied();
    let space = space.unwrap_or_else(|| {
        let config = SpaceConfig {
            auto_create: false,
            ..SpaceConfig::default()
        };
        core.add_space(SPACE.parse().expect("a valid name"), config)
    });
    let name = owner.unwrap_or_else(|| UNKNOWN_OWNER.parse().expect("a valid name"));
    core.open_queue_in(space, &name)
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
            labels: None,
        }
    }
}
