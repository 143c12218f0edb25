//! Lets the resolver load a library that expects its transaction manager to export `ax_reg`.
//! The resolver does no work in any branch, so there is never one to register for.

#![allow(unsafe_code, reason = "exported symbols")]

use std::ffi::{c_int, c_long};

use atmiq_proto::xa::abi::{TMER_PROTO, XID};

#[unsafe(no_mangle)]
extern "C" fn ax_reg(_: c_int, _: *mut XID, _: c_long) -> c_int {
    TMER_PROTO
}

#[unsafe(no_mangle)]
extern "C" fn ax_unreg(_: c_int, _: c_long) -> c_int {
    TMER_PROTO
}
