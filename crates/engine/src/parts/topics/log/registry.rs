//! Topics by name, and when each is trimmed. A name has a log, or events, or both, each under an
//! id of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use atmiq_proto::model::{ErrorKind, Name, Result, Serial};

use super::{Context, PRESENT, Snapshots};
use crate::{
    core::{Core, Tick, Timers},
    hash::HashMap,
    parts::topics::{Interest, Role, TopicId, TopicRecord},
    record::StateRecord,
};

const MAX_TOPICS: usize = 100_000;

/// How many vacant topics are remembered before new names take their ids.
const MAX_VACANT: usize = 10_000;

/// Trimming at once would cost each post a second sync.
const TRIM_DELAY: Duration = Duration::from_millis(500);

/// How long after a restart events wait for the streams that followed them to reconnect.
const RECONNECTION: Duration = Duration::from_secs(10);

struct Topic {
    record: TopicRecord,
    trim_at: Option<Tick>,
    /// Set after a restart, while its events wait for the streams that followed them.
    awaits_followers: bool,
    /// Its head, while it is listed as vacant.
    vacant_since: Option<Serial>,
}

#[derive(Default)]
pub struct Registry {
    by_id: BTreeMap<TopicId, Topic>,
    logs: HashMap<Name, TopicId>,
    events: HashMap<Name, TopicId>,
    /// The topics whose ids a new name may take, oldest first.
    vacant: BTreeSet<(Serial, TopicId)>,
    /// Written once for each batch.
    changed: BTreeSet<TopicId>,
    to_trim: BTreeSet<TopicId>,
    timers: Timers<TopicId>,
}

impl Registry {
    pub fn get(&self, id: TopicId) -> &TopicRecord {
        &self.by_id[&id].record
    }

    /// The record, which the batch will store.
    pub fn change(&mut self, id: TopicId) -> &mut TopicRecord {
        self.changed.insert(id);
        &mut self.topic_mut(id).record
    }

    pub fn find_name(&self, id: TopicId) -> Option<&Name> {
        self.by_id.get(&id).map(|topic| &topic.record.name)
    }

    pub fn log_of(&self, name: &Name) -> Option<TopicId> {
        self.logs.get(name).copied()
    }

    pub fn ids_of(&self, name: &Name) -> impl Iterator<Item = TopicId> + use<> {
        (self.log_of(name).into_iter()).chain(self.events.get(name).copied())
    }

    pub fn named(&self, name: &Name) -> impl Iterator<Item = &TopicRecord> {
        self.ids_of(name).map(|id| self.get(id))
    }

    /// In order of id.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &TopicRecord> + ExactSizeIterator {
        self.by_id.values().map(|topic| &topic.record)
    }

    /// Those of its name, or for a pattern all.
    pub fn candidates_for(&self, interest: &Interest) -> impl Iterator<Item = &TopicRecord> {
        let named = interest.name.iter().flat_map(|name| self.named(name));
        named.chain(self.all().take_while(|_| interest.name.is_none()))
    }

    pub fn awaits_followers(&self, id: TopicId) -> bool {
        self.by_id[&id].awaits_followers
    }

    pub fn check_room_for(&self, name: &Name) -> Result<()> {
        if self.by_id.len() - self.vacant.len() >= MAX_TOPICS && self.ids_of(name).count() == 0 {
            return Err(ErrorKind::Full.because(format!(
                "there are {MAX_TOPICS} topics already; see `atmiq topic delete`"
            )));
        }
        Ok(())
    }

    /// The next page of all that has this name, in order. `read` gives one id's next page.
    pub fn page_of<T>(
        &self,
        name: &Name,
        after: Serial,
        mut read: impl FnMut(TopicId, Serial) -> Result<Vec<T>>,
        serial_of: impl Fn(&T) -> Serial,
    ) -> Result<Vec<T>> {
        let (mut all, mut end) = (Vec::new(), PRESENT);
        for topic in self.named(name) {
            let after = after.max(topic.trimmed_through);
            if topic.head > after {
                let page = read(topic.id, after)?;
                let last = page.last().map(&serial_of);
                end = end.min(last.filter(|&last| last < topic.head).unwrap_or(end));
                all.extend(page);
            }
        }
        all.retain(|item| serial_of(item) <= end);
        all.sort_by_key(serial_of);
        Ok(all)
    }

    pub fn trim_now(&mut self, id: TopicId) {
        self.to_trim.insert(id);
    }

    pub fn trim_all_now(&mut self) {
        self.to_trim.extend(self.by_id.keys());
    }

    pub fn trim_soon(&mut self, id: TopicId, now: Tick) {
        let topic = &self.by_id[&id];
        let tick = match topic.awaits_followers {
            true => now.after(RECONNECTION),
            false => now.after(TRIM_DELAY),
        };
        if topic.trim_at.is_none_or(|planned| tick < planned) {
            self.trim_at(id, Some(tick));
        }
    }

    pub fn trim_at(&mut self, id: TopicId, tick: Option<Tick>) {
        if let Some(old) = std::mem::replace(&mut self.topic_mut(id).trim_at, tick) {
            self.timers.cancel(old, id);
        }
        if let Some(tick) = tick {
            self.timers.set(tick, id);
        }
    }

    pub fn take_due(&mut self, now: Tick) -> BTreeSet<TopicId> {
        while let Some(id) = self.timers.pop_due(now) {
            let topic = self.topic_mut(id);
            (topic.trim_at, topic.awaits_followers) = (None, false);
            self.to_trim.insert(id);
        }
        std::mem::take(&mut self.to_trim)
    }

    pub(super) fn next_trim(&self, now: Tick) -> Option<Tick> {
        self.to_trim.first().map(|_| now).or(self.timers.next())
    }

    pub(super) fn register(&mut self, record: TopicRecord) {
        let id = record.id;
        self.names_mut(record.role).insert(record.name.clone(), id);
        let topic = Topic {
            awaits_followers: record.is_followed,
            record,
            trim_at: None,
            vacant_since: None,
        };
        self.by_id.insert(id, topic);
        self.note_vacancy(id);
    }

    /// Stores the topics that have changed, and plans their trimming.
    pub(super) fn seal(&mut self, core: &mut Core) {
        for id in std::mem::take(&mut self.changed) {
            self.note_vacancy(id);
            let (record, trim_at) = (self.get(id), self.by_id[&id].trim_at);
            core.put_state(StateRecord::Topic(record.clone()));
            let config = core.config.topic(&record.name);
            let is_too_large = config.max_bytes.is_some_and(|most| record.bytes > most);
            let needs_timer = config.max_age.is_some() && trim_at.is_none();
            match record.role {
                _ if record.bytes == 0 => {}
                Role::Events => self.trim_soon(id, core.now.tick),
                _ => self
                    .to_trim
                    .extend((is_too_large || needs_timer).then_some(id)),
            }
        }
    }

    fn note_vacancy(&mut self, id: TopicId) {
        let topic = self.topic_mut(id);
        let since = topic.record.is_vacant().then_some(topic.record.head);
        if let Some(old) = std::mem::replace(&mut topic.vacant_since, since) {
            self.vacant.remove(&(old, id));
        }
        self.vacant.extend(since.map(|head| (head, id)));
    }

    /// Forgets the oldest vacant topic, if there are enough of them.
    fn reclaim_id(&mut self, snapshots: &Snapshots) -> Option<TopicId> {
        if self.vacant.len() < MAX_VACANT {
            return None;
        }
        let &(head, id) = self.vacant.iter().find(|&&(head, id)| {
            // A query from before a deletion still reads the records.
            let is_read = self.get(id).role == Role::Deleted && snapshots.has_one_before(id, head);
            !(is_read || self.changed.contains(&id))
        })?;
        self.vacant.remove(&(head, id));
        let old = self.by_id.remove(&id)?.record;
        self.names_mut(old.role).remove(&old.name)
    }

    fn topic_mut(&mut self, id: TopicId) -> &mut Topic {
        self.by_id.get_mut(&id).expect("ids are never removed")
    }

    fn names_mut(&mut self, role: Role) -> &mut HashMap<Name, TopicId> {
        match role {
            Role::Log | Role::Deleted => &mut self.logs,
            Role::Events => &mut self.events,
        }
    }
}

impl Context<'_> {
    /// Finds or makes the topic, for a caller that goes on to add an entry.
    pub fn open(&mut self, name: Name, role: Role) -> TopicId {
        let topics = &mut self.log.topics;
        if let Some(&id) = topics.names_mut(role).get(&name) {
            topics.topic_mut(id).record.role = role;
            return id;
        }
        let last = topics.by_id.last_key_value().map_or(0, |(&id, _)| id);
        let id = topics.reclaim_id(&self.log.snapshots).unwrap_or(last + 1);
        let empty = TopicRecord::empty(id, name, self.core.now.wall);
        topics.register(TopicRecord { role, ..empty });
        id
    }
}
