//! Topics by name, and when each is trimmed. A name has a log, or events, or both, each under an
//! id of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound::{Excluded, Unbounded},
    time::Duration,
};

use atmiq_proto::model::{ErrorKind, Name, Result, Serial};

use super::{Context, Snapshots, trimming::Trimming};
use crate::{
    core::{Core, Tick, cost_of_row},
    hash::HashMap,
    parts::topics::{Interest, Role, TopicId, TopicRecord},
    record::StateRecord,
};

const MAX_TOPICS: usize = 100_000;

/// The JSON of a new topic's record, without its name.
const RECORD_LEN: usize = 256;

/// How many vacant topics are remembered before new names take their ids.
const MAX_VACANT: usize = 10_000;

/// Trimming at once would cost each post a second sync.
const TRIM_DELAY: Duration = Duration::from_millis(500);

/// How long after a restart events wait for the streams that followed them to reconnect.
const RECONNECTION: Duration = Duration::from_secs(10);

struct Topic {
    record: TopicRecord,
    /// Whether streams followed its events before the restart.
    was_followed: bool,
    /// Its place in `by_head`.
    listed_head: Serial,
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
    /// Those of them whose trimming has yet to be planned.
    unplanned: Vec<TopicId>,
    /// By the last position of each that is durable.
    by_head: BTreeSet<(Serial, TopicId)>,
    pub trimming: Trimming,
    /// Until then, events wait for the streams that followed them before the restart.
    reconnected_by: Option<Tick>,
}

impl Registry {
    pub fn get(&self, id: TopicId) -> &TopicRecord {
        &self.by_id[&id].record
    }

    /// The record, which the batch will store.
    pub fn change(&mut self, id: TopicId) -> &mut TopicRecord {
        if self.changed.insert(id) {
            self.unplanned.push(id);
        }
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
    pub fn all_from(&self, first: TopicId) -> impl Iterator<Item = &TopicRecord> {
        self.by_id.range(first..).map(|(_, topic)| &topic.record)
    }

    /// Those of its name, or for a pattern all, that have durable positions after this one.
    pub fn written_since(
        &self,
        interest: &Interest,
        position: Serial,
    ) -> impl Iterator<Item = &TopicRecord> {
        let named = interest.name.iter().flat_map(|name| self.named(name));
        let later = self
            .by_head
            .range((Excluded((position, TopicId::MAX)), Unbounded));
        let all = (later.take_while(|_| interest.name.is_none())).map(|&(_, id)| self.get(id));
        named.filter(move |topic| topic.head > position).chain(all)
    }

    /// Those that this batch has changed.
    pub fn changed(&self) -> impl Iterator<Item = &TopicRecord> {
        self.changed.iter().map(|&id| self.get(id))
    }

    pub fn awaits_followers(&self, id: TopicId, now: Tick) -> bool {
        self.reconnected_by.is_none_or(|tick| now < tick) && self.by_id[&id].was_followed
    }

    pub fn check_room_for(&self, name: &Name) -> Result<()> {
        if self.by_id.len() - self.vacant.len() >= MAX_TOPICS && self.ids_of(name).count() == 0 {
            return Err(ErrorKind::Full.because(format!(
                "there are {MAX_TOPICS} topics already; see `atmiq topic delete`"
            )));
        }
        Ok(())
    }

    /// The room on disk for the record of a topic that is new.
    pub fn cost_to_open(&self, name: &Name) -> u64 {
        match self.logs.contains_key(name) || self.events.contains_key(name) {
            true => 0,
            false => cost_of_row(RECORD_LEN + 2 * name.as_str().len()),
        }
    }

    pub fn trim_soon(&mut self, id: TopicId, now: Tick) {
        let tick = match self.awaits_followers(id, now) {
            true => self.reconnected_by.unwrap_or(now),
            false => now.after(TRIM_DELAY),
        };
        if (self.trimming.planned(id)).is_none_or(|planned| tick < planned) {
            self.trimming.at(id, Some(tick));
        }
    }

    /// Has the events trimmed that a reader which has gone may have kept.
    pub fn trim_events_of(&mut self, interest: &Interest, core: &Core) {
        let named = (interest.name.iter()).filter_map(|name| self.events.get_key_value(name));
        let all = self.events.iter().take_while(|_| interest.name.is_none());
        let own = named.chain(all).filter(|&(name, &id)| {
            core.budget.step(1);
            (self.get(id).bytes > 0 || self.get(id).is_followed) && interest.covers(name)
        });
        for id in own.map(|(_, &id)| id).collect::<Vec<_>>() {
            self.trim_soon(id, core.now.tick);
        }
    }

    /// Has the topics trimmed that were spared for a reader which has gone.
    pub fn trim_soon_for(&mut self, interest: &Interest, now: Tick) {
        match &interest.name {
            Some(name) => self.ids_of(name).for_each(|id| self.trim_soon(id, now)),
            None => self.trimming.all_now(),
        }
    }

    /// Gives how many topics are due to be trimmed.
    pub fn count_due(&mut self, core: &Core) -> usize {
        // Not from the start of the load, which may have been long.
        (self.reconnected_by).get_or_insert(core.now.tick.after(RECONNECTION));
        if let Some(first) = self.trimming.sweep_from {
            let mut rest = self.by_id.range(first..);
            for (&id, topic) in rest.by_ref().take(core.budget.rows_left().div_ceil(4)) {
                core.budget.step(1);
                let config = core.config.topic(&topic.record.name);
                if topic.record.role == Role::Events || config.has_retention() {
                    self.trimming.now(id);
                }
            }
            self.trimming.sweep_from = rest.next().map(|(&id, _)| id);
        }
        self.trimming.count_due(core.now.tick, &core.budget)
    }

    /// Plans the trimming of the topics that this batch has changed.
    pub fn plan_trimming(&mut self, core: &Core) {
        while let Some(id) = self.unplanned.pop() {
            let record = self.get(id);
            let config = core.config.topic(&record.name);
            let is_too_large = config.max_bytes.is_some_and(|most| record.bytes > most);
            let needs_timer = config.max_age.is_some() && self.trimming.planned(id).is_none();
            match record.role {
                _ if record.bytes == 0 => {}
                Role::Events => self.trim_soon(id, core.now.tick),
                _ if is_too_large || needs_timer => self.trimming.now(id),
                _ => {}
            }
        }
    }

    pub(super) fn register(&mut self, record: TopicRecord) {
        let id = record.id;
        self.names_mut(record.role).insert(record.name.clone(), id);
        self.by_head.insert((record.head, id));
        let topic = Topic {
            was_followed: record.is_followed,
            listed_head: record.head,
            record,
            vacant_since: None,
        };
        self.by_id.insert(id, topic);
        self.note_vacancy(id);
    }

    /// Stores the topics that have changed. Gives those that have new positions.
    pub(super) fn seal(&mut self, core: &mut Core) -> Vec<TopicId> {
        let mut written = Vec::new();
        for id in std::mem::take(&mut self.changed) {
            self.note_vacancy(id);
            let topic = self.topic_mut(id);
            core.put_state(StateRecord::Topic(topic.record.clone()));
            let head = topic.record.head;
            let before = std::mem::replace(&mut topic.listed_head, head);
            if before != head {
                self.by_head.remove(&(before, id));
                self.by_head.insert((head, id));
                written.push(id);
            }
            self.unplanned.push(id);
        }
        // What the batch added could not be trimmed with it.
        self.plan_trimming(core);
        written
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
        let old = self.by_id.remove(&id)?;
        self.by_head.remove(&(old.listed_head, id));
        self.names_mut(old.record.role).remove(&old.record.name)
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
