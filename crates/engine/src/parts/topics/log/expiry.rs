//! Ending the records whose lifetime is over.

use std::time::Duration;

use atmiq_proto::model::{ErrorKind, Result};

use super::Log;
use crate::{
    core::Core,
    parts::topics::{Entry, EntryKind, READ_RETRY},
    record::BodySource,
};

impl Log {
    pub fn expire_records(&mut self, core: &mut Core, source: &mut dyn BodySource) {
        if self
            .expiry_at
            .take_if(|tick| *tick <= core.now.tick)
            .is_some()
            && let Err(cause) = self.expire_page(core, source)
        {
            // A full disk has been logged already.
            if cause.kind() != ErrorKind::Full {
                tracing::error!("cannot expire records: {cause}");
            }
            self.look_for_expiry_in(core, READ_RETRY);
        }
    }

    fn expire_page(&mut self, core: &mut Core, source: &mut dyn BodySource) -> Result<()> {
        let fresh: Vec<_> = self.fresh_records.values().flatten().cloned().collect();
        for record in fresh {
            self.expect_expiry(core, &record);
        }
        // After a step of the clock, one that is due may follow one that is not.
        for record in source.expiring()? {
            // Even for one that is due, so that the sweep comes back for the next page.
            if self.expect_expiry(core, &record) {
                self.delete_unchanged(core, &record, EntryKind::Expired, source)?;
            }
        }
        Ok(())
    }

    /// Says whether its time has come.
    pub(super) fn expect_expiry(&mut self, core: &Core, record: &Entry) -> bool {
        record.expires_at.is_some_and(|at| {
            let left = at.since(core.eras.now_for(record.serial, core.now).wall);
            self.look_for_expiry_in(core, left);
            left.is_zero()
        })
    }

    fn look_for_expiry_in(&mut self, core: &Core, span: Duration) {
        let tick = core.now.tick.after(span);
        self.expiry_at = Some(self.expiry_at.map_or(tick, |planned| planned.min(tick)));
    }
}
