//! The timers of the parts whose state is still in the core.

use atmiq_proto::model::Serial;

use super::topics::TopicId;
use crate::core::{Core, SessionId, Tick};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    Forwarding,
    Server(SessionId),
    Decision(Serial),
    Recheck,
    Vetting(SessionId),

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
                Timer::Forwarding => self.end_server_grace(),
                Timer::Server(session) => self.find_job_for(session),
                Timer::Decision(transaction) => self.press_decision(transaction),
                Timer::Recheck => self.end_recheck(),
                Timer::Vetting(session) => self.stop_vetting(session),

                Timer::Trim(topic) => self.note_trim_due(topic),
                Timer::ExpireRecords => self.note_expiry_due(),
                Timer::Stream(session) => self.stir_stream(session),
            }
        }
    }

    pub fn old_deadline(&self) -> Option<Tick> {
        let mut has_work = false;

        has_work |= self.forwarders.has_work();

        has_work |= self.topics.has_work();

        let first = self.old_timers.first().map(|&(tick, _)| tick);
        has_work.then_some(self.now.tick).or(first)
    }
}
