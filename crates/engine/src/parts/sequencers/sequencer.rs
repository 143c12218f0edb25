//! One sequencer's streams, and when each stops waiting.

use std::collections::{BTreeMap, BTreeSet};

use atmiq_proto::model::{Error, ErrorKind, FirstNumber, Result, Serial, Thread};

use super::{
    record::{Goal, Item, Key, Passage},
    release::Releasing,
    shared::Shared,
    stream::{Stream, THREADS},
    unpacking::Unpacking,
};
use crate::{
    config::SequencerConfig,
    core::{Core, ReplyTo, Tick},
};

pub(super) struct Sequencer {
    pub shared: Shared,
    pub streams: BTreeMap<String, Stream>,
    waits: BTreeSet<(Tick, String, Thread)>,
    /// The streams whose records are yet to be written.
    changed: BTreeSet<String>,
    pub releasing: Option<Releasing>,
    /// Requests that wait for it.
    pub waiters: Vec<ReplyTo>,
    /// Why it cannot go on.
    pub release_obstacle: Option<Error>,
    pub unpacking: Option<Unpacking>,
    /// Why the outbox cannot be emptied.
    pub outbox_obstacle: Option<Error>,
    /// Why the intake queue cannot, or a wait cannot end.
    pub other_obstacle: Option<Error>,
    /// Whether its last step stopped short.
    pub has_more_work: bool,
    /// Whether it did so for bodies that are being read.
    pub awaits_bodies: bool,
    /// When it is next given a step.
    pub timer: Option<Tick>,
}

impl Sequencer {
    /// Also gives the messages that the records account for.
    pub fn restore(mut shared: Shared, mut items: Vec<Item>) -> (Self, BTreeSet<Serial>) {
        let mut streams = BTreeMap::new();
        let (mut messages, mut releasing) = (BTreeSet::new(), None);
        shared.last_order = items.iter().map(Item::order).max().unwrap_or(0);
        items.sort_by_key(|item| match item {
            Item::Stream(_) => (0, item.order()),
            Item::Due(_) => (1, item.order()),
            _ => (2, item.order()),
        });
        for item in items {
            match item {
                Item::Counters(counters) => {
                    (shared.counters, shared.stored_counters) = (counters, counters);
                }
                Item::Stream(record) => {
                    streams.insert(record.name.clone(), Stream::restore(record, shared.now));
                }
                Item::GivenUp {
                    stream,
                    first,
                    last,
                } => match streams.get_mut(&stream) {
                    Some(stream) => drop(stream.given_up.insert(first, last)),
                    None => shared.delete(Key::GivenUp(&stream, first)),
                },
                Item::Held(held) => {
                    messages.insert(held.message);
                    match streams.get_mut(&held.stream) {
                        Some(stream) => stream.add_held(held, shared.now),
                        // Only damage to the store takes a stream from under its messages.
                        None => shared.make_due(held.message, Passage::Ordinary),
                    }
                }
                Item::Due(due) => {
                    messages.insert(due.message);
                    shared.outbox.push_back(due);
                }
                Item::Seen(seen) => shared.memory.add(seen, shared.now),
                Item::Incident(order, incident) => {
                    let recent = shared.incidents.entry(incident.kind).or_default();
                    recent.insert(order, incident);
                }
                Item::Outbound { party, next } => drop(shared.outbound.insert(party, next)),
                Item::Release(release) => {
                    if let Goal::Reset { then, .. } = release.goal {
                        messages.extend(then);
                    }
                    releasing = Some(Releasing::restore(release));
                }
            }
        }
        let sequencer = Self {
            shared,
            streams,
            waits: BTreeSet::new(),
            changed: BTreeSet::new(),
            releasing,
            waiters: Vec::new(),
            release_obstacle: None,
            awaits_bodies: false,
            unpacking: None,
            timer: None,
            outbox_obstacle: None,
            other_obstacle: None,
            has_more_work: false,
        };
        (sequencer, messages)
    }

    pub fn configure(&mut self, config: SequencerConfig) {
        self.shared.config = config.into();
        self.waits.clear();
        for mut stream in std::mem::take(&mut self.streams).into_values() {
            if let Some(cycle) = self.shared.config.cycle {
                stream.adopt_cycle(cycle);
            }
            self.index(stream);
        }
    }

    fn waits_of(&self, stream: &Stream) -> [Option<(Tick, String, Thread)>; 2] {
        THREADS.map(|thread| {
            let deadline = stream.deadline(thread, self.shared.config.on_gap)?;
            Some((deadline, stream.record.name.clone(), thread))
        })
    }

    fn index(&mut self, stream: Stream) {
        self.waits
            .extend(self.waits_of(&stream).into_iter().flatten());
        self.streams.insert(stream.record.name.clone(), stream);
    }

    fn unindex(&mut self, name: &str) -> Option<Stream> {
        let stream = self.streams.remove(name)?;
        for wait in self.waits_of(&stream).iter().flatten() {
            self.waits.remove(wait);
        }
        Some(stream)
    }

    pub fn check_room_for(&self, stream: &str) -> Result<()> {
        self.check_limit(self.streams.contains_key(stream), self.streams.len())
    }

    /// Outbound counters have the same limit as streams.
    pub fn check_limit(&self, is_known: bool, count: usize) -> Result<()> {
        let (name, most) = (&self.shared.name, self.shared.config.max_streams);
        match is_known || count < most {
            true => Ok(()),
            false => Err(ErrorKind::Busy.because(format!(
                "sequencer {name} can take no new stream: max_streams is {most}"
            ))),
        }
    }

    /// The one way to change a stream, so that its record and its timers follow.
    pub fn change<T>(&mut self, name: &str, work: impl FnOnce(&mut Stream, &mut Shared) -> T) -> T {
        let known = self.unindex(name);
        let stored = known.as_ref().map(|stream| stream.record.clone());
        let first = self.shared.config.first_sequence;
        let mut stream = known.unwrap_or_else(|| Stream::new(name, first, &mut self.shared));
        let result = work(&mut stream, &mut self.shared);
        if stored.as_ref() != Some(&stream.record) && !self.changed.contains(name) {
            self.changed.insert(name.to_owned());
        }
        self.index(stream);
        result
    }

    /// Replaces a stream that holds nothing with a new one, or with none.
    pub fn restart(&mut self, name: &str, next: Option<FirstNumber>) {
        self.put_changed_streams();
        if let Some(old) = self.unindex(name) {
            old.end(&mut self.shared);
        }
        if let Some(next) = next {
            let stream = Stream::new(name, next, &mut self.shared);
            self.changed.insert(name.to_owned());
            self.index(stream);
        }
    }

    fn put_changed_streams(&mut self) {
        while let Some(name) = self.changed.pop_first() {
            (self.shared).put(Item::Stream(self.streams[&name].record.clone()));
        }
    }

    /// Adds to the batch all that it has decided. What changes with each message is written once.
    pub fn store(&mut self, core: &mut Core) {
        self.send_notices(core);
        self.put_changed_streams();
        let shared = &mut self.shared;
        if shared.counters != shared.stored_counters {
            shared.stored_counters = shared.counters;
            shared.put(Item::Counters(shared.counters));
        }
        shared.write(core);
    }

    pub fn first_overdue(&self) -> Option<(Tick, String, Thread)> {
        let (end, name, thread) = self.waits.first()?;
        (*end <= self.shared.now.tick).then(|| (*end, name.clone(), *thread))
    }

    /// A wait that is overdue and still there is held up, and is tried again with all else.
    pub fn next_deadline(&self) -> Option<Tick> {
        let wait = self.waits.first().map(|&(end, ..)| end);
        let wait = wait.filter(|&end| end > self.shared.now.tick);
        let pruning = self.shared.memory.next_pruning(self.shared.now);
        wait.into_iter().chain(pruning).min()
    }

    pub fn obstacle(&self) -> Option<&Error> {
        [
            &self.outbox_obstacle,
            &self.release_obstacle,
            &self.other_obstacle,
        ]
        .into_iter()
        .find_map(Option::as_ref)
    }
}
