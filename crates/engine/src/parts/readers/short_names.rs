//! Short names, for reply and failure queues whose own do not fit a reader's `TPQCTL`.
//!
//! A short name is a hash, so every daemon makes the same one. It leads back to a queue that
//! exists, or else to a name that was stored when a reader was first given it. Requests are
//! rewritten before anything else sees them, so rights and stored messages have only real names.

use std::collections::BTreeMap;

use atmiq_proto::{
    model::{Content, Name, Result, Serial, Space},
    wire::{Field, Request},
};

use crate::{
    core::{Core, Mark, unknown_short_name},
    hash::HashMap,
    record::StateRecord,
};

/// Beyond this many, the name that has gone longest without a reader is forgotten.
const MAX_REMEMBERED: usize = if cfg!(test) { 3 } else { 100_000 };

#[derive(Default)]
pub(crate) struct ShortNames {
    given: HashMap<Name, Given>,
    /// The keys of `given`, by when a reader last got them.
    by_age: BTreeMap<Serial, Name>,
}

struct Given {
    long: Name,
    when: Serial,
    is_stored: bool,
}

impl ShortNames {
    pub fn restore(&mut self, long: Name, when: Serial) {
        if let Some(short) = long.shortened() {
            self.insert(short, long, when, true);
        }
    }

    fn insert(&mut self, short: Name, long: Name, when: Serial, is_stored: bool) {
        self.by_age.insert(when, short.clone());
        let given = Given {
            long,
            when,
            is_stored,
        };
        if let Some(former) = self.given.insert(short, given) {
            self.by_age.remove(&former.when);
        }
    }

    fn remove_excess(&mut self) -> Option<Given> {
        if self.given.len() <= MAX_REMEMBERED {
            return None;
        }
        self.given.remove(&self.by_age.pop_first()?.1)
    }

    /// The reply that carries them waits for the batch, so no reader has one that a crash forgets.
    pub(super) fn shorten(&mut self, core: &mut Core, content: &mut Content) {
        for name in named_queues(content) {
            if let Some(short) = name.shortened() {
                let long = std::mem::replace(name, short.clone());
                self.remember_long_name(core, short, long);
            }
        }
    }

    fn remember_long_name(&mut self, core: &mut Core, short: Name, long: Name) {
        let when = core.new_serial();
        let known = self.given.get(&short);
        let was_stored = known.is_some_and(|given| given.is_stored);
        // A full disk's reserve is for taking messages out.
        let stores = !was_stored && !core.disk.is_full();
        if stores {
            core.unsynced.mark(Mark::Catalog);
            core.put_state(StateRecord::LongName(long.clone(), when));
        }
        self.insert(short, long, when, was_stored || stores);
        if let Some(oldest) = self.remove_excess().filter(|oldest| oldest.is_stored) {
            let key = StateRecord::LongName(oldest.long, oldest.when).key();
            core.delete_state(key);
        }
    }

    /// Replaces each short name in `request` with the name that it stands for.
    pub(crate) fn expand_all(&self, core: &Core, request: &mut Request) -> Result<()> {
        let mut outcome = Ok(());
        request.edit(&mut |field| {
            if let Field::Queue(space, name) = field
                && name.is_shortened()
                && outcome.is_ok()
            {
                outcome = self.expand(core, space, name);
            }
        });
        outcome
    }

    fn expand(&self, core: &Core, space: &Space, name: &mut Name) -> Result<()> {
        // The request is refused later, in words that suit the caller's rights.
        let Ok(index) = core.catalog.find_space(space) else {
            return Ok(());
        };
        let space = &core.catalog.spaces[index];
        let given = self.given.get(name);
        match (space.long_names.get(name)).or(given.map(|given| &given.long)) {
            Some(long) => *name = long.clone(),
            None if space.queues.contains_key(name) => {}
            None => return Err(unknown_short_name(name)),
        }
        Ok(())
    }
}

fn named_queues(content: &mut Content) -> impl Iterator<Item = &mut Name> {
    (content.reply_queue.iter_mut()).chain(&mut content.failure_queue)
}
