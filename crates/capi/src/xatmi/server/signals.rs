//! The one place where the library takes signals: while it is the program's `main`.

use std::{
    ffi::c_int,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use atmiq_client::transport::fork::ForkSafe;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use crate::context::HOST;

/// The process whose servers `SHARED` counts.
static OWNER: AtomicU32 = AtomicU32::new(0);

static SHARED: ForkSafe<Shared> = ForkSafe::new(Shared {
    servers: 0,
    taken: Vec::new(),
});

struct Shared {
    servers: usize,
    taken: Vec<(Signal, SigHandler)>,
}

/// Held by each running server. The last to end gives the signals back.
pub(super) struct Signals(());

extern "C" fn on_stop(signal: c_int) {
    if OWNER.load(Relaxed) == std::process::id() {
        return HOST.stopping.store(true, Relaxed);
    }
    // SAFETY: both may be called in a handler. A forked child has no loop to see the flag.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

fn address(handler: SigHandler) -> usize {
    let action = SigAction::new(handler, SaFlags::empty(), SigSet::empty());
    libc::sigaction::from(action).sa_sigaction
}

/// Says whether `signal` had the handler `from`. One of the application's stays.
fn replace(signal: Signal, from: SigHandler, to: SigHandler) -> bool {
    let action = SigAction::new(to, SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: all zeroes is a valid `sigaction`, and our handler is safe in a signal.
    unsafe {
        let mut present = std::mem::zeroed();
        libc::sigaction(signal as c_int, std::ptr::null(), &mut present);
        present.sa_sigaction == address(from) && sigaction(signal, &action).is_ok()
    }
}

impl Signals {
    pub fn take(ignores_hangups: bool) -> Self {
        let stop = SigHandler::Handler(on_stop);
        let wanted = [(Signal::SIGTERM, stop), (Signal::SIGINT, stop)].into_iter();
        let wanted = wanted.chain(ignores_hangups.then_some((Signal::SIGHUP, SigHandler::SigIgn)));
        SHARED.with(|shared| {
            if OWNER.swap(std::process::id(), Relaxed) != std::process::id() {
                shared.servers = 0;
                HOST.stopping.store(false, Relaxed);
            }
            shared.servers += 1;
            let taken = wanted.filter(|&(signal, ours)| replace(signal, SigHandler::SigDfl, ours));
            shared.taken.extend(taken);
        });
        Self(())
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        SHARED.with(|shared| {
            shared.servers = shared.servers.saturating_sub(1);
            if shared.servers == 0 {
                for (signal, ours) in shared.taken.drain(..) {
                    replace(signal, ours, SigHandler::SigDfl);
                }
                HOST.stopping.store(false, Relaxed);
            }
        });
    }
}
