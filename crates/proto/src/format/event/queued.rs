//! An event as it lies in a client's queue.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::model::{CorrelationId, Name};

const MARK: &str = "publisher ";

/// The body of the message. It is stored, so its layout is fixed.
#[derive(Serialize, Deserialize)]
pub struct Queued {
    pub subscription_ids: Vec<i32>,
    pub event: Bytes,
}

/// Marks a message with its publisher. Two that collide only keep a stricter order.
pub fn mark_of(publisher: &Name) -> Option<CorrelationId> {
    let checksum = crc32fast::hash(publisher.as_str().as_bytes());
    format!("{MARK}{checksum:08x}").parse().ok()
}

/// Whether a message is an event, and not one that was enqueued in the ordinary way.
pub fn is_mark(correlation: Option<&CorrelationId>) -> bool {
    correlation.is_some_and(|id| id.as_bytes().starts_with(MARK.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_of_a_queued_event_is_fixed() {
        let queued = Queued {
            subscription_ids: vec![0, 7],
            event: Bytes::from_static(b"ev"),
        };
        assert_eq!(postcard::to_stdvec(&queued).unwrap(), b"\x02\x00\x0e\x02ev");
    }
}
