//! When each topic is next trimmed.

use std::collections::VecDeque;

use crate::{
    core::{Budget, Tick, Timers},
    hash::{HashMap, HashSet},
    parts::topics::{AT_ONCE, TopicId},
};

#[derive(Default)]
pub struct Trimming {
    /// They take turns, so that a busy topic starves no other.
    due: VecDeque<TopicId>,
    is_due: HashSet<TopicId>,
    planned: HashMap<TopicId, Tick>,
    timers: Timers<TopicId>,
    /// Set while all topics from this one on are to be looked at.
    pub(super) sweep_from: Option<TopicId>,
}

impl Trimming {
    pub fn now(&mut self, id: TopicId) {
        if self.is_due.insert(id) {
            self.due.push_back(id);
        }
    }

    pub fn all_now(&mut self) {
        self.sweep_from = Some(0);
    }

    /// In place of what was planned.
    pub fn at(&mut self, id: TopicId, tick: Option<Tick>) {
        if let Some(old) = self.planned.remove(&id) {
            self.timers.cancel(old, id);
        }
        if let Some(tick) = tick {
            self.planned.insert(id, tick);
            self.timers.set(tick, id);
        }
    }

    pub fn planned(&self, id: TopicId) -> Option<Tick> {
        self.planned.get(&id).copied()
    }

    /// Makes due those whose time has come, and gives how many are due.
    pub(super) fn count_due(&mut self, now: Tick, budget: &Budget) -> usize {
        for _ in 0..budget.rows_left().div_ceil(4) {
            let Some(id) = self.timers.pop_due(now) else {
                break;
            };
            budget.step(1);
            self.planned.remove(&id);
            self.now(id);
        }
        self.due.len()
    }

    pub fn take_due(&mut self) -> Option<TopicId> {
        self.due
            .pop_front()
            .inspect(|id| _ = self.is_due.remove(id))
    }

    pub(super) fn next(&self) -> Option<Tick> {
        let has_work = !self.due.is_empty() || self.sweep_from.is_some();
        has_work.then_some(AT_ONCE).or(self.timers.next())
    }
}
