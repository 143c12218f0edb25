//! Ending the records whose lifetime is over.

use std::time::Duration;

use atmiq_proto::model::{ErrorKind, Result};

use super::{Entry, EntryKind, publish::READ_RETRY};
use crate::{core::Core, parts::unmoved::Timer, record::BodySource};

impl Core {
    pub(super) fn expect_expiry(&mut self, record: &Entry) {
        if let Some(at) = record.expires_at {
            self.look_for_expiry_in(at.since(self.eras.now_for(record.serial, self.now).wall));
        }
    }

    fn look_for_expiry_in(&mut self, span: Duration) {
        let tick = self.now.tick.after(span);
        if self.topics.expiry_at.is_none_or(|earlier| tick < earlier) {
            self.topics
                .expiry_at
                .replace(tick)
                .map(|later| self.old_timers.remove(&(later, Timer::ExpireRecords)));
            self.old_timers.insert((tick, Timer::ExpireRecords));
        }
    }

    pub(crate) fn note_expiry_due(&mut self) {
        (self.topics.expiry_at, self.topics.expiry_is_due) = (None, true);
    }

    pub(super) fn expire_records(&mut self, source: &mut dyn BodySource) {
        if !std::mem::take(&mut self.topics.expiry_is_due) {
            return;
        }
        let fresh: Vec<_> = self
            .topics
            .fresh_records
            .values()
            .flatten()
            .cloned()
            .collect();
        fresh.iter().for_each(|record| self.expect_expiry(record));
        let mut sweep = || -> Result<()> {
            for record in source.expiring()? {
                // Even for one that is due, so that the sweep comes back for the next page.
                self.expect_expiry(&record);
                let now = self.eras.now_for(record.serial, self.now);
                let is_due = record.expires_at.is_some_and(|at| at <= now.wall);
                let Some(key) = record.key.as_deref().filter(|_| is_due) else {
                    // After a step of the clock, a later one in the page may be due.
                    continue;
                };
                self.delete_record(
                    record.topic,
                    key,
                    Some(record.serial),
                    EntryKind::Expired,
                    source,
                )?;
            }
            Ok(())
        };
        if let Err(cause) = sweep() {
            // A full disk has been logged already.
            if cause.kind() != ErrorKind::Full {
                tracing::error!("cannot expire records: {cause}");
            }
            self.look_for_expiry_in(READ_RETRY);
        }
    }
}
