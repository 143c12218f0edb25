//! The timers of the parts whose state is still in the core.

use super::topics::TopicId;
use crate::core::{Core, SessionId, Tick};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    Trim(TopicId),
    ExpireRecords,
    Stream(SessionId),
}

impl Core {
    pub fn fire_old_timers(&mut self) {
        while let Some(&(tick, timer)) = self.old_timers.first()
            && tick <= self.now.tick
        {
            self.old_timers.pop_first();
            match timer {
                Timer::Trim(topic) => self.note_trim_due(topic),
                Timer::ExpireRecords => self.note_expiry_due(),
                Timer::Stream(session) => self.stir_stream(session),
            }
        }
    }

    pub fn old_deadline(&self) -> Option<Tick> {
        let mut has_work = false;

        has_work |= self.topics.has_work();

        let first = self.old_timers.first().map(|&(tick, _)| tick);
        has_work.then_some(self.now.tick).or(first)
    }
}
