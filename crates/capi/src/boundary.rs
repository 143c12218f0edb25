//! Where Rust's errors and panics stop.

use std::{
    ffi::c_int,
    panic::{AssertUnwindSafe, catch_unwind},
};

use atmiq_proto::model::{Error, ErrorKind};

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old_state: *mut c_int) -> c_int;
}

/// Runs the body of an export. A panic becomes an error, and `pthread_cancel` waits until the
/// call is over, because neither may unwind between Rust and C.
pub(super) fn shield<T, E: From<Error>>(body: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    let mut state = 0;
    // SAFETY: `state` is writable.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut state) };
    let result = contain_panic(body);
    // SAFETY: as above.
    unsafe { pthread_setcancelstate(state, &mut state) };
    result
}

/// [`shield`] for a body that does no I/O, and so cannot be cancelled.
#[inline(always)]
pub(super) fn contain_panic<T, E: From<Error>>(
    body: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| {
        let cause = "a bug in the atmiq library stopped the call; its outcome is unknown";
        Err(ErrorKind::Protocol.because(cause).into())
    })
}
