//! For the simulator and the fuzzer: every engine of the process checks its invariants after each
//! step, and its hash tables have a fixed order, so that a run replays from its seed.

use std::{
    cell::Cell,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

static IS_ON: AtomicBool = AtomicBool::new(cfg!(test));

thread_local! {
    /// A flaw for the simulator to catch: this thread's new engines forget what rests on a batch.
    pub static OVERLOOKS_CHANGES: Cell<bool> = const { Cell::new(false) };
}

pub fn turn_on() {
    IS_ON.store(true, Relaxed);
}

pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}
