//! The calls of `atmiq.h`. They take plain bytes and share no name with any XATMI library.

mod arguments;
mod block;
mod bookmark;
mod bookmark_store;
mod bulk;
mod event;
mod headers;
mod leases;
mod message;
mod publish;
mod queues;
mod rejection;
mod stream;
mod subscribe;
mod ubf_text;

use std::{
    cell::Cell,
    ffi::{c_char, c_int},
};

use atmiq_proto::model::{Error, ErrorKind, LARGEST_MESSAGE, Result};

use super::{boundary::shield, pointer};

/// What every call gives. It had no effect unless it gives ATMIQ_OK or ATMIQ_UNKNOWN.
pub const ATMIQ_OK: c_int = 0;
/// A bad argument, or a call out of turn.
pub const ATMIQ_INVALID: c_int = -1;
pub const ATMIQ_NO_DAEMON: c_int = -2;
pub const ATMIQ_DENIED: c_int = -3;
/// No such space, queue, or message to go before.
pub const ATMIQ_NOT_FOUND: c_int = -4;
pub const ATMIQ_NO_MESSAGE: c_int = -5;
pub const ATMIQ_FULL: c_int = -6;
pub const ATMIQ_TIMED_OUT: c_int = -7;
pub const ATMIQ_INTERRUPTED: c_int = -8;
/// The transaction has been rolled back.
pub const ATMIQ_ROLLED_BACK: c_int = -9;
/// The call may have taken effect.
pub const ATMIQ_UNKNOWN: c_int = -10;
/// Anything else: atmiq_error() says what.
pub const ATMIQ_FAILED: c_int = -11;
/// The daemon has had that sequence id from this publisher already.
pub const ATMIQ_DUPLICATE: c_int = -12;
/// The bookmark is not of this daemon's log, or retention has passed it.
pub const ATMIQ_BAD_BOOKMARK: c_int = -13;
/// Another client has the stream's name, the store's file, or the subscription's bookmarks; or a
/// message with another body has that unique id.
pub const ATMIQ_CONFLICT: c_int = -14;
/// A transaction that has not ended is in the way, as when it has that unique id. Try again.
pub const ATMIQ_BUSY: c_int = -15;

const MESSAGE_LEN: usize = 1024;

thread_local! {
    static LAST_ERROR: Cell<[c_char; MESSAGE_LEN]> = const { Cell::new([0; MESSAGE_LEN]) };
}

pub(super) fn remember(error: &Error) {
    LAST_ERROR.set(pointer::text_array(&error.to_string()));
}

/// To be asked before a body is copied: the copy of one that no daemon takes could exhaust memory.
pub(super) fn check_message_len(len: usize) -> Result<()> {
    match len as u64 > LARGEST_MESSAGE {
        true => Err(pointer::invalid(format!(
            "{len} bytes is more than any message can have"
        ))),
        false => Ok(()),
    }
}

/// Runs the body of an export, and gives its code.
fn status(body: impl FnOnce() -> Result<()>) -> c_int {
    shield(body)
        .inspect_err(remember)
        .map_or_else(|error| code(&error), |()| ATMIQ_OK)
}

fn code(error: &Error) -> c_int {
    use ErrorKind::*;
    match error.kind() {
        InvalidArgument | InvalidOption | WrongState => ATMIQ_INVALID,
        NoDaemon => ATMIQ_NO_DAEMON,
        PermissionDenied => ATMIQ_DENIED,
        UnknownSpace | UnknownQueue | UnknownMessage => ATMIQ_NOT_FOUND,
        NoMessage => ATMIQ_NO_MESSAGE,
        Full => ATMIQ_FULL,
        TimedOut => ATMIQ_TIMED_OUT,
        Interrupted => ATMIQ_INTERRUPTED,
        TransactionEnded | RolledBack => ATMIQ_ROLLED_BACK,
        Duplicate => ATMIQ_DUPLICATE,
        BadBookmark => ATMIQ_BAD_BOOKMARK,
        Conflict => ATMIQ_CONFLICT,
        Busy => ATMIQ_BUSY,
        kind if kind.outcome_is_unknown() => ATMIQ_UNKNOWN,
        _ => ATMIQ_FAILED,
    }
}

exports! {
    /// The cause of this thread's last failure in these calls or in xa_open, in words.
    fn atmiq_error() -> *const c_char = LAST_ERROR.with(|text| text.as_ptr().cast_const().cast());
}
