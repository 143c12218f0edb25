//! Decisions that withhold a publish to the same key take effect in the order of their commits.

use std::collections::BTreeSet;

use atmiq_proto::model::{Name, Serial};

use super::Coordinator;
use crate::WithheldRecord;

impl Coordinator {
    /// The other decisions that withhold a publish to one of the same keys, and whether each was
    /// taken earlier. They follow the database's locks in that order, and may be confirmed in any.
    fn rivals_of(&self, serial: Serial) -> Vec<(Serial, bool)> {
        fn keys(record: &WithheldRecord) -> impl Iterator<Item = (&Name, &String)> {
            let publications = record.topics.publications.iter();
            publications.filter_map(|one| Some((&one.topic, one.key.as_ref()?)))
        }
        let decisions = &self.decisions;
        let Some(own) = decisions
            .get(&serial)
            .and_then(|d| d.record.withheld.as_ref())
        else {
            return Vec::new();
        };
        let own_keys: BTreeSet<_> = keys(own).collect();
        let others = decisions.iter().filter(|&(&other, _)| other != serial);
        (others.take_while(|_| !own_keys.is_empty()))
            .filter_map(|(&other, decision)| Some((other, decision.record.withheld.as_ref()?)))
            .filter(|(_, record)| keys(record).any(|key| own_keys.contains(&key)))
            .map(|(other, record)| (other, record.decided < own.decided))
            .collect()
    }

    pub(super) fn waits_for_earlier(&self, serial: Serial) -> bool {
        (self.rivals_of(serial).iter()).any(|&(_, is_earlier)| is_earlier)
    }

    pub(super) fn waiting_behind(&self, serial: Serial) -> Vec<Serial> {
        let rivals = self.rivals_of(serial).into_iter();
        (rivals.filter_map(|(rival, is_earlier)| (!is_earlier).then_some(rival))).collect()
    }
}
