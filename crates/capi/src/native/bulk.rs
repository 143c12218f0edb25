use std::ffi::{c_char, c_int, c_uint};

use atmiq_proto::model::{Message, NewMessage, Result};

use super::{
    arguments::array,
    check_message_len,
    message::{Wanted, atmiq_message},
    queues::{BATCH_FLAGS, atmiq_free, dequeue_options, path, queue_call},
    status,
};
use crate::pointer::{self, invalid};

/// The most messages that atmiq_enqueue_batch takes.
pub const ATMIQ_MAX_BATCH: usize = 1024;
const _: () = assert!(ATMIQ_MAX_BATCH == NewMessage::MAX_BATCH);

exports! {
    /// Enqueues all of `messages` in order, or none, with one sync, and sets each `id`. Together
    /// their bodies and headers must fit the daemon's max_message_size. Its flags are atmiq_enqueue's.
    fn atmiq_enqueue_batch(
        space: *const c_char, queue: *const c_char, messages: *mut atmiq_message, count: usize,
        flags: c_uint,
    ) -> c_int = status(|| {
        NewMessage::check_batch_len(count)?;
        let (path, given) = (path(space, queue)?, array(messages, count, "messages")?);
        let lengths = given.iter().map(|message| message.length);
        check_message_len(lengths.fold(0, usize::saturating_add))?;
        let new = given.iter().enumerate().map(|(index, message)| {
            message.to_new_message().map_err(|cause| cause.in_batch(index))
        });
        let new = new.collect::<Result<Vec<_>>>()?;
        let all = queue_call(flags, |client, call| {
            client.enqueue_batch_with(&path, new.clone(), call)
        })?;
        for (index, enqueued) in all.iter().enumerate() {
            // SAFETY: the client gives one for each of the `count` messages.
            (*messages.add(index)).report_enqueued(enqueued);
        }
        Ok(())
    });

    /// Takes the next message and those that are ready behind it, with one sync, and sets `*count`;
    /// on failure that is 0. It stops at `capacity`, before the bodies would pass `max_bytes`
    /// unless that is 0, or sooner. The first comes whatever its size. Free each `data` with
    /// atmiq_free. Its flags are atmiq_dequeue's, less ATMIQ_PEEK and ATMIQ_BY_ID. ATMIQ_WAIT waits
    /// only for the first, and ATMIQ_BY_CORRID reads `messages[0].corrid`.
    fn atmiq_dequeue_batch(
        space: *const c_char, queue: *const c_char, messages: *mut atmiq_message, capacity: usize,
        max_bytes: usize, count: *mut usize, flags: c_uint,
    ) -> c_int = {
        let filter = std::ptr::null();
        atmiq_dequeue_batch_where(space, queue, filter, messages, capacity, max_bytes, count, flags)
    };

    /// The same, for the messages that pass a filter.
    fn atmiq_dequeue_batch_where(
        space: *const c_char, queue: *const c_char, filter: *const c_char,
        messages: *mut atmiq_message, capacity: usize, max_bytes: usize, count: *mut usize,
        flags: c_uint,
    ) -> c_int = status(|| {
        let count = pointer::required(count, "count")?;
        *count = 0;
        let path = path(space, queue)?;
        if messages.is_null() || capacity == 0 {
            return Err(invalid("messages is NULL, or its capacity is 0"));
        }
        // SAFETY: the array has a first message.
        let (options, wanted) = dequeue_options(filter, messages, flags & BATCH_FLAGS)?;
        let max_bytes = match max_bytes {
            0 => u64::MAX,
            bytes => bytes as u64,
        };
        let call_flags = flags & !BATCH_FLAGS;
        let options = options.up_to(capacity, max_bytes);
        let convert = |taken: Vec<_>| convert(&taken, wanted);
        let all = queue_call(call_flags, |client, call| {
            client.reader().dequeue_batch(&path, options.clone(), call, convert)
        })?;
        // SAFETY: the client gives at most `capacity`, for which the caller has room.
        messages.copy_from_nonoverlapping(all.as_ptr(), all.len());
        *count = all.len();
        Ok(())
    });
}

fn convert(taken: &[Message], wanted: Wanted) -> Result<Vec<atmiq_message>> {
    let mut all: Vec<atmiq_message> = Vec::with_capacity(taken.len());
    for message in taken {
        // One with no text form comes as bytes, rather than cost the caller all the others.
        let converted = atmiq_message::from_message(message, wanted).or_else(|_| {
            let ubf_as_text = false;
            atmiq_message::from_message(
                message,
                Wanted {
                    ubf_as_text,
                    ..wanted
                },
            )
        });
        all.push(converted.inspect_err(|_| {
            // SAFETY: these were allocated just now, and the caller never sees them.
            all.iter().for_each(|made| unsafe { atmiq_free(made.data) });
        })?);
    }
    Ok(all)
}
