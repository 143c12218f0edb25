//! Lets a stop wait for work that owes a peer an answer.

use std::{
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

#[derive(Default)]
pub(super) struct Shutdown {
    state: Mutex<State>,
    finished: Condvar,
}

#[derive(Default)]
struct State {
    has_begun: bool,
    at_work: usize,
}

/// Delays the stop until it is dropped.
pub(super) struct Work<'a>(&'a Shutdown);

impl Shutdown {
    pub fn has_begun(&self) -> bool {
        self.state().has_begun
    }

    /// `None` once the stop has begun.
    pub fn admit(&self) -> Option<Work<'_>> {
        let mut state = self.state();
        (!state.has_begun).then(|| {
            state.at_work += 1;
            Work(self)
        })
    }

    pub fn begin(&self, patience: Duration) {
        let mut state = self.state();
        state.has_begun = true;
        drop(
            self.finished
                .wait_timeout_while(state, patience, |state| state.at_work > 0),
        );
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Work<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.at_work -= 1;
        if state.has_begun {
            self.0.finished.notify_all();
        }
    }
}
