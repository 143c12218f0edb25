#![allow(dead_code, reason = "C programs use them")]

use std::ffi::{c_int, c_long};

/// Values of tperrno.
pub const TPMINVAL: c_int = 0;
pub const TPEABORT: c_int = 1;
pub const TPEBADDESC: c_int = 2;
pub const TPEBLOCK: c_int = 3;
pub const TPEINVAL: c_int = 4;
pub const TPELIMIT: c_int = 5;
pub const TPENOENT: c_int = 6;
pub const TPEOS: c_int = 7;
pub const TPEPERM: c_int = 8;
pub const TPEPROTO: c_int = 9;
pub const TPESVCERR: c_int = 10;
pub const TPESVCFAIL: c_int = 11;
pub const TPESYSTEM: c_int = 12;
pub const TPETIME: c_int = 13;
pub const TPETRAN: c_int = 14;
pub const TPGOTSIG: c_int = 15;
pub const TPERMERR: c_int = 16;
pub const TPEITYPE: c_int = 17;
pub const TPEOTYPE: c_int = 18;
pub const TPERELEASE: c_int = 19;
pub const TPEHAZARD: c_int = 20;
pub const TPEHEURISTIC: c_int = 21;
pub const TPEEVENT: c_int = 22;
pub const TPEMATCH: c_int = 23;
pub const TPEDIAGNOSTIC: c_int = 24;
pub const TPEMIB: c_int = 25;
pub const TPERFU26: c_int = 26;
pub const TPERFU27: c_int = 27;
pub const TPERFU28: c_int = 28;
pub const TPERFU29: c_int = 29;
pub const TPINITFAIL: c_int = 30;
pub const TPMAXVAL: c_int = 30;

/// Call flags.
pub const TPNOFLAGS: c_long = 0;
pub const TPNOBLOCK: c_long = 0x1;
pub const TPSIGRSTRT: c_long = 0x2;
pub const TPNOREPLY: c_long = 0x4;
pub const TPNOTRAN: c_long = 0x8;
pub const TPTRAN: c_long = 0x10;
pub const TPNOTIME: c_long = 0x20;
pub const TPABSOLUTE: c_long = 0x40;
pub const TPGETANY: c_long = 0x80;
pub const TPNOCHANGE: c_long = 0x100;
pub const TPCONV: c_long = 0x400;
pub const TPSENDONLY: c_long = 0x800;
pub const TPRECVONLY: c_long = 0x1000;
pub const TPACK: c_long = 0x2000;
pub const TPSOFTERR: c_long = 0x20000;
pub const TPTRANSUSPEND: c_long = 0x40000;
pub const TPSOFTTIMEOUT: c_long = 0x80000;
pub const TPNOAUTBUF: c_long = 0x200000;
pub const TPREGEXMATCH: c_long = 0x800000;
pub const TPNOABORT: c_long = 0x8000000;

/// How a service ends.
pub const TPFAIL: c_int = 0x1;
pub const TPSUCCESS: c_int = 0x2;
pub const TPEXIT: c_int = 0x8000000;

/// Bits of TPQCTL.flags.
pub const TPQCORRID: c_long = 0x1;
pub const TPQFAILUREQ: c_long = 0x2;
pub const TPQBEFOREMSGID: c_long = 0x4;
pub const TPQGETBYMSGIDOLD: c_long = 0x8;
pub const TPQMSGID: c_long = 0x10;
pub const TPQPRIORITY: c_long = 0x20;
pub const TPQTOP: c_long = 0x40;
pub const TPQWAIT: c_long = 0x80;
pub const TPQREPLYQ: c_long = 0x100;
pub const TPQTIME_ABS: c_long = 0x200;
pub const TPQTIME_REL: c_long = 0x400;
pub const TPQGETBYCORRIDOLD: c_long = 0x800;
pub const TPQPEEK: c_long = 0x1000;
pub const TPQDELIVERYQOS: c_long = 0x2000;
pub const TPQREPLYQOS: c_long = 0x4000;
pub const TPQEXPTIME_ABS: c_long = 0x8000;
pub const TPQEXPTIME_REL: c_long = 0x10000;
pub const TPQEXPTIME_NONE: c_long = 0x20000;
pub const TPQGETBYMSGID: c_long = 0x40008;
pub const TPQGETBYCORRID: c_long = 0x80800;
pub const TPQASYNC: c_long = 0x100000;

/// Values of TPQCTL.delivery_qos and TPQCTL.reply_qos.
pub const TPQQOSDEFAULTPERSIST: c_long = 0x1;
pub const TPQQOSPERSISTENT: c_long = 0x2;
pub const TPQQOSNONPERSISTENT: c_long = 0x4;

/// Values of TPQCTL.diagnostic, when tperrno is TPEDIAGNOSTIC.
pub const QMEINVAL: c_long = -1;
pub const QMEBADRMID: c_long = -2;
pub const QMENOTOPEN: c_long = -3;
pub const QMETRAN: c_long = -4;
pub const QMEBADMSGID: c_long = -5;
pub const QMESYSTEM: c_long = -6;
pub const QMEOS: c_long = -7;
pub const QMEABORTED: c_long = -8;
pub const QMENOTA: c_long = -8;
pub const QMEPROTO: c_long = -9;
pub const QMEBADQUEUE: c_long = -10;
pub const QMENOMSG: c_long = -11;
pub const QMEINUSE: c_long = -12;
pub const QMENOSPACE: c_long = -13;
pub const QMERELEASE: c_long = -14;
pub const QMEINVHANDLE: c_long = -15;
pub const QMESHARE: c_long = -16;
/// After a tpenqueue that succeeded: the queue had the message's unique id, and stored nothing.
pub const QMREPEAT: c_long = 1;

/// The flag of tpgetcallinfo.
pub const TPCI_NOEOFERR: c_long = 0x1;

/// Flags of the transaction calls.
pub const TP_CMT_LOGGED: c_long = 0x4;
pub const TP_CMT_COMPLETE: c_long = 0x8;
pub const TPTXCOMMITDLOG: c_long = 0x4;
pub const TPTXNOOPTIM: c_long = 0x100;
pub const TPTXTMSUSPEND: c_long = 0x200;

/// Bits of TPEVCTL.flags.
pub const TPEVSERVICE: c_long = 0x1;
pub const TPEVQUEUE: c_long = 0x2;
pub const TPEVTRAN: c_long = 0x4;
pub const TPEVPERSIST: c_long = 0x8;

/// Contexts.
pub const TPNULLCONTEXT: c_int = 0;
pub const TPINVALIDCONTEXT: c_int = -1;
pub const TPSINGLECONTEXT: c_int = -2;
pub const TPMULTICONTEXTS: c_int = 0x40;

/// Bits of TPINIT.flags.
pub const TPU_SIG: c_long = 0x1;
pub const TPU_DIP: c_long = 0x2;
pub const TPU_IGN: c_long = 0x4;
pub const TPU_MASK: c_long = 0x7;
pub const TPSA_FASTPATH: c_long = 0x8;
pub const TPSA_PROTECTED: c_long = 0x10;

/// Flags of tpsblktime and tpgblktime.
pub const TPBLK_NEXT: c_long = 0x2;
pub const TPBLK_ALL: c_long = 0x4;

/// A flag of ndrx_main_integra.
pub const ATMI_SRVLIB_NOLONGJUMP: c_long = 0x1;

/// Lengths.
pub const TMQNAMELEN: usize = 15;
pub const TMMSGIDLEN: usize = 32;
pub const TMCORRIDLEN: usize = 32;
pub const NDRX_QDIAG_MSG_SIZE: usize = 256;
pub const NDRX_MAX_ID_SIZE: usize = 96;
pub const MAXTIDENT: usize = 30;
pub const XATMI_SERVICE_NAME_LENGTH: usize = 30;
pub const XATMI_TYPE_LEN: usize = 8;
pub const XATMI_SUBTYPE_LEN: usize = 33;
pub const XATMI_EVENT_MAX: usize = 42;
pub const MAX_ASYNC_CALLS: usize = 16384;
