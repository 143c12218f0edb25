//! A commit's way to the journal, and a backlog's way from there to the database.

use std::{io, sync::Arc};

use atmiq_engine::Change;

use super::{
    Backlog, State,
    applier::Task,
    fatal,
    journal::{Frame, Position, Step},
    links, open,
};
use crate::{Result, disk::Blocks, rows::FORMAT_VERSION};

/// A commit blocks for the applier once this many of its batches are waiting behind it.
const BATCHES_AHEAD: u64 = 3;

/// What is kept track of while the database has no room for the backlog.
///
/// What did not fit waits for deletions to make room. It would pin every later frame, and so it is
/// written to the journal again from time to time, after which the frames before can go.
#[derive(Default)]
pub(super) struct Shortfall {
    /// Whether the applier's last task left anything over.
    pub is_on: bool,
    /// The last frame before the one that says it all again, until the database has noted it.
    restated: Option<Position>,
    /// Of what was left over, which is no reason to set the applier to work again.
    weight: u64,
}

impl State {
    pub(super) fn begin_commit(&mut self, changes: &[Change], overlaps: bool) -> Result<()> {
        self.reader.end()?;
        self.failure.take().map_or(Ok(()), Err)?;
        self.look_at_files()?;
        if changes.is_empty() {
            return Ok(());
        }
        if !self.journal.is_running() {
            self.begin_run().map_err(fatal)?;
        }
        self.reserve.note_commit();
        self.keep_up()?;
        if !self.is_backing_up() {
            self.large.reuse_freed();
        }
        let (steps, bodies) = (self.large).divert(changes, &mut self.writes.for_bodies)?;
        let frame = Frame::new(&steps, std::mem::take(&mut self.writes.for_frame))?;
        let (len, cost) = (frame.len(), frame.cost);
        let at = self.place_frame(len)?;
        let frame = self.journal.append(frame, at);
        self.writes.start(frame, bodies, overlaps)?;
        self.fresh.add(&steps, len, cost);
        self.spent.nth(2 * steps.len() + 8);
        Ok(())
    }

    /// Writers that outrun the applier get their answers at its pace. So the loop need not block
    /// for it, and nobody waits for a whole task.
    pub(super) fn is_commit_done(&mut self) -> bool {
        let ahead = (self.fresh.weight).saturating_sub(self.sizes.batch + self.shortfall.weight);
        let due = 100 * ahead / self.sizes.batch;
        self.writes.is_done() && (due == 0 || self.applying.is_none() || self.applier.has_done(due))
    }

    pub(super) fn await_commit(&mut self) -> Result<()> {
        self.writes.finish()?;
        self.failure.take().map_or(Ok(()), Err)?;
        self.reader.end()
    }

    /// For work outside a commit. After a failure there is no more of it.
    pub(super) fn unless_failed<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Option<T> {
        let done = self.failure.is_none().then(|| work(self))?;
        done.map_err(|cause| self.failure = Some(cause)).ok()
    }

    /// It comes with the first change, so that a store that is only read, or is refused, stays as
    /// it was, and keeps its format.
    fn begin_run(&mut self) -> Result<()> {
        let position = self.journal.begin_run()?;
        let (mut db, stamp) = (
            self.applier.writer(),
            self.watch.as_ref().map(|it| it.stamp),
        );
        let found = open::format_of(&db)?;
        db.keep_within(self.reserve.database_len)?;
        db.transact(|db| {
            links::create(db)?;
            links::set_applied(db, position, true)?;
            open::set_format(db, FORMAT_VERSION)?;
            let set = |stamp| db.pragma_update(None, "schema_version", stamp);
            Ok(stamp.map_or(Ok(()), set)?)
        })?;
        if found != FORMAT_VERSION {
            tracing::info!("migrated the store from format {found} to {FORMAT_VERSION}");
        }
        let is_in_database = db.checkpoint()?;
        if let Some(watch) = &mut self.watch {
            watch.note_stamp(is_in_database);
        }
        Ok(())
    }

    /// Leaves all that was committed in the database, which then needs no journal.
    pub(super) fn end_run(&mut self) -> Result<()> {
        self.end_backup_to_close();
        self.failure.take().map_or(Ok(()), Err)?;
        if !self.journal.is_running() {
            if self.fresh.is_empty() {
                return self.reader.end();
            }
            self.begin_run()?;
        }
        self.catch_up()?;
        if self.shortfall.is_on {
            return Err(no_room().into());
        }
        let position = self.journal.position();
        (self.applier.writer()).transact(|db| links::set_applied(db, position, false))?;
        Ok(self.journal.close()?)
    }

    /// Hands the applier a batch when there is one, and keeps the backlog within bounds.
    fn keep_up(&mut self) -> Result<()> {
        if self.fresh.weight >= BATCHES_AHEAD * self.sizes.batch {
            self.await_applier()?;
        }
        if self.is_applier_idle()? && self.fresh.weight >= self.sizes.batch + self.shortfall.weight
        {
            self.start_applier()?;
        }
        Ok(())
    }

    /// Returns once the database has all that is committed, or all that it has room for.
    pub(super) fn catch_up(&mut self) -> Result<()> {
        self.writes.finish()?;
        self.await_applier()?;
        self.start_applier()?;
        self.await_applier()
    }

    pub(super) fn is_applier_idle(&mut self) -> Result<bool> {
        match self.applying.is_some() && self.applier.is_busy() {
            true => Ok(false),
            false => self.await_applier().map(|()| true),
        }
    }

    /// It must be idle, and no write may be under way.
    pub(super) fn start_applier(&mut self) -> Result<()> {
        if self.fresh.is_empty() || !self.journal.is_running() {
            return Ok(());
        }
        self.make_room_for_backlog()?;
        let backlog = Arc::new(std::mem::take(&mut self.fresh));
        self.applying = Some(Arc::clone(&backlog));
        self.applier.start(Task {
            backlog,
            position: self.journal.cut(),
            restated: self.shortfall.restated,
            room: self.reserve.database_len,
        });
        Ok(())
    }

    /// No write may be under way.
    pub(super) fn await_applier(&mut self) -> Result<()> {
        self.reader.end()?;
        if self.applying.is_none() {
            return Ok(());
        }
        let report = self.applier.take_report().map_err(fatal)?;
        self.reserve.used = report.used;
        if let Some(sequence) = report.applied {
            self.journal.release(sequence);
            self.shortfall.restated = None;
        }
        let backlog = self.applying.take().and_then(Arc::into_inner);
        let backlog = backlog.expect("the applier has let go of it");
        match report.left_over {
            Some(changes) => self.carry_over(backlog.steps_with(changes)),
            None => {
                self.shortfall = Shortfall::default();
                self.spent = Box::new(backlog.layer.crumble());
                Ok(())
            }
        }
    }

    /// Puts what the database had no room for back in front of what came later.
    fn carry_over(&mut self, mut steps: Vec<Step<'static>>) -> Result<()> {
        self.shortfall.is_on = true;
        steps.append(&mut self.fresh.steps());
        let mut merged = Backlog::default();
        merged.add_again(&steps, 0, 0);
        let steps = merged.steps();
        let frame = Frame::new(&steps, Blocks::default())?;
        let len = frame.len();
        self.fresh = Backlog::default();
        self.fresh.add_again(&steps, len, frame.cost);
        self.give_way();

        let is_due = self.journal.in_use() >= self.sizes.batch.min(self.journal.ring / 4) + len;
        self.shortfall.weight = self.fresh.weight;
        if let Some(at) = self.journal.place(len).filter(|_| is_due)
            && self.shortfall.restated.is_none()
        {
            self.shortfall.restated = Some(self.journal.cut());
            self.journal.append(frame, at).run()?;
            self.journal.confirm()?;
        }
        Ok(())
    }

    /// Finds room in the journal, by waiting for the applier if it must.
    fn place_frame(&mut self, len: u64) -> Result<u64> {
        let remedies: [fn(&mut Self, u64) -> Result<()>; _] = [
            |state, len| match len > state.journal.ring / 2 {
                true => state.extend_journal(len),
                false => Ok(()),
            },
            |state, _| state.await_applier(),
            |state, _| state.catch_up(),
            // What was left over may have been written again, and now frees the frames before it.
            |state, _| state.catch_up(),
            |state, _| state.journal.confirm(),
            Self::extend_journal,
        ];
        for remedy in remedies {
            match self.journal.place(len) {
                Some(at) => return Ok(at),
                None => remedy(self, len)?,
            }
        }
        Ok(self.journal.place(len).ok_or_else(no_room)?)
    }
}

fn no_room() -> io::Error {
    io::Error::from_raw_os_error(libc::ENOSPC)
}
