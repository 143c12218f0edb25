use std::ffi::c_short;

use atmiq_client::{
    CallOptions, Client,
    xatmi::{Extras, Stamp},
};
use atmiq_proto::model::{Content, Name, QueuePath, Space};

use self::SpaceArgument::{Named, Numbered};
use super::{
    buffers::Buffer,
    call_info::note_failures,
    control::{Control, ControlBlock},
    prelude::*,
    timeouts,
};
use crate::{participant, pointer::required};

const QUEUE_CALL_FLAGS: c_long =
    TPNOTRAN | TPNOBLOCK | TPNOTIME | TPSIGRSTRT | TPNOCHANGE | TPNOABORT | TPTRANSUSPEND;

/// The first arguments of a queue call.
#[derive(Clone, Copy)]
pub(super) enum SpaceArgument {
    Named(*const c_char),
    Numbered(c_short, c_short),
}

impl SpaceArgument {
    unsafe fn path(self, qname: *const c_char) -> Result<QueuePath> {
        // SAFETY: by the contract in `pointer`.
        let queue = unsafe { pointer::text(qname, "qname") }?.parse();
        let queue = queue.map_err(|cause| invalid(format!("qname: {cause}")))?;
        let space = match self {
            Self::Numbered(0, 0) => return Err(invalid("nodeid and srvid are both 0")),
            Self::Numbered(nodeid, srvid) => Space::Numbered { nodeid, srvid },
            Self::Named(qspace) => {
                // SAFETY: as above.
                let name = unsafe { pointer::text(qspace, "qspace") }?;
                let kind = match name.len() > Name::MAX_LEN {
                    true => ErrorKind::UnknownSpace,
                    false => ErrorKind::InvalidArgument,
                };
                let refusal = |cause| kind.because(format!("qspace: {cause}"));
                Space::Named(name.parse().map_err(refusal)?)
            }
        };
        Ok(QueuePath { space, queue })
    }
}

/// What the queue calls share: arguments, call flags, and the diagnostic.
unsafe fn queue_call(
    space: SpaceArgument,
    qname: *const c_char,
    ctl: *mut impl ControlBlock,
    flags: c_long,
    mut call: impl FnMut(&mut Client, &QueuePath, &mut Control, CallOptions, Stamp) -> Result<()>,
) -> c_int {
    status(|| {
        // SAFETY: by the contract in `pointer`. `qname` may point into `*ctl`, as it does for
        // a reply, so it is copied before `ctl` is borrowed.
        let (path, ctl) = unsafe { (space.path(qname), required(ctl, "ctl")?) };
        let ctl = &mut ctl.fields();
        ctl.report_outcome(None);
        let result = with_context(|context| {
            pointer::check_flags(flags, QUEUE_CALL_FLAGS)?;
            let path = path?;
            let options = timeouts::call_options(context, flags)?;
            if ctl.dialect.rules().queue_calls_spend_priority {
                context.spend_priority();
            }
            let stamp = context.stamp;
            participant::route(context, |client| call(client, &path, ctl, options, stamp))
        });
        (result.map_err(TpError::of_queue_call))
            .inspect_err(|error| ctl.report_outcome(Some(error)))
    })
}

pub(super) unsafe fn enqueue(
    space: SpaceArgument,
    qname: *const c_char,
    ctl: *mut impl ControlBlock,
    data: *const c_char,
    len: c_long,
    flags: c_long,
) -> c_int {
    let call = |client: &mut Client, path: &QueuePath, ctl: &mut Control, options, stamp| {
        if data.is_null() && !ctl.dialect.rules().has_empty_messages {
            return Err(invalid("data is NULL"));
        }
        // SAFETY: the enqueue drops the message.
        let mut message = ctl.new_message(unsafe { Buffer::find(data, "data")?.lend(len) }?)?;
        if ctl.dialect.rules().client_id_is_numbers {
            Extras::edit(&mut message.content, |extras| extras.notes.stamp = stamp);
        }
        ctl.note_differences(&path.queue);
        ctl.report_enqueued(client.enqueue_with(path, message, options)?);
        Ok(())
    };
    // SAFETY: the caller's contract is this function's.
    unsafe { queue_call(space, qname, ctl, flags, call) }
}

/// A STRING with no text is not empty: it has its terminator.
fn is_empty(content: &Content) -> bool {
    content.data.is_empty() && !content.buffer_type.is_text()
}

pub(super) unsafe fn dequeue(
    space: SpaceArgument,
    qname: *const c_char,
    ctl: *mut impl ControlBlock,
    data: *mut *mut c_char,
    len: *mut c_long,
    flags: c_long,
) -> c_int {
    let call = |client: &mut Client, path: &QueuePath, ctl: &mut Control, call_options, _| {
        // SAFETY: by the contract in `pointer`.
        let (data, len) = unsafe { (required(data, "data")?, required(len, "len")?) };
        let buffer = Buffer::find(*data, "*data")?;
        let mut options = ctl.dequeue_options();
        if flags & TPNOCHANGE != 0 {
            options.require_type = Some(buffer.buffer_type()?);
        }
        client
            .reader()
            .dequeue(path, options, call_options, |message| {
                let (buffer, length) = match ctl.dialect.rules().has_empty_messages {
                    true if is_empty(&message.content) => {
                        (buffer.receive_headers(&message.content), 0)
                    }
                    _ => buffer.receive(&message.content)?,
                };
                (*data, *len) = (buffer.start, length);
                ctl.report_message(&message);
                note_failures(
                    (message.failure_reason).map(|why| Box::new((message.failures, why))),
                );
                Ok(())
            })
    };
    // SAFETY: the caller's contract is this function's.
    unsafe { queue_call(space, qname, ctl, flags, call) }
}

exports! {
    /// Puts the buffer `data` on a queue, and sets ctl->msgid. `len` counts only for CARRAY.
    /// Outside a transaction the message is on disk when the call returns. If it repeats a unique
    /// id, ctl->diagnostic is QMREPEAT and the id is the first one's.
    /// Flags: TPNOTRAN, TPNOBLOCK, TPNOTIME, TPSIGRSTRT, TPNOABORT.
    fn tpenqueue(
        qspace: *const c_char, qname: *const c_char, ctl: *mut TPQCTL, data: *const c_char,
        len: c_long, flags: c_long,
    ) -> c_int = enqueue(Named(qspace), qname, ctl, data, len, flags);

    /// Takes a message into `*data`, which is NULL or a buffer, and may be moved or retyped.
    /// Fills in `*ctl` and sets its flags anew. Flags: those of tpenqueue, and TPNOCHANGE.
    fn tpdequeue(
        qspace: *const c_char, qname: *const c_char, ctl: *mut TPQCTL, data: *mut *mut c_char,
        len: *mut c_long, flags: c_long,
    ) -> c_int = dequeue(Named(qspace), qname, ctl, data, len, flags);

    /// tpenqueue, with the space given by its numbers.
    fn tpenqueueex(
        nodeid: c_short, srvid: c_short, qname: *const c_char, ctl: *mut TPQCTL,
        data: *const c_char, len: c_long, flags: c_long,
    ) -> c_int = enqueue(Numbered(nodeid, srvid), qname, ctl, data, len, flags);

    /// tpdequeue, with the space given by its numbers.
    fn tpdequeueex(
        nodeid: c_short, srvid: c_short, qname: *const c_char, ctl: *mut TPQCTL,
        data: *mut *mut c_char, len: *mut c_long, flags: c_long,
    ) -> c_int = dequeue(Numbered(nodeid, srvid), qname, ctl, data, len, flags);
}
