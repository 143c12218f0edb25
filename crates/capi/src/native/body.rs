//! A message's bytes, as C gives them.

use std::ffi::{c_char, c_void};

use atmiq_proto::{
    model::{BufferType, Result},
    wire::try_copy,
};

use super::{arguments, check_message_len, message::ATMIQ_UBF_TEXT, ubf_text};
use crate::pointer::{self, invalid};

pub(super) unsafe fn read(
    buffer_type: &[c_char],
    data: *const c_void,
    length: usize,
    options: u32,
) -> Result<(BufferType, Vec<u8>)> {
    let buffer_type = match pointer::field_text(buffer_type, "buffer_type")? {
        "" => BufferType::Carray,
        name => BufferType::from_name(name)
            .ok_or_else(|| invalid(format!("there is no buffer type {name:?}")))?,
    };
    check_message_len(length)?;
    // SAFETY: the caller says that `data` has `length` bytes.
    let data = unsafe { arguments::array(data.cast::<u8>(), length, "data") }?;
    // C programs count a string's terminator as often as not.
    let text = data.strip_suffix(b"\0").unwrap_or(data);
    let body = match (buffer_type, options & ATMIQ_UBF_TEXT != 0) {
        (BufferType::Ubf, true) => ubf_text::to_body(text)?,
        (_, true) => return Err(invalid("ATMIQ_UBF_TEXT needs the buffer_type \"UBF\"")),
        _ if buffer_type.is_text() => try_copy(text)?,
        _ => try_copy(data)?,
    };
    Ok((buffer_type, body))
}
