//! Saying what is to become of a message that could not be processed.

use std::ffi::{c_char, c_int};

use atmiq_proto::model::{Fate, MessageId, Rejection, Result, When};

use super::{
    arguments,
    message::from_millis,
    queues::{path, queue_call},
    status,
};
use crate::{
    context::with_context,
    pointer::{self, invalid},
};

/// Fates of a rejected message. This one: it comes again after its queue's back-off.
pub const ATMIQ_RETRY: i32 = 0;
/// It comes again `time` milliseconds from now.
pub const ATMIQ_RETRY_AFTER: i32 = 1;
/// It comes again at the Unix time `time`, in milliseconds.
pub const ATMIQ_RETRY_AT: i32 = 2;
/// It goes to the error queue now, as any does that has had its last try.
pub const ATMIQ_PARK: i32 = 3;

pub(super) unsafe fn rejection(reason: *const c_char, fate: i32, time: i64) -> Result<Rejection> {
    let fate = match fate {
        ATMIQ_RETRY => Fate::Retry,
        ATMIQ_RETRY_AFTER => Fate::RetryAt(When::After(
            arguments::span(time, "time")?.unwrap_or_default(),
        )),
        ATMIQ_RETRY_AT => Fate::RetryAt(When::At(from_millis(time))),
        ATMIQ_PARK => Fate::Park,
        _ => return Err(invalid(format!("{fate} is not a fate"))),
    };
    // SAFETY: by the contract in `pointer`.
    let rejection = Rejection::new(fate, unsafe { pointer::text(reason, "reason") }?);
    rejection.check().map(|()| rejection)
}

exports! {
    /// Counts a failed try of the message with these 32 bytes of id, which this thread's transaction
    /// or XA branch has dequeued. That can then only roll back, and the rollback gives the message
    /// its fate. The reason has at most 200 characters.
    fn atmiq_reject(
        space: *const c_char, queue: *const c_char, id: *const u8, reason: *const c_char,
        fate: i32, time: i64,
    ) -> c_int = status(|| {
        let (path, id) = (path(space, queue)?, MessageId(*arguments::given(id.cast(), "id")?));
        let rejection = rejection(reason, fate, time)?;
        queue_call(0, |client, call| client.reject_with(&path, id, rejection.clone(), call))
    });

    /// The same in a service, for the message of an automatic queue that it was called with. That
    /// then fails however the service returns.
    fn atmiq_reject_request(reason: *const c_char, fate: i32, time: i64) -> c_int = status(|| {
        let rejection = rejection(reason, fate, time)?;
        with_context(|context| context.timed_client()?.server().reject_job(rejection))
    });
}
