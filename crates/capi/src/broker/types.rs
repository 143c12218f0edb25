//! The types and constants of `aweb.h`.

#![allow(dead_code, reason = "C programs use the constants")]

use std::ffi::{c_char, c_int, c_short, c_ushort, c_void};

use atmiq_proto::format::event::Date;

pub use super::type_codes::*;

pub struct atmiq_broker_client;
pub struct atmiq_broker_descriptor;
pub struct atmiq_broker_error;
pub struct atmiq_broker_event;
pub struct atmiq_broker_filter;
pub struct atmiq_broker_type_def;

pub type BrokerClient = *mut atmiq_broker_client;
pub type BrokerTxClient = BrokerClient;
pub type BrokerConnectionDescriptor = *mut atmiq_broker_descriptor;
/// The library's, unless it came from awCopyError. The thread's next failure overwrites it.
pub type BrokerError = *mut atmiq_broker_error;
pub type BrokerEvent = *mut atmiq_broker_event;
pub type BrokerFilter = *mut atmiq_broker_filter;
pub type BrokerTypeDef = *mut atmiq_broker_type_def;

pub type BrokerBoolean = u8;
pub type BrokerLong = i64;
pub type NativeLong = i64;
pub type BrokerString = *mut c_char;
/// A UTF-16 code unit.
pub type charUC = c_ushort;

/// In UTC. The empty date is all zeroes.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct BrokerDate {
    pub year: c_short,
    /// From 1 to 12.
    pub month: c_short,
    pub day: c_short,
    pub hour: c_short,
    pub min: c_short,
    pub sec: c_short,
    pub msec: c_short,
    pub is_date_and_time: BrokerBoolean,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct BrokerSubscription {
    pub sub_id: c_int,
    pub event_type_name: *mut c_char,
    pub filter: *mut c_char,
}

/// Gives 1 to have the event acknowledged. The library deletes the event afterwards.
pub type BrokerCallback =
    Option<unsafe extern "C" fn(BrokerClient, BrokerEvent, *mut c_void) -> BrokerBoolean>;
pub type BrokerConnectionCallback = Option<unsafe extern "C" fn(BrokerClient, c_int, *mut c_void)>;

pub const AW_INFINITE: c_int = -1;
pub const AW_NO_SHARE_LIMIT: c_int = -1;
pub const AW_ENTIRE_SEQUENCE: c_int = -1;

pub const AW_ACK_NONE: c_int = 0;
pub const AW_ACK_AUTOMATIC: c_int = 1;
pub const AW_ACK_THROUGH: c_int = 2;
pub const AW_ACK_SELECTIVE: c_int = 3;

pub const AW_REPLY_FLAG_START: c_int = 1;
pub const AW_REPLY_FLAG_CONTINUE: c_int = 2;
pub const AW_REPLY_FLAG_END: c_int = 3;
pub const AW_REPLY_FLAG_START_AND_END: c_int = 4;

pub const AW_STORAGE_VOLATILE: c_int = 1;
pub const AW_STORAGE_PERSISTENT: c_int = 2;
pub const AW_STORAGE_GUARANTEED: c_int = 3;

pub const AW_CONNECT_STATE_DISCONNECTED: c_int = 0;
pub const AW_CONNECT_STATE_CONNECTED: c_int = 1;
pub const AW_CONNECT_STATE_RECONNECTED: c_int = 2;

/// From awGetTxState: no transaction is open.
pub const AW_TX_STATE_NONE: c_int = 0;
/// One is open.
pub const AW_TX_STATE_ACTIVE: c_int = 1;
/// One is open, but can only be aborted.
pub const AW_TX_STATE_ABORT_ONLY: c_int = 2;

// cbindgen leaves strings out, so the header's preamble repeats this.
pub(super) const AW_SHARED_ORDER_NONE: &str = "None";

impl From<Date> for BrokerDate {
    fn from(date: Date) -> Self {
        Self {
            year: date.year,
            month: date.month,
            day: date.day,
            hour: date.hour,
            min: date.minute,
            sec: date.second,
            msec: date.millisecond,
            is_date_and_time: date.has_time.into(),
        }
    }
}

impl From<BrokerDate> for Date {
    fn from(date: BrokerDate) -> Self {
        Self {
            year: date.year,
            month: date.month,
            day: date.day,
            hour: date.hour,
            minute: date.min,
            second: date.sec,
            millisecond: date.msec,
            has_time: date.is_date_and_time != 0,
        }
    }
}
