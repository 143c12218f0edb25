//! What a handle was given and has not acknowledged.
//!
//! A lost connection puts those events back in the queue. An acknowledgement of "everything" on
//! the next connection would miss them, and the output sent with it would be made twice.

use std::collections::HashSet;

use atmiq_proto::wire::Acknowledgement;

#[derive(Clone, Copy, Default, PartialEq)]
enum Loss {
    #[default]
    None,
    /// The program may still be working on events that have gone back.
    Unreported,
    /// It has been told, so its next get starts afresh.
    Reported,
}

#[derive(Default)]
pub(super) struct Held {
    /// In order of delivery.
    receipts: Vec<i64>,
    loss: Loss,
}

impl Held {
    pub fn is_empty(&self) -> bool {
        self.receipts.is_empty()
    }

    pub fn add(&mut self, receipts: impl Iterator<Item = i64>) {
        self.receipts.extend(receipts.filter(|&r| r != 0));
        if self.loss == Loss::Reported {
            self.loss = Loss::None;
        }
    }

    pub fn remove(&mut self, acknowledged: &Acknowledgement) {
        match acknowledged {
            Acknowledgement::Nothing => {}
            Acknowledgement::Everything => self.receipts.clear(),
            Acknowledgement::Through(last) => {
                let at = self.receipts.iter().position(|r| r == last);
                self.receipts.drain(..at.map_or(0, |at| at + 1));
            }
            Acknowledgement::Only(listed) => {
                let listed: HashSet<_> = listed.iter().collect();
                self.receipts.retain(|r| !listed.contains(r));
            }
        }
    }

    pub fn lose(&mut self) {
        if !self.is_empty() {
            self.receipts.clear();
            self.loss = Loss::Unreported;
        }
    }

    pub fn report_loss(&mut self) {
        if self.loss == Loss::Unreported {
            self.loss = Loss::Reported;
        }
    }

    /// The program has finished with whatever was lost.
    pub fn forget_loss(&mut self) {
        self.loss = Loss::None;
    }

    /// Whether this may be meant for events of a lost connection. The daemon can judge bare numbers.
    pub fn is_stale(&self, acknowledge: &Acknowledgement, has_output: bool) -> bool {
        self.loss != Loss::None
            && match acknowledge {
                Acknowledgement::Nothing => false,
                Acknowledgement::Everything => true,
                _ => has_output,
            }
    }
}
