//! Consuming a queue by subscription.

use std::ffi::{c_char, c_int};

use atmiq_proto::model::{Command, Result};

use super::{
    arguments,
    bookmark::atmiq_bookmark,
    queues::path,
    stream::{atmiq_stream, execute},
};

/// A subscription to a queue. Start from all zeroes; the three names are needed.
#[repr(C)]
pub struct atmiq_consumer {
    /// As a subscription's.
    pub id: *const c_char,
    pub space: *const c_char,
    pub queue: *const c_char,
    /// How many milliseconds a message may go unacknowledged before it returns to the queue.
    /// 0 means as long as the stream is attached.
    pub lease: i64,
    /// The most messages to hold unacknowledged; 0 means 1. The daemon may grant less.
    pub max_backlog: u32,
    /// These two are for later versions, and must be zero.
    pub options: u32,
    pub reserved: [i64; 8],
}

unsafe fn end_leases(
    bookmarks: *const atmiq_bookmark,
    count: usize,
    cancel: bool,
) -> Result<Command> {
    // SAFETY: the caller says that there are `count` of them.
    let bookmarks = unsafe { arguments::array(bookmarks, count, "bookmarks") }?.iter();
    let bookmarks = Result::from_iter(bookmarks.map(atmiq_bookmark::parse))?;
    Ok(Command::Acknowledge { bookmarks, cancel })
}

exports! {
    /// Has a queue's messages delivered under leases. Acks: received, processed.
    fn atmiq_stream_consume(
        stream: *mut atmiq_stream, consumer: *const atmiq_consumer, acks: u32, command: *mut u64,
    ) -> c_int = execute(stream, acks, command, || {
        let given = arguments::given(consumer, "consumer")?;
        arguments::check_options(given.options, 0, &given.reserved, "the consumer")?;
        Ok(Command::Consume {
            id: arguments::name(given.id, "id")?,
            queue: path(given.space, given.queue)?,
            max_backlog: given.max_backlog,
            lease: arguments::span(given.lease, "lease")?,
        })
    });

    /// Removes leased messages from their queues. ATMIQ_ROLLED_BACK means that some leases had
    /// ended; the other messages are removed all the same. It has all five acks.
    fn atmiq_stream_acknowledge(
        stream: *mut atmiq_stream, bookmarks: *const atmiq_bookmark, count: usize, acks: u32,
        command: *mut u64,
    ) -> c_int = execute(stream, acks, command, || end_leases(bookmarks, count, false));

    /// The same, but returns them to their queues as a rollback does.
    fn atmiq_stream_cancel(
        stream: *mut atmiq_stream, bookmarks: *const atmiq_bookmark, count: usize, acks: u32,
        command: *mut u64,
    ) -> c_int = execute(stream, acks, command, || end_leases(bookmarks, count, true));
}
