//! Deleting a keyed topic's records: by key at once, by filter a page at a time.

use atmiq_proto::{
    format::record::Document,
    model::{Deletion, Name, Result, Stats, Topics, invalid},
    wire::AskedAcks,
};

use super::{
    AT_ONCE, Context, Stream,
    query::{Scan, check_keyed},
};
use crate::{
    config::Rights,
    core::ReplyTo,
    parts::topics::{EntryKind::Deleted, Interest},
};

pub(super) struct Deleting {
    pub to: ReplyTo,
    pub scan: Scan,
    asked: AskedAcks,
    interest: Interest,
}

impl Stream {
    /// Gives `None` for a delete by filter, which has only begun.
    pub fn delete(
        &mut self,
        cx: &mut Context,
        (to, asked): (ReplyTo, AskedAcks),
        topic: Name,
        deletion: Deletion,
    ) -> Result<Option<Stats>> {
        let keys = match deletion {
            Deletion::Keys(keys) => keys,
            Deletion::Like(buffer_type, data) => {
                let fields = cx.core.config.topic(&topic).key.as_ref();
                let fields = (fields.filter(|fields| !fields.is_empty()))
                    .ok_or_else(|| invalid(format!("topic {topic} has no key fields")))?;
                vec![fields.key_of(&Document::new(buffer_type, &data))?]
            }
            Deletion::Where(filter) => {
                check_keyed(cx.core, &topic)?;
                let interest =
                    Interest::compile(&Topics::Named(topic), Some(&filter), Rights::UNLIMITED)?;
                let scan = Scan::open(cx, &interest, Vec::new())?;
                self.deleting = Some(Deleting {
                    to,
                    scan,
                    asked,
                    interest,
                });
                return Ok(None);
            }
        };
        check_keyed(cx.core, &topic)?;
        let (id, mut count) = (cx.log.topics.log_of(&topic), 0);
        for (id, key) in keys.iter().filter_map(|key| id.zip(Some(key))) {
            let deleted = cx.delete_key(id, key)?;
            count += u64::from(deleted.is_some());
            self.writer.position = deleted.or(self.writer.position);
        }
        let mut stats = Stats::default();
        (stats.topic_matches, stats.matches, stats.records_deleted) = (count, count, count);
        Ok(Some(stats))
    }

    /// Deletes a page of what matched when the delete began, unless it has been replaced since.
    pub fn step_delete(&mut self, cx: &mut Context) {
        let is_durable = |job: &mut Deleting| job.scan.as_of <= cx.log.durable_head();
        let Some(mut job) = self.deleting.take_if(is_durable) else {
            return;
        };
        // A withheld record must not be judged: a rollback may bring back one that does not match.
        let waiting = job.scan.waits_until(cx, &job.interest);
        if let Ok(deadline @ Some(_)) = waiting {
            self.wake_by(deadline);
            return self.deleting = Some(job);
        }
        let page = waiting.and_then(|_| job.scan.step(&job.interest, cx.source));
        let result = page.and_then(|page| {
            page.iter().try_for_each(|record| {
                let deleted = cx.delete_unchanged(record, Deleted)?;
                job.scan.stats.records_deleted += u64::from(deleted.is_some());
                self.writer.position = deleted.or(self.writer.position);
                Ok(())
            })
        });
        if result.is_ok() && !job.scan.is_over() {
            self.wake_at = Some(AT_ONCE);
            return self.deleting = Some(job);
        }
        cx.log.snapshots.close(job.scan.snapshot);
        let concluded = self.conclude(cx, job.asked, result.map(|()| Some(job.scan.stats)));
        (self.outbox.failures).extend(concluded.err().map(|error| (0, error)));
        self.answer(cx, job.to);
    }
}
