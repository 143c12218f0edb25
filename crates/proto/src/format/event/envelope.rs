//! The fields under `_env`, which every event may have, and those that mark it as a reply.

use std::sync::LazyLock;

use super::{
    Event, FieldType, Value,
    value::{entry, named},
};

/// The type of a reply that only says that its request was handled.
pub const ACK_TYPE: &str = "Adapter::ack";
/// The type of a reply that says that its request failed.
pub const ERROR_TYPE: &str = "Adapter::error";
/// A null reply has this for both its numbers.
pub const NULL_REPLY: i32 = -1;

const SET_BY_BROKER: [&str; 10] = [
    "pubId",
    "destId",
    "connectionIntegrity",
    "pubDistinguishedName",
    "recvTime",
    "enqueueTime",
    "pubSeqn",
    "age",
    "pubNetAddr",
    "pubLabel",
];

pub(super) static DECLARED: LazyLock<Vec<(String, FieldType)>> = LazyLock::new(|| {
    use FieldType::{Byte, Date, Int, Long, Sequence, Short, UnicodeString};
    let groups = [
        (Int, "tag appSeqn appLastSeqn maxResults startResult"),
        (
            UnicodeString,
            "replyTo errorsTo errorRequestsTo trackId transactionId",
        ),
        (UnicodeString, "appUsername appPassword signatureType"),
        (
            UnicodeString,
            "pubId destId connectionIntegrity pubDistinguishedName",
        ),
        (Date, "recvTime enqueueTime"),
        (Long, "pubSeqn age"),
        (Sequence(Box::new(Byte)), "signature pubNetAddr"),
        (Sequence(Box::new(Short)), "controlLabel pubLabel"),
    ];
    let fields = groups.iter().flat_map(|(declared, names)| {
        let names = names.split(' ');
        names.map(move |name| (name.to_owned(), declared.clone()))
    });
    fields.collect()
});

pub(super) fn is_read_only(name: &str) -> bool {
    SET_BY_BROKER.contains(&name)
}

impl Event {
    pub fn envelope(&self, name: &str) -> Option<&Value> {
        named(&self.envelope, name)
    }

    /// Sets or clears an envelope field, even a read-only one.
    pub fn stamp(&mut self, name: &str, value: Option<Value>) {
        match value {
            Some(value) => {
                let slot = entry(&mut self.envelope, name, value.kind());
                *slot = value;
            }
            None => self.envelope.retain(|(own, _)| own != name),
        }
    }

    /// So that a publisher cannot forge them, or pass on those of an event it received.
    pub fn clear_broker_fields(&mut self) {
        self.envelope.retain(|(name, _)| !is_read_only(name));
    }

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
