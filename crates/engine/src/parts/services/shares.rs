//! Shares out the memory for requests that no server has taken and replies that nobody has
//! collected. No client may hold more than it leaves free, so there is always some for the next.

use atmiq_proto::model::{Content, ErrorKind, Result};

use crate::{
    core::{Core, SessionId},
    hash::HashMap,
};

/// Counted besides the data, so that empty calls cannot fill memory either.
pub(super) const BYTES_PER_CALL: usize = 512;

const MESSAGES_HELD: u64 = 16;
/// Where a tenth of the memory holds fewer.
const LEAST_MESSAGES_HELD: u64 = 4;
const LEAST_LIMIT: u64 = 64 << 20;
const GREATEST_LIMIT: u64 = 1 << 30;

/// A client, or `None` for the daemon's own calls.
pub(super) type Payer = Option<SessionId>;

#[derive(Default)]
pub(super) struct Shares {
    total: usize,
    by_payer: HashMap<Payer, usize>,
}

pub(super) fn weight(content: Option<&Content>) -> usize {
    content.map_or(0, Content::size) + BYTES_PER_CALL
}

fn limit(core: &Core) -> usize {
    let (size, usable) = (core.config.max_message_size, core.config.usable_memory);
    let affordable = (usable / 10).max(LEAST_MESSAGES_HELD * size);
    ((MESSAGES_HELD * size).min(affordable)).clamp(LEAST_LIMIT, GREATEST_LIMIT) as usize
}

impl Shares {
    pub fn has_room(&self, core: &Core, payer: Payer, bytes: usize) -> bool {
        self.held_by(payer) + bytes <= limit(core).saturating_sub(self.total)
    }

    pub fn check_room(&self, core: &Core, payer: Payer, bytes: usize) -> Result<()> {
        if !self.has_room(core, payer, bytes) {
            let (own, total, limit) = (self.held_by(payer), self.total, limit(core));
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
