use std::ffi::{c_char, c_int, c_long, c_short, c_void};

/// Who sent a message, as text: "uid=1000,pid=4242,name=billing". In Tuxedo sources it is four
/// numbers that tell clients apart, and the text is in the member `sender` that follows it.
#[repr(C)]
pub struct clientid_t {
    pub clientdata: [c_char; 96],
}
pub type CLIENTID = clientid_t;

/// The options of an enqueue or a dequeue, and what it reports.
#[repr(C)]
pub struct tpqctl_t {
    /// Which fields count: TPQ* bits.
    pub flags: c_long,
    /// Seconds: TPQTIME_ABS or TPQTIME_REL.
    pub deq_time: c_long,
    /// 1 to 100: TPQPRIORITY.
    pub priority: c_long,
    /// A QME* code, when tperrno is TPEDIAGNOSTIC.
    pub diagnostic: c_long,
    /// The cause of a failure, in words.
    pub diagmsg: [c_char; 256],
    pub msgid: [c_char; 32],
    /// All 32 bytes count: TPQCORRID or TPQGETBYCORRID.
    pub corrid: [c_char; 32],
    /// TPQREPLYQ.
    pub replyqueue: [c_char; 16],
    /// TPQFAILUREQ.
    pub failurequeue: [c_char; 16],
    /// The sender, set by the daemon.
    pub cltid: CLIENTID,
    /// Carried to the reader; needs no flag.
    pub urcode: c_long,
    /// Carried to the reader; needs no flag.
    pub appkey: c_long,
    /// A TPQQOS* value: TPQDELIVERYQOS.
    pub delivery_qos: c_long,
    /// A TPQQOS* value: TPQREPLYQOS.
    pub reply_qos: c_long,
    /// Seconds: TPQEXPTIME_ABS or TPQEXPTIME_REL.
    pub exp_time: c_long,
}
pub type TPQCTL = tpqctl_t;

/// A suspended transaction. Any process may resume it from a copy.
#[repr(C)]
pub struct tp_tranid_t {
    /// 1 if it can only be rolled back.
    pub tmtxflags: c_short,
    pub tmxid: [c_char; 49],
    pub tmrmid: c_short,
    pub tmnodeid: c_short,
    pub tmsrvid: c_short,
    pub tmknownrms: [c_char; 33],
    pub is_tx_initiator: c_int,
}
pub type TPTRANID = tp_tranid_t;

/// The argument of tpinit. cltname names the sender; usrname, with passwd or data, logs on.
#[repr(C)]
pub struct tpinfo_t {
    pub usrname: [c_char; 32],
    pub cltname: [c_char; 32],
    pub passwd: [c_char; 32],
    pub grpname: [c_char; 32],
    pub flags: c_long,
    pub datalen: c_long,
    pub data: c_long,
}
pub type TPINIT = tpinfo_t;

/// A connection with its transaction and timeouts, which one thread at a time can use.
pub type TPCONTEXT_T = *mut c_void;
