//! Building an engine from the store: at the start, and again after a failed commit.

use std::{sync::Arc, time::Duration};

use atmiq_engine::{Now, Restorer, config::Config};
use atmiq_store::StoreError;

use super::{CommitLoop, OpenStore, Running, State};

const REOPEN_PAUSE: Duration = Duration::from_millis(500);

/// After a failed commit, since a forward whose result caused it would otherwise call its
/// service again at once, and for ever. It doubles while failures keep coming.
const FIRST_FORWARDING_HOLD: Duration = Duration::from_secs(1);
const LONGEST_FORWARDING_HOLD: Duration = Duration::from_secs(60);

impl CommitLoop {
    pub(super) fn note_failure(&mut self, cause: &StoreError) {
        self.is_ending |= cause.ends_lease();
        if matches!(cause, StoreError::Replaced | StoreError::LeaseExpired) {
            tracing::error!("giving up the store: {cause}");
            self.is_replaced = true;
        }
    }

    pub(super) fn reopen_if_due(&mut self, now: Now) {
        let State::Failed { cause, reopen_at } = &mut self.state else {
            return;
        };
        if *reopen_at > now.tick || self.is_ending {
            return;
        }
        match recover(&self.config, &mut self.open_store, now, true) {
            Ok(mut running) => {
                let recent = self
                    .last_hold
                    .filter(|&(at, _)| now.tick.since(at) < 2 * LONGEST_FORWARDING_HOLD);
                let hold = recent.map_or(FIRST_FORWARDING_HOLD, |(_, hold)| {
                    (2 * hold).min(LONGEST_FORWARDING_HOLD)
                });
                self.last_hold = Some((now.tick, hold));
                running.engine.hold_forwarding(hold);
                tracing::info!("the store is open again; forwarding resumes in {hold:?}");
                self.wakeup
                    .iter()
                    .for_each(|wakeup| running.set_wakeup(wakeup));
                self.state = State::Running(running);
                for receipt in std::mem::take(&mut self.unclaimed) {
                    self.reply_was_lost(receipt, now);
                }
            }
            Err(failure) if failure.ends_lease() => self.note_failure(&failure),
            Err(failure) => {
                let failure = failure.to_string();
                if failure != *cause {
                    tracing::error!("cannot reopen the store, and will keep trying: {failure}");
                }
                (*cause, *reopen_at) = (failure, now.tick.after(REOPEN_PAUSE));
            }
        }
    }
}

pub(super) fn recover(
    config: &Arc<Config>,
    open_store: &mut OpenStore,
    now: Now,
    is_reopening: bool,
) -> Result<Box<Running>, StoreError> {
    let mut store = open_store()?;
    let meta = store.meta()?;
    let is_new = meta.epoch == 0;
    let mut restorer = Restorer::new(Arc::clone(config), meta, now);
    store.load(&mut |record| restorer.add(record))?;
    restorer.use_room(store.room());
    let mut engine = restorer.finish(is_reopening);
    let committed = engine.take_batch().commit(|changes| store.commit(changes));
    committed.map_err(|(cause, _)| cause)?;
    engine.batch_is_durable();
    Ok(Box::new(Running::new(engine, store, is_new, now.tick)))
}
