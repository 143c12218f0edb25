//! For the simulator and the fuzzer: every engine of the process checks its invariants after each
//! step, and its hash tables have a fixed order, so that a run replays from its seed.

use std::{
    cell::Cell,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

static IS_ON: AtomicBool = AtomicBool::new(cfg!(test));
static HAS_SMALL_LIMITS: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// A flaw for the simulator to catch: this thread's new engines give a transaction any message at once.
    pub static OVERLOOKS_CHANGES: Cell<bool> = const { Cell::new(false) };
}

pub fn turn_on() {
    IS_ON.store(true, Relaxed);
    HAS_SMALL_LIMITS.store(true, Relaxed);
}

thread_local!(static SKIPS_CHECKS: Cell<bool> = const { Cell::new(false) });

/// For a test with so many messages that it cannot look at all of them after each step.
#[cfg(test)]
pub(crate) fn skip_checks_on_this_thread() {
    SKIPS_CHECKS.set(true);
}

pub(crate) fn checks_each_step() -> bool {
    is_on() && !SKIPS_CHECKS.get()
}

pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Whether a transaction of a few messages counts as large, so that short runs meet that case.
pub(crate) fn has_small_limits() -> bool {
    HAS_SMALL_LIMITS.load(Relaxed)
}
