use atmiq_proto::model::{Content, Placement};

use super::atmiq_tuxedo_qctl;
use crate::xatmi::{control::ControlBlock, events, prelude::*};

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

    /// tpsubscribe. `eventexpr` must match the whole name.
    fn atmiq_tuxedo_tpsubscribe(
        eventexpr: *const c_char, filter: *const c_char, ctl: *mut atmiq_tuxedo_evctl,
        flags: c_long,
    ) -> c_long = export(-1, || {
        let ctl = pointer::required(ctl, "ctl")?;
        let options = || match ctl.qctl.fields().new_message(Content::default())? {
            options if matches!(options.placement, Placement::Before(_)) => {
                Err(invalid("a subscription cannot have TPQBEFOREMSGID"))
            }
            options => Ok(options),
        };
        let target = events::target(ctl.flags, [&ctl.name1, &ctl.name2], options)?;
        events::subscribe(eventexpr, filter, target, Dialect::Tuxedo, flags)
    });
}
