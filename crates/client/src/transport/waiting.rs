//! How a client waits for its daemon: it polls if that pays, and then sleeps.

use std::{
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    poll::ppoll,
    sys::signal::{SigSet, SigmaskHow, Signal},
};

use super::{Link, Poller, Wake};

/// One call's waits.
pub struct Waiter {
    /// From the start of a poll until the next sleep, the next poll or the end of the call.
    held: Option<HeldSignals>,
    /// It interrupts a sleep, as a signal does.
    bell: Option<Arc<OwnedFd>>,
}

impl Waiter {
    pub fn new(bell: Option<Arc<OwnedFd>>) -> Self {
        Self { held: None, bell }
    }

    /// Waits until there is input or, if `wants_room`, room to write. Unless it `heeds_signals`,
    /// it may not notice one.
    pub fn wait(
        &mut self,
        link: &mut Link,
        poller: &mut Poller,
        wants_room: bool,
        deadline: Option<Instant>,
        heeds_signals: bool,
    ) -> Wake {
        if self.was_interrupted() {
            return Wake::Interrupted;
        }
        if heeds_signals && !poller.is_resting() {
            self.held = HeldSignals::new();
        }
        if poller.poll(deadline, || link.is_ready(wants_room)) {
            return Wake::Changed;
        }
        if self.was_interrupted() {
            return Wake::Interrupted;
        }
        let began = Instant::now();
        let bell = self.bell.as_ref().filter(|_| heeds_signals);
        let wake = link.wait(wants_room, deadline, bell.map(AsFd::as_fd));
        poller.note_sleep(began.elapsed());
        wake
    }

    fn was_interrupted(&mut self) -> bool {
        self.held.take().is_some_and(HeldSignals::release)
    }
}

/// Only a sleep is told that a handler ran, so a thread that polls puts its signals off.
struct HeldSignals {
    mask_before: SigSet,
}

impl HeldSignals {
    fn new() -> Option<Self> {
        let mut held = SigSet::all();
        // A fault that is held kills the process, in place of running its handler.
        for fault in [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGSYS] {
            held.remove(fault);
        }
        let mask_before = held.thread_swap_mask(SigmaskHow::SIG_BLOCK).ok()?;
        Some(Self { mask_before })
    }

    /// Says whether a handler ran.
    fn release(self) -> bool {
        ppoll(&mut [], Some(Duration::ZERO.into()), Some(self.mask_before)) == Err(Errno::EINTR)
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        let _ = self.mask_before.thread_set_mask();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    use nix::sys::signal::{SigHandler, raise, signal};

    use super::*;

    #[test]
    fn a_signal_that_comes_during_a_poll_is_handled_and_noticed_after_it() {
        static HANDLED: AtomicU32 = AtomicU32::new(0);
        extern "C" fn count(_: i32) {
            HANDLED.fetch_add(1, SeqCst);
        }
        // SAFETY: the handler touches only an atomic.
        unsafe { signal(Signal::SIGUSR2, SigHandler::Handler(count)) }.unwrap();
        let mask = SigSet::thread_get_mask().unwrap();
        // One has no handler, and the other has.
        for (sent, handled) in [(Signal::SIGWINCH, 0), (Signal::SIGUSR2, 1)] {
            let held = HeldSignals::new().unwrap();
            raise(sent).unwrap();
            assert_eq!(HANDLED.load(SeqCst), 0);
            assert_eq!(held.release(), handled > 0);
            assert_eq!(HANDLED.load(SeqCst), handled);
            assert_eq!(SigSet::thread_get_mask().unwrap(), mask);
        }
    }
}
