//! When background work that reads the store is next done.

use crate::{
    core::{Core, Tick},
    parts::topics::AT_ONCE,
};

#[derive(Default)]
pub(super) struct Task {
    at: Option<Tick>,
    /// Set while the batch has changes that its next read must show.
    awaits_batch: bool,
}

impl Task {
    /// Has it done by then, if no sooner.
    pub fn plan(&mut self, tick: Tick) {
        self.at = Some(self.at.map_or(tick, |planned| planned.min(tick)));
    }

    pub fn go_on_after_batch(&mut self, core: &Core) {
        self.plan(AT_ONCE);
        self.await_batch(core);
    }

    pub fn await_batch(&mut self, core: &Core) {
        self.awaits_batch = core.batch.has_changes();
    }

    pub fn seal(&mut self) {
        self.awaits_batch = false;
    }

    pub fn next(&self) -> Option<Tick> {
        self.at.filter(|_| !self.awaits_batch)
    }

    /// Says whether it is due. If so, it is planned no more.
    pub fn begin(&mut self, now: Tick) -> bool {
        let is_due = self.next().is_some_and(|tick| tick <= now);
        self.at.take_if(|_| is_due).is_some()
    }
}
