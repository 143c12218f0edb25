//! The numbers of the major codes.

#![allow(dead_code, reason = "C programs use the constants")]

use std::ffi::c_int;

use atmiq_proto::format::event::Code;

pub const AW_ERROR_BAD_STATE: c_int = 1;
pub const AW_ERROR_BROKER_FAILURE: c_int = 2;
pub const AW_ERROR_BROKER_NOT_RUNNING: c_int = 3;
pub const AW_ERROR_CLIENT_CONTENTION: c_int = 4;
pub const AW_ERROR_CLIENT_EXISTS: c_int = 5;
pub const AW_ERROR_COMM_FAILURE: c_int = 6;
pub const AW_ERROR_CONNECTION_CLOSED: c_int = 7;
pub const AW_ERROR_CORRUPT: c_int = 8;
pub const AW_ERROR_FIELD_NOT_FOUND: c_int = 9;
pub const AW_ERROR_FIELD_TYPE_MISMATCH: c_int = 10;
pub const AW_ERROR_FILTER_PARSE: c_int = 11;
pub const AW_ERROR_FILTER_RUNTIME: c_int = 12;
pub const AW_ERROR_HOST_NOT_FOUND: c_int = 13;
pub const AW_ERROR_INTERRUPTED: c_int = 14;
pub const AW_ERROR_INVALID_ACKNOWLEDGEMENT: c_int = 15;
pub const AW_ERROR_INVALID_CLIENT: c_int = 16;
pub const AW_ERROR_INVALID_CLIENT_ID: c_int = 17;
pub const AW_ERROR_INVALID_DESCRIPTOR: c_int = 18;
pub const AW_ERROR_INVALID_EVENT: c_int = 19;
pub const AW_ERROR_INVALID_EVENT_TYPE_NAME: c_int = 20;
pub const AW_ERROR_INVALID_FIELD_NAME: c_int = 21;
pub const AW_ERROR_INVALID_FILTER: c_int = 22;
pub const AW_ERROR_INVALID_NAME: c_int = 23;
pub const AW_ERROR_INVALID_SUBSCRIPTION: c_int = 24;
pub const AW_ERROR_INVALID_TYPE: c_int = 25;
pub const AW_ERROR_INVALID_TYPEDEF: c_int = 26;
pub const AW_ERROR_NO_MEMORY: c_int = 27;
pub const AW_ERROR_NO_PERMISSION: c_int = 28;
pub const AW_ERROR_NULL_PARAM: c_int = 29;
pub const AW_ERROR_OUT_OF_RANGE: c_int = 30;
pub const AW_ERROR_TIMEOUT: c_int = 31;
pub const AW_ERROR_UNKNOWN_BROKER_NAME: c_int = 32;
pub const AW_ERROR_UNKNOWN_CLIENT_GROUP: c_int = 33;
pub const AW_ERROR_UNKNOWN_CLIENT_ID: c_int = 34;
pub const AW_ERROR_UNKNOWN_EVENT_TYPE: c_int = 35;
/// No call gives this code or those below; they are here for sources that name them.
pub const AW_ERROR_BASIC_AUTH_FAILURE: c_int = 100;
pub const AW_ERROR_FORMAT: c_int = 101;
pub const AW_ERROR_INCOMPATIBLE_VERSION: c_int = 102;
pub const AW_ERROR_INVALID_PORT: c_int = 103;
pub const AW_ERROR_NOT_IMPLEMENTED: c_int = 104;
pub const AW_ERROR_PROTOCOL: c_int = 105;
pub const AW_ERROR_SECURITY: c_int = 106;
pub const AW_ERROR_SUBSCRIPTION_EXISTS: c_int = 107;
pub const AW_ERROR_UNKNOWN: c_int = 108;
pub const AW_ERROR_UNKNOWN_INFOSET: c_int = 109;

// `Code` lists them in the same order.
const _: () = assert!(Code::UnknownEventType as c_int + 1 == AW_ERROR_UNKNOWN_EVENT_TYPE);

/// A code's number and name.
pub(super) fn describe(code: Code) -> (c_int, String) {
    let mut name = String::from("AW_ERROR");
    for letter in format!("{code:?}").chars() {
        name.extend(letter.is_ascii_uppercase().then_some('_'));
        name.push(letter.to_ascii_uppercase());
    }
    (code as c_int + 1, name)
}
