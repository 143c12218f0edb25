//! Deleting a keyed topic's records: by key at once, by filter a page at a time.

use atmiq_proto::{
    format::record::Document,
    model::{Deletion, Name, Result, Topics, invalid},
};

use super::Stream;
use crate::{
    config::Rights,
    core::Core,
    parts::topics::{EntryKind, Interest, query::Scan, reply},
    record::BodySource,
};

impl Core {
    /// A delete by key is done here. One by filter has a condition, and its scan still to make.
    pub(super) fn start_delete(
        &mut self,
        stream: &mut Stream,
        topic: Name,
        deletion: Deletion,
        source: &mut dyn BodySource,
    ) -> Result<(Interest, Scan)> {
        let (keys, filter) = match deletion {
            Deletion::Keys(keys) => (keys, None),
            Deletion::Where(filter) => (Vec::new(), Some(filter)),
            Deletion::Like(buffer_type, data) => {
                let fields = self
                    .config
                    .topic(&topic)
                    .key
                    .as_ref()
                    .filter(|fields| !fields.is_empty());
                let fields =
                    fields.ok_or_else(|| invalid(format!("topic {topic} has no key fields")))?;
                (
                    vec![fields.key_of(&Document::new(buffer_type, &data))?],
                    None,
                )
            }
        };
        self.check_keyed(&topic)?;
        let id = self.topics.by_name.get(&topic).copied();
        let interest =
            Interest::compile(&Topics::Named(topic), filter.as_ref(), Rights::UNLIMITED)?;
        let mut count = 0;
        for (key, id) in keys.iter().zip(id.into_iter().cycle()) {
            let deleted = self.delete_record(id, key, None, EntryKind::Deleted, source)?;
            count += u64::from(deleted.is_some());
            stream.position = deleted.or(stream.position);
        }
        // Opened any sooner, it would have the deleted records kept for it.
        let mut scan = self.open_scan(&interest, Vec::new())?;
        let stats = &mut scan.stats;
        (stats.topic_matches, stats.matches, stats.records_deleted) = (count, count, count);
        Ok((interest, scan))
    }

    /// Deletes a page of what matched when the delete began, unless it has been replaced since.
    pub(super) fn step_delete(&mut self, stream: &mut Stream, source: &mut dyn BodySource) {
        let Some(mut job) = stream
            .deleting
            .take_if(|job| job.scan.as_of <= self.topics.durable_head)
        else {
            return;
        };
        let result = job.scan.step(&job.interest, source).and_then(|page| {
            page.iter().try_for_each(|record| {
                let key = record.key.as_deref().unwrap_or_default();
                let deleted = self.delete_record(
                    record.topic,
                    key,
                    Some(record.serial),
                    EntryKind::Deleted,
                    source,
                )?;
                job.scan.stats.records_deleted += u64::from(deleted.is_some());
                stream.position = deleted.or(stream.position);
                Ok(())
            })
        });
        if result.is_ok() && !job.scan.is_over() {
            self.topics.stirred.insert(job.to.session);
            return stream.deleting = Some(job);
        }
        self.close_scan(&job.scan);
        let concluded = self.conclude(stream, job.ticket, result.map(|()| Some(job.scan.stats)));
        stream
            .outbox
            .failures
            .extend(concluded.err().map(|error| (0, error)));
        let events = self.take_events(stream);
        self.answer_parked(Some(job.to), reply(events));
    }
}
