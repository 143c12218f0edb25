//! What a message has beside its buffer and its control block: headers, and failures.

use std::cell::Cell;

use atmiq_client::xatmi::call_info;
use atmiq_proto::model::{BufferType, Content};

use super::{buffers::Buffer, prelude::*};
use crate::{
    pointer::required,
    ubf::{UBFH, names, view},
};

thread_local! {
    static FAILURES: Cell<Option<Box<(u32, String)>>> = const { Cell::new(None) };
}

/// For the message or request that this thread has just received.
pub(super) fn note_failures(failures: Option<Box<(u32, String)>>) {
    _ = FAILURES.try_with(|last| last.set(failures));
}

fn message_buffer(msg: *const c_char) -> Result<Buffer> {
    match msg.is_null() {
        true => Err(pointer::null("msg")),
        false => Buffer::find(msg, "msg"),
    }
}

exports! {
    /// Gives the buffer `msg` these headers, in place of those that tpgetcallinfo shows. They go
    /// wherever it is sent. Each field of `info` is the header of its name. With none, all go.
    fn tpsetcallinfo(msg: *const c_char, info: *const UBFH, flags: c_long) -> c_int = status(|| {
        pointer::check_flags(flags, TPNOFLAGS)?;
        let buffer = message_buffer(msg)?;
        let fields = view(info).map_err(|cause| invalid(format!("info: {cause}")))?;
        let headers = call_info::replace(&buffer.headers(), fields, names().ok().as_deref())?;
        buffer.with_headers(headers);
        Ok(())
    });

    /// Puts the headers of the buffer `msg` in `*info`, which is NULL or a buffer, and may be moved.
    /// With none it fails with TPESYSTEM. With TPCI_NOEOFERR it gives 1, or 0 if there are none.
    fn tpgetcallinfo(msg: *const c_char, info: *mut *mut UBFH, flags: c_long) -> c_int =
        export(-1, || {
            pointer::check_flags(flags, TPCI_NOEOFERR)?;
            let (headers, info) = (message_buffer(msg)?.headers(), required(info, "info")?);
            let buffer = Buffer::find(info.cast(), "*info")?;
            match (headers.is_empty(), flags) {
                (true, TPCI_NOEOFERR) => return Ok(0),
                (true, _) => return Err(TpError::new(TPESYSTEM, "the buffer has no headers")),
                (false, _) => {}
            }
            let fields = call_info::to_fields(&headers, names().ok().as_deref())?;
            *info = buffer.receive(&Content::new(BufferType::Ubf, fields))?.0.start.cast();
            Ok((flags == TPCI_NOEOFERR).into())
        });

    /// Gives how often the message that this thread last got, by tpdequeue or as a request, has
    /// failed in its queue. Unless `reason` is NULL, it gets the last reason, cut to `size` bytes.
    fn tpgetfailures(reason: *mut c_char, size: c_long) -> c_long = export(-1, || {
        let last = FAILURES.try_with(Cell::take).unwrap_or_default();
        let (count, text) = last.as_deref().cloned().unwrap_or_default();
        note_failures(last);
        if !reason.is_null() {
            let size = usize::try_from(size).ok().filter(|&size| size > 0);
            let size = size.ok_or_else(|| invalid("size is not above 0"))?;
            // SAFETY: the caller says that it has `size` bytes.
            pointer::fill_text(std::slice::from_raw_parts_mut(reason, size), &text);
        }
        Ok(count.into())
    });
}
