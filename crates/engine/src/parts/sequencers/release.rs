//! Letting go of a run of held messages, which may take several turns.
//!
//! One release is under way at a time, and the sequencer decides nothing else until it is over. So
//! every later message and request finds it done. One that outlasts its commit is stored.

use atmiq_proto::{
    model::{Error, ErrorKind, Thread},
    wire::Reply,
};

use super::{
    Sequencer,
    notice::GapCause,
    record::{Goal, Item, Key, Passage, Release},
    shared::Shared,
    step::must_pause,
    stream::{Stream, THREADS},
};
use crate::{
    config::OnGap,
    core::{Core, ReplyTo},
};

pub(super) struct Releasing {
    record: Release,
    /// As the store has it.
    stored: Option<Release>,
    /// The operator who awaits the count.
    pub asker: Option<ReplyTo>,
}

impl Releasing {
    pub fn restore(record: Release) -> Self {
        Self {
            stored: Some(record.clone()),
            record,
            asker: None,
        }
    }
}

impl Release {
    /// Does the next piece, and says whether there was one.
    fn advance(&mut self, stream: &mut Stream, shared: &mut Shared) -> bool {
        match self.goal {
            Goal::InTurn(thread) => stream.let_go(thread, None, shared),
            Goal::GiveUp(thread, cause) => {
                if cause == GapCause::Skip {
                    self.goal = Goal::InTurn(thread);
                }
                stream.let_go(thread, Some(cause), shared)
            }
            Goal::Notify(thread, cause) => stream.notify_next(thread, cause, shared),
            Goal::Reset { .. } => {
                (THREADS.into_iter()).any(|one| stream.let_go(one, Some(GapCause::Reset), shared))
            }
        }
    }
}

impl Sequencer {
    /// The caller has secured room for one message's records.
    pub fn release(&mut self, core: &mut Core, stream: &str, goal: Goal) {
        debug_assert!(self.releasing.is_none());
        let stream = stream.to_owned();
        self.shared.released = 0;
        self.releasing = Some(Releasing {
            record: Release { stream, goal },
            stored: None,
            asker: None,
        });
        self.continue_release(core);
    }

    /// Does what `on_gap` says about every gap of the thread.
    pub fn stop_waiting(&mut self, core: &mut Core, stream: &str, thread: Thread, cause: GapCause) {
        let goal = match self.shared.config.on_gap {
            OnGap::Release => Goal::GiveUp(thread, cause),
            OnGap::Hold => Goal::Notify(thread, cause),
        };
        self.release(core, stream, goal);
    }

    pub fn continue_release(&mut self, core: &mut Core) {
        let Some(mut releasing) = self.releasing.take() else {
            return;
        };
        let name = releasing.record.stream.clone();
        for done in 0.. {
            self.release_obstacle = self.shared.secure_records(core).err();
            if self.release_obstacle.is_some() || must_pause(core, done) {
                break;
            }
            let advance = |stream: &mut _, shared: &mut _| releasing.record.advance(stream, shared);
            if !(self.streams.contains_key(&name) && self.change(&name, advance)) {
                return self.end_release(core, releasing);
            }
            core.budget.step(2 + 8 * self.shared.notices.len());
            self.send_notices(core);
            self.shared.write(core);
        }
        if releasing.stored.as_ref() != Some(&releasing.record) {
            releasing.stored = Some(releasing.record.clone());
            self.shared.put(Item::Release(releasing.record.clone()));
        }
        self.releasing = Some(releasing);
    }

    fn end_release(&mut self, core: &mut Core, releasing: Releasing) {
        if let Goal::Reset { next, then } = releasing.record.goal {
            self.restart(&releasing.record.stream, next);
            if let Some(message) = then {
                self.shared.make_due(message, Passage::Ordinary);
            }
        }
        if releasing.stored.is_some() {
            self.shared.delete(Key::Release);
        }
        core.answer_parked(releasing.asker, Reply::Released(self.shared.released));
    }

    /// Has those who wait for the release ask again.
    pub fn dismiss_waiters(&mut self, core: &mut Core) {
        for to in self.waiters.drain(..) {
            core.answer_parked(Some(to), Reply::Again);
        }
        let asker = self.releasing.as_mut().and_then(|it| it.asker.take());
        if let Some(to) = asker.filter(|&to| core.parked.remove(to)) {
            core.answer(to, Err(self.unfinished_order()));
        }
    }

    pub fn unfinished_order(&self) -> Error {
        let why = self.release_obstacle.as_ref();
        let why = why.map_or("the sequencer has stopped".into(), ToString::to_string);
        ErrorKind::Busy.because(format!(
            "the order is stored, and will be finished later; do not repeat it: {why}"
        ))
    }
}
