//! The calls whose Tuxedo form differs from Enduro/X's. With `ATMIQ_TUXEDO` defined, macros lead
//! the usual names here, so objects built for either can share a process.

mod contexts;
mod details;
mod environment;
mod events;
mod queues;
mod server;

pub(super) use self::queues::atmiq_tuxedo_qctl;
use super::{
    buffers, calls,
    prelude::*,
    timeouts::{self, Unit},
    transactions,
};

/// The unit of tpsblktime and tpgblktime. Seconds are the default.
pub const TPBLK_SECOND: c_long = 0x10;
pub const TPBLK_MILLISECOND: c_long = 0x20;

/// Gives the unit and the other flags. With both units, one is left there to be refused.
fn split_unit(flags: c_long) -> (Unit, c_long) {
    match flags & TPBLK_MILLISECOND {
        0 => (Unit::Second, flags & !TPBLK_SECOND),
        _ => (Unit::Millisecond, flags & !TPBLK_MILLISECOND),
    }
}

exports! {
    /// tpsblktime, in the unit that `flags` names.
    fn atmiq_tuxedo_tpsblktime(blktime: c_int, flags: c_long) -> c_int = {
        let (unit, flags) = split_unit(flags);
        timeouts::set_blocking_time(blktime, unit, flags)
    };

    /// tpgblktime, in the unit that `flags` names, rounded up.
    fn atmiq_tuxedo_tpgblktime(flags: c_long) -> c_int = {
        let (unit, flags) = split_unit(flags);
        timeouts::blocking_time(unit, flags)
    };

    /// tptypes, which calls a fielded buffer "FML32" or "FML", and empties any `subtype`.
    fn atmiq_tuxedo_tptypes(
        ptr: *const c_char, r#type: *mut c_char, subtype: *mut c_char,
    ) -> c_long = {
        if let Some(first) = subtype.as_mut() {
            *first = 0;
        }
        buffers::describe(ptr, r#type, Dialect::Tuxedo)
    };

    /// tpbegin, which needs no tpopen. Without one, the transaction has no branch in this process.
    fn atmiq_tuxedo_tpbegin(timeout: c_ulong, flags: c_long) -> c_int =
        transactions::begin_call(timeout, flags, Dialect::Tuxedo);

    /// tpcommit. With TX_CHAINED it begins the next transaction, or else fails with TPEHAZARD.
    fn atmiq_tuxedo_tpcommit(flags: c_long) -> c_int =
        transactions::commit_call(flags, Dialect::Tuxedo);

    /// tpabort. With TX_CHAINED it begins the next transaction, or else fails with TPETRAN.
    fn atmiq_tuxedo_tpabort(flags: c_long) -> c_int =
        transactions::abort_call(flags, Dialect::Tuxedo);

    /// tpcancel. A call that is in the transaction gives TPETRAN, and its descriptor stays good.
    fn atmiq_tuxedo_tpcancel(cd: c_int) -> c_int = calls::cancel(cd, Dialect::Tuxedo);
}
