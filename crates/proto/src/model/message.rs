use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    CorrelationId, Error, ErrorKind, Filter, Headers, MessageId, Name, Permission, Result,
    Timestamp, When, invalid,
};

/// The most that `max_message_size` can be set to.
pub const LARGEST_MESSAGE: u64 = 512 << 20;

/// Of the reason that is stored with a message that has failed.
pub const MAX_REASON_CHARS: usize = 200;

/// Refuses what cannot be a group or a unique id. `what` says which it is.
pub fn check_label(what: &str, text: &str) -> Result<()> {
    let most = NewMessage::MAX_LABEL_LEN;
    match (1..=most).contains(&text.len()) && !text.contains(char::is_control) {
        true => Ok(()),
        false => Err(invalid(format!(
            "a {what} has 1 to {most} bytes, and no control character"
        ))),
    }
}

/// The XATMI buffer type of a message, which tells its reader what the bytes are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum BufferType {
    /// Any bytes.
    #[default]
    Carray,
    /// Text with no NUL byte. The C library adds and removes the terminator.
    String,
    /// JSON text, carried like [`BufferType::String`].
    Json,
    /// No bytes at all.
    Null,
    /// Numbered, typed fields, in the byte format that `docs/ubf.md` gives.
    Ubf,
}

impl BufferType {
    /// The name that `tpalloc` and `tptypes` use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Carray => "CARRAY",
            Self::String => "STRING",
            Self::Json => "JSON",
            Self::Null => "NULL",
            Self::Ubf => "UBF",
        }
    }

    /// The type with this name or alias.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "CARRAY" | "X_OCTET" => Some(Self::Carray),
            "STRING" => Some(Self::String),
            "JSON" => Some(Self::Json),
            "NULL" => Some(Self::Null),
            "UBF" | "UBF32" | "FML" | "FML32" => Some(Self::Ubf),
            _ => None,
        }
    }

    #[doc(hidden)]
    pub fn is_text(self) -> bool {
        matches!(self, Self::String | Self::Json)
    }
}

/// Where a message is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Durability {
    /// On disk: the message survives a crash.
    #[default]
    Persistent,
    /// In the daemon's memory: faster, and gone after a restart.
    Volatile,
}

/// 1 to 100. Higher goes first, in queues that are ordered by priority. The default is 50.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "i64", into = "i64")]
pub struct Priority(u8);

impl Priority {
    /// The priority as a number.
    pub fn get(self) -> u8 {
        self.0
    }
}

impl Default for Priority {
    fn default() -> Self {
        Self(50)
    }
}

impl TryFrom<i64> for Priority {
    type Error = Error;

    fn try_from(value: i64) -> Result<Self> {
        match value {
            1..=100 => Ok(Self(value as u8)),
            _ => {
                Err(ErrorKind::InvalidOption
                    .because(format!("priority {value} is outside 1 to 100")))
            }
        }
    }
}

impl From<Priority> for i64 {
    fn from(priority: Priority) -> Self {
        priority.0.into()
    }
}

/// Where a new message goes in its queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placement {
    /// Where the queue's order puts it.
    #[default]
    InOrder,
    /// Ahead of all others, whatever their priority.
    Top,
    /// Just ahead of this message.
    Before(MessageId),
}

/// When a message that nobody took is discarded, or goes to its queue's `expired_to`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Expiry {
    /// As the queue's `expire_after` says.
    #[default]
    QueueDefault,
    /// Never, whatever the queue says.
    Never,
    /// At this time.
    When(When),
}

/// The part of a message that goes from sender to reader untouched.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    /// What the bytes are.
    pub buffer_type: BufferType,
    /// The body.
    #[serde(deserialize_with = "super::shared_body::deserialize")]
    pub data: Bytes,
    /// Named values beside the body.
    pub headers: Headers,
    /// Where the sender wants a reply.
    pub reply_queue: Option<Name>,
    /// Where the sender wants word of a failure.
    pub failure_queue: Option<Name>,
    /// How the sender wants the reply kept.
    pub reply_durability: Option<Durability>,
    /// The application's own code: `TPQCTL.urcode`.
    pub user_code: i64,
    /// The application's own key: `TPQCTL.appkey`.
    pub app_key: i64,
    /// Opaque to the daemon. The C library carries unflagged `TPQCTL` fields here.
    #[doc(hidden)]
    pub annex: Bytes,
}

impl Content {
    const MAX_ANNEX_LEN: usize = 256;

    /// Content of this type with these bytes.
    pub fn new(buffer_type: BufferType, data: impl Into<Bytes>) -> Self {
        Self {
            buffer_type,
            data: data.into(),
            ..Self::default()
        }
    }

    /// The bytes of its body and headers.
    #[doc(hidden)]
    pub fn size(&self) -> usize {
        self.data.len() + self.headers.size()
    }

    /// Refuses what a reader could not be given whole.
    #[doc(hidden)]
    pub fn check(&self, max_size: u64) -> Result<()> {
        let (len, kind) = (self.data.len() as u64, self.buffer_type.name());
        let problem = if len > max_size {
            format!("the message has {len} bytes; the daemon's max_message_size is {max_size}")
        } else if self.buffer_type.is_text() && self.data.contains(&0) {
            format!("a {kind} message cannot hold a NUL byte; send it as CARRAY")
        } else if self.buffer_type == BufferType::Null && !self.data.is_empty() {
            "a NULL message cannot have a body".to_owned()
        } else if self.annex.len() > Self::MAX_ANNEX_LEN {
            "the message's control block is too large".to_owned()
        } else {
            return self.headers.check();
        };
        Err(invalid(problem))
    }
}

/// A message to enqueue, with its delivery options.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewMessage {
    /// What the reader gets.
    pub content: Content,
    /// A label to select the message by.
    pub correlation: Option<CorrelationId>,
    /// Its rank among the others.
    pub priority: Priority,
    /// An override of the queue's order.
    pub placement: Placement,
    /// The message stays hidden until then.
    pub not_before: Option<When>,
    /// When it is discarded.
    pub expiry: Expiry,
    /// Where it is kept; `None` leaves that to the queue.
    pub durability: Option<Durability>,
    /// The messages of a group are in work one at a time, in order of arrival. `None` leaves it to
    /// the queue's `group_by`.
    pub group: Option<String>,
    /// A message that repeats it within the queue's `unique_window` is not stored. `None` leaves it
    /// to the queue's `unique_by`.
    pub unique_id: Option<String>,
}

impl NewMessage {
    /// The most messages in one batch.
    pub const MAX_BATCH: usize = 1024;

    /// The longest group or unique id, in bytes.
    pub const MAX_LABEL_LEN: usize = 255;

    /// What it counts against the size of a batch. The rest of a whole batch fits any frame.
    #[doc(hidden)]
    pub fn size(&self) -> usize {
        let labels = self.group.iter().chain(&self.unique_id).map(String::len);
        self.content.size() + labels.sum::<usize>()
    }

    #[doc(hidden)]
    pub fn check_labels(&self) -> Result<()> {
        let labels = [("group", &self.group), ("unique id", &self.unique_id)];
        (labels.into_iter())
            .try_for_each(|(what, label)| label.as_ref().map_or(Ok(()), |it| check_label(what, it)))
    }

    #[doc(hidden)]
    pub fn check_batch_len(len: usize) -> Result<()> {
        match len > Self::MAX_BATCH {
            true => Err(invalid(format!(
                "the batch has {len} messages; the most is {}",
                Self::MAX_BATCH
            ))),
            false => Ok(()),
        }
    }

    /// A CARRAY message with default options.
    pub fn new(data: impl Into<Bytes>) -> Self {
        Content::new(BufferType::Carray, data).into()
    }

    /// Sets the correlation id.
    pub fn correlated(mut self, id: CorrelationId) -> Self {
        self.correlation = Some(id);
        self
    }

    /// Sets the group.
    pub fn in_group(mut self, group: impl Into<String>) -> Self {
        self.group = Some(group.into());
        self
    }

    /// Sets the unique id.
    pub fn with_unique_id(mut self, id: impl Into<String>) -> Self {
        self.unique_id = Some(id.into());
        self
    }

    /// Hides the message for `delay`.
    pub fn delayed(mut self, delay: Duration) -> Self {
        self.not_before = Some(When::After(delay));
        self
    }
}

impl From<Content> for NewMessage {
    fn from(content: Content) -> Self {
        Self {
            content,
            ..Self::default()
        }
    }
}

/// What the daemon tells the sender of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enqueued {
    /// The message's id.
    pub id: MessageId,
    /// When it becomes available, if it was delayed.
    pub not_before: Option<Timestamp>,
    /// Whether the queue had its unique id already. Then nothing was stored, and `id` is the first's.
    pub is_repeat: bool,
    #[doc(hidden)]
    pub durability: Durability,
}

/// A message as its reader gets it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// Its id.
    pub id: MessageId,
    /// What the sender sent.
    pub content: Content,
    /// Who sent it, in the daemon's words: `uid=1000,pid=4242,name=billing`.
    pub sender: String,
    /// Its correlation id.
    pub correlation: Option<CorrelationId>,
    /// Its group.
    pub group: Option<String>,
    /// Its unique id.
    pub unique_id: Option<String>,
    /// Its priority.
    pub priority: Priority,
    /// Where it was kept.
    pub durability: Durability,
    /// When the daemon took it.
    pub enqueued_at: Timestamp,
    /// The end of its delay.
    pub not_before: Option<Timestamp>,
    /// Its expiry.
    pub expires_at: Option<Timestamp>,
    /// How often it has been delivered from this queue, and has come back.
    pub failures: u32,
    /// Why it last failed.
    pub failure_reason: Option<String>,
    /// For a message in an error queue, the queue that first gave up on it.
    pub failed_in: Option<Name>,
}

/// Which message a dequeue takes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Selector {
    /// The first in the queue's order.
    #[default]
    Next,
    /// The first with this correlation id.
    Correlation(CorrelationId),
    /// This one, even if it waits for its delay or its group.
    Id(MessageId),
    /// The first that passes this filter.
    Matching(Filter),
}

/// The options of a dequeue. The default takes the next message and does not wait.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dequeue {
    /// Which message.
    pub selector: Selector,
    /// Read it and leave it queued.
    pub peek: bool,
    /// Sleep until there is one, or the call times out.
    pub wait: bool,
    /// Fail with [`ErrorKind::WrongType`] if it has another type.
    pub require_type: Option<BufferType>,
    /// Set for a reader whose `TPQCTL` has no room for a long reply or failure queue name.
    #[doc(hidden)]
    pub short_names: bool,
    /// Set by a batch call, whose reply is a list.
    #[doc(hidden)]
    pub batch: Option<BatchLimit>,
    /// Set outside a transaction.
    #[doc(hidden)]
    pub delivery: Option<DeliveryId>,
}

/// A reader's name for one of its dequeues, by which it can ask about a reply that it never got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeliveryId {
    /// Random, so that no other client can speak for it.
    pub reader: u64,
    /// Rising. A reader that uses one has received all that came before.
    pub number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchLimit {
    pub messages: usize,
    pub bytes: u64,
}

impl Dequeue {
    #[doc(hidden)]
    pub fn up_to(mut self, messages: usize, bytes: u64) -> Self {
        let messages = messages.min(NewMessage::MAX_BATCH);
        self.batch = Some(BatchLimit { messages, bytes });
        self
    }

    /// What it needs on the queue.
    #[doc(hidden)]
    pub fn permission(&self) -> Permission {
        match self.peek {
            true => Permission::Browse,
            false => Permission::Dequeue,
        }
    }

    /// Takes the message that `selector` picks.
    pub fn of(selector: Selector) -> Self {
        Self {
            selector,
            ..Self::default()
        }
    }

    /// Takes the first message that passes `filter`.
    pub fn matching(filter: impl Into<Filter>) -> Self {
        Self::of(Selector::Matching(filter.into()))
    }

    /// Sets [`Dequeue::wait`].
    pub fn waiting(mut self) -> Self {
        self.wait = true;
        self
    }

    /// Sets [`Dequeue::peek`].
    pub fn peeking(mut self) -> Self {
        self.peek = true;
        self
    }
}
