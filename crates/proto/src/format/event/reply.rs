//! What marks an event as a reply.

use super::{Event, Value};

/// The type of a reply that only says that its request was handled.
pub const ACK_TYPE: &str = "Adapter::ack";
/// The type of a reply that says that its request failed.
pub const ERROR_TYPE: &str = "Adapter::error";
/// A null reply has this for both its numbers.
pub const NULL_REPLY: i32 = -1;

impl Event {
    fn envelope_int(&self, name: &str) -> Option<i32> {
        match self.envelope(name)? {
            Value::Int(number) => Some(*number),
            _ => None,
        }
    }

    /// Its own number among the replies to a request, and that of the last.
    fn reply_numbers(&self) -> Option<(i32, i32)> {
        (self.envelope_int("appSeqn")).zip(self.envelope_int("appLastSeqn"))
    }

    /// What a request and its replies share.
    pub fn tag(&self) -> Option<i32> {
        self.envelope_int("tag")
    }

    pub fn is_reply(&self) -> bool {
        self.envelope("appSeqn").is_some() || self.is_last_reply()
    }

    pub fn is_null_reply(&self) -> bool {
        self.reply_numbers() == Some((NULL_REPLY, NULL_REPLY))
    }

    pub fn is_last_reply(&self) -> bool {
        match self.reply_numbers() {
            Some((number, last)) => number == last,
            None => [ACK_TYPE, ERROR_TYPE].contains(&self.type_name.as_str()),
        }
    }
}
