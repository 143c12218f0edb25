//! Consuming a queue by subscription.

use std::ffi::{c_char, c_int, c_uint};

use atmiq_proto::model::{Bookmark, Command, Result};

use super::{
    arguments,
    bookmark::atmiq_bookmark,
    queues::{path, queue_call},
    rejection::rejection,
    status,
    stream::{atmiq_stream, execute},
};
use crate::pointer::{self, invalid};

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
    /// For later versions, as `reserved` is; must be zero.
    pub options: u32,
    /// Only the messages that pass it. NULL means all.
    pub filter: *const c_char,
    pub reserved: [i64; 7],
}

unsafe fn leases(bookmarks: *const atmiq_bookmark, count: usize) -> Result<Vec<Bookmark>> {
    // SAFETY: the caller says that there are `count` of them.
    let bookmarks = unsafe { arguments::array(bookmarks, count, "bookmarks") }?;
    bookmarks.iter().map(atmiq_bookmark::parse).collect()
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
            filter: pointer::optional_text(given.filter, "filter")?.map(Into::into),
        })
    });

    /// Removes leased messages from their queues. ATMIQ_ROLLED_BACK means that some leases had
    /// ended; the other messages are removed all the same. It has all five acks.
    fn atmiq_stream_acknowledge(
        stream: *mut atmiq_stream, bookmarks: *const atmiq_bookmark, count: usize, acks: u32,
        command: *mut u64,
    ) -> c_int = execute(stream, acks, command, || {
        Ok(Command::Acknowledge { bookmarks: leases(bookmarks, count)?, cancel: false })
    });

    /// The same, but returns them to their queues as a rollback does.
    fn atmiq_stream_cancel(
        stream: *mut atmiq_stream, bookmarks: *const atmiq_bookmark, count: usize, acks: u32,
        command: *mut u64,
    ) -> c_int = execute(stream, acks, command, || {
        Ok(Command::Acknowledge { bookmarks: leases(bookmarks, count)?, cancel: true })
    });

    /// The same, but gives them a fate, as atmiq_reject does.
    fn atmiq_stream_reject(
        stream: *mut atmiq_stream, bookmarks: *const atmiq_bookmark, count: usize,
        reason: *const c_char, fate: i32, time: i64, acks: u32, command: *mut u64,
    ) -> c_int = execute(stream, acks, command, || {
        Ok(Command::Reject(leases(bookmarks, count)?, rejection(reason, fate, time)?))
    });

    /// The same, but keeps them, with leases that end `lease` milliseconds from now.
    fn atmiq_stream_extend(
        stream: *mut atmiq_stream, bookmarks: *const atmiq_bookmark, count: usize, lease: i64,
        acks: u32, command: *mut u64,
    ) -> c_int = execute(stream, acks, command, || {
        let span = arguments::span(lease, "lease")?.ok_or_else(|| invalid("lease is 0"))?;
        Ok(Command::Extend(leases(bookmarks, count)?, span))
    });

    /// Makes leased messages those of this thread's XA branch or transaction, as if it had dequeued
    /// them. ATMIQ_ROLLED_BACK means that some lease had ended, and that none was taken.
    fn atmiq_take_leases(bookmarks: *const atmiq_bookmark, count: usize, flags: c_uint) -> c_int =
        status(|| {
            let leases = leases(bookmarks, count)?;
            queue_call(flags, |client, call| client.coordinator().take_leases(&leases, call))
        });
}
