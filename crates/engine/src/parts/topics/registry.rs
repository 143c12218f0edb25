//! Topics by name. A name has a log, or events, or both, each under an id of its own.

use atmiq_proto::model::{ErrorKind, Name, Result, Serial, Timestamp};

use super::{Topic, TopicId, TopicRecord, TopicState, stored::Role};
use crate::hash::HashMap;

const MAX_TOPICS: usize = 100_000;

/// How many vacant topics are remembered before new names take their ids.
const MAX_VACANT: usize = 10_000;

impl TopicState {
    pub(super) fn ids_of(&self, name: &Name) -> impl Iterator<Item = TopicId> + use<> {
        let ids = [&self.by_name, &self.events_by_name].map(|names| names.get(name).copied());
        ids.into_iter().flatten()
    }

    pub(super) fn records_of(&self, name: &Name) -> impl Iterator<Item = &TopicRecord> {
        self.ids_of(name).map(|id| &self.by_id[&id].record)
    }

    pub(super) fn topic_mut(&mut self, id: TopicId) -> &mut Topic {
        self.by_id.get_mut(&id).expect("ids are never removed")
    }

    /// The record, which the batch will store.
    pub(super) fn change(&mut self, id: TopicId) -> &mut TopicRecord {
        self.changed_topics.insert(id);
        &mut self.topic_mut(id).record
    }

    pub(super) fn check_room_for(&self, name: &Name) -> Result<()> {
        if self.by_id.len() - self.vacant.len() >= MAX_TOPICS && self.ids_of(name).count() == 0 {
            return Err(ErrorKind::Full.because(format!(
                "there are {MAX_TOPICS} topics already; see `atmiq topic delete`"
            )));
        }
        Ok(())
    }

    /// Finds or makes the topic, for a caller that goes on to add an entry.
    pub(super) fn open(&mut self, name: Name, role: Role, now: Timestamp) -> TopicId {
        if let Some(&id) = self.names_mut(role).get(&name) {
            self.topic_mut(id).record.role = role;
            return id;
        }
        let last = self.by_id.last_key_value().map_or(0, |(&id, _)| id);
        let id = self.reclaim_id().unwrap_or(last + 1);
        self.register(TopicRecord {
            role,
            ..TopicRecord::empty(id, name, now)
        });
        id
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

    pub(super) fn note_vacancy(&mut self, id: TopicId) {
        let topic = self.topic_mut(id);
        let since = topic.record.is_vacant().then_some(topic.record.head);
        if let Some(old) = std::mem::replace(&mut topic.vacant_since, since) {
            self.vacant.remove(&(old, id));
        }
        self.vacant.extend(since.map(|head| (head, id)));
    }

    /// Forgets the oldest vacant topic, if there are enough of them.
    fn reclaim_id(&mut self) -> Option<TopicId> {
        if self.vacant.len() < MAX_VACANT {
            return None;
        }
        // A query from before a deletion still reads the records.
        let oldest_query = self.snapshots.keys().next().copied();
        let &(head, id) = self.vacant.iter().find(|&&(head, id)| {
            let is_read = self.by_id[&id].record.role == Role::Deleted
                && oldest_query.is_some_and(|as_of| as_of < head);
            !(is_read || self.changed_topics.contains(&id))
        })?;
        self.vacant.remove(&(head, id));
        let old = self.by_id.remove(&id)?.record;
        self.names_mut(old.role).remove(&old.name)
    }

    fn names_mut(&mut self, role: Role) -> &mut HashMap<Name, TopicId> {
        match role {
            Role::Log | Role::Deleted => &mut self.by_name,
            Role::Events => &mut self.events_by_name,
        }
    }

    /// The next page of all that has this name, in order. `read` gives one id's next page.
    pub(super) fn page_of<T>(
        &self,
        name: &Name,
        after: Serial,
        mut read: impl FnMut(TopicId, Serial) -> Result<Vec<T>>,
        serial_of: impl Fn(&T) -> Serial,
    ) -> Result<Vec<T>> {
        let (mut all, mut end) = (Vec::new(), self.head);
        for topic in self.records_of(name) {
            let after = after.max(topic.trimmed_through);
            if topic.head > after {
                let page = read(topic.id, after)?;
                let cut = page
                    .last()
                    .map(&serial_of)
                    .filter(|&last| last < topic.head);
                end = end.min(cut.unwrap_or(end));
                all.extend(page);
            }
        }
        all.retain(|item| serial_of(item) <= end);
        all.sort_by_key(serial_of);
        Ok(all)
    }
}
