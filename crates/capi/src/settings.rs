//! The variables that Enduro/X's ini files set, under `[@global]`.
//!
//! The calls of `atmiq.h` leave them alone: in a process of the real Enduro/X they are its to read.

use std::sync::atomic::{AtomicBool, Ordering};

use atmiq_client::{
    transport::fork::ForkSafe,
    xatmi::{notices, ulog::report},
};
use atmiq_proto::{
    format::text::ini::globals_of_environment,
    model::{ErrorKind, Result},
};

unsafe extern "C" {
    safe fn atmiq_private_has_moved_sources() -> bool;
}

static IS_LOADED: AtomicBool = AtomicBool::new(false);

/// To be called before a variable is read. Until it succeeds, it reads the files each time.
pub(super) fn load() -> Result<()> {
    static TURN: ForkSafe<()> = ForkSafe::new(());
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    if IS_LOADED.load(Ordering::Acquire) {
        return Ok(());
    }
    notices::HAS_MOVED_SOURCES.store(atmiq_private_has_moved_sources(), Ordering::Relaxed);
    let globals = globals_of_environment().map_err(|cause| {
        let error = ErrorKind::Protocol.because(format!("NDRX_CCONFIG: {cause}"));
        if !HAS_FAILED.swap(true, Ordering::Relaxed) {
            report(&error.to_string());
        }
        error
    })?;
    let is_first = TURN.with(|()| {
        let is_first = !IS_LOADED.load(Ordering::Relaxed);
        for (name, value) in globals.variables.iter().filter(|_| is_first) {
            // SAFETY: as with Enduro/X, no other thread may use the environment during the
            // program's first call.
            unsafe { std::env::set_var(name, value) };
        }
        IS_LOADED.store(true, Ordering::Release);
        is_first
    });
    for warning in globals.warnings.iter().filter(|_| is_first) {
        report(warning);
    }
    notices::INI_COMMENT.give_if(globals.has_comment);
    Ok(())
}
