//! The messages that a handle has been given, and holds locked. A receipt number is a serial.

use std::collections::BTreeMap;

use atmiq_proto::{
    format::event::{Code, Refusal, Verdict},
    model::Serial,
    wire::Acknowledgement,
};

use crate::{
    core::Core,
    hash::{HashMap, HashSet},
};

#[derive(Default)]
pub(super) struct Unacknowledged {
    in_order: BTreeMap<u64, Serial>,
    places: HashMap<Serial, u64>,
}

fn not_held(receipt: i64) -> Refusal {
    Code::InvalidAcknowledgement.because(format!(
        "no event with receipt number {receipt} awaits this client's acknowledgement"
    ))
}

impl Unacknowledged {
    pub fn push(&mut self, message: Serial) {
        let place = self
            .in_order
            .last_key_value()
            .map_or(0, |(last, _)| last + 1);
        self.in_order.insert(place, message);
        self.places.insert(message, place);
    }

    pub fn remove(&mut self, message: Serial) -> bool {
        let place = self.places.remove(&message);
        place.is_some_and(|place| self.in_order.remove(&place).is_some())
    }

    /// In the order that they were given.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Serial> {
        self.in_order.values().copied()
    }

    /// Those that `which` names. What the transaction has acknowledged may be named again.
    pub fn choose(
        &self,
        core: &Core,
        transaction: Option<Serial>,
        which: &Acknowledgement,
    ) -> Verdict<Vec<Serial>> {
        let check_taken = |receipts: &[i64]| {
            let mut others = (receipts.iter().copied().map(Serial))
                .filter(|message| !self.places.contains_key(message))
                .peekable();
            let work = transaction.filter(|_| others.peek().is_some());
            let work = work.map(|serial| &core.transactions[&serial].work);
            let taken: HashSet<_> = work.into_iter().flat_map(|it| it.all_dequeued()).collect();
            core.budget.step(taken.len() / 16);
            match others.find(|message| !taken.contains(message)) {
                Some(unknown) => Err(not_held(unknown.0)),
                None => Ok(()),
            }
        };
        Ok(match *which {
            Acknowledgement::Nothing => Vec::new(),
            Acknowledgement::Everything => self.iter().collect(),
            Acknowledgement::Through(receipt) => {
                check_taken(&[receipt])?;
                let last = self.places.get(&Serial(receipt));
                let chosen = last
                    .into_iter()
                    .flat_map(|last| self.in_order.range(..=last));
                chosen.map(|(_, &message)| message).collect()
            }
            Acknowledgement::Only(ref receipts) => {
                check_taken(receipts)?;
                receipts.iter().copied().map(Serial).collect()
            }
        })
    }
}
