//! The long correlation ids that this process has seen in their short form. A server that copies
//! one from a request to its reply sends it back whole.

use std::collections::BTreeMap;

use atmiq_proto::model::CorrelationId;

use crate::transport::fork::ForkSafe;

const MAX_REMEMBERED: usize = 16_384;

struct Seen {
    /// With the number of the last sight of each.
    all: BTreeMap<CorrelationId, u64>,
    by_age: BTreeMap<u64, CorrelationId>,
}

static SEEN: ForkSafe<Seen> = ForkSafe::new(Seen {
    all: BTreeMap::new(),
    by_age: BTreeMap::new(),
});

/// What to put in a `corrid`.
pub fn shorten(id: &CorrelationId) -> [u8; 32] {
    if id.is_long() {
        SEEN.with(|Seen { all, by_age }| {
            let sight = by_age.last_key_value().map_or(0, |(last, _)| last + 1);
            by_age.insert(sight, id.clone());
            if let Some(earlier) = all.insert(id.clone(), sight) {
                by_age.remove(&earlier);
            } else if by_age.len() > MAX_REMEMBERED {
                by_age
                    .pop_first()
                    .inspect(|(_, oldest)| _ = all.remove(oldest));
            }
        });
    }
    *id.short_form()
}

/// What a `corrid` stands for.
pub fn expand(corrid: [u8; 32]) -> CorrelationId {
    let id = CorrelationId::from(corrid);
    let long =
        (corrid[0] == b'~').then(|| SEEN.with(|seen| Some(seen.all.get_key_value(&id)?.0.clone())));
    long.flatten().unwrap_or(id)
}
