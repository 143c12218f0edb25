//! How each group of a queue stands. A group costs nothing beyond an entry for each message.

use std::hash::BuildHasher;

use atmiq_proto::model::Serial;

use crate::{
    core::{Slot, State, sorted::SortedSet},
    hash,
};

/// A digest of a group's name. Two groups that shared one would only keep a stricter order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GroupKey(u64);

impl GroupKey {
    /// For what holds up a strictly ordered queue.
    pub const WHOLE_QUEUE: Self = Self(0);

    fn with(self, standing: Standing) -> u64 {
        self.0 | standing as u64
    }
}

/// In the low bits of a key.
#[derive(Clone, Copy)]
pub(crate) enum Standing {
    /// It is in work, or waits for its next try, or is parked. No other may go.
    Holding,
    Ready,
    Blocked,
}

const STANDING_BITS: u32 = 2;

#[derive(Default)]
pub(crate) struct Groups {
    members: SortedSet<(u64, Serial)>,
    /// Those of all groups, so that they can be browsed.
    pub blocked: SortedSet<Serial>,
    /// How many messages wait for their next try, with a group or not.
    pub retrying: u64,
    digests: hash::State,
}

impl Groups {
    pub fn key(&self, group: &str) -> GroupKey {
        GroupKey(self.digests.hash_one(group).max(1) << STANDING_BITS)
    }

    pub fn is_empty(&self) -> bool {
        self.members.first().is_none()
    }

    /// The oldest of those that stand so.
    pub fn first(&self, key: GroupKey, standing: Standing) -> Option<Serial> {
        let wanted = key.with(standing);
        let (found, serial) = self.members.after((wanted, Serial(i64::MIN))).next()?;
        (found == wanted).then_some(serial)
    }

    /// For a message that holds its group from outside the queue.
    pub fn set_hold(&mut self, key: GroupKey, serial: Serial, holds: bool) {
        self.members
            .set((key.with(Standing::Holding), serial), holds);
    }

    /// Adds a message in its present state, or removes it.
    pub(super) fn set(&mut self, serial: Serial, slot: &Slot, is_in: bool) {
        let standing = match slot.state {
            State::Ready => Standing::Ready,
            State::Blocked => {
                self.blocked.set(serial, is_in);
                Standing::Blocked
            }
            State::Locked => Standing::Holding,
            State::Delayed if slot.attempts() > 0 => {
                self.retrying = self.retrying + u64::from(is_in) - u64::from(!is_in);
                Standing::Holding
            }
            // One that its sender delayed joins its group when it is due.
            State::Delayed | State::Uncommitted | State::Damaged => return,
        };
        if let Some(group) = slot.group() {
            (self.members).set((self.key(group).with(standing), serial), is_in);
        }
    }
}
