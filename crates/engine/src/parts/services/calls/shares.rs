//! Shares out the memory for requests that no server has taken and replies that nobody has
//! collected. No client may hold more than it leaves free, so there is always some for the next.

use atmiq_proto::model::{ErrorKind, Result};

use crate::{core::SessionId, hash::HashMap};

const MESSAGES_HELD: u64 = 16;
const LEAST_LIMIT: u64 = 64 << 20;
const GREATEST_LIMIT: u64 = 1 << 30;

/// A client, or `None` for the daemon's own calls.
pub(super) type Payer = Option<SessionId>;

#[derive(Default)]
pub(super) struct Shares {
    total: usize,
    by_payer: HashMap<Payer, usize>,
}

fn limit(max_message_size: u64) -> usize {
    (MESSAGES_HELD * max_message_size).clamp(LEAST_LIMIT, GREATEST_LIMIT) as usize
}

impl Shares {
    pub fn has_room(&self, payer: Payer, bytes: usize, max_message_size: u64) -> bool {
        self.held_by(payer) + bytes <= limit(max_message_size).saturating_sub(self.total)
    }

    pub fn check_room(&self, payer: Payer, bytes: usize, max_message_size: u64) -> Result<()> {
        if !self.has_room(payer, bytes, max_message_size) {
            let (own, total, limit) = (self.held_by(payer), self.total, limit(max_message_size));
            return Err(ErrorKind::Busy.because(format!(
                "too many calls and replies wait: this client has {own} bytes of them, \
                 and all clients {total} of the daemon's {limit}"
            )));
        }
        Ok(())
    }

    pub fn held_by(&self, payer: Payer) -> usize {
        self.by_payer.get(&payer).copied().unwrap_or(0)
    }

    pub fn charge(&mut self, payer: Payer, bytes: usize) {
        self.total += bytes;
        *self.by_payer.entry(payer).or_default() += bytes;
    }

    pub fn refund(&mut self, payer: Payer, bytes: usize) {
        self.total -= bytes;
        match self.held_by(payer) - bytes {
            0 => self.by_payer.remove(&payer),
            left => self.by_payer.insert(payer, left),
        };
    }
}
