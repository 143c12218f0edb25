//! What the streams of one sequencer share.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use atmiq_proto::model::{
    ErrorKind, Incident, IncidentKind, Name, Result, SequencerCounters, Serial,
};

use super::{
    memory::Memory,
    notice::GapNotice,
    record::{Digest, Due, Item, Key, Order, Passage, Position, Seen},
};
use crate::{
    config::SequencerConfig,
    core::{Core, Now, Tick},
    hash::HashMap,
    record::Change,
};

const INCIDENTS_PER_KIND: usize = 100;

/// Some senders give every message the same control id, and must not flood the log.
const REUSE_WARNING_GAP: Duration = Duration::from_secs(10);

pub(super) struct Shared {
    pub config: Arc<SequencerConfig>,
    pub now: Now,
    pub name: Name,
    /// On their way to the batch.
    changes: Vec<Change>,
    /// The most room that the records of one message take.
    pub records_cost: u64,
    pub last_order: Order,
    pub counters: SequencerCounters,
    pub stored_counters: SequencerCounters,
    pub memory: Memory,
    /// Streams decide without asking for room, and what they let go waits here, in order.
    pub outbox: VecDeque<Due>,
    /// How many messages the last release has let go.
    pub released: u64,
    pub notices: Vec<GapNotice>,
    pub incidents: BTreeMap<IncidentKind, BTreeMap<Order, Incident>>,
    pub outbound: HashMap<String, u64>,
    next_reuse_warning: Tick,
}

impl Shared {
    pub fn new(name: Name, config: SequencerConfig, now: Now, records_cost: u64) -> Self {
        Self {
            config: config.into(),
            now,
            name,
            changes: Vec::new(),
            records_cost,
            last_order: 0,
            counters: SequencerCounters::default(),
            stored_counters: SequencerCounters::default(),
            memory: Memory::default(),
            outbox: VecDeque::new(),
            released: 0,
            notices: Vec::new(),
            incidents: BTreeMap::new(),
            outbound: HashMap::default(),
            next_reuse_warning: Tick(0),
        }
    }

    pub fn new_order(&mut self) -> Order {
        self.last_order += 1;
        self.last_order
    }

    pub fn put(&mut self, item: Item) {
        self.changes.push(item.put_for(&self.name));
    }

    /// Adds its changes to the batch.
    pub fn write(&mut self, core: &mut Core) {
        (self.changes.drain(..)).for_each(|change| core.batch.push(change));
    }

    /// Secures room for the records of one message.
    pub fn secure_records(&self, core: &mut Core) -> Result<()> {
        core.check_disk_room(self.records_cost)
    }

    pub fn delete(&mut self, key: Key) {
        let key = key.within(&self.name);
        self.changes.push(Change::DeleteState(key));
    }

    /// Forgetting early would let repeats through, so new messages wait for the window to pass.
    pub fn check_room_to_remember(&self) -> Result<()> {
        let (name, most) = (&self.name, self.config.max_remembered);
        match self.memory.len() < most {
            true => Ok(()),
            false => Err(ErrorKind::Full.because(format!(
                "sequencer {name} has too many messages inside its resend_window: \
                 max_remembered is {most}"
            ))),
        }
    }

    pub fn remember(
        &mut self,
        identity: Option<String>,
        number: Option<(Order, Position)>,
        digest: Option<Digest>,
    ) {
        let window = self.config.resend_window;
        if window.is_zero() || (identity.is_none() && number.is_none()) {
            return;
        }
        let seen = Seen {
            order: self.new_order(),
            until: self.now.wall.after(window),
            identity,
            number,
            digest,
        };
        self.put(Item::Seen(seen.clone()));
        self.memory.add(seen, self.now);
    }

    pub fn make_due(&mut self, message: Serial, passage: Passage) {
        let due = Due {
            order: self.new_order(),
            message,
            passage,
        };
        self.put(Item::Due(due.clone()));
        self.outbox.push_back(due);
    }

    pub fn count(&mut self, incident: Incident) {
        *match incident.kind {
            IncidentKind::Duplicated => &mut self.counters.duplicated,
            IncidentKind::Expired => &mut self.counters.expired,
            IncidentKind::OutOfSequence => &mut self.counters.out_of_sequence,
            IncidentKind::Reused => &mut self.counters.reused,
        } += 1;
        if incident.kind == IncidentKind::Reused && self.now.tick >= self.next_reuse_warning {
            self.next_reuse_warning = self.now.tick.after(REUSE_WARNING_GAP);
            tracing::warn!(
                sequencer = %self.name,
                stream = incident.stream,
                number = incident.number,
                control_id = incident.control_id,
                total = self.counters.reused,
                "a message reuses the control id or number of a different one, \
                 so it is not a duplicate and was taken"
            );
        }
        let order = self.new_order();
        self.put(Item::Incident(order, incident.clone()));
        let recent = self.incidents.entry(incident.kind).or_default();
        recent.insert(order, incident);
        if recent.len() > INCIDENTS_PER_KIND
            && let Some((oldest, _)) = recent.pop_first()
        {
            self.delete(Key::Incident(oldest));
        }
    }

    pub fn next_outbound(&self, party: &str) -> u64 {
        self.outbound.get(party).copied().unwrap_or(1)
    }

    pub fn advance_outbound(&mut self, party: String) {
        let next = self.next_outbound(&party) + 1;
        self.outbound.insert(party.clone(), next);
        self.put(Item::Outbound { party, next });
    }
}
