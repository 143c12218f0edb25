//! For the simulator and the fuzzer: every engine of the process checks its invariants after each
//! step, and its hash tables have a fixed order, so that a run replays from its seed.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_ON: AtomicBool = AtomicBool::new(cfg!(test));

pub fn turn_on() {
    IS_ON.store(true, Relaxed);
}

pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}
