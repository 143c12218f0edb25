//! An engine and its store: one batch is written while the engine fills the next.

use std::time::Duration;

use atmiq_engine::{Batch, Engine, Now, Output, SessionId, Tick, hash::HashMap};
use atmiq_store::{Store, StoreError, Tidying, Wakeup};

use super::{Stored, fetcher::Fetcher, gathering::Gathering, sessions::Session};

/// How soon after a change the store is given a turn for work of its own, and between its steps.
const TIDY_INTERVAL: Duration = Duration::from_millis(500);
const TIDY_PAUSE: Duration = Duration::from_millis(10);

/// How a turn writes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Manner {
    Serving,
    /// It blocks. Nothing is put off, and the batch's replies keep the engine's order.
    Draining,
}

/// A batch on its way to the disk.
struct Write {
    batch: Batch,
    began_at: Tick,
    ending: Option<Stored<()>>,
}

pub(super) struct Running {
    pub engine: Engine,
    pub store: Box<dyn Store>,
    pub gathering: Gathering,
    fetcher: Fetcher,
    write: Option<Write>,
    /// Whether the batch has been put off once, so that replies could go first.
    has_yielded: bool,
    /// When the store next looks for disk space to give back.
    tidy_at: Option<Tick>,
    /// When the store is next asked whether it is still ours.
    watch_at: Option<Tick>,
    /// Whether other daemons may name the store too.
    pub is_shared: bool,
    /// Whether no daemon has served the store before.
    pub is_new: bool,
}

impl Running {
    pub fn new(mut engine: Engine, store: Box<dyn Store>, is_new: bool, now: Tick) -> Self {
        let watch_at = store.watch_interval().map(|span| now.after(span));
        if watch_at.is_some() {
            engine.share_store();
        }
        Self {
            engine,
            store,
            gathering: Gathering::default(),
            fetcher: Fetcher::default(),
            write: None,
            has_yielded: false,
            tidy_at: Some(now.after(TIDY_INTERVAL)),
            watch_at,
            is_shared: watch_at.is_some(),
            is_new,
        }
    }

    pub fn set_wakeup(&mut self, wakeup: &Wakeup) {
        self.store.set_wakeup(wakeup.clone());
        self.fetcher.wakeup = Some(wakeup.clone());
    }

    pub fn is_writing(&self) -> bool {
        self.write.is_some()
    }

    pub fn is_ready(&mut self) -> bool {
        self.poll() || self.fetcher.poll(false)
    }

    /// Says whether a write has ended, and awaits its turn.
    fn poll(&mut self) -> bool {
        self.write.as_mut().is_some_and(|write| {
            if write.ending.is_none() {
                let polled = self.store.poll_commit();
                write.ending = polled.map(|is_done| is_done.then_some(())).transpose();
            }
            write.ending.is_some()
        })
    }

    pub fn can_go_on(&self) -> bool {
        let can_write = !self.is_writing() && self.pause_ends_at().is_none();
        let can_fetch = self.engine.wants_bodies() || self.fetcher.has_result();
        let has_written = self.write.as_ref().is_some_and(|it| it.ending.is_some());
        (self.engine.has_ready_outputs() || can_fetch || has_written)
            || (can_write && self.engine.needs_batch())
    }

    /// What falls due during a write is done when that ends.
    pub fn next_deadline(&self) -> Option<Tick> {
        if self.is_writing() {
            return None;
        }
        self.pause_ends_at().or_else(|| {
            let all = [self.engine.next_deadline(), self.tidy_at, self.watch_at];
            all.into_iter().flatten().min()
        })
    }

    fn pause_ends_at(&self) -> Option<Tick> {
        let is_worth_it = || self.engine.change_count() > 0 && !self.engine.batch_is_full();
        self.gathering.deadline().filter(|_| is_worth_it())
    }

    /// After a failure, [`Running::give_up`] must follow.
    pub fn turn(
        &mut self,
        now: Now,
        manner: Manner,
        sessions: &mut HashMap<SessionId, Session>,
        outputs: &mut Vec<Output>,
    ) -> Stored<()> {
        if let Some(write) = self.write.as_mut().filter(|_| manner == Manner::Draining) {
            write
                .ending
                .get_or_insert_with(|| self.store.await_commit());
        }
        if self.poll() {
            self.end_write(now.tick, sessions, outputs)?;
        }
        self.fetch_bodies(now, manner == Manner::Draining);
        if self.is_writing() {
            self.engine.end_turn();
        } else {
            self.watch_at = (self.store.watch_interval()).map(|span| now.tick.after(span));
            self.gathering.advance(now.tick);
            let has_replies = !outputs.is_empty() || self.engine.has_ready_outputs();
            if manner == Manner::Draining || self.is_time_for_batch(now.tick, has_replies) {
                self.start_batch(now, manner, sessions.len(), outputs)?;
            } else {
                self.engine.end_turn();
                self.store.commit(&[])?;
            }
        }
        self.engine.take_ready_outputs(outputs);
        Ok(())
    }

    fn fetch_bodies(&mut self, now: Now, may_wait: bool) {
        let (engine, store) = (&mut self.engine, &mut *self.store);
        loop {
            if engine.wants_bodies() {
                self.fetcher.start(engine.take_wanted_bodies(), store);
            }
            self.fetcher.poll(may_wait);
            let Some((asked, bodies)) = self.fetcher.take() else {
                return;
            };
            engine.receive_bodies(&asked, bodies, now, store);
        }
    }

    fn is_time_for_batch(&mut self, now: Tick, has_replies: bool) -> bool {
        if self.pause_ends_at().is_some() {
            return false;
        }
        let has_work =
            || self.engine.needs_batch() || self.next_deadline().is_some_and(|at| at <= now);
        !has_replies || (has_work() && std::mem::replace(&mut self.has_yielded, true))
    }

    fn start_batch(
        &mut self,
        now: Now,
        manner: Manner,
        clients: usize,
        outputs: &mut Vec<Output>,
    ) -> Stored<()> {
        self.has_yielded = false;
        let is_everyones = self.gathering.note_batch() >= clients;
        self.tidy_if_due(now.tick)?;
        let (engine, store) = (&mut self.engine, &mut *self.store);
        engine.advance(now, store);
        engine.run_background(store);
        if manner != Manner::Draining {
            engine.take_ready_outputs(outputs);
        }
        let batch = engine.take_batch();
        if batch.has_changes() {
            self.tidy_at.get_or_insert(now.tick.after(TIDY_INTERVAL));
        }
        // A commit with changes proves that no other daemon has taken over. Replies need the same.
        let is_fence = self.is_shared && !batch.has_changes() && batch.has_outputs();
        // With several clients the next turn ends it, and so learns how long it took.
        let is_timed = manner == Manner::Serving && clients > 1;
        if let Some(changes) = batch
            .changes()
            .filter(|it| is_timed && (is_fence || !it.is_empty()))
        {
            let ending = match is_everyones && !is_fence && outputs.is_empty() {
                // A write that blocks is the cheapest, and nobody is left to be held up.
                true => Some(store.commit(changes)),
                false => store.begin_commit(changes).err().map(Err),
            };
            self.write = Some(Write {
                ending,
                batch,
                began_at: now.tick,
            });
            return Ok(());
        }
        let committed = batch.commit(|changes| match is_fence {
            true => store.fence(),
            false => store.commit(changes),
        });
        self.pass_on(committed, outputs)
    }

    fn end_write(
        &mut self,
        now: Tick,
        sessions: &mut HashMap<SessionId, Session>,
        outputs: &mut Vec<Output>,
    ) -> Stored<()> {
        let Some(mut write) = self.write.take() else {
            return Ok(());
        };
        let committed = (write.batch).commit(|_| write.ending.take().expect("it has ended"));
        self.gathering.begin(now, now.since(write.began_at));
        for output in committed.iter().flatten() {
            if let Some(session) = sessions.get_mut(&output.to.session) {
                self.gathering.note_answer(&mut session.habit);
            }
        }
        self.pass_on(committed, outputs)
    }

    fn pass_on(
        &mut self,
        committed: Result<Vec<Output>, (StoreError, Vec<Output>)>,
        outputs: &mut Vec<Output>,
    ) -> Stored<()> {
        match committed {
            Ok(replies) => {
                outputs.extend(replies);
                self.engine.batch_is_durable();
                Ok(())
            }
            Err((cause, unknown)) => {
                outputs.extend(unknown);
                Err(cause)
            }
        }
    }

    fn tidy_if_due(&mut self, now: Tick) -> Stored<()> {
        if self.tidy_at.is_some_and(|at| at <= now) {
            self.tidy_at = match self.store.tidy(self.engine.yield_room())? {
                Tidying::Done => None,
                Tidying::Later => Some(now.after(TIDY_INTERVAL)),
                Tidying::Underway => Some(now.after(TIDY_PAUSE)),
            };
        }
        Ok(())
    }

    pub fn close(&mut self) -> Stored<()> {
        self.fetcher = Fetcher::default();
        self.store.close(self.engine.yield_room())
    }

    /// Answers every request that the engine has taken, ahead of dropping it.
    pub fn give_up(&mut self, cause: &StoreError, outputs: &mut Vec<Output>) {
        if !cause.ends_lease() {
            self.engine.take_ready_outputs(outputs);
        }
        outputs.extend(self.engine.take_batch().give_up(cause));
        outputs.extend(self.engine.dismiss_waiters());
    }
}
