//! The long correlation ids that this process has seen in their short form. A server that copies
//! one from a request to its reply sends it back whole.

use std::collections::{BTreeSet, VecDeque};

use atmiq_proto::model::CorrelationId;

use crate::transport::fork::ForkSafe;

const MAX_REMEMBERED: usize = 16_384;

/// To look them up, and in order of age.
static SEEN: ForkSafe<(BTreeSet<CorrelationId>, VecDeque<CorrelationId>)> =
    ForkSafe::new((BTreeSet::new(), VecDeque::new()));

/// What to put in a `corrid`.
pub fn shorten(id: &CorrelationId) -> [u8; 32] {
    if id.is_long() {
        SEEN.with(|(all, by_age)| {
            if all.insert(id.clone()) {
                by_age.push_back(id.clone());
            }
            if by_age.len() > MAX_REMEMBERED {
                by_age.pop_front().inspect(|oldest| _ = all.remove(oldest));
            }
        });
    }
    *id.short_form()
}

/// What a `corrid` stands for.
pub fn expand(corrid: [u8; 32]) -> CorrelationId {
    let id = CorrelationId::from(corrid);
    let long = (corrid[0] == b'~').then(|| SEEN.with(|(all, _)| all.get(&id).cloned()));
    long.flatten().unwrap_or(id)
}
