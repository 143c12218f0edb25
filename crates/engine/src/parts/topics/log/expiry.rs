//! Ending the records whose lifetime is over, and with them the unique ids of queues.

use std::time::Duration;

use atmiq_proto::model::{ErrorKind, Result};

use super::Context;
use crate::{
    core::Tick,
    parts::topics::{Entry, EntryKind, READ_RETRY},
    record::{UNIQUE_IDS, UniqueRecord},
};

impl Context<'_> {
    pub fn expire_records(&mut self) {
        if self.log.expiry.begin(self.core.now.tick)
            && let Err(cause) = self.expire_page()
        {
            // A full disk has been logged already.
            if cause.kind() != ErrorKind::Full {
                tracing::error!("cannot expire records: {cause}");
            }
            self.look_for_expiry_in(READ_RETRY);
        }
    }

    fn expire_page(&mut self) -> Result<()> {
        // The store does not show these yet.
        if let Some(tick) = self.log.first_fresh_expiry {
            self.log.expiry.plan(tick);
        }
        let mut limit = self.page_limit();
        // After a step of the clock, one that is due may follow one that is not.
        if !self.core.eras.has_stepped() {
            limit.rows = limit.rows.min(2 + 2 * self.log.last_expired);
        }
        self.log.last_expired = 0;
        for record in self.source.expiring(None, limit)? {
            if !self
                .time_left_of(&record)
                .is_some_and(|left| left.is_zero())
            {
                self.expect_expiry(&record);
                continue;
            }
            match record.topic {
                UNIQUE_IDS => self.write(UniqueRecord::deletion(record.serial)),
                _ => _ = self.delete_unchanged(&record, EntryKind::Expired)?,
            }
            self.log.expiry.go_on_after_batch(self.core);
            self.log.last_expired += 1;
        }
        Ok(())
    }

    /// Gives when it is due.
    pub(super) fn expect_expiry(&mut self, record: &Entry) -> Option<Tick> {
        let left = self.time_left_of(record)?;
        Some(self.look_for_expiry_in(left))
    }

    fn time_left_of(&self, record: &Entry) -> Option<Duration> {
        let now = || self.core.eras.now_for(record.serial, self.core.now);
        record.expires_at.map(|at| at.since(now().wall))
    }

    fn look_for_expiry_in(&mut self, span: Duration) -> Tick {
        let tick = self.core.now.tick.after(span);
        self.log.expiry.plan(tick);
        tick
    }
}
