//! Which feeds are behind, and when each tries again.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use atmiq_proto::model::Serial;

use crate::{
    core::Tick,
    hash::HashMap,
    parts::topics::{AT_ONCE, READ_RETRY},
    record::QueueId,
};

/// Room anywhere may be room for any of them. So all try again, but no more often than this.
const BETWEEN_RETRIES: Duration = Duration::from_millis(250);

/// How many of those that wait for the disk try again with the rest.
const SCOUTS: usize = 4;

/// What a feed that is behind waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Obstacle {
    /// Room in this queue, or for one that is missing, the queue.
    Queue(Option<QueueId>),
    Service,
    Hold,
    Store,
    /// Room on the disk or in memory. It comes last, since these never all try at once.
    Disk,
}

#[derive(Default)]
pub(super) struct Schedule {
    /// `None` for one that is due.
    behind: HashMap<Serial, Option<Obstacle>>,
    /// They take turns. It may list some that are due no more.
    due: VecDeque<Serial>,
    waiting: BTreeSet<(Obstacle, Serial)>,
    retry_at: Option<Tick>,
    retried_at: Option<Tick>,
    /// Those that wait for the disk take turns, so that one with a large entry holds up no other.
    last_scout: Serial,
}

impl Schedule {
    pub fn next_deadline(&self) -> Option<Tick> {
        self.due.front().map(|_| AT_ONCE).or(self.retry_at)
    }

    pub fn forget(&mut self, feed: Serial) {
        if let Some(Some(obstacle)) = self.behind.remove(&feed) {
            self.waiting.remove(&(obstacle, feed));
        }
    }

    pub fn make_due(&mut self, feed: Serial) {
        if self.behind.get(&feed) != Some(&None) {
            self.forget(feed);
            self.behind.insert(feed, None);
            self.due.push_back(feed);
        }
    }

    pub fn wait(&mut self, feed: Serial, obstacle: Obstacle, now: Tick) {
        self.forget(feed);
        self.behind.insert(feed, Some(obstacle));
        self.waiting.insert((obstacle, feed));
        // A store that reads again gives no signal.
        if obstacle == Obstacle::Store {
            self.retry_at.get_or_insert(now.after(READ_RETRY));
        }
    }

    /// Makes due up to `most` of those that wait for this.
    pub fn clear(&mut self, obstacle: Obstacle, most: usize) {
        if self.waiting.is_empty() {
            return;
        }
        let all = (obstacle, Serial(i64::MIN))..=(obstacle, Serial(i64::MAX));
        let feeds = self.waiting.range(all).take(most).map(|&(_, feed)| feed);
        for feed in feeds.collect::<Vec<_>>() {
            self.make_due(feed);
        }
    }

    pub fn waits_for_disk(&self) -> bool {
        (self.waiting.last()).is_some_and(|&(obstacle, _)| obstacle == Obstacle::Disk)
    }

    /// Makes due the next few of those that wait for the disk.
    pub fn scout(&mut self, count: usize) {
        for _ in 0..count {
            let from = |first| self.waiting.range((Obstacle::Disk, Serial(first))..).next();
            let Some(&(_, feed)) = from(self.last_scout.0 + 1).or_else(|| from(i64::MIN)) else {
                return;
            };
            self.last_scout = feed;
            self.make_due(feed);
        }
    }

    pub fn retry_all_soon(&mut self, now: Tick) {
        if !self.waiting.is_empty() {
            let soonest = self
                .retried_at
                .map_or(now, |last| last.after(BETWEEN_RETRIES));
            self.retry_at = Some(self.retry_at.map_or(soonest, |at| at.min(soonest)));
        }
    }

    /// Makes due those whose time has come, and gives how many may be due.
    pub fn count_due(&mut self, now: Tick) -> usize {
        if self.retry_at.take_if(|at| *at <= now).is_some() {
            self.retried_at = Some(now);
            while let Some(&(obstacle, feed)) = self.waiting.first()
                && obstacle != Obstacle::Disk
            {
                self.make_due(feed);
            }
            self.scout(SCOUTS);
        }
        self.due.len()
    }

    /// Gives `None` also for one that is due no more.
    pub fn take_due(&mut self) -> Option<Serial> {
        let is_due = |feed: &Serial| self.behind.get(feed) == Some(&None);
        (self.due.pop_front().filter(is_due)).inspect(|feed| _ = self.behind.remove(feed))
    }
}
