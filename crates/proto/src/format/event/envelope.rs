//! The fields under `_env`, which every event may have.

use std::sync::LazyLock;

use super::{
    Event, FieldType, Value,
    value::{entry, named},
};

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
}
