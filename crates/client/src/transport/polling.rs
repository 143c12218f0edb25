//! Looking again and again for a moment, in place of going to sleep.
//!
//! Waking a sleeper costs far more than most answers take. But polling wastes time where answers
//! are slow or others need the processor, so each poller keeps accounts, and rests while in debt.

use std::{
    thread::yield_now,
    time::{Duration, Instant},
};

/// A little more than a fast disk takes to sync.
const LIMIT: Duration = Duration::from_micros(200);

/// In a crowd each look lets others run, so a long poll may have cost little.
const LEAST_LOOKS: u32 = 32;

/// A thread that has slept this long is idle, until it has had a few shorter sleeps in a row.
const IDLE_SLEEP: Duration = Duration::from_millis(5);
const SLEEPS_TO_BE_BUSY: u8 = 4;

/// To be away for this long is to have lost a time slice, which a sleeper would not have.
const LOST_SLICE: Duration = Duration::from_millis(1);
/// So that one mishap does not use up a full account.
const MOST_LOST: Duration = Duration::from_millis(3);

// The accounts are in about nanoseconds saved.
const HIT: i32 = 25_000;
const MISS: i32 = -25_000;
const BOUND: i32 = 4_000_000;
/// Sleeps pay off the debt, and so lead to another try: sooner if a poll might have been a hit.
const SHORT_SLEEP: i32 = 2_000;
const LONG_SLEEP: i32 = 100;

#[derive(Clone, Copy)]
pub struct Poller {
    balance: i32,
    sleeps_until_busy: u8,
}

impl Default for Poller {
    fn default() -> Self {
        Self {
            balance: BOUND,
            sleeps_until_busy: SLEEPS_TO_BE_BUSY,
        }
    }
}

impl Poller {
    /// For waits that are known to be short.
    pub fn busy() -> Self {
        Self {
            sleeps_until_busy: 0,
            ..Self::default()
        }
    }

    pub fn is_resting(&self) -> bool {
        self.balance < 0 || self.sleeps_until_busy > 0
    }

    /// Says whether `look` found something. It gives way to other threads before each look, and
    /// does not go on past `deadline`.
    pub fn poll(&mut self, deadline: Option<Instant>, mut look: impl FnMut() -> bool) -> bool {
        let look = || {
            yield_now();
            look()
        };
        self.poll_by(Instant::now, deadline, look)
    }

    /// Call it after each sleep that took the place of a poll, or followed one.
    pub fn note_sleep(&mut self, span: Duration) {
        self.sleeps_until_busy = match span < IDLE_SLEEP {
            true => self.sleeps_until_busy.saturating_sub(1),
            false => SLEEPS_TO_BE_BUSY,
        };
        if self.balance < 0 {
            self.enter(if span < LOST_SLICE {
                SHORT_SLEEP
            } else {
                LONG_SLEEP
            });
        }
    }

    fn poll_by(
        &mut self,
        clock: impl Fn() -> Instant,
        deadline: Option<Instant>,
        mut look: impl FnMut() -> bool,
    ) -> bool {
        if self.is_resting() {
            return false;
        }
        let mut now = clock();
        let (end, mut looks) = (now + LIMIT, 0);
        while deadline.is_none_or(|deadline| now < deadline) {
            let is_found = look();
            let before = std::mem::replace(&mut now, clock());
            let away = now - before;
            looks += 1;
            if is_found || away >= LOST_SLICE || (now >= end && looks >= LEAST_LOOKS) {
                self.enter(match is_found {
                    _ if away >= LOST_SLICE => -(away.min(MOST_LOST).as_nanos() as i32),
                    true => HIT,
                    false => MISS,
                });
                return is_found;
            }
        }
        false
    }

    fn enter(&mut self, amount: i32) {
        self.balance = (self.balance + amount).clamp(-BOUND, BOUND);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const MICROSECOND: Duration = Duration::from_micros(1);

    /// Waits `count` times for what comes after `delay`, when each look takes `step`. Gives the
    /// number of waits that polled, and of those that had to sleep.
    fn wait(poller: &mut Poller, count: u32, delay: Duration, step: Duration) -> (u32, u32) {
        let (mut polls, mut sleeps) = (0, 0);
        for _ in 0..count {
            let began = Instant::now();
            let now = Cell::new(began);
            let look = || {
                now.set(now.get() + step);
                now.get() >= began + delay
            };
            if !poller.poll_by(|| now.get(), None, look) {
                sleeps += 1;
                poller.note_sleep(delay - (now.get() - began).min(delay));
            }
            assert!(now.get() - began <= LIMIT.max(LEAST_LOOKS * step));
            polls += u32::from(now.get() > began);
        }
        (polls, sleeps)
    }

    #[test]
    fn quick_answers_are_awaited_without_a_sleep_and_so_are_those_of_a_crowd() {
        assert_eq!(
            wait(&mut Poller::busy(), 1000, LIMIT / 2, MICROSECOND),
            (1000, 0)
        );
        assert_eq!(
            wait(&mut Poller::busy(), 1000, 3 * LIMIT, LIMIT / 4),
            (1000, 0)
        );
    }

    #[test]
    fn slow_answers_are_seldom_polled_for_until_they_are_quick_again() {
        let mut poller = Poller::busy();
        wait(&mut poller, 200, 2 * LOST_SLICE, 5 * MICROSECOND);
        let (polls, _) = wait(&mut poller, 10_000, 2 * LOST_SLICE, 5 * MICROSECOND);
        assert!(polls < 50, "{polls}");
        let (_, sleeps) = wait(&mut poller, 1000, LIMIT / 2, 5 * MICROSECOND);
        assert!(sleeps < 20, "{sleeps}");
    }

    #[test]
    fn a_server_that_only_renews_its_wait_does_not_poll() {
        let mut poller = Poller::busy();
        wait(&mut poller, 1, Duration::from_secs(1), MICROSECOND);
        for delay in [MICROSECOND, Duration::from_secs(1)].repeat(100) {
            assert_eq!(wait(&mut poller, 1, delay, MICROSECOND), (0, 1));
        }
    }

    #[test]
    fn a_poller_that_loses_the_processor_rests_but_not_for_one_mishap() {
        let mut poller = Poller::busy();
        wait(&mut poller, 1, MICROSECOND, 10 * LOST_SLICE);
        assert!(!poller.is_resting());
        let (polls, _) = wait(&mut poller, 10_000, MICROSECOND, 3 * LOST_SLICE);
        assert!(polls < 20, "{polls}");
    }

    #[test]
    fn a_poll_ends_at_its_deadline() {
        let began = Instant::now();
        let now = Cell::new(began);
        let look = || {
            now.set(now.get() + MICROSECOND);
            false
        };
        let deadline = began + 7 * MICROSECOND;
        assert!(!Poller::busy().poll_by(|| now.get(), Some(deadline), look));
        assert_eq!(now.get(), deadline);
    }
}
