//! In Tuxedo, threads with no context of their own share one, and so its transaction. Here each
//! has its own. Work that would have joined another thread's transaction commits alone, so it is
//! refused, or noted if the thread has attached or begun a transaction itself.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use atmiq_proto::model::{ErrorKind, Result};

use super::{context::Context, notices};

/// A pid, so that a forked child starts afresh, and below it how many holds that process has.
static HOLDS: AtomicU64 = AtomicU64::new(0);

fn count_of(pid: u32, holds: u64) -> u32 {
    match holds >> 32 == u64::from(pid) {
        true => holds as u32,
        false => 0,
    }
}

/// Lasts while a context that Tuxedo would share is in a transaction.
pub(super) struct Hold {
    pid: u32,
}

impl Hold {
    pub fn new() -> Self {
        let pid = std::process::id();
        let more = |holds| Some(u64::from(pid) << 32 | u64::from(count_of(pid, holds) + 1));
        let _ = HOLDS.fetch_update(Relaxed, Relaxed, more);
        Self { pid }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let fewer = |holds| (count_of(self.pid, holds) > 0).then(|| holds - 1);
        let _ = HOLDS.fetch_update(Relaxed, Relaxed, fewer);
    }
}

/// For a call that joins its caller's transaction, if there is one.
pub(super) fn check_work(context: &Context) -> Result<()> {
    let holds = HOLDS.load(Relaxed);
    let would_join = holds as u32 != 0
        && context.is_implicit()
        && !context.is_server
        && !context.client.in_transaction()
        && count_of(std::process::id(), holds) > 0;
    notices::SHARED_TRANSACTION.give_if(would_join && context.is_single);
    if !would_join || context.is_single {
        return Ok(());
    }
    Err(ErrorKind::WrongState.because(
        "this call cannot join the transaction of another thread, as it would in Tuxedo; \
         pass TPNOTRAN, or call tpinit to give this thread a context of its own",
    ))
}
