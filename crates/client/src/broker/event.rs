//! An event in a program's hands.

use std::sync::Arc;

use atmiq_proto::{
    format::event::{Event, TypeDef},
    wire::Outgoing,
};

/// An event, with what the library knows of it besides its fields.
#[derive(Clone)]
pub struct LiveEvent {
    pub event: Event,
    /// `None` for an unchecked event.
    pub definition: Option<Arc<TypeDef>>,
    /// 0 turns off the check for duplicates.
    pub publish_number: i64,
    /// 0 unless it has to be acknowledged.
    pub receipt: i64,
    /// `None` for one that did not come from the Broker.
    pub subscription_ids: Option<Vec<i32>>,
}

impl LiveEvent {
    /// One that the program has made.
    pub fn local(event: Event, definition: Option<Arc<TypeDef>>) -> Self {
        Self {
            event,
            definition,
            publish_number: 0,
            receipt: 0,
            subscription_ids: None,
        }
    }

    /// The form in which it is sent.
    pub fn encode(&self) -> Outgoing {
        Outgoing {
            event: self.event.to_bytes().into(),
            number: self.publish_number,
        }
    }
}

/// Those that need an acknowledgement: volatile events do not.
pub(super) fn receipts(events: &[LiveEvent]) -> Vec<i64> {
    let receipts = events.iter().map(|event| event.receipt);
    receipts.filter(|&receipt| receipt != 0).collect()
}
