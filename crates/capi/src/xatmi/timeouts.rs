//! The blocking timeout: for the next call, else for the context, else for the process.

use std::{num::NonZeroU32, time::Duration};

use atmiq_client::{
    CallOptions, Client, Timeout,
    xatmi::{process_timeout, set_process_timeout},
};

use super::prelude::*;

fn positive(seconds: c_int) -> Option<NonZeroU32> {
    NonZeroU32::new(seconds.try_into().ok()?)
}

/// What a caller counts its timeouts in.
#[derive(Clone, Copy)]
pub(super) enum Unit {
    Second,
    Millisecond,
}

impl Unit {
    fn setting(self, count: c_int) -> Option<Duration> {
        positive(count).map(|count| match self {
            Self::Second => Duration::from_secs(count.get().into()),
            Self::Millisecond => Duration::from_millis(count.get().into()),
        })
    }

    /// Rounds up, because 0 would say that nothing is set.
    fn count(self, span: Duration) -> c_int {
        let count = match self {
            Self::Second => span.as_millis().div_ceil(1000),
            Self::Millisecond => span.as_millis(),
        };
        count.try_into().unwrap_or(c_int::MAX)
    }
}

fn or_default(setting: Option<Duration>) -> Duration {
    setting.unwrap_or(Client::DEFAULT_TIMEOUT)
}

/// Reads the call flags, and spends the timeout that was set for the next call.
pub(super) fn call_options(context: &mut Context, flags: c_long) -> Result<CallOptions> {
    let has = |flag| flags & flag != 0;
    context.start_call(CallOptions {
        timeout: if has(TPNOTIME) {
            Timeout::Never
        } else {
            Timeout::Default
        },
        outside_transaction: has(TPNOTRAN),
        no_abort: has(TPNOABORT),
        no_block: has(TPNOBLOCK),
        interruptible: !has(TPSIGRSTRT),
    })
}

fn setting(context: &mut Context, flags: c_long) -> TpResult<&mut Option<Duration>> {
    match flags {
        TPBLK_NEXT => Ok(&mut context.next_timeout),
        TPBLK_ALL => Ok(&mut context.timeout),
        _ => Err(invalid("flags must be TPBLK_NEXT or TPBLK_ALL").into()),
    }
}

exports! {
    /// Sets the process's blocking timeout, in seconds above 0.
    fn tptoutset(seconds: c_int) -> c_int = status(|| {
        let seconds = positive(seconds).ok_or_else(|| invalid("the timeout must be above 0"))?;
        set_process_timeout(seconds);
        Ok(())
    });

    /// Gives the process's blocking timeout: tptoutset's, else NDRX_TOUT, else 30.
    fn tptoutget() -> c_int = export(-1, || Ok(Unit::Second.count(or_default(process_timeout()?))));

    /// Sets this context's timeout for its next call (TPBLK_NEXT) or all (TPBLK_ALL). 0 clears it.
    fn tpsblktime(seconds: c_int, flags: c_long) -> c_int =
        set_blocking_time(seconds, Unit::Second, flags);
}

pub(super) fn set_blocking_time(count: c_int, unit: Unit, flags: c_long) -> c_int {
    status(|| {
        if count < 0 {
            return Err(invalid("the timeout is negative").into());
        }
        with_context(|context| setting(context, flags).map(|slot| *slot = unit.setting(count)))
    })
}

exports! {
    /// Gives what tpsblktime set, or 0.
    /// With flags 0, gives the timeout that the next call will have.
    fn tpgblktime(flags: c_long) -> c_int = blocking_time(Unit::Second, flags);
}

pub(super) fn blocking_time(unit: Unit, flags: c_long) -> c_int {
    export(-1, || {
        with_context(|context| match flags {
            0 => Ok(unit.count(or_default(context.coming_timeout()?))),
            _ => Ok(setting(context, flags)?.map_or(0, |set| unit.count(set))),
        })
    })
}
