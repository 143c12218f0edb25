//! A transaction's work on topics, from its first publish until it ends.
//!
//! The work is in memory. A large one is also stored, in parts as it grows, so that neither its
//! prepare nor its commit has more than a part to write.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use atmiq_proto::model::{Name, Publication, Result, Serial};

use super::{BookmarksRecord, Staged, TopicWork, Topics, log::Claims};
use crate::{
    core::{Core, Share, cost_of_json_row},
    record::{Change, StateRecord},
};

/// The room on disk for a part: some thousands of small publications, or a mebibyte.
const ROOM_PER_PART: u64 = 4 << 20;

/// The memory that a publication takes until it is in the log. Its list doubles as it grows.
fn footprint(publication: &Publication) -> usize {
    let key = publication.key.as_ref().map_or(0, String::len);
    let content = publication.data.len() + publication.headers.size();
    2 * size_of::<Staged>() + publication.topic.as_str().len() + key + content
}

#[derive(Default)]
pub(super) struct Pending {
    pub publications: VecDeque<Staged>,
    pub topics: BTreeSet<Name>,
    pub bookmarks: Vec<BookmarksRecord>,
    stored_parts: u32,
    /// How many of the last publications are in no part, and the room that storing them takes.
    pub unstored: usize,
    unstored_room: u64,
    /// For the publications.
    memory: Share,
}

impl Pending {
    /// Gives the room that storing it takes.
    fn add(&mut self, core: &Core, staged: Staged) -> u64 {
        let publication = &staged.publication;
        (self.memory).set(core, self.memory.bytes() + footprint(publication));
        if !self.topics.contains(&publication.topic) {
            self.topics.insert(publication.topic.clone());
        }
        let names = Name::MAX_LEN + publication.key.as_ref().map_or(0, String::len);
        let room = cost_of_json_row(names + publication.data.len() + publication.headers.size());
        self.publications.push_back(staged);
        self.unstored += 1;
        self.unstored_room += room;
        room
    }

    pub fn take_first(&mut self, core: &Core) -> Option<Staged> {
        let staged = self.publications.pop_front()?;
        (self.memory).set(core, self.memory.bytes() - footprint(&staged.publication));
        Some(staged)
    }

    /// The next part, with all that is not stored.
    fn next_part(&self, transaction: Serial, bookmarks: &[BookmarksRecord], room: u64) -> Change {
        let first = self.publications.len().saturating_sub(self.unstored);
        let work = TopicWork {
            part: self.stored_parts,
            publications: self.publications.range(first..).cloned().collect(),
            bookmarks: bookmarks.to_vec(),
            room,
        };
        Change::PutState(Arc::new(StateRecord::TopicWork(transaction, work)))
    }

    fn store(&mut self, core: &mut Core, part: Change) {
        core.batch.push(part);
        self.stored_parts += 1;
        (self.unstored, self.unstored_room) = (0, 0);
    }

    pub fn store_rest(&mut self, core: &mut Core, transaction: Serial, room: u64) {
        self.store(core, self.next_part(transaction, &self.bookmarks, room));
    }

    pub fn delete_parts(&mut self, core: &mut Core, transaction: Serial) {
        for part in 0..std::mem::take(&mut self.stored_parts) {
            core.delete_state(TopicWork::key(transaction, part));
        }
    }

    /// From its stored parts.
    pub fn restore(core: &Core, parts: BTreeMap<u32, TopicWork>) -> Self {
        let mut pending = Self::default();
        for (number, part) in parts {
            (part.publications.into_iter()).for_each(|staged| _ = pending.add(core, staged));
            pending.bookmarks.extend(part.bookmarks);
            pending.stored_parts = number + 1;
        }
        (pending.unstored, pending.unstored_room) = (0, 0);
        pending
    }
}

impl Topics {
    /// Makes sure that a transaction can hold one more publication, whatever that does to a record.
    pub(super) fn make_room(
        &self,
        core: &mut Core,
        serial: Serial,
        publication: &Publication,
    ) -> Result<()> {
        Share::check(core, footprint(publication))?;
        core.check_disk_room(self.cost_to_open(serial, &publication.topic))
    }

    /// A transaction pays once for each topic that it makes.
    fn cost_to_open(&self, serial: Serial, topic: &Name) -> u64 {
        match (self.pending.get(&serial)).is_some_and(|work| work.topics.contains(topic)) {
            true => 0,
            false => self.log.topics.cost_to_open(topic),
        }
    }

    /// Stores what a transaction has published so far, if that fills a part.
    pub(super) fn store_full_part(&mut self, core: &mut Core, serial: Serial) -> Result<()> {
        let is_full = |pending: &&mut Pending| pending.unstored_room >= ROOM_PER_PART;
        if let Some(pending) = self.pending.get_mut(&serial).filter(is_full) {
            let part = pending.next_part(serial, &[], 0);
            core.secure(std::slice::from_ref(&part))?;
            let work = core.transactions.work_mut(serial);
            work.cost_to_prepare = work.cost_to_prepare.saturating_sub(pending.unstored_room);
            pending.store(core, part);
        }
        Ok(())
    }

    /// Adds a publication that has its claim.
    pub(super) fn add_work(&mut self, core: &mut Core, serial: Serial, staged: Staged) {
        let for_topic = self.cost_to_open(serial, &staged.publication.topic);
        if for_topic > 0 {
            self.log.claims.promise(core, serial, for_topic);
        }
        let is_delta = staged.publication.is_delta;
        let room = self.pending.entry(serial).or_default().add(core, staged);
        let work = core.transactions.work_mut(serial);
        work.is_bound |= is_delta;
        work.cost_to_prepare += room;
    }

    pub(super) fn prepare_work(&mut self, core: &mut Core, transaction: Serial) {
        if let Some(pending) = self.pending.get_mut(&transaction) {
            let room = self.log.claims.room.get(&transaction).copied();
            pending.store_rest(core, transaction, room.unwrap_or(0));
        }
    }

    /// For work that format 1 kept in its branch's record.
    pub(crate) fn restore_work(&mut self, core: &mut Core, serial: Serial, work: TopicWork) {
        let mut pending = Pending::restore(core, [(0, work)].into());
        (pending.stored_parts, pending.unstored) = (0, pending.publications.len());
        self.restore_prepared(core, serial, pending, 0);
    }

    /// Takes again the bookmarks, the keys and the room that a prepared branch held.
    pub(super) fn restore_prepared(
        &mut self,
        core: &mut Core,
        serial: Serial,
        mut pending: Pending,
        room: u64,
    ) {
        if !core.transactions.has_work(serial) {
            // It was never prepared, or its branch was lost to damage.
            return pending.delete_parts(core, serial);
        }
        let mut least_room = 0;
        for Staged { publication, .. } in &pending.publications {
            self.log.claims.restore(core, serial, publication);
            least_room += Claims::room_for(core, publication);
            (core.transactions.work_mut(serial)).add_item(publication.data.len() as u64, 0);
        }
        self.log.claims.promise(core, serial, room.max(least_room));
        for record in &pending.bookmarks {
            self.bookmarks.lock(core, serial, record, None);
        }
        self.pending.insert(serial, pending);
    }

    pub(super) fn merge_work(&mut self, core: &mut Core, from: Serial, into: Serial) {
        let (Some(mut work), room) = self.take_work(from) else {
            return;
        };
        work.delete_parts(core, from);
        *self.log.claims.room.entry(into).or_default() += room;
        for staged in work.publications {
            self.log.claims.release(from, &staged.publication);
            self.log.claims.restore(core, into, &staged.publication);
            self.pending.entry(into).or_default().add(core, staged);
        }
        // Without room, the next part is larger.
        if core.transactions.has_work(into) {
            _ = self.store_full_part(core, into);
        }
    }

    /// Gives the work of a transaction that has ended, with its claims, and the room that it had.
    pub(super) fn take_work(&mut self, transaction: Serial) -> (Option<Pending>, u64) {
        let Some(work) = self.pending.remove(&transaction) else {
            return (None, 0);
        };
        for record in &work.bookmarks {
            self.bookmarks.unlock(&record.key);
        }
        let room = self.log.claims.room.remove(&transaction);
        (Some(work), room.unwrap_or(0))
    }

    pub(super) fn roll_back_work(&mut self, core: &mut Core, transaction: Serial) {
        if let (Some(work), _) = self.take_work(transaction) {
            self.abandon(core, transaction, work);
        }
    }

    pub(super) fn abandon(&mut self, core: &mut Core, transaction: Serial, mut work: Pending) {
        work.delete_parts(core, transaction);
        self.abandoned.push((transaction, work));
        self.release_abandoned(core);
    }

    /// Frees the keys of work that was rolled back.
    pub(super) fn release_abandoned(&mut self, core: &Core) {
        while let Some((transaction, work)) = self.abandoned.last_mut() {
            let Some(staged) = work.take_first(core) else {
                self.log.claims.room.remove(transaction);
                self.abandoned.pop();
                continue;
            };
            self.log.claims.release(*transaction, &staged.publication);
            core.budget.step(1);
            if core.budget.is_overdrawn() {
                return;
            }
        }
    }
}
