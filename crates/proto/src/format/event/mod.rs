//! Broker events: typed fields and an envelope.

mod binary;
mod client;
mod date;
mod definition;
mod envelope;
mod error;
mod names;
mod path;
mod queued;
mod read;
mod sequence;
#[cfg(test)]
mod tests;
mod text;
mod value;
mod write;

pub use client::{EventSubscription, NewClient};
pub use date::Date;
pub use definition::TypeDef;
pub use envelope::{ACK_TYPE, ERROR_TYPE, NULL_REPLY};
pub use error::{Code, Refusal, Verdict};
pub use names::{check_client_id, check_type_name, is_field_name};
pub use queued::{Queued, is_mark, mark_of};
pub use sequence::Sequence;
pub use value::{FieldType, Kind, Value};

/// Steps in the longest path. It bounds every recursion over an event.
const MAX_DEPTH: usize = 32;
/// Elements in the longest sequence, so that a stray index cannot exhaust memory.
pub const MAX_ELEMENTS: usize = 1 << 22;

/// Holds only the fields that were set. Methods that take a definition check against it.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub type_name: String,
    fields: value::Fields,
    envelope: value::Fields,
}

impl Event {
    pub fn new(type_name: &str) -> Self {
        Self {
            type_name: type_name.to_owned(),
            fields: Vec::new(),
            envelope: Vec::new(),
        }
    }
}
