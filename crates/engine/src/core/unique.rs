//! Unique ids: a queue stores no second message with one, for as long as its window lasts.
//!
//! An id is stored with its message, and outlives it. Only those that the store cannot show yet are
//! in memory.

use atmiq_proto::model::{ErrorKind, Name, Result, Serial, Timestamp};

use super::{Core, State, cost_of_row};
use crate::{
    hash::{HashMap, HashSet},
    record::{BodySource, UniqueRecord},
};

#[derive(Default)]
pub(crate) struct UniqueIds {
    /// By key, from the enqueue until the batch that stores them is taken.
    fresh: HashMap<String, UniqueRecord>,
    /// What the open batch stores.
    written: Vec<(String, UniqueRecord)>,
    /// What it deletes.
    taken_back: HashSet<Serial>,
}

impl UniqueIds {
    /// The first end of a window among those that the open batch stores.
    pub fn first_end(&self) -> Option<Timestamp> {
        self.written.iter().map(|(_, record)| record.until).min()
    }

    /// From now on the store shows what the batch had.
    pub(super) fn end_batch(&mut self) {
        for (key, record) in std::mem::take(&mut self.written) {
            self.drop_fresh(&key, record.message);
        }
        self.taken_back.clear();
    }

    fn drop_fresh(&mut self, key: &str, message: Serial) {
        if self.fresh.get(key).is_some_and(|it| it.message == message) {
            self.fresh.remove(key);
        }
    }
}

/// A message's unique id, as it is looked up and kept.
pub(super) struct Claim {
    key: String,
    digest: [u8; 8],
}

/// No name or id has a tab.
fn key_of(space: &Name, queue: &Name, id: &str) -> String {
    format!("{space}\t{queue}\t{id}")
}

impl Claim {
    pub fn new(core: &Core, space: usize, queue: &Name, id: &str, body: &[u8]) -> Self {
        core.budget.scan(body.len());
        let digest = (body.len() as u64) << 32 | u64::from(crc32fast::hash(body));
        Self {
            key: key_of(&core.catalog.spaces[space].record.name, queue, id),
            digest: digest.to_le_bytes(),
        }
    }

    /// The key is in an index too.
    pub fn disk_cost(&self) -> u64 {
        cost_of_row(2 * self.key.len() + 64)
    }

    /// The message that had the id first, if its window lasts.
    pub fn first(&self, core: &Core, source: &mut dyn BodySource) -> Result<Option<UniqueRecord>> {
        let ids = &core.unique_ids;
        let found = match ids.fresh.get(&self.key) {
            None => UniqueRecord::find(source, &self.key)?,
            fresh => fresh.copied(),
        };
        Ok(found.filter(|first| {
            let is_open = first.until > core.eras.now_for(first.message, core.now).wall;
            is_open && !ids.taken_back.contains(&first.message)
        }))
    }

    /// Fails unless a sender in `transaction` can be told that `first` stands for its message.
    pub fn check_repeat(
        &self,
        core: &Core,
        first: UniqueRecord,
        transaction: Option<Serial>,
    ) -> Result<()> {
        let (message, id) = (first.message, core.message_id(first.message));
        let state = core.messages.get(&message).map(|it| it.state);
        let is_open = state == Some(State::Uncommitted);
        let mut own = std::iter::successors(transaction, |it| core.transactions[it].outer);
        if is_open && !own.any(|it| core.transactions[&it].work.has_enqueued(message)) {
            return Err(ErrorKind::Busy.because(format!(
                "message {id} has that unique id, and its transaction has not ended; try again"
            )));
        }
        // Its commit would remove the first, and so leave none.
        let dequeued = own.flat_map(|it| core.transactions[&it].work.all_dequeued());
        let mut dequeued = dequeued.inspect(|_| core.budget.step(1));
        if state == Some(State::Locked) && dequeued.any(|&held| held == message) {
            return Err(ErrorKind::Conflict.because(format!(
                "the transaction has dequeued message {id}, which has that unique id; to try it \
                 again, reject it"
            )));
        }
        match first.digest == self.digest {
            true => Ok(()),
            false => Err(ErrorKind::Conflict
                .because(format!("message {id} has that unique id, and another body"))),
        }
    }

    /// For a message that has been admitted. Windows end on a whole second, and so many at a time.
    pub fn keep(self, core: &mut Core, message: Serial) {
        let queue = core.catalog.queue(core.messages[&message].queue);
        let end = core.now.wall.after(queue.config.unique_window);
        let record = UniqueRecord {
            message,
            digest: self.digest,
            until: Timestamp::from_unix_seconds(end.unix_seconds() + 1),
        };
        core.unique_ids.fresh.insert(self.key, record);
    }
}

/// Of a message that is still in the queue that it was sent to.
fn key_of_message(core: &Core, message: Serial) -> Option<String> {
    let slot = &core.messages[&message];
    let (id, queue) = (slot.unique_id()?, core.catalog.queue(slot.queue));
    let space = &core.catalog.spaces[queue.space].record.name;
    Some(key_of(space, &queue.name, id))
}

/// Goes with the storing of a new message.
pub(super) fn store(core: &mut Core, message: Serial) {
    if let Some(key) = key_of_message(core, message)
        && let Some(&record) = core.unique_ids.fresh.get(&key)
        && record.message == message
    {
        core.batch
            .push(record.insertion(key.clone(), core.now.wall));
        core.unique_ids.written.push((key, record));
    }
}

/// Frees the id of a message whose enqueue is being rolled back.
pub(super) fn take_back(core: &mut Core, message: Serial, is_stored: bool) {
    let Some(key) = key_of_message(core, message) else {
        return;
    };
    core.unique_ids.drop_fresh(&key, message);
    if is_stored {
        core.batch.push(UniqueRecord::deletion(message));
        core.unique_ids.taken_back.insert(message);
    }
}
