//! What a transaction holds. A restart discards it, unless it has committed or is prepared.

use atmiq_proto::model::Serial;

use super::{chunks::Chunks, retry::Rejections};

/// Counted for each enqueue, so that empty messages cannot fill memory either.
pub(super) const BYTES_PER_MESSAGE: u64 = 512;

#[derive(Default)]
pub(crate) struct Work {
    /// The messages that are in no chunk.
    pub enqueued: Vec<Serial>,
    pub dequeued: Vec<Serial>,
    pub(super) chunks: Chunks,
    pub(super) rejections: Rejections,
    /// Whether a timer is set to make a chunk.
    pub(super) will_spill: bool,
    /// How many things the parts keep for it.
    items: usize,
    /// Whether a part has work in it that no other transaction can take over.
    pub is_bound: bool,
    pub(super) bytes: u64,
    /// Disk room for the enqueued messages.
    pub(super) cost_to_store: u64,
    /// Disk room for what is written only at the end.
    pub cost_to_end: u64,
    /// More disk room, should it be prepared.
    pub cost_to_prepare: u64,
    /// Whether the enqueued messages are in the store, as they are after prepare.
    pub is_stored: bool,
}

impl Work {
    pub fn add_enqueued(&mut self, message: Serial, size: u32, disk_cost: u64) {
        self.enqueued.push(message);
        self.cost_to_store += disk_cost;
        self.bytes += u64::from(size) + BYTES_PER_MESSAGE;
    }

    /// Counts something that a part keeps for the transaction.
    pub fn add_item(&mut self, bytes: u64, disk_cost: u64) {
        self.items += 1;
        self.bytes += bytes + BYTES_PER_MESSAGE;
        self.cost_to_end += disk_cost;
    }

    /// The room on disk that it has been promised and has not yet used.
    pub fn disk_cost(&self) -> u64 {
        self.cost_to_end
            + if self.is_stored {
                0
            } else {
                self.cost_to_store
            }
    }

    pub fn is_empty(&self) -> bool {
        self.messages().next().is_none() && self.chunks.all.is_empty() && !self.has_items()
    }

    pub fn has_items(&self) -> bool {
        self.items > 0
    }

    pub(super) fn absorb(&mut self, other: Self) {
        self.enqueued.extend(other.enqueued);
        self.dequeued.extend(other.dequeued);
        self.chunks.absorb(other.chunks);
        self.rejections.extend(other.rejections);
        self.items += other.items;
        self.is_bound |= other.is_bound;
        self.cost_to_prepare += other.cost_to_prepare;
        self.bytes += other.bytes;
        self.cost_to_store += other.cost_to_store;
        self.cost_to_end += other.cost_to_end;
    }

    pub fn has_stored_chunks(&self) -> bool {
        self.chunks.has_stored()
    }

    pub(super) fn has_enqueued(&self, message: Serial) -> bool {
        // Serials are given in order, and so are added in order.
        let in_chunks = self.chunks.all.iter().map(|chunk| &chunk.enqueued);
        (in_chunks.chain([&self.enqueued])).any(|some| some.binary_search(&message).is_ok())
    }

    pub fn all_dequeued(&self) -> impl Iterator<Item = &Serial> {
        let in_chunks = self.chunks.all.iter().flat_map(|chunk| &chunk.dequeued);
        self.dequeued.iter().chain(in_chunks)
    }

    /// Those that are in no chunk.
    pub fn messages(&self) -> impl Iterator<Item = &Serial> {
        self.enqueued.iter().chain(&self.dequeued)
    }
}
