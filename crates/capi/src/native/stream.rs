//! A stream's life: opening it, running its commands, reading its events and closing it.

use std::ffi::{c_char, c_int};

use atmiq_client::{Stream, StreamOptions, stores::FilePublishStore};
use atmiq_proto::model::{Acks, Command, Error, ErrorKind, Result};

use super::{
    arguments,
    bookmark::atmiq_bookmark,
    event::{Loans, atmiq_event},
    publish::atmiq_refusal,
    queues::ATMIQ_UBF_AS_TEXT,
    status,
};
use crate::pointer::{self, invalid};

/// A connection for topics, for one thread at a time and outside any transaction. It sends and
/// receives only inside its calls. After a lost connection it logs on again and resumes.
///
/// Each command takes the ATMIQ_ACK_ types that it wants, and gives its id in `*command` unless
/// that is NULL. A refusal is the call's own code, except for a publish: see atmiq_stream_flush.
pub struct atmiq_stream {
    pub(super) stream: Stream,
    ubf_as_text: bool,
    event_loans: Loans,
    pub(super) refusals: (Vec<atmiq_refusal>, Loans),
}

/// Start from all zeroes, which is the default for every field.
#[repr(C)]
pub struct atmiq_stream_options {
    /// Under a name the daemon drops the sequence ids that it has had, so publishes are resent
    /// safely. A later logon of the name evicts this one, whose calls then give ATMIQ_CONFLICT.
    /// A write that gave that stays in the publish store, and a later open sends it.
    pub name: *const c_char,
    /// NULL means ATMIQ_ADDR.
    pub address: *const c_char,
    /// A file that holds publishes until the daemon has them; NULL means memory. It needs a name.
    pub publish_store: *const c_char,
    /// For the logon: ATMIQ_ACK_RECEIVED and ATMIQ_ACK_PROCESSED.
    pub acks: u32,
    /// ATMIQ_UBF_AS_TEXT or 0.
    pub options: u32,
    /// How long a call may take and try to reconnect, in milliseconds; -1 means no limit.
    pub timeout: i64,
    /// For later versions; must be zero.
    pub reserved: [i64; 8],
}

impl atmiq_stream_options {
    unsafe fn parse(&self) -> Result<StreamOptions> {
        let known = ATMIQ_UBF_AS_TEXT;
        arguments::check_options(self.options, known, &self.reserved, "the stream")?;
        let mut options = StreamOptions {
            // SAFETY: by the contract in `pointer`.
            name: unsafe { arguments::optional_name(self.name, "name") }?,
            // SAFETY: as above.
            address: unsafe { pointer::optional_text(self.address, "address") }?.map(Into::into),
            store: None,
            acks: ack_types(self.acks)?,
            timeout: arguments::timeout(self.timeout)?,
        };
        if !self.publish_store.is_null() {
            // Asked first, so that the mistake leaves no file behind.
            if options.name.is_none() {
                return Err(invalid("a publish store needs a client name"));
            }
            // SAFETY: as above.
            let path = unsafe { arguments::file(self.publish_store, "publish_store") }?;
            options.store = Some(Box::new(FilePublishStore::open(path)?));
        }
        Ok(options)
    }
}

fn ack_types(bits: u32) -> Result<Acks> {
    let acks = u8::try_from(bits).ok().map(Acks);
    acks.filter(|&acks| Acks::ALL.has(acks))
        .ok_or_else(|| invalid(format!("{bits:#x} is not a set of ack types")))
}

/// A write that is still queued may yet take effect, so its code must not say that it had none.
pub(super) fn still_queued(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NoDaemon | ErrorKind::TimedOut | ErrorKind::Interrupted => ErrorKind::DaemonLost
            .because(format!(
                "the writes stay queued, so do not repeat them ({error})"
            )),
        _ => error,
    }
}

pub(super) unsafe fn with_stream(
    stream: *mut atmiq_stream,
    action: impl FnOnce(&mut atmiq_stream) -> Result<()>,
) -> c_int {
    // SAFETY: by the contract in `pointer`.
    status(|| action(unsafe { pointer::required(stream, "stream") }?))
}

/// The body of an export that runs one command.
pub(super) unsafe fn execute(
    stream: *mut atmiq_stream,
    acks: u32,
    id: *mut u64,
    command: impl FnOnce() -> Result<Command>,
) -> c_int {
    let run = |atmiq_stream { stream, .. }: &mut atmiq_stream| {
        let (acks, sequence) = (ack_types(acks)?, stream.next_sequence());
        match stream.execute(command()?, acks) {
            // SAFETY: by the contract in `pointer`.
            Ok(given) => unsafe { arguments::offer(id, given) },
            Err(error) if stream.next_sequence() != sequence => return Err(still_queued(error)),
            Err(error) => return Err(error),
        }
        Ok(())
    };
    // SAFETY: as above.
    unsafe { with_stream(stream, run) }
}

exports! {
    /// Attaches and logs on, and resends what the publish store has from an earlier run.
    /// `options` may be NULL. On failure `*stream` is NULL.
    fn atmiq_stream_open(
        options: *const atmiq_stream_options, stream: *mut *mut atmiq_stream,
    ) -> c_int = status(|| {
        let (options, place) = (options.as_ref(), pointer::required(stream, "stream")?);
        *place = std::ptr::null_mut();
        let parsed = options.map(|options| options.parse()).transpose()?;
        *place = Box::into_raw(Box::new(atmiq_stream {
            stream: Stream::open(parsed.unwrap_or_default())?,
            ubf_as_text: options.is_some_and(|given| given.options & ATMIQ_UBF_AS_TEXT != 0),
            event_loans: Loans::default(),
            refusals: Default::default(),
        }));
        Ok(())
    });

    /// Flushes, ends the subscriptions and leases, and frees the stream whatever it gives.
    /// If no flush has reported a refused publish, this gives the first one's code. NULL is fine.
    fn atmiq_stream_close(stream: *mut atmiq_stream) -> c_int = status(|| {
        let flushed = arguments::owned(stream).map_or(Ok(Vec::new()), |mut it| it.stream.flush());
        let mut refused = flushed.map_err(still_queued)?.into_iter();
        refused.next().map_or(Ok(()), |first| Err(first.error))
    });

    /// Gives the last sequence id that the daemon had for this name at logon, or 0, and the
    /// bookmark of its last message. Either pointer may be NULL.
    fn atmiq_stream_last_persisted(
        stream: *mut atmiq_stream, sequence: *mut u64, bookmark: *mut atmiq_bookmark,
    ) -> c_int = with_stream(stream, |open| {
        let (last, position) = open.stream.last_persisted();
        arguments::offer(sequence, last);
        arguments::offer(bookmark, atmiq_bookmark::new(position));
        Ok(())
    });

    /// Gives the sequence id that the next publish or delete gets.
    fn atmiq_stream_next_sequence(stream: *mut atmiq_stream, sequence: *mut u64) -> c_int =
        with_stream(stream, |open| {
            *pointer::required(sequence, "sequence")? = open.stream.next_sequence();
            Ok(())
        });

    /// Numbers later publishes and deletes from `sequence`, as when a whole input is read again.
    fn atmiq_stream_set_next_sequence(stream: *mut atmiq_stream, sequence: u64) -> c_int =
        with_stream(stream, |open| open.stream.set_next_sequence(sequence));

    /// Overwrites `*event` with the next event, or gives ATMIQ_NO_MESSAGE if none comes in time.
    /// A timeout of 0 only looks; -1 waits for ever.
    fn atmiq_stream_next(
        stream: *mut atmiq_stream, event: *mut atmiq_event, timeout_ms: i64,
    ) -> c_int = with_stream(stream, |open| {
        let place = pointer::required(event, "event")?;
        let wait = match timeout_ms {
            -1 => None,
            _ => Some(arguments::span(timeout_ms, "the timeout")?.unwrap_or_default()),
        };
        let event = open.stream.next(wait)?;
        let event = event.ok_or_else(|| ErrorKind::NoMessage.because("there is no event"))?;
        open.event_loans = Loans::default();
        *place = atmiq_event::new(&event, open.ubf_as_text, &mut open.event_loans);
        Ok(())
    });
}
