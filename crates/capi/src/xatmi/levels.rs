#![allow(dead_code, reason = "C programs use them")]

use std::ffi::c_int;

/// Levels of tplog.
pub const log_always: c_int = 1;
pub const log_error: c_int = 2;
pub const log_warn: c_int = 3;
pub const log_info: c_int = 4;
pub const log_debug: c_int = 5;
pub const log_dump: c_int = 6;
