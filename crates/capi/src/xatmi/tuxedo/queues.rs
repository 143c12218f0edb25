use crate::xatmi::{
    prelude::*,
    queues::{SpaceArgument::Named, dequeue, enqueue},
};

/// TPQCTL, with names of up to 127 bytes and no diagmsg. An enqueue reads urcode, and each other
/// field only if its flag is set.
#[repr(C)]
pub struct atmiq_tuxedo_qctl {
    pub flags: c_long,
    pub deq_time: c_long,
    pub priority: c_long,
    pub diagnostic: c_long,
    pub msgid: [c_char; 32],
    pub corrid: [c_char; 32],
    pub replyqueue: [c_char; 128],
    pub failurequeue: [c_char; 128],
    pub cltid: CLIENTID,
    pub urcode: c_long,
    pub appkey: c_long,
    pub delivery_qos: c_long,
    pub reply_qos: c_long,
    pub exp_time: c_long,
}

fn with_defaults_if_null(
    ctl: *mut atmiq_tuxedo_qctl,
    call: impl FnOnce(*mut atmiq_tuxedo_qctl) -> c_int,
) -> c_int {
    match ctl.is_null() {
        // SAFETY: the block holds only integers.
        true => call(&mut unsafe { std::mem::zeroed() }),
        false => call(ctl),
    }
}

exports! {
    /// tpenqueue. A NULL `ctl` means the defaults, and NULL `data` an empty message. It sets
    /// ctl->msgid if ctl->flags has TPQMSGID, and leaves the flags as they were.
    fn atmiq_tuxedo_tpenqueue(
        qspace: *const c_char, qname: *const c_char, ctl: *mut atmiq_tuxedo_qctl,
        data: *const c_char, len: c_long, flags: c_long,
    ) -> c_int = with_defaults_if_null(ctl, |ctl| {
        enqueue(Named(qspace), qname, ctl, data, len, flags)
    });

    /// tpdequeue. `ctl` may be NULL. Its flags keep the bits that asked for a field which has a
    /// value. An empty message sets `*len` to 0 and leaves the buffer alone.
    fn atmiq_tuxedo_tpdequeue(
        qspace: *const c_char, qname: *const c_char, ctl: *mut atmiq_tuxedo_qctl,
        data: *mut *mut c_char, len: *mut c_long, flags: c_long,
    ) -> c_int = with_defaults_if_null(ctl, |ctl| {
        dequeue(Named(qspace), qname, ctl, data, len, flags)
    });
}
