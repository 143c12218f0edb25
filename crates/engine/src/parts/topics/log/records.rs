//! Publishing to the log, and keeping each key's record.

use std::sync::Arc;

use atmiq_proto::model::{Error, ErrorKind, Name, Publication, Result, Serial, invalid};

use super::{Context, PRESENT, claims::Version};
use crate::{
    core::cost_of_row,
    parts::topics::{Entry, EntryKind, Role, TopicId, cost_of_publication},
    record::Change,
};

type Record = Option<Arc<Entry>>;

/// What a delta makes of its record.
fn merge(publication: &Publication, present: &Record) -> Result<Option<Version>> {
    let present = present.as_deref().filter(|_| publication.is_delta);
    (present.map(|present| Version::from(present).merged(&publication.into()))).transpose()
}

impl Context<'_> {
    /// `publication` has been vetted, and is in no transaction. Gives its position.
    pub fn publish(&mut self, publication: Publication) -> Result<Serial> {
        let present = self.record_for(&publication)?;
        let merged = merge(&publication, &present)?;
        (merged.iter()).try_for_each(|merged| merged.check(self.core))?;
        (self.log.claims).check_unclaimed(self.core, &publication, merged.as_ref())?;
        self.secure_replacement(&publication, &present)?;
        Ok(self.put(publication, merged, &present))
    }

    /// Makes sure that a transaction can publish this when it commits.
    pub fn reserve(&mut self, transaction: Serial, publication: &Publication) -> Result<()> {
        let present = match self.log.claims.has_whole(transaction, publication) {
            true => None,
            false => self.record_for(publication)?,
        };
        let cost = self.secure_replacement(publication, &present)?;
        (self.log.claims).claim(self.core, transaction, publication, present.as_deref())?;
        self.core.transactions.work_mut(transaction).cost_to_end += cost;
        Ok(())
    }

    /// Gives what `present` adds to the cost. However small the new message, its entry holds the
    /// old record, an open query has that written again, and a delta's result is as large.
    fn secure_replacement(&mut self, new: &Publication, present: &Record) -> Result<u64> {
        let Some(present) = present else {
            return Ok(0);
        };
        let cost = 4 * cost_of_row(present.data.len());
        self.core.check_disk_room(cost + cost_of_publication(new))?;
        Ok(cost)
    }

    /// Publishes what was reserved, and gives the record that it replaced. Its size is not checked
    /// again, since max_message_size may have been lowered meanwhile.
    pub fn publish_reserved(&mut self, mut publication: Publication) -> Result<Record> {
        let found = (self.record_for(&publication))
            .and_then(|present| Ok((merge(&publication, &present)?, present)));
        let (merged, present) = match found {
            // The record was damaged since, or format 1 prepared a delta that does not merge.
            Err(cause) if cause.kind() == ErrorKind::InvalidArgument => {
                report_stray_delta(&publication.topic, publication.key.take(), &cause);
                (None, None)
            }
            found => found?,
        };
        self.put(publication, merged, &present);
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
        let mut entry = Entry {
            kind,
            expires_at: None,
            previous: None,
            ..present.clone()
        };
        let cost = cost_of_row(entry.data.len() + entry.key.as_ref().map_or(0, String::len));
        if self.log.snapshots.need(present, PRESENT) {
            // The record is written again, and frees nothing yet.
            self.core.check_disk_room(2 * cost)?;
        } else if self.core.disk.is_full() || self.core.check_disk_room(cost).is_err() {
            // Without a copy of the body, it frees more than it takes.
            (entry.buffer_type, entry.data) = Default::default();
        }
        Ok(self.append(entry, Some(present)))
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
            self.expect_expiry(record);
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

    /// Adds the message to the log, and makes it the record in place of `present`.
    fn put(
        &mut self,
        publication: Publication,
        merged: Option<Version>,
        present: &Record,
    ) -> Serial {
        let Publication { topic, key, .. } = publication;
        let now = self.core.now.wall;
        let default = || self.core.config.topic(&topic).expire_after;
        let lifetime = (key.as_ref()).and_then(|_| publication.lifetime.or_else(default));
        let may_merge_again =
            publication.is_delta && key.is_some() && self.log.holds.position_in(&topic).is_some();
        let topic = self.open(topic, Role::Log);
        let given = Entry::published(topic, publication.buffer_type, publication.data, now);
        if may_merge_again {
            let mut delta = given.clone();
            delta.kind = EntryKind::Delta;
            self.append(delta, None);
        }
        let entry = Entry {
            key,
            expires_at: lifetime.map(|span| now.after(span)),
            previous: present.as_deref().map(Entry::body),
            data: merged.map_or(given.data, |merged| merged.data),
            ..given
        };
        self.append(entry, present.as_deref())
    }
}

pub(super) fn report_stray_delta(topic: &Name, key: Option<String>, cause: &Error) {
    tracing::error!(
        topic = topic.as_str(),
        key,
        "a committed delta is in the log without a key, and its record is unchanged: {cause}"
    );
}
