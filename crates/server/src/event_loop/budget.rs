//! Bounds the memory that all connections together hold in one direction.
//!
//! Once it is spent, those who want more wait, and those who hold some must move their bytes or
//! be cut off. While it is not, a client may be as slow as it likes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use atmiq_engine::SessionId;

/// A trial lasts this many looks, each in a turn of its own, so that the daemon's own delays
/// are not held against a client.
const LOOKS_PER_TRIAL: u32 = 8;
pub(super) const LOOK_INTERVAL: Duration = Duration::from_millis(125);

#[derive(Default)]
struct Holder {
    bytes: usize,
    /// What it has moved in this trial. `None` if it has not been free to for all of it.
    moved: Option<usize>,
}

struct Trial {
    looks: u32,
    next_look: Instant,
}

#[derive(Default)]
pub(super) struct Budget {
    limit: usize,
    /// What the holders must move between them in one trial.
    least_progress: usize,
    held: usize,
    holders: BTreeMap<SessionId, Holder>,
    by_size: BTreeSet<(usize, SessionId)>,
    waiting: BTreeSet<SessionId>,
    trial: Option<Trial>,
}

impl Budget {
    pub fn new(limit: usize, least_progress: usize) -> Self {
        Self {
            limit,
            least_progress,
            ..Self::default()
        }
    }

    pub fn room(&self) -> usize {
        self.limit.saturating_sub(self.held)
    }

    pub fn is_spent(&self) -> bool {
        self.room() == 0
    }

    pub fn largest_holder(&self) -> Option<SessionId> {
        self.by_size.last().map(|&(_, session)| session)
    }

    /// Notes that `session` has moved `moved` bytes, and now holds `bytes`.
    pub fn note(&mut self, session: SessionId, bytes: usize, moved: usize) {
        let mut holder = self.holders.remove(&session).unwrap_or_default();
        self.by_size.remove(&(holder.bytes, session));
        self.held = self.held - holder.bytes + bytes;
        if bytes > 0 {
            if moved > 0 || holder.bytes == 0 {
                self.waiting.remove(&session);
            }
            holder.bytes = bytes;
            holder.moved = holder.moved.map(|before| before + moved);
            self.holders.insert(session, holder);
            self.by_size.insert((bytes, session));
        }
    }

    pub fn forget(&mut self, session: SessionId) {
        self.note(session, 0, 0);
        self.waiting.remove(&session);
    }

    pub fn make_wait(&mut self, session: SessionId) {
        self.waiting.insert(session);
        if let Some(holder) = self.holders.get_mut(&session) {
            holder.moved = None;
        }
    }

    /// Those who may go on. The largest holder always may, or none might ever finish.
    pub fn release_waiting(&mut self) -> BTreeSet<SessionId> {
        if !self.is_spent() {
            return std::mem::take(&mut self.waiting);
        }
        let largest = self.largest_holder().into_iter();
        largest.filter(|s| self.waiting.remove(s)).collect()
    }

    pub fn call_off_trial(&mut self) {
        self.trial = None;
    }

    /// The holders that have failed a trial that ends now. Call it once in each turn.
    pub fn stalled(&mut self, now: Instant) -> Vec<SessionId> {
        let is_spent = self.is_spent();
        match &mut self.trial {
            _ if !is_spent => self.call_off_trial(),
            None => self.begin_trial(now),
            Some(trial) if now < trial.next_look => {}
            Some(trial) if trial.looks + 1 < LOOKS_PER_TRIAL => {
                (trial.looks, trial.next_look) = (trial.looks + 1, now + LOOK_INTERVAL);
            }
            Some(_) => {
                let holders = self.holders.iter();
                let tried = holders.filter_map(|(&session, holder)| Some((session, holder.moved?)));
                let share = self.least_progress.div_ceil(tried.clone().count().max(1));
                let slow = tried.filter(|&(_, moved)| moved < share);
                let stalled = slow.map(|(session, _)| session).collect();
                self.begin_trial(now);
                return stalled;
            }
        }
        Vec::new()
    }

    fn begin_trial(&mut self, now: Instant) {
        for (session, holder) in &mut self.holders {
            holder.moved = (!self.waiting.contains(session)).then_some(0);
        }
        self.trial = Some(Trial {
            looks: 0,
            next_look: now + LOOK_INTERVAL,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_holder_that_is_free_to_move_and_does_not_is_stalled() {
        let (stopped, trickling, brisk, waiting, late) = (1, 2, 3, 4, 5);
        let mut budget = Budget::new(400, 300);
        let mut now = Instant::now();
        for session in [stopped, trickling, brisk, waiting] {
            assert!(budget.stalled(now).is_empty());
            budget.note(session, 100, 100);
        }
        budget.make_wait(waiting);
        for _ in 0..LOOKS_PER_TRIAL {
            assert!(budget.stalled(now).is_empty());
            budget.note(trickling, 100, 1);
            budget.note(brisk, 100, 20);
            budget.note(late, 101, 0);
            // However long the daemon was away, that is one look.
            now += Duration::from_secs(60);
        }
        assert_eq!(budget.stalled(now), [stopped, trickling]);
        assert!(budget.release_waiting().is_empty());
        budget.forget(stopped);
        budget.forget(trickling);
        assert_eq!(budget.release_waiting(), [waiting].into());
    }
}
