//! Calls that go straight from a caller to a server that the daemon has lent it.
//!
//! To the daemon a loan is one long call whose reply is yet to be collected. So whatever the
//! channel cannot carry, such as a forward, a large reply or the server's death, ends the loan and
//! reaches the caller as that reply.

mod borrowed;
mod lent;

use std::time::Duration;

use atmiq_proto::wire::{CHANNEL_CAPACITY, encoded_len};
use serde::Serialize;

pub(crate) use self::{borrowed::Borrowed, lent::Lent};

/// A server takes itself back from a caller that has made no call for this long.
const IDLE_LIMIT: Duration = Duration::from_millis(10);

/// For a frame's length and tag, and for the frame that ends the loan.
const SPARE_ROOM: usize = 16;

fn fits(frame: &impl Serialize) -> bool {
    encoded_len(frame) + SPARE_ROOM <= CHANNEL_CAPACITY
}
