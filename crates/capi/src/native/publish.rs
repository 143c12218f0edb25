//! Writing to topics: publishes, deletes, and the refusals of them.

use std::{
    ffi::{c_char, c_int, c_uint, c_void},
    ptr,
};

use atmiq_client::FailedWrite;
use atmiq_proto::model::{Command, Deletion, Publication, Result};

use super::{
    arguments, code,
    event::Loans,
    headers::{atmiq_header, read_headers},
    message::{ATMIQ_UBF_TEXT, read_body},
    queues::queue_call,
    status,
    stream::{atmiq_stream, execute, still_queued, with_stream},
};
use crate::pointer;

/// For a publication: merge it into its key's record. For a subscription: send only what changed.
pub const ATMIQ_DELTA: u32 = 0x20;

/// A message for a topic. Start from all zeroes.
#[repr(C)]
pub struct atmiq_publication {
    pub topic: *const c_char,
    pub data: *const c_void,
    pub length: usize,
    /// Empty means "CARRAY". Filters, keys and deltas read "JSON" and "UBF". "JSON" must parse.
    pub buffer_type: [c_char; 16],
    /// Only for a keyed topic that has no key fields.
    pub key: *const c_char,
    /// How many milliseconds a keyed topic's record lasts. 0 leaves that to the topic.
    pub lifetime: i64,
    /// ATMIQ_DELTA and ATMIQ_UBF_TEXT.
    pub options: u32,
    /// A record has the headers of its last publish, even if that was a delta.
    pub headers: *const atmiq_header,
    pub header_count: u32,
    /// For later versions; must be zero.
    pub reserved: [i64; 6],
}

/// A write that the daemon refused. What a publish store had left is reported so too if another
/// client has used its sequence id: with ATMIQ_CONFLICT, or ATMIQ_UNKNOWN if it may have arrived.
#[repr(C)]
pub struct atmiq_refusal {
    pub sequence: u64,
    pub status: i32,
    pub reason: *const c_char,
    /// It can be published again. For a delete that was resent it has only the topic.
    pub publication: atmiq_publication,
    pub reserved: [i64; 4],
}

unsafe fn parse(publication: *const atmiq_publication) -> Result<Publication> {
    // SAFETY: by the contract in `pointer`, which holds for the struct's pointers too.
    unsafe {
        let given = arguments::given(publication, "publication")?;
        let known = ATMIQ_DELTA | ATMIQ_UBF_TEXT;
        arguments::check_options(given.options, known, &given.reserved, "the publication")?;
        let (buffer_type, body) =
            read_body(&given.buffer_type, given.data, given.length, given.options)?;
        Ok(Publication {
            key: pointer::optional_text(given.key, "key")?.map(Into::into),
            headers: read_headers(given.headers, given.header_count)?,
            is_delta: given.options & ATMIQ_DELTA != 0,
            lifetime: arguments::span(given.lifetime, "lifetime")?,
            ..Publication::new(arguments::name(given.topic, "topic")?, buffer_type, body)
        })
    }
}

fn refusal(failed: &FailedWrite, loans: &mut Loans) -> atmiq_refusal {
    // SAFETY: it has only numbers and raw pointers, for which zero is valid.
    let blank: atmiq_publication = unsafe { std::mem::zeroed() };
    let (headers, header_count) = match &failed.command {
        Command::Publish(sent) => loans.headers(&sent.headers),
        _ => (ptr::null(), 0),
    };
    let publication = match &failed.command {
        Command::Publish(sent) => atmiq_publication {
            topic: loans.text(sent.topic.as_str()),
            data: loans.bytes(&sent.data),
            length: sent.data.len(),
            buffer_type: pointer::text_array(sent.buffer_type.name()),
            key: sent.key.as_ref().map_or(ptr::null(), |key| loans.text(key)),
            lifetime: (sent.lifetime)
                .map_or(0, |span| span.as_millis().try_into().unwrap_or(i64::MAX)),
            options: if sent.is_delta { ATMIQ_DELTA } else { 0 },
            headers,
            header_count,
            ..blank
        },
        Command::Delete(topic, _) => atmiq_publication {
            topic: loans.text(topic.as_str()),
            ..blank
        },
        _ => blank,
    };
    atmiq_refusal {
        sequence: failed.sequence,
        status: code(&failed.error),
        reason: loans.text(&failed.error.to_string()),
        publication,
        reserved: [0; 4],
    }
}

exports! {
    /// Publishes one message. It belongs to this thread's XA branch or transaction; with neither,
    /// it is on disk when the call returns. A stream is much faster for many.
    fn atmiq_publish(publication: *const atmiq_publication, flags: c_uint) -> c_int = status(|| {
        let given = parse(publication)?;
        queue_call(flags, |client, call| client.coordinator().publish(given.clone(), false, call))?;
        Ok(())
    });

    /// Queues a publish, to be sent with others. Acks: received, processed, persisted.
    /// After ATMIQ_UNKNOWN a stream that has a name sends it again by itself: do not repeat it.
    fn atmiq_stream_publish(
        stream: *mut atmiq_stream, publication: *const atmiq_publication, acks: u32,
        command: *mut u64,
    ) -> c_int = execute(stream, acks, command, || parse(publication).map(Command::Publish));

    /// Returns once every publish is on the daemon's disk or refused, and gives those refused since
    /// the last flush. The array is the stream's, and lasts until its next flush or its close.
    fn atmiq_stream_flush(
        stream: *mut atmiq_stream, refused: *mut *const atmiq_refusal, count: *mut usize,
    ) -> c_int = with_stream(stream, |open| {
        let refused = pointer::required(refused, "refused")?;
        let count = pointer::required(count, "count")?;
        (*refused, *count) = (ptr::null(), 0);
        let (failures, mut loans) = (open.stream.flush().map_err(still_queued)?, Loans::default());
        let refusals = failures.iter().map(|failed| refusal(failed, &mut loans));
        open.refusals = (refusals.collect(), loans);
        (*refused, *count) = (open.refusals.0.as_ptr(), open.refusals.0.len());
        Ok(())
    });

    /// Deletes a keyed topic's records that have these keys. Every delete has all five acks.
    fn atmiq_stream_delete_keys(
        stream: *mut atmiq_stream, topic: *const c_char, keys: *const *const c_char,
        key_count: usize, acks: u32, command: *mut u64,
    ) -> c_int = execute(stream, acks, command, || {
        let keys = Deletion::Keys(arguments::keys(keys, key_count)?);
        Ok(Command::Delete(arguments::name(topic, "topic")?, keys))
    });

    /// Deletes the record that publishing `sample` would replace.
    fn atmiq_stream_delete_like(
        stream: *mut atmiq_stream, sample: *const atmiq_publication, acks: u32, command: *mut u64,
    ) -> c_int = execute(stream, acks, command, || {
        let sample = parse(sample)?;
        let deletion = match sample.key {
            Some(key) => Deletion::Keys(vec![key]),
            None => Deletion::Like(sample.buffer_type, sample.data),
        };
        Ok(Command::Delete(sample.topic, deletion))
    });

    /// Deletes the records that pass `filter`; "1=1" means all.
    fn atmiq_stream_delete_where(
        stream: *mut atmiq_stream, topic: *const c_char, filter: *const c_char, acks: u32,
        command: *mut u64,
    ) -> c_int = execute(stream, acks, command, || {
        let filter = Deletion::Where(pointer::text(filter, "filter")?.into());
        Ok(Command::Delete(arguments::name(topic, "topic")?, filter))
    });
}
