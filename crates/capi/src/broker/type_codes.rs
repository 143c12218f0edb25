//! The numbers of field types, which are those that a `Kind` is stored as.

#![allow(dead_code, reason = "C programs use the constants")]

use std::ffi::c_short;

pub const FIELD_TYPE_UNKNOWN: c_short = 0;
pub const FIELD_TYPE_BOOLEAN: c_short = 1;
pub const FIELD_TYPE_BYTE: c_short = 2;
pub const FIELD_TYPE_CHAR: c_short = 3;
pub const FIELD_TYPE_SHORT: c_short = 4;
pub const FIELD_TYPE_INT: c_short = 5;
pub const FIELD_TYPE_LONG: c_short = 6;
pub const FIELD_TYPE_FLOAT: c_short = 7;
pub const FIELD_TYPE_DOUBLE: c_short = 8;
pub const FIELD_TYPE_DATE: c_short = 9;
pub const FIELD_TYPE_STRING: c_short = 10;
pub const FIELD_TYPE_UNICODE_CHAR: c_short = 11;
pub const FIELD_TYPE_UNICODE_STRING: c_short = 12;
pub const FIELD_TYPE_STRUCT: c_short = 13;
pub const FIELD_TYPE_SEQUENCE: c_short = 14;
pub const FIELD_TYPE_EVENT: c_short = 15;
