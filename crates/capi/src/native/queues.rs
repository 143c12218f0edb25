use std::{
    ffi::{c_char, c_int, c_uint, c_void},
    time::Duration,
};

use atmiq_client::{CallOptions, Client, Timeout, xatmi::Context};
use atmiq_proto::model::{Dequeue, ErrorKind, MessageId, QueuePath, Result, Selector, Space};

use super::{
    arguments,
    message::{Wanted, atmiq_message},
    status,
};
use crate::{
    context::with_context,
    participant,
    pointer::{self, invalid},
};

/// Flags of both queue calls and of atmiq_publish. This one makes the call commit by itself.
pub const ATMIQ_NO_TRANSACTION: c_uint = 0x1;
/// A failure leaves the transaction able to commit.
pub const ATMIQ_NO_ABORT: c_uint = 0x2;
/// A signal handler ends the call, with ATMIQ_INTERRUPTED.
pub const ATMIQ_INTERRUPTIBLE: c_uint = 0x4;
/// Gives ATMIQ_INVALID where the call would otherwise commit by itself.
pub const ATMIQ_NEEDS_TRANSACTION: c_uint = 0x8;

/// Flags of atmiq_dequeue. This one sleeps until there is a message, or the timeout.
pub const ATMIQ_WAIT: c_uint = 0x100;
/// Leaves the message queued.
pub const ATMIQ_PEEK: c_uint = 0x200;
/// Takes the message with the given `id`, or the first with the given `corrid`.
pub const ATMIQ_BY_ID: c_uint = 0x400;
pub const ATMIQ_BY_CORRID: c_uint = 0x800;
/// Gives a UBF message in its text form, with numbers unrounded, and sets ATMIQ_UBF_TEXT.
pub const ATMIQ_UBF_AS_TEXT: c_uint = 0x1000;
/// Also gives the headers, the whole correlation id, the group, the unique id and the last reason.
pub const ATMIQ_WHOLE: c_uint = 0x2000;

const CALL_FLAGS: c_uint =
    ATMIQ_NO_TRANSACTION | ATMIQ_NO_ABORT | ATMIQ_INTERRUPTIBLE | ATMIQ_NEEDS_TRANSACTION;
pub(super) const BATCH_FLAGS: c_uint =
    ATMIQ_WAIT | ATMIQ_BY_CORRID | ATMIQ_UBF_AS_TEXT | ATMIQ_WHOLE;
const DEQUEUE_FLAGS: c_uint = BATCH_FLAGS | ATMIQ_PEEK | ATMIQ_BY_ID;

/// `message` is read only if the flags select by something in it. `filter` may be NULL.
pub(super) unsafe fn dequeue_options(
    filter: *const c_char,
    message: *const atmiq_message,
    flags: c_uint,
) -> Result<(Dequeue, Wanted)> {
    // SAFETY: by the contract in `pointer`.
    let selector = unsafe {
        let filter = pointer::optional_text(filter, "filter")?;
        match (flags & (ATMIQ_BY_ID | ATMIQ_BY_CORRID), filter) {
            (0, None) => Selector::Next,
            (0, Some(filter)) => Selector::Matching(filter.into()),
            (ATMIQ_BY_ID, None) => Selector::Id(MessageId((*message).id)),
            (ATMIQ_BY_CORRID, None) => Selector::Correlation((*message).correlation()?),
            _ => {
                return Err(invalid(
                    "give one of ATMIQ_BY_ID, ATMIQ_BY_CORRID and a filter",
                ));
            }
        }
    };
    let options = Dequeue {
        wait: flags & ATMIQ_WAIT != 0,
        peek: flags & ATMIQ_PEEK != 0,
        ..Dequeue::of(selector)
    };
    let wanted = Wanted {
        ubf_as_text: flags & ATMIQ_UBF_AS_TEXT != 0,
        is_whole: flags & ATMIQ_WHOLE != 0,
    };
    Ok((options, wanted))
}

pub(super) unsafe fn path(space: *const c_char, queue: *const c_char) -> Result<QueuePath> {
    // SAFETY: by the contract in `pointer`.
    let text = |string, argument| unsafe { pointer::text(string, argument) };
    let (space, queue) = (text(space, "space")?, text(queue, "queue")?);
    Ok(QueuePath {
        space: Space::Named(space.parse()?),
        queue: queue.parse()?,
    })
}

pub(super) fn queue_call<T>(
    flags: c_uint,
    mut call: impl FnMut(&mut Client, CallOptions) -> Result<T>,
) -> Result<T> {
    pointer::check_flags(flags.into(), CALL_FLAGS.into())?;
    with_context(|context| {
        let options = CallOptions {
            timeout: context.native_timeout,
            outside_transaction: flags & ATMIQ_NO_TRANSACTION != 0,
            no_abort: flags & ATMIQ_NO_ABORT != 0,
            interruptible: flags & ATMIQ_INTERRUPTIBLE != 0,
            no_block: false,
        };
        context.client.set_timeout(Timeout::Default);
        participant::route(context, |client| {
            let commits_alone = options.outside_transaction || !client.in_transaction();
            if commits_alone && flags & ATMIQ_NEEDS_TRANSACTION != 0 {
                let problem =
                    "the call needs a transaction, and is in no branch or transaction of atmiq's";
                return Err(ErrorKind::WrongState.because(problem));
            }
            call(client, options)
        })
    })
}

fn with_timeout(action: impl FnOnce(&mut Context) -> Result<()>) -> c_int {
    status(|| {
        with_context(|context| {
            context.client.set_timeout(context.native_timeout);
            action(context)
        })
    })
}

exports! {
    /// Puts a message on a queue, and sets its `id`. It belongs to this thread's XA branch or
    /// transaction; with neither, it is on disk when the call returns.
    fn atmiq_enqueue(
        space: *const c_char, queue: *const c_char, message: *mut atmiq_message, flags: c_uint,
    ) -> c_int = status(|| {
        let (path, message) = (path(space, queue)?, pointer::required(message, "message")?);
        let new = message.to_new_message()?;
        let sent = queue_call(flags, |client, call| client.enqueue_with(&path, new.clone(), call))?;
        message.report_enqueued(&sent);
        Ok(())
    });

    /// Takes a message and overwrites all of `*message` with it. On failure that is unchanged.
    fn atmiq_dequeue(
        space: *const c_char, queue: *const c_char, message: *mut atmiq_message, flags: c_uint,
    ) -> c_int = atmiq_dequeue_where(space, queue, std::ptr::null(), message, flags);

    /// The same, for the first message that passes a filter such as "region = 'north'".
    fn atmiq_dequeue_where(
        space: *const c_char, queue: *const c_char, filter: *const c_char,
        message: *mut atmiq_message, flags: c_uint,
    ) -> c_int = status(|| {
        let (path, message) = (path(space, queue)?, pointer::required(message, "message")?);
        let (options, wanted) = dequeue_options(filter, message, flags)?;
        *message = queue_call(flags & !DEQUEUE_FLAGS, |client, call| {
            let convert = |message| atmiq_message::from_message(&message, wanted);
            client.reader().dequeue(&path, options.clone(), call, convert)
        })?;
        Ok(())
    });

    /// Makes a queue for replies, which goes with its messages when this thread's connection ends.
    /// `name` has room for 128 bytes, as a message's reply_queue has.
    fn atmiq_open_temporary(space: *const c_char, name: *mut c_char) -> c_int = status(|| {
        let space = Space::Named(arguments::name(space, "space")?);
        let name = pointer::required(name.cast::<[c_char; 128]>(), "name")?;
        let made = queue_call(ATMIQ_NO_TRANSACTION, |client, _| client.open_temporary_queue(&space))?;
        pointer::fill_text(name, made.queue.as_str());
        Ok(())
    });

    /// Ends one of this thread's temporary queues now.
    fn atmiq_close_temporary(space: *const c_char, queue: *const c_char) -> c_int = status(|| {
        let path = path(space, queue)?;
        queue_call(ATMIQ_NO_TRANSACTION, |client, _| client.close_temporary_queue(&path))
    });

    /// Frees the data of a dequeued message. NULL is fine.
    fn atmiq_free(data: *mut c_void) =
        // SAFETY: the caller passes what a dequeue got from `malloc`, once.
        libc::free(data);

    /// Starts a transaction, for a thread that has no coordinator. A timeout of 0 means none.
    fn atmiq_begin(timeout_ms: u64) -> c_int = with_timeout(|context| {
        context.require_no_foreign_branch()?;
        context.client.begin((timeout_ms > 0).then(|| Duration::from_millis(timeout_ms)))
    });

    /// Commits it: ATMIQ_OK, ATMIQ_ROLLED_BACK or ATMIQ_UNKNOWN.
    fn atmiq_commit() -> c_int = with_timeout(|context| context.client.commit());

    /// Rolls it back.
    fn atmiq_rollback() -> c_int = with_timeout(|context| context.client.rollback());

    /// Sets how long this thread's atmiq_ calls may take.
    /// 0 restores the default; -1 means no limit.
    fn atmiq_set_timeout(timeout_ms: i64) -> c_int = status(|| {
        let timeout = arguments::timeout(timeout_ms)?;
        with_context(|context| {
            context.native_timeout = timeout;
            Ok(())
        })
    });
}
