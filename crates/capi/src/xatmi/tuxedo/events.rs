use std::ffi::{c_char, c_int, c_long};

use atmiq_proto::model::{Content, Dialect, Placement};

use super::atmiq_tuxedo_qctl;
use crate::{
    pointer::{self, invalid},
    xatmi::{control::ControlBlock, errors::export, events},
};

/// TPEVCTL, with names of up to 127 bytes, and the options that queued events get.
#[repr(C)]
pub struct atmiq_tuxedo_evctl {
    pub flags: c_long,
    pub name1: [c_char; 128],
    pub name2: [c_char; 128],
    pub qctl: atmiq_tuxedo_qctl,
}

exports! {
    /// tppost. It gives 0, and the count in tpurcode.
    fn atmiq_tuxedo_tppost(
        eventname: *const c_char, data: *const c_char, len: c_long, flags: c_long,
    ) -> c_int = events::tppost(eventname, data, len, flags).min(0);
}

/// tpsubscribe. `eventexpr` must match the whole name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn atmiq_tuxedo_tpsubscribe(
    eventexpr: *const c_char,
    filter: *const c_char,
    ctl: *mut atmiq_tuxedo_evctl,
    flags: c_long,
) -> c_long {
    export(-1, || {
        // SAFETY: by the contract in `pointer`.
        let ctl = unsafe { pointer::required(ctl, "ctl") }?;
        let options = || match ctl.qctl.fields().new_message(Content::default())? {
            options if matches!(options.placement, Placement::Before(_)) => {
                Err(invalid("a subscription cannot have TPQBEFOREMSGID"))
            }
            options => Ok(options),
        };
        let target = events::target(ctl.flags, [&ctl.name1, &ctl.name2], options)?;
        // SAFETY: as above.
        unsafe { events::subscribe(eventexpr, filter, target, Dialect::Tuxedo, flags) }
    })
}
