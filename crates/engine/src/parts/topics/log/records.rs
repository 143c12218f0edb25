//! Publishing to the log, and keeping each key's record.

use std::sync::Arc;

use atmiq_proto::model::{Error, ErrorKind, Name, Publication, Result, Serial, invalid};
use bytes::Bytes;

use super::{Context, ORIGIN, PRESENT, claims::Version};
use crate::{
    core::Core,
    parts::topics::{Entry, EntryKind, Payload, Role, TopicId},
    record::Change,
};

type Record = Option<Arc<Entry>>;

/// What a delta makes of its record.
fn merge(core: &Core, publication: &Publication, present: &Record) -> Result<Option<Version>> {
    let present = present.as_deref().filter(|_| publication.is_delta);
    (present.map(|present| Version::from(present).merged(core, &publication.into()))).transpose()
}

/// What a publish adds to the log, with no topic or position yet.
pub(super) struct Draft {
    entry: Arc<Entry>,
    /// What was published, if that is a delta.
    delta: Option<Arc<Entry>>,
}

impl Draft {
    pub fn new(
        core: &Core,
        publication: &Publication,
        merged: Option<Bytes>,
        previous: Option<Payload>,
    ) -> Self {
        let Publication { topic, key, .. } = publication;
        let now = core.now.wall;
        let default = || core.config.topic(topic).expire_after;
        let lifetime = (key.as_ref()).and_then(|_| publication.lifetime.or_else(default));
        let given = || Entry::of(0, publication, now);
        let delta = (publication.is_delta && key.is_some()).then(|| Entry {
            kind: EntryKind::Delta,
            ..given()
        });
        let mut entry = Entry {
            key: key.clone(),
            expires_at: lifetime.map(|span| now.after(span)),
            previous,
            ..given()
        };
        entry.data = merged.unwrap_or(entry.data);
        Self {
            entry: Arc::new(entry),
            delta: delta.map(Arc::new),
        }
    }

    /// Of the changes that it becomes.
    pub fn disk_cost(&self) -> u64 {
        let entries = self.delta.iter().chain([&self.entry]).cloned();
        let record = (self.entry.key.is_some()).then(|| Change::InsertRecord(self.entry.clone()));
        let changes = entries.map(Change::AppendEntry).chain(record);
        changes.map(|change| change.disk_cost()).sum()
    }
}

impl Context<'_> {
    /// `publication` has been vetted, and is in no transaction. Gives its position.
    pub fn publish(&mut self, publication: Publication) -> Result<Serial> {
        let present = self.record_for(&publication)?;
        let merged = merge(self.core, &publication, &present)?;
        (merged.iter()).try_for_each(|merged| merged.check(self.core))?;
        (self.log.claims).admit(self.core, &publication, merged.as_ref())?;
        let draft = self.draft(&publication, merged, &present);
        let for_topic = self.log.topics.cost_to_open(&publication.topic);
        self.core.check_disk_room(for_topic + draft.disk_cost())?;
        Ok(self.put(publication.topic, draft, &present, true))
    }

    /// Makes sure that a transaction can publish this when it commits.
    pub fn reserve(&mut self, transaction: Serial, publication: &Publication) -> Result<()> {
        let present = match self.log.claims.has_whole(transaction, publication) {
            true => None,
            false => self.record_for(publication)?,
        };
        (self.log.claims).claim(self.core, transaction, publication, present.as_deref())
    }

    /// Publishes what was reserved, and gives the record that it replaced. Its size is not checked
    /// again, since max_message_size may have been lowered meanwhile.
    pub fn publish_reserved(&mut self, mut publication: Publication) -> Result<Record> {
        let found = (self.record_for(&publication))
            .and_then(|present| Ok((merge(self.core, &publication, &present)?, present)));
        let (merged, present) = match found {
            // The record was damaged since, or format 1 prepared a delta that does not merge.
            Err(cause) if cause.kind() == ErrorKind::InvalidArgument => {
                report_stray_delta(&publication.topic, publication.key.take(), &cause);
                (None, None)
            }
            found => found?,
        };
        let draft = self.draft(&publication, merged, &present);
        self.put(publication.topic, draft, &present, false);
        Ok(present)
    }

    /// Deletes a key's record. Gives the position.
    pub fn delete_key(&mut self, topic: TopicId, key: &str) -> Result<Option<Serial>> {
        let present = self.present_record(topic, key)?;
        (present.map(|present| self.end_record(&present, EntryKind::Deleted))).transpose()
    }

    /// Deletes a record that was read earlier, unless it has been replaced since.
    pub fn delete_unchanged(&mut self, record: &Entry, kind: EntryKind) -> Result<Option<Serial>> {
        let key = record.key.as_deref().unwrap_or_default();
        let present = self.present_record(record.topic, key)?;
        let unchanged = present.filter(|present| present.serial == record.serial);
        (unchanged.map(|present| self.end_record(&present, kind))).transpose()
    }

    fn end_record(&mut self, present: &Entry, kind: EntryKind) -> Result<Serial> {
        let mut entry = Arc::new(Entry {
            kind,
            expires_at: None,
            previous: None,
            ..present.clone()
        });
        let room = |core: &mut Core| core.secure(&[Change::AppendEntry(Arc::clone(&entry))]);
        if self.log.snapshots.need(present, PRESENT) {
            // The record stays, and so frees nothing yet.
            room(self.core)?;
        } else if self.core.disk.is_full() || room(self.core).is_err() {
            // Without a copy of the body, it frees more than it takes.
            Arc::make_mut(&mut entry).set_body(Payload::default());
        }
        Ok(self.append(entry, Some(present)).serial)
    }

    pub(super) fn present_record(&mut self, topic: TopicId, key: &str) -> Result<Record> {
        match self.log.fresh_records.get(&(topic, key.to_owned())) {
            Some(fresh) => Ok(fresh.clone()),
            None => Ok(self.source.record(topic, key, PRESENT)?.map(Arc::new)),
        }
    }

    /// The caller has ended the record that was there.
    pub(super) fn set_record(&mut self, topic: TopicId, key: String, record: Record) {
        if let Some(record) = &record {
            self.write(Change::InsertRecord(Arc::clone(record)));
            let ticks = self.expect_expiry(record).into_iter();
            self.log.first_fresh_expiry = ticks.chain(self.log.first_fresh_expiry).min();
        }
        self.log.fresh_records.insert((topic, key), record);
    }

    /// The record that `publication` replaces or merges with. A damaged one refuses a delta.
    fn record_for(&mut self, publication: &Publication) -> Result<Record> {
        let place = |key| Some((self.log.topics.log_of(&publication.topic)?, key));
        let Some((topic, key)) = publication.key.as_ref().and_then(place) else {
            return Ok(None);
        };
        self.note_damage();
        let present = self.present_record(topic, key)?;
        if publication.is_delta
            && present.is_none()
            && let Some(damage) = self.note_damage().pop()
        {
            return Err(invalid(format!(
                "publish the whole record, not a delta: {damage}"
            )));
        }
        Ok(present)
    }

    fn draft(&self, publication: &Publication, merged: Option<Version>, present: &Record) -> Draft {
        let (merged, previous) = (
            merged.map(|it| it.data),
            present.as_deref().map(Entry::body),
        );
        Draft::new(self.core, publication, merged, previous)
    }

    /// Adds the message to the log, and makes it the record in place of `present`.
    fn put(&mut self, topic: Name, draft: Draft, present: &Record, is_vetted: bool) -> Serial {
        // A rollback of what is withheld would have it merged again.
        let delta = (draft.delta).filter(|_| self.log.holds.position_in(&topic).is_some());
        let topic = self.open(topic, Role::Log);
        let before = draft
            .entry
            .key
            .as_ref()
            .map_or(ORIGIN, |_| self.log.topics.get(topic).head);
        let in_topic = |mut entry: Arc<Entry>| {
            Arc::make_mut(&mut entry).topic = topic;
            entry
        };
        if let Some(delta) = delta {
            self.append(in_topic(delta), None);
        }
        let entry = self.append(in_topic(draft.entry), present.as_deref());
        if entry.key.is_some() {
            self.note_key(&entry, before, is_vetted);
        }
        entry.serial
    }
}

pub(super) fn report_stray_delta(topic: &Name, key: Option<String>, cause: &Error) {
    tracing::error!(
        topic = topic.as_str(),
        key,
        "a committed delta is in the log without a key, and its record is unchanged: {cause}"
    );
}
