use std::{
    ffi::{c_char, c_void},
    ptr,
    time::Duration,
};

use atmiq_client::xatmi::{Extras, long_ids};
use atmiq_proto::{
    model::{
        BufferType, Content, CorrelationId, Durability, Enqueued, Expiry, Message, MessageId, Name,
        NewMessage, Placement, Result, Timestamp, When,
    },
    wire::try_copy,
};

use super::{
    arguments,
    block::Block,
    check_message_len,
    headers::{atmiq_header, lend_headers, read_headers},
    ubf_text,
};
use crate::pointer::{self, invalid};

/// Bits of atmiq_message.options.
pub const ATMIQ_HAS_CORRID: u32 = 0x1;
/// Goes ahead of all others.
pub const ATMIQ_TOP: u32 = 0x2;
/// Goes just ahead of the message in `id`.
pub const ATMIQ_BEFORE_ID: u32 = 0x4;
/// Overrides the queue's expire_after.
pub const ATMIQ_NEVER_EXPIRES: u32 = 0x8;
/// The message is UBF, and `data` is its text form, with ((BFLDID32)id) for each name.
pub const ATMIQ_UBF_TEXT: u32 = 0x10;
/// The field has no effect, and only reaches tpdequeue, as one of a TPQCTL does without its flag.
pub const ATMIQ_UNFLAGGED_CORRID: u32 = 0x20;
pub const ATMIQ_UNFLAGGED_REPLY_QUEUE: u32 = 0x40;
pub const ATMIQ_UNFLAGGED_FAILURE_QUEUE: u32 = 0x80;
/// The correlation id is `long_corrid`, and not `corrid`. No dequeue sets it.
pub const ATMIQ_HAS_LONG_CORRID: u32 = 0x100;
/// Set by an enqueue: the queue had this unique id and stored nothing, and `id` is the first one's.
pub const ATMIQ_REPEAT: u32 = 0x200;

/// What Enduro/X's TPQCTL holds.
const MAX_UNFLAGGED_LEN: usize = 15;

/// Values of atmiq_message.durability. 0 leaves it to the queue.
pub const ATMIQ_PERSISTENT: i32 = 1;
pub const ATMIQ_VOLATILE: i32 = 2;

/// A message. Start from all zeroes, which is the default for every field.
/// One that was dequeued can be enqueued as it is; with ATMIQ_WHOLE it keeps its headers and ids.
/// Times are milliseconds.
#[repr(C)]
pub struct atmiq_message {
    /// After a dequeue this has a NUL after its end, and is the caller's to atmiq_free.
    pub data: *mut c_void,
    pub length: usize,
    /// The XATMI buffer type, such as "STRING"; empty means "CARRAY".
    pub buffer_type: [c_char; 16],
    /// Set by an enqueue or a dequeue.
    pub id: [u8; 32],
    /// All 32 bytes count. It is sent only with ATMIQ_HAS_CORRID. A longer id has a short form here.
    pub corrid: [u8; 32],
    pub reply_queue: [c_char; 128],
    pub failure_queue: [c_char; 128],
    /// Set by a dequeue.
    pub sender: [c_char; 96],
    pub options: u32,
    /// 1 to 100; 0 means 50.
    pub priority: i32,
    pub durability: i32,
    pub reply_durability: i32,
    pub user_code: i64,
    pub app_key: i64,
    /// Hidden for this long, or until this Unix time.
    pub delay: i64,
    pub not_before: i64,
    /// Discarded after this long, or at this Unix time.
    pub lifetime: i64,
    pub expires_at: i64,
    /// Set by a dequeue.
    pub enqueued_at: i64,
    /// A dequeue sets the pointers from here on only with ATMIQ_WHOLE. They then last until `data`
    /// is freed, and are NULL for what the message does not have.
    pub headers: *const atmiq_header,
    pub header_count: u32,
    /// Up to 255.
    pub long_corrid_length: u32,
    pub long_corrid: *const c_void,
    /// The messages of a group are in work one at a time, in order. 1 to 255 bytes.
    pub group: *const c_char,
    /// A repeat of it within the queue's unique_window is not stored. 1 to 255 bytes.
    pub unique_id: *const c_char,
    /// Set by a dequeue: why it last failed, and how often it has in this queue.
    pub failure_reason: *const c_char,
    pub failures: i64,
    /// For later versions; must be zero.
    pub reserved: [i64; 1],
}

/// What a reader has asked for beside the plain message.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub ubf_as_text: bool,
    pub is_whole: bool,
}

fn name(field: &[c_char], argument: &str) -> Result<Option<Name>> {
    let text = Some(pointer::field_text(field, argument)?).filter(|text| !text.is_empty());
    text.map(str::parse).transpose()
}

fn durability(value: i32) -> Result<Option<Durability>> {
    match value {
        0 => Ok(None),
        ATMIQ_PERSISTENT => Ok(Some(Durability::Persistent)),
        ATMIQ_VOLATILE => Ok(Some(Durability::Volatile)),
        _ => Err(invalid(format!("{value} is not a durability"))),
    }
}

fn durability_value(durability: Durability) -> i32 {
    match durability {
        Durability::Persistent => ATMIQ_PERSISTENT,
        Durability::Volatile => ATMIQ_VOLATILE,
    }
}

fn when(span: i64, time: i64, fields: &str) -> Result<Option<When>> {
    match (u64::try_from(span), time) {
        (Ok(0), 0) => Ok(None),
        (Ok(0), _) => Ok(Some(When::At(from_millis(time)))),
        (Ok(span), 0) => Ok(Some(When::After(Duration::from_millis(span)))),
        _ => Err(invalid(format!(
            "give one of {fields}, and no negative length of time"
        ))),
    }
}

pub(super) fn from_millis(time: i64) -> Timestamp {
    Timestamp::from_unix_micros(time.saturating_mul(1000))
}

pub(super) fn millis(time: Timestamp) -> i64 {
    time.unix_micros().div_euclid(1000)
}

/// A message's bytes, as C gives them.
pub(super) unsafe fn read_body(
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

impl atmiq_message {
    fn with_control(&self, body: Content) -> Result<Content> {
        let queue = |unflagged, field: &[c_char], argument| match unflagged {
            0 => name(field, argument).map(|name| (name, Vec::new())),
            _ => match pointer::until_nul(field) {
                bytes if bytes.len() <= MAX_UNFLAGGED_LEN => Ok((None, bytes.to_vec())),
                _ => Err(invalid(format!(
                    "an unflagged {argument} has at most {MAX_UNFLAGGED_LEN} bytes"
                ))),
            },
        };
        let unflagged = self.options & ATMIQ_UNFLAGGED_REPLY_QUEUE;
        let reply = queue(unflagged, &self.reply_queue, "reply_queue")?;
        let unflagged = self.options & ATMIQ_UNFLAGGED_FAILURE_QUEUE;
        let failure = queue(unflagged, &self.failure_queue, "failure_queue")?;
        let mut content = Content {
            reply_queue: reply.0,
            failure_queue: failure.0,
            reply_durability: durability(self.reply_durability)?,
            user_code: self.user_code,
            app_key: self.app_key,
            ..body
        };
        Extras::edit(&mut content, |Extras { unflagged, .. }| {
            (unflagged.replyqueue, unflagged.failurequeue) = (reply.1, failure.1);
            if self.options & ATMIQ_UNFLAGGED_CORRID != 0 {
                unflagged.corrid = self.corrid;
            }
        });
        Ok(content)
    }

    /// Whether or not it is flagged as having one.
    pub(super) unsafe fn correlation(&self) -> Result<CorrelationId> {
        if self.options & ATMIQ_HAS_LONG_CORRID == 0 {
            return Ok(long_ids::expand(self.corrid));
        }
        let (start, len) = (self.long_corrid.cast(), self.long_corrid_length as usize);
        // SAFETY: the caller says that it has so many bytes.
        CorrelationId::new(unsafe { arguments::array(start, len, "long_corrid") }?)
    }

    pub(super) fn report_enqueued(&mut self, enqueued: &Enqueued) {
        self.id = enqueued.id.0;
        self.options &= !ATMIQ_REPEAT;
        self.options |= if enqueued.is_repeat { ATMIQ_REPEAT } else { 0 };
    }

    pub(super) unsafe fn to_new_message(&self) -> Result<NewMessage> {
        let known = ATMIQ_HAS_CORRID
            | ATMIQ_TOP
            | ATMIQ_BEFORE_ID
            | ATMIQ_NEVER_EXPIRES
            | ATMIQ_UBF_TEXT
            | ATMIQ_UNFLAGGED_CORRID
            | ATMIQ_UNFLAGGED_REPLY_QUEUE
            | ATMIQ_UNFLAGGED_FAILURE_QUEUE
            | ATMIQ_HAS_LONG_CORRID
            | ATMIQ_REPEAT;
        arguments::check_options(self.options, known, &self.reserved, "the message")?;
        // SAFETY: the caller says that `data` has `length` bytes.
        let (buffer_type, body) =
            unsafe { read_body(&self.buffer_type, self.data, self.length, self.options) }?;
        let expiry = when(self.lifetime, self.expires_at, "lifetime and expires_at")?;
        let has_corrid = self.options & (ATMIQ_HAS_CORRID | ATMIQ_HAS_LONG_CORRID) != 0;
        // SAFETY: by the contract in `pointer`, which holds for the struct's pointers too.
        let (headers, correlation, group, unique_id) = unsafe {
            (
                read_headers(self.headers, self.header_count)?,
                has_corrid.then(|| self.correlation()).transpose()?,
                pointer::optional_text(self.group, "group")?,
                pointer::optional_text(self.unique_id, "unique_id")?,
            )
        };
        Ok(NewMessage {
            content: self.with_control(Content {
                headers,
                ..Content::new(buffer_type, body)
            })?,
            correlation,
            group: group.map(Into::into),
            unique_id: unique_id.map(Into::into),
            priority: match self.priority {
                0 => Default::default(),
                priority => i64::from(priority).try_into()?,
            },
            placement: match self.options & (ATMIQ_TOP | ATMIQ_BEFORE_ID) {
                0 => Placement::InOrder,
                ATMIQ_TOP => Placement::Top,
                ATMIQ_BEFORE_ID => Placement::Before(MessageId(self.id)),
                _ => return Err(invalid("give one of ATMIQ_TOP and ATMIQ_BEFORE_ID")),
            },
            not_before: when(self.delay, self.not_before, "delay and not_before")?,
            expiry: match (expiry, self.options & ATMIQ_NEVER_EXPIRES) {
                (None, 0) => Expiry::QueueDefault,
                (None, _) => Expiry::Never,
                (Some(when), 0) => Expiry::When(when),
                (Some(_), _) => {
                    return Err(invalid("the message has an expiry and ATMIQ_NEVER_EXPIRES"));
                }
            },
            durability: durability(self.durability)?,
        })
    }

    pub(super) fn from_message(message: &Message, wanted: Wanted) -> Result<Self> {
        let content = &message.content;
        let text = (wanted.ubf_as_text && content.buffer_type == BufferType::Ubf)
            .then(|| ubf_text::from_body(&content.data))
            .transpose()?;
        let body = text.as_ref().map_or(&*content.data, String::as_bytes);
        let (whole, correlation) = (wanted.is_whole.then_some(message), &message.correlation);
        let long_corrid = whole.and(correlation.as_ref()).map(CorrelationId::as_bytes);
        let (data, (headers, corrid_start, [group, unique_id, failure_reason])) =
            Block::build(|block| {
                block.bytes(body);
                let texts = [&message.group, &message.unique_id, &message.failure_reason];
                (
                    whole.map_or((ptr::null(), 0), |_| lend_headers(block, &content.headers)),
                    long_corrid.map_or(ptr::null(), |bytes| block.bytes(bytes)),
                    texts.map(|text| block.text(whole.and(text.as_deref()))),
                )
            })?;
        let queue =
            |name: &Option<Name>| pointer::text_array(name.as_ref().map_or("", Name::as_str));
        Ok(Self {
            data,
            length: body.len(),
            buffer_type: pointer::text_array(content.buffer_type.name()),
            id: message.id.0,
            corrid: correlation.as_ref().map_or([0; 32], long_ids::shorten),
            reply_queue: queue(&content.reply_queue),
            failure_queue: queue(&content.failure_queue),
            sender: pointer::text_array(&message.sender),
            options: correlation.as_ref().map_or(0, |_| ATMIQ_HAS_CORRID)
                | text.map_or(0, |_| ATMIQ_UBF_TEXT),
            priority: message.priority.get().into(),
            durability: durability_value(message.durability),
            reply_durability: content.reply_durability.map_or(0, durability_value),
            user_code: content.user_code,
            app_key: content.app_key,
            delay: 0,
            not_before: message.not_before.map_or(0, millis),
            lifetime: 0,
            expires_at: message.expires_at.map_or(0, millis),
            enqueued_at: millis(message.enqueued_at),
            headers: headers.0,
            header_count: headers.1,
            long_corrid_length: long_corrid.map_or(0, |bytes| bytes.len() as u32),
            long_corrid: corrid_start,
            group,
            unique_id,
            failure_reason,
            failures: message.failures.into(),
            reserved: [0],
        })
    }
}
