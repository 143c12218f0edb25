//! A transaction's work on topics, from its first publish to its end.

use atmiq_proto::model::{ErrorKind, Publication, Result, Serial};

use super::{Entry, TopicWork, claims::Version};
use crate::{
    core::{Core, cost_of_row},
    record::BodySource,
};

impl Core {
    /// Adds a vetted publication. `present` is the record that it replaces or merges with.
    pub(crate) fn stage(
        &mut self,
        transaction: Serial,
        publication: Publication,
        is_event: bool,
        present: Option<&Entry>,
    ) -> Result<()> {
        let cost = self.secure_replacement(&publication, present)?;
        self.claim(transaction, &publication, present)?;
        let work = &mut self.transaction_mut(transaction).work;
        work.cost_to_end += cost;
        let place = work.topics.publications.len();
        work.topics.events.extend(is_event.then_some(place));
        work.topics.claimant = Some(transaction);
        let cost = cost_of_publication(&publication);
        work.add_item(publication.data.len() as u64, cost);
        work.cost_to_wait += 4 * cost;
        work.topics.publications.push(publication);
        Ok(())
    }

    /// Gives `transaction` the publications of one that has been closed.
    pub(crate) fn merge_topic_work(&mut self, transaction: Serial, other: TopicWork) {
        self.release_topic_work(&other);
        (self.topics.claims).restore(transaction, &other.publications);
        let work = &mut self.work_mut(transaction).topics;
        let first = work.publications.len();
        (work.events).extend(other.events.iter().map(|place| first + place));
        work.claimant = Some(transaction);
        work.publications.extend(other.publications);
    }

    /// Takes again the bookmarks and keys that stored work held before a restart.
    pub(crate) fn restore_topic_work(&mut self, transaction: Serial, mut work: TopicWork) {
        let keys = work.bookmarks.iter().map(|record| record.key.clone());
        (self.topics.bookmark_locks).extend(keys.map(|key| (key, transaction)));
        self.topics.claims.restore(transaction, &work.publications);
        work.claimant = Some(transaction);
        let whole = self.work_mut(transaction);
        whole.cost_to_end += work
            .publications
            .iter()
            .map(cost_of_publication)
            .sum::<u64>();
        whole.topics = work;
    }

    pub(crate) fn release_topic_work(&mut self, work: &TopicWork) {
        for record in &work.bookmarks {
            self.topics.bookmark_locks.remove(&record.key);
        }
        if let Some(transaction) = work.claimant {
            self.topics.claims.release(transaction, &work.publications);
        }
    }

    pub(crate) fn commit_topic_work(&mut self, work: TopicWork) {
        self.topics
            .committed
            .extend((!work.is_empty()).then_some(work));
    }

    /// Appends what has just committed. It cannot be refused, so a failure fails the batch.
    pub(crate) fn append_committed(&mut self, source: &mut dyn BodySource) {
        for work in std::mem::take(&mut self.topics.committed) {
            self.release_topic_work(&work);
            work.bookmarks
                .into_iter()
                .for_each(|record| self.put_bookmarks(record));
            for (place, publication) in work.publications.into_iter().enumerate() {
                if work.events.binary_search(&place).is_ok() && self.is_passing_event(&publication)
                {
                    self.append_event(publication);
                } else if let Err(fault) = self.append_decided(publication, source) {
                    self.batch.fault.get_or_insert(fault);
                }
            }
        }
    }

    /// Its size is not checked again, since max_message_size may have been lowered meanwhile.
    fn append_decided(
        &mut self,
        mut publication: Publication,
        source: &mut dyn BodySource,
    ) -> Result<()> {
        let replaced = self.record_for(&publication, source).and_then(|present| {
            if let Some(present) = present.as_deref().filter(|_| publication.is_delta) {
                publication.data = Version::from(present).merged(&(&publication).into())?.data;
            }
            Ok(present)
        });
        match replaced {
            Ok(present) => drop(self.put(publication, present.as_deref())),
            // The record was damaged since, or format 1 prepared a delta that does not merge.
            Err(cause) if cause.kind() == ErrorKind::InvalidArgument => {
                let (topic, key) = (publication.topic.to_string(), publication.key.take());
                tracing::error!(
                    topic,
                    key,
                    "a committed delta is in the log without a key, and its record is unchanged: {cause}"
                );
                self.put(publication, None);
            }
            Err(fault) => return Err(fault),
        }
        Ok(())
    }
}

/// A keyed one is stored as an entry and as a record, and again when it is replaced.
pub(crate) fn cost_of_publication(publication: &Publication) -> u64 {
    match &publication.key {
        Some(key) => 3 * cost_of_row(publication.data.len() + 2 * key.len()),
        None => cost_of_row(publication.data.len()),
    }
}
