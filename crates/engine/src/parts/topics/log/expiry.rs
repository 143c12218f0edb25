//! Ending the records whose lifetime is over.

use std::time::Duration;

use atmiq_proto::model::{ErrorKind, Result};

use super::Context;
use crate::parts::topics::{Entry, EntryKind, PageLimit, READ_RETRY};

impl Context<'_> {
    pub fn expire_records(&mut self) {
        let now = self.core.now.tick;
        if self.log.expiry_at.take_if(|tick| *tick <= now).is_some()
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
        let fresh = self.log.fresh_records.values().flatten();
        for record in fresh.cloned().collect::<Vec<_>>() {
            self.expect_expiry(&record);
        }
        // After a step of the clock, one that is due may follow one that is not.
        for record in self.source.expiring(None, PageLimit::LARGEST)? {
            // Even for one that is due, so that the sweep comes back for the next page.
            if self.expect_expiry(&record) {
                self.delete_unchanged(&record, EntryKind::Expired)?;
            }
        }
        Ok(())
    }

    /// Says whether its time has come.
    pub(super) fn expect_expiry(&mut self, record: &Entry) -> bool {
        record.expires_at.is_some_and(|at| {
            let left = at.since(self.core.eras.now_for(record.serial, self.core.now).wall);
            self.look_for_expiry_in(left);
            left.is_zero()
        })
    }

    fn look_for_expiry_in(&mut self, span: Duration) {
        let tick = self.core.now.tick.after(span);
        self.log.expiry_at = Some(self.log.expiry_at.map_or(tick, |planned| planned.min(tick)));
    }
}
