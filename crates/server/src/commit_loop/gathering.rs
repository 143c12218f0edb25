//! When the next batch starts.
//!
//! Were it to start as soon as the last had ended, busy clients would settle into two groups that
//! take turns, and each would wait for two syncs. So it waits briefly for those who were just
//! answered, but only for one who came back in time the last time.

use std::time::Duration;

use atmiq_engine::Tick;

/// However slow the disk, a client that takes longer than this is doing other work.
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// So many share a sync well enough, and the rest can be served while it lasts.
const WIDE_ENOUGH: usize = 64;

/// How one client has behaved.
#[derive(Default)]
pub(super) struct Habit {
    /// The end of the pause that followed its last answer.
    due_by: Tick,
    is_prompt: bool,
    is_awaited: bool,
}

#[derive(Default)]
pub(super) struct Gathering {
    until: Tick,
    awaited: usize,
    /// How many requests have added to the batch.
    width: usize,
}

impl Gathering {
    /// A pause that lasts longer than a write costs more than it can save.
    pub fn begin(&mut self, now: Tick, write_took: Duration) {
        (self.until, self.awaited) = (now.after(write_took.min(LONGEST_PAUSE)), 0);
    }

    pub fn note_answer(&mut self, habit: &mut Habit) {
        if habit.due_by != self.until {
            habit.due_by = self.until;
            habit.is_awaited = std::mem::take(&mut habit.is_prompt);
            self.awaited += usize::from(habit.is_awaited);
        }
    }

    /// The client has added to the batch.
    pub fn note_change(&mut self, habit: &mut Habit, now: Tick) {
        self.width += 1;
        habit.is_prompt = now < habit.due_by;
        if std::mem::take(&mut habit.is_awaited) && habit.due_by == self.until {
            self.awaited = self.awaited.saturating_sub(1);
        }
    }

    /// Says how many requests have added to it.
    pub fn note_batch(&mut self) -> usize {
        std::mem::take(&mut self.width)
    }

    /// `None` once there is no reason to wait.
    pub fn deadline(&self) -> Option<Tick> {
        (self.awaited > 0 && self.width < WIDE_ENOUGH).then_some(self.until)
    }

    pub fn advance(&mut self, now: Tick) {
        if self.until <= now {
            self.awaited = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WRITE: Duration = Duration::from_micros(100);

    #[test]
    fn a_batch_that_is_wide_enough_waits_for_nobody() {
        let mut gathering = Gathering::default();
        let mut crowd = [(); 2 * WIDE_ENOUGH].map(|()| Habit::default());
        for (round, pauses) in [(1000, 0), (2000, WIDE_ENOUGH)] {
            gathering.note_batch();
            gathering.begin(Tick(round), WRITE);
            (crowd.iter_mut()).for_each(|habit| gathering.note_answer(habit));
            let mut paused = 0;
            for habit in &mut crowd {
                paused += usize::from(gathering.deadline().is_some());
                gathering.note_change(habit, Tick(round + 20));
            }
            assert_eq!(paused, pauses);
        }
    }

    #[test]
    fn a_batch_waits_only_for_those_who_came_back_in_time_before() {
        let mut gathering = Gathering::default();
        let [mut quick, mut slow] = [(); 2].map(|()| Habit::default());
        for (round, is_awaited) in [(1000, false), (2000, true), (3000, true)] {
            gathering.begin(Tick(round), WRITE);
            gathering.note_answer(&mut quick);
            gathering.note_answer(&mut slow);
            assert_eq!(
                gathering.deadline(),
                is_awaited.then_some(Tick(round + 100))
            );
            gathering.note_change(&mut quick, Tick(round + 20));
            assert_eq!(gathering.deadline(), None);
            gathering.note_change(&mut slow, Tick(round + 500));
        }
        // One who stays away costs one pause.
        for (round, is_awaited) in [(4000, true), (5000, false)] {
            gathering.begin(Tick(round), WRITE);
            gathering.note_answer(&mut quick);
            assert_eq!(gathering.deadline().is_some(), is_awaited);
            gathering.advance(Tick(round + 100));
            assert_eq!(gathering.deadline(), None);
        }
    }
}
