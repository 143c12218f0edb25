//! What comes back on a stream.

use std::{
    ffi::{c_char, c_void},
    ptr,
};

use atmiq_proto::model::{Ack, Acks, BufferType, Cause, Delivery, Event, Headers, Message, Name};

use super::{
    ATMIQ_OK,
    block::Block,
    bookmark::atmiq_bookmark,
    code,
    headers::{atmiq_header, lend_headers},
    message::{ATMIQ_UBF_TEXT, Wanted, atmiq_message, millis},
    ubf_text,
};
use crate::pointer;

/// Values of atmiq_event.kind.
pub const ATMIQ_EVENT_ACK: i32 = 1;
pub const ATMIQ_EVENT_MESSAGE: i32 = 2;
/// These two enclose a query's records, even if there are none.
pub const ATMIQ_EVENT_GROUP_BEGIN: i32 = 3;
pub const ATMIQ_EVENT_GROUP_END: i32 = 4;
/// The subscription has ended unasked, as when retention overtakes it; `status` says why.
pub const ATMIQ_EVENT_ENDED: i32 = 5;

/// Ack types. A command gets those that it asks for and that apply to it. This one: it arrived.
pub const ATMIQ_ACK_RECEIVED: u32 = 0x1;
/// It was accepted or refused.
pub const ATMIQ_ACK_PROCESSED: u32 = 0x2;
/// A write is on disk. One ack covers a run of successes up to its `sequence`, and a refusal has
/// its own. For a subscription it recurs, with a bookmark that is safe to resume from.
pub const ATMIQ_ACK_PERSISTED: u32 = 0x4;
/// The replay, query or delete is over.
pub const ATMIQ_ACK_COMPLETED: u32 = 0x8;
/// The counters of a query or a delete.
pub const ATMIQ_ACK_STATS: u32 = 0x10;
pub const ATMIQ_ACK_ALL: u32 = 0x1f;

// The bits pass between C and `Acks` unchanged.
const _: () = assert!(
    ATMIQ_ACK_RECEIVED == Acks::RECEIVED.0 as u32
        && ATMIQ_ACK_PROCESSED == Acks::PROCESSED.0 as u32
        && ATMIQ_ACK_PERSISTED == Acks::PERSISTED.0 as u32
        && ATMIQ_ACK_COMPLETED == Acks::COMPLETED.0 as u32
        && ATMIQ_ACK_STATS == Acks::STATS.0 as u32
        && ATMIQ_ACK_ALL == Acks::ALL.0 as u32
);

/// Values of atmiq_event.cause. From a queue, this one is under lease.
pub const ATMIQ_PUBLISHED: i32 = 1;
/// The body is only the key and the fields that changed.
pub const ATMIQ_CHANGED: i32 = 2;
/// A record of a query's result.
pub const ATMIQ_QUERIED: i32 = 3;
/// Out of focus, with the record's last body.
pub const ATMIQ_DELETED: i32 = 4;
pub const ATMIQ_EXPIRED: i32 = 5;
/// Out of focus, with the new body that fails the filter.
pub const ATMIQ_UNMATCHED: i32 = 6;

/// What does not apply is 0, or "" for text. The pointers are the stream's, and last until its
/// next atmiq_stream_next or its close.
#[repr(C)]
pub struct atmiq_event {
    pub kind: i32,
    /// For an ack or an end: ATMIQ_OK, or a code with its `reason` in words.
    pub status: i32,
    pub reason: *const c_char,
    /// The id of the subscription or query.
    pub subscription: *const c_char,
    /// The message's position, the publisher's last, or the one that a subscription has reached.
    pub bookmark: atmiq_bookmark,
    /// From here, for an ack: its one type.
    pub ack: u32,
    /// The backlog that a queue's consumer was granted.
    pub max_backlog: u32,
    /// The command's id; 0 for the logon, and for an ack that covers several.
    pub command: u64,
    /// For a logon, publish or delete, the last sequence id that it covers.
    pub sequence: u64,
    /// For a logon.
    pub client_name: *const c_char,
    pub version: *const c_char,
    /// With ATMIQ_ACK_STATS: records examined, passing the filter, sent and removed.
    pub topic_matches: u64,
    pub matches: u64,
    pub records_returned: u64,
    pub records_deleted: u64,
    /// From here, for a message: why it comes.
    pub cause: i32,
    /// ATMIQ_UBF_TEXT or 0.
    pub options: u32,
    /// Its topic or its queue.
    pub topic: *const c_char,
    pub key: *const c_char,
    /// It has a NUL after its end.
    pub data: *const c_void,
    pub length: usize,
    pub buffer_type: [c_char; 16],
    /// Unix time in milliseconds.
    pub published_at: i64,
    pub headers: *const atmiq_header,
    pub header_count: u32,
    /// From a queue, the message as a dequeue with ATMIQ_WHOLE gives it. Do not free it.
    pub message: *const atmiq_message,
    pub reserved: [i64; 5],
}

/// Owns the bytes that C has been given pointers to.
#[derive(Default)]
pub(super) struct Loans(Vec<*mut c_void>);

/// As for a `Vec`: to go on would lose a message.
const NO_MEMORY: &str = "there is no memory for an event";

impl Drop for Loans {
    fn drop(&mut self) {
        // SAFETY: each is from `malloc`, and is listed once.
        (self.0.iter()).for_each(|&start| unsafe { libc::free(start) });
    }
}

impl Loans {
    fn lend<T>(&mut self, fill: impl Fn(&mut Block) -> T) -> T {
        let (start, lent) = Block::build(fill).expect(NO_MEMORY);
        self.0.push(start);
        lent
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> *const c_void {
        self.lend(|block| block.bytes(bytes))
    }

    pub fn headers(&mut self, headers: &Headers) -> (*const atmiq_header, u32) {
        match headers.is_empty() {
            true => (ptr::null(), 0),
            false => self.lend(|block| lend_headers(block, headers)),
        }
    }

    /// With the body and headers of `event`.
    fn message(&mut self, envelope: &Message, event: &atmiq_event) -> *const atmiq_message {
        let wanted = Wanted {
            ubf_as_text: false,
            is_whole: true,
        };
        let mut message = atmiq_message::from_message(envelope, wanted).expect(NO_MEMORY);
        self.0.push(message.data);
        (message.data, message.length) = (event.data.cast_mut(), event.length);
        (message.headers, message.header_count) = (event.headers, event.header_count);
        message.options |= event.options;
        self.lend(|block| block.items(std::slice::from_ref(&message)))
    }

    pub fn text(&mut self, text: &str) -> *const c_char {
        match text {
            "" => c"".as_ptr(),
            _ => self.bytes(text.as_bytes()).cast(),
        }
    }

    fn name(&mut self, name: Option<&Name>) -> *const c_char {
        self.text(name.map_or("", Name::as_str))
    }
}

impl atmiq_event {
    pub(super) fn new(event: &Event, ubf_as_text: bool, loans: &mut Loans) -> Self {
        match event {
            Event::Ack(ack) => Self::from_ack(ack, loans),
            Event::Message(message) => Self::from_message(message, ubf_as_text, loans),
            Event::GroupBegin(id) => Self::bare(ATMIQ_EVENT_GROUP_BEGIN, Some(id), loans),
            Event::GroupEnd(id) => Self::bare(ATMIQ_EVENT_GROUP_END, Some(id), loans),
            Event::Ended(id, error) => Self {
                status: code(error),
                reason: loans.text(&error.to_string()),
                ..Self::bare(ATMIQ_EVENT_ENDED, Some(id), loans)
            },
        }
    }

    fn bare(kind: i32, subscription: Option<&Name>, loans: &mut Loans) -> Self {
        let empty = c"".as_ptr();
        Self {
            kind,
            subscription: loans.name(subscription),
            reason: empty,
            client_name: empty,
            version: empty,
            topic: empty,
            key: empty,
            data: empty.cast(),
            // SAFETY: it has only numbers and raw pointers, for which zero is valid.
            ..unsafe { std::mem::zeroed() }
        }
    }

    fn from_ack(ack: &Ack, loans: &mut Loans) -> Self {
        let (failure, stats) = (ack.status.as_ref().err(), ack.stats.unwrap_or_default());
        Self {
            status: failure.map_or(ATMIQ_OK, code),
            reason: loans.text(&failure.map(ToString::to_string).unwrap_or_default()),
            bookmark: atmiq_bookmark::new(ack.bookmark),
            ack: ack.kind.0.into(),
            max_backlog: ack.max_backlog.unwrap_or(0),
            command: ack.command.unwrap_or(0),
            sequence: ack.sequence.unwrap_or(0),
            client_name: loans.name(ack.client_name.as_ref()),
            version: loans.text(ack.version.as_deref().unwrap_or("")),
            topic_matches: stats.topic_matches,
            matches: stats.matches,
            records_returned: stats.records_returned,
            records_deleted: stats.records_deleted,
            ..Self::bare(ATMIQ_EVENT_ACK, ack.subscription.as_ref(), loans)
        }
    }

    fn from_message(message: &Delivery, ubf_as_text: bool, loans: &mut Loans) -> Self {
        // Damaged UBF comes as it is: an error here would lose the message.
        let text = (ubf_as_text && message.buffer_type == BufferType::Ubf)
            .then(|| ubf_text::from_body(&message.data).ok())
            .flatten();
        let body = text.as_ref().map_or(&*message.data, String::as_bytes);
        let (headers, header_count) = loans.headers(&message.headers);
        let mut event = Self {
            headers,
            header_count,
            bookmark: atmiq_bookmark::new(Some(message.bookmark)),
            cause: match message.cause {
                Cause::Published => ATMIQ_PUBLISHED,
                Cause::Changed => ATMIQ_CHANGED,
                Cause::Queried => ATMIQ_QUERIED,
                Cause::Deleted => ATMIQ_DELETED,
                Cause::Expired => ATMIQ_EXPIRED,
                Cause::Unmatched => ATMIQ_UNMATCHED,
            },
            options: text.as_ref().map_or(0, |_| ATMIQ_UBF_TEXT),
            topic: loans.text(message.topic.as_str()),
            key: loans.text(message.key.as_deref().unwrap_or("")),
            data: loans.bytes(body),
            length: body.len(),
            buffer_type: pointer::text_array(message.buffer_type.name()),
            published_at: millis(message.published_at),
            ..Self::bare(ATMIQ_EVENT_MESSAGE, Some(&message.subscription), loans)
        };
        if let Some(envelope) = &message.envelope {
            event.message = loans.message(envelope, &event);
        }
        event
    }
}
