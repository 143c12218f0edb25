//! What `xa.h` declares.

#![allow(dead_code, reason = "C programs use them")]
#![allow(non_camel_case_types, clippy::upper_case_acronyms)]

use std::ffi::{c_char, c_int, c_long};

/// Sizes.
pub const XIDDATASIZE: usize = 128;
pub const MAXGTRIDSIZE: usize = 64;
pub const MAXBQUALSIZE: usize = 64;
pub const RMNAMESZ: usize = 32;
pub const MAXINFOSIZE: usize = 256;

/// Flags of a switch.
pub const TMNOFLAGS: c_long = 0;
pub const TMREGISTER: c_long = 0x1;
pub const TMNOMIGRATE: c_long = 0x2;
pub const TMUSEASYNC: c_long = 0x4;

/// Flags of a call.
pub const TMMIGRATE: c_long = 0x100000;
pub const TMJOIN: c_long = 0x200000;
pub const TMMULTIPLE: c_long = 0x400000;
pub const TMENDRSCAN: c_long = 0x800000;
pub const TMSTARTRSCAN: c_long = 0x1000000;
pub const TMSUSPEND: c_long = 0x2000000;
pub const TMSUCCESS: c_long = 0x4000000;
pub const TMRESUME: c_long = 0x8000000;
pub const TMNOWAIT: c_long = 0x10000000;
pub const TMFAIL: c_long = 0x20000000;
pub const TMONEPHASE: c_long = 0x40000000;
pub const TMASYNC: c_long = 0x80000000;

/// Results.
pub const XA_OK: c_int = 0;
pub const XA_RDONLY: c_int = 3;
pub const XA_RETRY: c_int = 4;
pub const XA_HEURMIX: c_int = 5;
pub const XA_HEURRB: c_int = 6;
pub const XA_HEURCOM: c_int = 7;
pub const XA_HEURHAZ: c_int = 8;
pub const XA_NOMIGRATE: c_int = 9;

/// The branch was rolled back.
pub const XA_RBBASE: c_int = 100;
pub const XA_RBROLLBACK: c_int = 100;
pub const XA_RBCOMMFAIL: c_int = 101;
pub const XA_RBDEADLOCK: c_int = 102;
pub const XA_RBINTEGRITY: c_int = 103;
pub const XA_RBOTHER: c_int = 104;
pub const XA_RBPROTO: c_int = 105;
pub const XA_RBTIMEOUT: c_int = 106;
pub const XA_RBTRANSIENT: c_int = 107;
pub const XA_RBEND: c_int = 107;

/// Errors.
pub const XAER_ASYNC: c_int = -2;
pub const XAER_RMERR: c_int = -3;
pub const XAER_NOTA: c_int = -4;
pub const XAER_INVAL: c_int = -5;
pub const XAER_PROTO: c_int = -6;
pub const XAER_RMFAIL: c_int = -7;
pub const XAER_DUPID: c_int = -8;
pub const XAER_OUTSIDE: c_int = -9;

/// Results of ax_reg and ax_unreg.
pub const TM_JOIN: c_int = 2;
pub const TM_RESUME: c_int = 1;
pub const TM_OK: c_int = 0;
pub const TMER_TMERR: c_int = -1;
pub const TMER_INVAL: c_int = -2;
pub const TMER_PROTO: c_int = -3;

/// Names a transaction branch. A formatID of -1 is the null XID.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(non_snake_case)]
pub struct xid_t {
    pub formatID: c_long,
    pub gtrid_length: c_long,
    pub bqual_length: c_long,
    /// The global transaction's id, then the branch qualifier.
    pub data: [c_char; XIDDATASIZE],
}
pub type XID = xid_t;

/// A resource manager's entry points. Each ends with the rmid and the flags.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct xa_switch_t {
    pub name: [c_char; RMNAMESZ],
    pub flags: c_long,
    pub version: c_long,
    pub xa_open_entry: Option<unsafe extern "C" fn(*mut c_char, c_int, c_long) -> c_int>,
    pub xa_close_entry: Option<unsafe extern "C" fn(*mut c_char, c_int, c_long) -> c_int>,
    pub xa_start_entry: Option<unsafe extern "C" fn(*mut XID, c_int, c_long) -> c_int>,
    pub xa_end_entry: Option<unsafe extern "C" fn(*mut XID, c_int, c_long) -> c_int>,
    pub xa_rollback_entry: Option<unsafe extern "C" fn(*mut XID, c_int, c_long) -> c_int>,
    pub xa_prepare_entry: Option<unsafe extern "C" fn(*mut XID, c_int, c_long) -> c_int>,
    pub xa_commit_entry: Option<unsafe extern "C" fn(*mut XID, c_int, c_long) -> c_int>,
    pub xa_recover_entry: Option<unsafe extern "C" fn(*mut XID, c_long, c_int, c_long) -> c_int>,
    pub xa_forget_entry: Option<unsafe extern "C" fn(*mut XID, c_int, c_long) -> c_int>,
    pub xa_complete_entry:
        Option<unsafe extern "C" fn(*mut c_int, *mut c_int, c_int, c_long) -> c_int>,
}
