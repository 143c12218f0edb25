//! Publishing to the log, and keeping each key's record.

use std::sync::Arc;

use atmiq_proto::model::{Error, ErrorKind, Name, Publication, Result, Serial, invalid};

use super::{Log, PRESENT, claims::Version};
use crate::{
    core::{Core, cost_of_row},
    parts::topics::{
        Entry, EntryKind, TopicId,
        stored::{Role, cost_of_publication},
    },
    record::{BodySource, Change},
};

type Record = Option<Arc<Entry>>;

/// What a delta makes of its record.
fn merge(publication: &Publication, present: &Record) -> Result<Option<Version>> {
    let present = present.as_deref().filter(|_| publication.is_delta);
    (present.map(|present| Version::from(present).merged(&publication.into()))).transpose()
}

/// Gives what `present` adds to the cost. However small the new message, its entry holds the old
/// record, an open query has that written again, and a delta's result is as large.
fn secure_replacement(core: &mut Core, publication: &Publication, present: &Record) -> Result<u64> {
    let Some(present) = present else {
        return Ok(0);
    };
    let cost = 4 * cost_of_row(present.data.len());
    core.check_disk_room(cost + cost_of_publication(publication))?;
    Ok(cost)
}

impl Log {
    /// `publication` has been vetted, and is in no transaction. Gives its position.
    pub fn publish(
        &mut self,
        core: &mut Core,
        publication: Publication,
        source: &mut dyn BodySource,
    ) -> Result<Serial> {
        let present = self.record_for(core, &publication, source)?;
        let merged = merge(&publication, &present)?;
        merged.iter().try_for_each(|merged| merged.check(core))?;
        (self.claims).check_unclaimed(core, &publication, merged.as_ref())?;
        secure_replacement(core, &publication, &present)?;
        Ok(self.put(core, publication, merged, &present))
    }

    /// Makes sure that a transaction can publish this when it commits. Gives the disk room that
    /// replacing a record adds. With no `source`, the record is not looked at.
    pub fn reserve(
        &mut self,
        core: &mut Core,
        transaction: Serial,
        publication: &Publication,
        source: Option<&mut dyn BodySource>,
    ) -> Result<u64> {
        let present = match source.filter(|_| !self.claims.has_whole(transaction, publication)) {
            Some(source) => self.record_for(core, publication, source)?,
            None => None,
        };
        let cost = secure_replacement(core, publication, &present)?;
        (self.claims).claim(core, transaction, publication, present.as_deref())?;
        Ok(cost)
    }

    /// Publishes what was reserved, and gives the record that it replaced. Its size is not checked
    /// again, since max_message_size may have been lowered meanwhile.
    pub fn publish_reserved(
        &mut self,
        core: &mut Core,
        mut publication: Publication,
        source: &mut dyn BodySource,
    ) -> Result<Record> {
        let found = (self.record_for(core, &publication, source))
            .and_then(|present| Ok((merge(&publication, &present)?, present)));
        let (merged, present) = match found {
            // The record was damaged since, or format 1 prepared a delta that does not merge.
            Err(cause) if cause.kind() == ErrorKind::InvalidArgument => {
                report_stray_delta(&publication.topic, publication.key.take(), &cause);
                (None, None)
            }
            found => found?,
        };
        self.put(core, publication, merged, &present);
        Ok(present)
    }

    /// Deletes a key's record; with `only`, just if it is still that one. Gives the position.
    pub fn delete_record(
        &mut self,
        core: &mut Core,
        (topic, key): (TopicId, &str),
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
        if self.is_queried(present.serial) {
            // The record is written again, and frees nothing yet.
            core.check_disk_room(2 * cost)?;
        } else if core.disk.is_full() || core.check_disk_room(cost).is_err() {
            // Without a copy of the body, it frees more than it takes.
            (entry.buffer_type, entry.data) = Default::default();
        }
        Ok(Some(self.append(core, entry, Some(present.serial)).serial))
    }

    /// Deletes a record that was read earlier, unless it has been replaced since.
    pub fn delete_unchanged(
        &mut self,
        core: &mut Core,
        record: &Entry,
        kind: EntryKind,
        source: &mut dyn BodySource,
    ) -> Result<Option<Serial>> {
        let key = (record.topic, record.key.as_deref().unwrap_or_default());
        self.delete_record(core, key, Some(record.serial), kind, source)
    }

    /// Keeps the records as they stand now, until [`Self::close_snapshot`]. Gives the position.
    pub fn open_snapshot(&mut self) -> Serial {
        *self.snapshots.entry(self.head).or_default() += 1;
        self.head
    }

    pub fn close_snapshot(&mut self, core: &mut Core, as_of: Serial) {
        self.snapshots.entry(as_of).and_modify(|count| *count -= 1);
        self.snapshots.retain(|_, count| *count > 0);
        self.purge_old_records(core);
    }

    /// Drops the versions of records that were kept only for queries that have ended.
    pub fn purge_old_records(&mut self, core: &mut Core) {
        let oldest = self.snapshots.keys().next().copied();
        if self.keeps_old_records {
            self.keeps_old_records = oldest.is_some();
            (core.deferred).retain(|change| !matches!(change, Change::PurgeRecords(_)));
            core.defer(Change::PurgeRecords(oldest.unwrap_or(self.head)));
        }
    }

    /// Whether an open query may still need the record at this position.
    pub(super) fn is_queried(&self, record: Serial) -> bool {
        (self.snapshots.last_key_value()).is_some_and(|(&as_of, _)| as_of >= record)
    }

    pub(super) fn present_record(
        &self,
        topic: TopicId,
        key: &str,
        source: &mut dyn BodySource,
    ) -> Result<Record> {
        match self.fresh_records.get(&(topic, key.to_owned())) {
            Some(fresh) => Ok(fresh.clone()),
            None => Ok(source.record(topic, key, PRESENT)?.map(Arc::new)),
        }
    }

    /// The caller has ended the record that was there.
    pub(super) fn set_record(
        &mut self,
        core: &mut Core,
        topic: TopicId,
        key: String,
        record: Record,
    ) {
        if let Some(record) = &record {
            core.batch.push(Change::InsertRecord(Arc::clone(record)));
            self.expect_expiry(core, record);
        }
        self.fresh_records.insert((topic, key), record);
    }

    /// The record that `publication` replaces or merges with. A damaged one refuses a delta.
    fn record_for(
        &self,
        core: &mut Core,
        publication: &Publication,
        source: &mut dyn BodySource,
    ) -> Result<Record> {
        let place = |key| Some((self.topics.log_of(&publication.topic)?, key));
        let Some((topic, key)) = publication.key.as_ref().and_then(place) else {
            return Ok(None);
        };
        self.note_damage(core, source);
        let present = self.present_record(topic, key, source)?;
        if publication.is_delta
            && present.is_none()
            && let Some(damage) = self.note_damage(core, source).pop()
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
        core: &mut Core,
        publication: Publication,
        merged: Option<Version>,
        present: &Record,
    ) -> Serial {
        let Publication { topic, key, .. } = publication;
        let now = core.now.wall;
        let default = || core.config.topic(&topic).expire_after;
        let lifetime = (key.as_ref()).and_then(|_| publication.lifetime.or_else(default));
        let may_merge_again =
            publication.is_delta && key.is_some() && self.holds.position_in(&topic).is_some();
        let topic = self.open(core, topic, Role::Log);
        let given = Entry::published(topic, publication.buffer_type, publication.data, now);
        if may_merge_again {
            let mut delta = given.clone();
            delta.kind = EntryKind::Delta;
            self.append(core, delta, None);
        }
        let entry = Entry {
            key,
            expires_at: lifetime.map(|span| now.after(span)),
            previous: present.as_deref().map(Entry::body),
            data: merged.map_or(given.data, |merged| merged.data),
            ..given
        };
        let replaced = present.as_ref().map(|present| present.serial);
        self.append(core, entry, replaced).serial
    }
}

pub(super) fn report_stray_delta(topic: &Name, key: Option<String>, cause: &Error) {
    tracing::error!(
        topic = topic.as_str(),
        key,
        "a committed delta is in the log without a key, and its record is unchanged: {cause}"
    );
}
