//! Adding to the log, and keeping each key's record.

use std::{sync::Arc, time::Duration};

use atmiq_proto::{
    format::record::Document,
    model::{
        BufferType, Content, Name, Publication, Result, Serial, Timestamp, TransactionId, invalid,
    },
};
use serde::de::IgnoredAny;

use super::{Entry, EntryKind, TopicId, claims::Version, cost_of_publication, stored::Role};
use crate::{
    core::{Core, SessionId, cost_of_row},
    record::{BodySource, Change},
};

const MAX_KEY_LEN: usize = 1024;

pub(super) const READ_RETRY: Duration = Duration::from_secs(1);

/// Later than every position.
pub(super) const PRESENT: Serial = Serial(i64::MAX);

impl Core {
    /// Refuses what could not be appended, and works out the key.
    pub(crate) fn vet(&mut self, mut publication: Publication) -> Result<Publication> {
        let given = publication.key.take();
        let Publication {
            topic,
            buffer_type,
            data,
            ..
        } = &publication;
        self.check_content(&Content::new(*buffer_type, data.clone()))?;
        self.topics.check_room_for(topic)?;
        let fields = self.config.topic(topic).key.as_ref();
        // A body that gives a key has been parsed for it.
        if *buffer_type == BufferType::Json && fields.is_none_or(|fields| fields.is_empty()) {
            check_json(data)?;
        }
        publication.key =
            match (fields, given) {
                (None, None) if publication.lifetime.is_none() => None,
                (None, _) => return Err(not_keyed(topic)),
                (Some(fields), given) if fields.is_empty() => Some(given.ok_or_else(|| {
                    invalid(format!("topic {topic} needs a key with each message"))
                })?),
                (Some(_), Some(_)) => {
                    return Err(invalid(format!(
                        "topic {topic} takes its keys from the body"
                    )));
                }
                (Some(fields), None) => Some(fields.key_of(&Document::new(*buffer_type, data))?),
            };
        if publication
            .key
            .as_ref()
            .is_some_and(|key| key.len() > MAX_KEY_LEN)
        {
            return Err(invalid(format!(
                "the key is longer than {MAX_KEY_LEN} bytes"
            )));
        }
        self.check_disk_room(cost_of_publication(&publication))?;
        Ok(publication)
    }

    /// Gives the number of feeds that the message is for.
    pub(crate) fn post_publication(
        &mut self,
        session: SessionId,
        transaction: Option<TransactionId>,
        publication: Publication,
        source: &mut dyn BodySource,
    ) -> Result<i64> {
        let transaction = self.joined(session, transaction)?;
        self.take_publication(transaction, publication, false, source)
    }

    /// An event is kept only while it is needed, unless its topic is configured.
    pub(super) fn take_publication(
        &mut self,
        transaction: Option<Serial>,
        publication: Publication,
        is_event: bool,
        source: &mut dyn BodySource,
    ) -> Result<i64> {
        let publication = self.vet(publication)?;
        let size = publication.data.len() as u32;
        self.check_transaction_room(transaction, size)?;
        let body = Document::new(publication.buffer_type, &publication.data);
        let count = self.feeds_for(&publication.topic, &body).len() as i64;
        match transaction {
            Some(serial) => {
                let present = match self.topics.claims.has_whole(serial, &publication) {
                    true => None,
                    false => self.record_for(&publication, source)?,
                };
                self.stage(serial, publication, is_event, present.as_deref())?;
            }
            None if is_event && self.is_passing_event(&publication) => {
                self.append_event(publication)
            }
            None => drop(self.append(publication, source)?),
        }
        Ok(count)
    }

    /// The record that `publication` replaces or merges with. A damaged one refuses a delta.
    pub(super) fn record_for(
        &mut self,
        publication: &Publication,
        source: &mut dyn BodySource,
    ) -> Result<Option<Arc<Entry>>> {
        self.note_passed_over(source);
        let Some(key) = &publication.key else {
            return Ok(None);
        };
        let Some(&topic) = self.topics.by_name.get(&publication.topic) else {
            return Ok(None);
        };
        let present = self.present_record(topic, key, source)?;
        if publication.is_delta
            && present.is_none()
            && let Some(damage) = self.note_passed_over(source).pop()
        {
            return Err(invalid(format!(
                "publish the whole record, not a delta: {damage}"
            )));
        }
        Ok(present)
    }

    /// `publication` has been vetted, and is in no transaction. Gives its position.
    pub(super) fn append(
        &mut self,
        mut publication: Publication,
        source: &mut dyn BodySource,
    ) -> Result<Serial> {
        let present = self.record_for(&publication, source)?;
        if let Some(present) = present.as_deref().filter(|_| publication.is_delta) {
            let merged = Version::from(present).merged(&(&publication).into())?;
            self.check_version(&merged)?;
            publication.data = merged.data;
        }
        self.check_against_claims(&publication)?;
        self.secure_replacement(&publication, present.as_deref())?;
        Ok(self.put(publication, present.as_deref()))
    }

    /// Gives what `present` adds to the cost. However small the new message, its entry holds the
    /// old record, an open query has that written again, and a delta's result is as large.
    pub(super) fn secure_replacement(
        &mut self,
        publication: &Publication,
        present: Option<&Entry>,
    ) -> Result<u64> {
        let Some(present) = present else {
            return Ok(0);
        };
        let cost = 4 * cost_of_row(present.data.len());
        self.check_disk_room(cost + cost_of_publication(publication))
            .map(|()| cost)
    }

    /// Adds a whole message to the log, and makes it the record in place of `present`.
    pub(super) fn put(&mut self, whole: Publication, present: Option<&Entry>) -> Serial {
        let lifetime = (whole.lifetime)
            .or(self.config.topic(&whole.topic).expire_after)
            .filter(|_| whole.key.is_some());
        let now = self.now.wall;
        let topic = self.topics.open(whole.topic, Role::Log, now);
        let entry = Entry {
            key: whole.key,
            expires_at: lifetime.map(|span| now.after(span)),
            previous: present.map(|present| (present.buffer_type, present.data.clone())),
            ..Entry::published(topic, whole.buffer_type, whole.data, now)
        };
        let entry = self.log(entry, present.map(|present| present.serial));
        self.expect_expiry(&entry);
        self.run_feeds(&entry);
        entry.serial
    }

    /// Deletes a key's record; with `only`, just if it is still that one. Gives the position.
    pub(super) fn delete_record(
        &mut self,
        topic: TopicId,
        key: &str,
        only: Option<Serial>,
        kind: EntryKind,
        source: &mut dyn BodySource,
    ) -> Result<Option<Serial>> {
        let present = self.present_record(topic, key, source)?;
        let doomed = present.filter(|present| only.is_none_or(|serial| serial == present.serial));
        let Some(present) = doomed else {
            return Ok(None);
        };
        let mut entry = Entry {
            kind,
            expires_at: None,
            previous: None,
            ..Entry::clone(&present)
        };
        let cost = cost_of_row(entry.data.len() + key.len());
        if self.topics.is_queried(present.serial) {
            // The record is written again, and frees nothing yet.
            self.check_disk_room(2 * cost)?;
        } else if self.disk.is_full() || self.check_disk_room(cost).is_err() {
            // Without a copy of the body, it frees more than it takes.
            (entry.buffer_type, entry.data) = Default::default();
        }
        Ok(Some(self.log(entry, Some(present.serial)).serial))
    }

    /// Gives the next position and time of the log to a topic.
    pub(super) fn next_place(&mut self, topic: TopicId) -> (Serial, Timestamp) {
        let (serial, now) = (self.new_serial(), self.now.wall);
        let topics = &mut self.topics;
        let at = topics.last_at.map_or(now, |last| last.max(now));
        (topics.head, topics.last_at) = (serial, Some(at));
        let record = topics.change(topic);
        (record.head, record.last_at) = (serial, at);
        (serial, at)
    }

    /// Gives the entry its position and time, and lets it take the place of record `replaced`.
    pub(super) fn log(&mut self, mut entry: Entry, replaced: Option<Serial>) -> Arc<Entry> {
        (entry.serial, entry.at) = self.next_place(entry.topic);
        let topics = &mut self.topics;
        topics.topic_mut(entry.topic).record.bytes += entry.size();

        let entry = Arc::new(entry);
        self.batch.push(Change::AppendEntry(Arc::clone(&entry)));
        topics.fresh_entries.push(Arc::clone(&entry));
        if let Some(serial) = replaced {
            let is_needed = topics.is_queried(serial);
            topics.keeps_old_records |= is_needed;
            self.batch.push(Change::EndRecord {
                serial,
                kept_until: is_needed.then_some(entry.serial),
            });
        }
        if let Some(key) = &entry.key {
            let record = (entry.kind == EntryKind::Published).then(|| Arc::clone(&entry));
            record
                .iter()
                .for_each(|record| self.batch.push(Change::InsertRecord(Arc::clone(record))));
            topics
                .fresh_records
                .insert((entry.topic, key.clone()), record);
        }
        entry
    }

    fn present_record(
        &self,
        topic: TopicId,
        key: &str,
        source: &mut dyn BodySource,
    ) -> Result<Option<Arc<Entry>>> {
        match self.topics.fresh_records.get(&(topic, key.to_owned())) {
            Some(fresh) => Ok(fresh.clone()),
            None => Ok(source.record(topic, key, PRESENT)?.map(Arc::new)),
        }
    }
}

fn check_json(data: &[u8]) -> Result<()> {
    let text = str::from_utf8(data).map_err(|cause| {
        let place = cause.valid_up_to() + 1;
        invalid(format!("the body is not JSON: byte {place} is not UTF-8"))
    })?;
    serde_json::from_str::<IgnoredAny>(text)
        .map(drop)
        .map_err(|cause| {
            let cause = cause.to_string().replace(" at line 1 column", " at column");
            invalid(format!(
                "the body is not JSON: {cause}; other text has the type STRING"
            ))
        })
}

pub(super) fn not_keyed(topic: &Name) -> atmiq_proto::model::Error {
    invalid(format!(
        "topic {topic} is not keyed; give it a `key` in the configuration"
    ))
}
