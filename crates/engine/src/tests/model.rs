//! The engine against a model in which a queue is a list, over random work and restarts.

use std::{collections::BTreeMap, time::Duration};

use atmiq_proto::{
    model::{
        CorrelationId, Dequeue, Durability, ErrorKind, Expiry, MessageId, NewMessage, Placement,
        QueuePath, Selector, TransactionId, When,
    },
    wire::{Reply, Request, request},
};
use proptest::{
    prelude::*,
    test_runner::{Config as RunConfig, RngSeed},
};

use super::rig::Rig;
use crate::{
    admin::queues::list_queues,
    config::{Config, Limits, Mode, Order, QueueConfig},
    *,
};

const SESSIONS: usize = 4;
const CAPACITY: usize = 12;
const SHARED_BODY: [u8; 32] = [0; 32];
const UNIQUE_SECONDS: u64 = 7;
const QUEUES: [(Mode, Order); 3] = [
    (Mode::Fifo, Order::Priority),
    (Mode::Lifo, Order::Priority),
    (Mode::Fifo, Order::Arrival),
];

/// A message is named by how many of its queue's enqueues ago it was, so it is often still there.
type Age = usize;

#[derive(Clone, Copy, Debug)]
enum Position {
    InOrder,
    Top,
    Before(Age),
}

#[derive(Clone, Copy, Debug)]
enum Pick {
    Next,
    Correlation(u8),
    /// By a filter on a header. If the flag is set, no index serves it.
    Colour(u8, bool),
    Id(Age),
}

#[derive(Clone, Copy, Debug)]
struct Labels {
    group: Option<u8>,
    unique_id: Option<u8>,
    colour: u8,
}

#[derive(Clone, Copy, Debug)]
struct Put {
    priority: u8,
    position: Position,
    correlation: Option<u8>,
    delay: Option<u64>,
    lifetime: Option<u64>,
    volatile: bool,
    labels: Labels,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Put(usize, Put),
    Get {
        queue: usize,
        pick: Pick,
        peek: bool,
        wait: bool,
    },
    Begin(Option<u64>),
    Commit,
    Rollback,
    Disconnect,
    Pass(u64),
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    use prop::{bool::weighted, option::weighted as maybe};
    let position = prop_oneof![
        4 => Just(Position::InOrder),
        1 => Just(Position::Top),
        3 => (0..5usize).prop_map(Position::Before),
    ];
    let pick = prop_oneof![
        3 => Just(Pick::Next),
        1 => (0..2u8).prop_map(Pick::Correlation),
        1 => (0..2u8, any::<bool>()).prop_map(|(colour, scans)| Pick::Colour(colour, scans)),
        1 => (0..5usize).prop_map(Pick::Id),
    ];
    let (delay, lifetime) = (maybe(0.2, 0..6u64), maybe(0.2, 0..9u64));
    let labels = (maybe(0.4, 0..2u8), maybe(0.3, 0..3u8), 0..2u8);
    let labels = labels.prop_map(|(group, unique_id, colour)| Labels {
        group,
        unique_id,
        colour,
    });
    let put = (
        1..4u8,
        position,
        maybe(0.5, 0..2u8),
        delay,
        lifetime,
        weighted(0.2),
        labels,
    )
        .prop_map(
            |(priority, position, correlation, delay, lifetime, volatile, labels)| Put {
                priority,
                position,
                correlation,
                delay,
                lifetime,
                volatile: volatile && labels.unique_id.is_none(),
                labels,
            },
        );
    prop_oneof![
        14 => (0..QUEUES.len(), put).prop_map(|(queue, put)| Step::Put(queue, put)),
        11 => (0..QUEUES.len(), pick, weighted(0.2), weighted(0.4))
            .prop_map(|(queue, pick, peek, wait)| Step::Get { queue, pick, peek, wait }),
        4 => maybe(0.4, 1..6u64).prop_map(Step::Begin),
        3 => Just(Step::Commit),
        1 => Just(Step::Rollback),
        1 => Just(Step::Disconnect),
        3 => (1..3u64).prop_map(Step::Pass),
        1 => Just(Step::Restart),
    ]
}

#[derive(Clone, Copy, PartialEq)]
enum Holder {
    Nobody,
    Writer(usize),
    Reader(usize),
}

struct Entry {
    id: MessageId,
    /// Lower goes first. A message put before another takes that one's.
    band: u8,
    correlation: Option<u8>,
    labels: Labels,
    due: u64,
    expiry: u64,
    volatile: bool,
    holder: Holder,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Said {
    Done,
    Got(MessageId),
    Repeats(MessageId),
    Failed(ErrorKind),
}

#[derive(Clone, Copy)]
struct Open {
    id: TransactionId,
    /// `None` once it has been rolled back behind its client's back.
    deadline: Option<u64>,
}

#[derive(Clone, Copy)]
struct Get {
    pick: Pick,
    /// For `Pick::Id`.
    id: MessageId,
    peek: bool,
    wait: bool,
}

#[derive(Default)]
struct Model {
    now: u64,
    queues: [Vec<Entry>; QUEUES.len()],
    history: [Vec<MessageId>; QUEUES.len()],
    transactions: [Option<Open>; SESSIONS],
    /// By queue and unique id: the first message, and the end of its window.
    firsts: BTreeMap<(usize, u8), (MessageId, u64)>,
    /// The queues and groups of messages whose replies have not been read.
    on_their_way: Vec<(usize, Option<u8>)>,
    waiting: Vec<(usize, usize, Get)>,
    said: Vec<(usize, Said)>,
}

impl Model {
    fn id(&self, queue: usize, age: Age) -> MessageId {
        let found = self.history[queue].iter().rev().nth(age);
        found.copied().unwrap_or(MessageId([0; 32]))
    }

    fn has_ended(&self, session: usize) -> bool {
        self.transactions[session].is_some_and(|open| open.deadline.is_none())
    }

    /// What a sender is told if the queue has its unique id.
    fn repeat(&self, session: usize, queue: usize, put: Put) -> Option<Said> {
        let &(first, end) = self.firsts.get(&(queue, put.labels.unique_id?))?;
        let entry = self.queues[queue].iter().find(|entry| entry.id == first);
        (end > self.now).then_some(match entry.map(|entry| entry.holder) {
            Some(Holder::Writer(other)) if other != session => Said::Failed(ErrorKind::Busy),
            Some(Holder::Reader(own)) if own == session => Said::Failed(ErrorKind::Conflict),
            _ => Said::Repeats(first),
        })
    }

    fn has_group_on_its_way(&self) -> bool {
        self.on_their_way.iter().any(|(_, group)| group.is_some())
    }

    fn is_ready(&self, queue: usize, entry: &Entry) -> bool {
        let is_free = |entry: &Entry| entry.holder == Holder::Nobody && entry.due <= self.now;
        let age = |entry: &Entry| self.history[queue].iter().position(|id| *id == entry.id);
        let holds_up = |other: &Entry| {
            other.labels.group == entry.labels.group
                && (matches!(other.holder, Holder::Reader(_))
                    || is_free(other) && age(other) < age(entry))
        };
        let is_held_up = self.on_their_way.contains(&(queue, entry.labels.group))
            || self.queues[queue].iter().any(holds_up);
        is_free(entry) && !(is_held_up && entry.labels.group.is_some())
    }

    fn put(&mut self, session: usize, queue: usize, put: Put, id: MessageId) -> Said {
        let (mode, order) = QUEUES[queue];
        let entries = &self.queues[queue];
        if self.has_ended(session) {
            return Said::Failed(ErrorKind::TransactionEnded);
        } else if let Some(said) = self.repeat(session, queue, put) {
            return said;
        } else if entries.len() >= CAPACITY {
            return Said::Failed(ErrorKind::Full);
        } else if (put.delay.zip(put.lifetime)).is_some_and(|(due, end)| due > 0 && end <= due) {
            return Said::Failed(ErrorKind::InvalidOption);
        }
        let band = if order == Order::Priority {
            10 - put.priority
        } else {
            1
        };
        let (index, band) = match put.position {
            Position::Top => (0, 0),
            Position::InOrder if mode == Mode::Lifo => {
                (entries.partition_point(|e| e.band < band), band)
            }
            Position::InOrder => (entries.partition_point(|e| e.band <= band), band),
            Position::Before(age) => match entries.iter().position(|e| e.id == self.id(queue, age))
            {
                Some(index) => (index, entries[index].band),
                None => return Said::Failed(ErrorKind::UnknownMessage),
            },
        };
        let entry = Entry {
            id,
            band,
            correlation: put.correlation,
            labels: put.labels,
            due: self.now + put.delay.unwrap_or(0),
            expiry: put
                .lifetime
                .map_or(u64::MAX, |lifetime| self.now + lifetime),
            volatile: put.volatile,
            holder: self.transactions[session].map_or(Holder::Nobody, |_| Holder::Writer(session)),
        };
        self.queues[queue].insert(index, entry);
        assert!(
            !self.history.concat().contains(&id),
            "an id was given twice"
        );
        self.history[queue].push(id);
        if let Some(unique_id) = put.labels.unique_id {
            (self.firsts).insert((queue, unique_id), (id, self.now + UNIQUE_SECONDS + 1));
        }
        Said::Done
    }

    fn take(&mut self, session: usize, queue: usize, options: Get) -> Option<Said> {
        let index = self.queues[queue].iter().position(|entry| {
            let is_ready = self.is_ready(queue, entry);
            match options.pick {
                Pick::Next => is_ready,
                Pick::Correlation(label) => is_ready && entry.correlation == Some(label),
                Pick::Colour(colour, _) => is_ready && entry.labels.colour == colour,
                Pick::Id(_) => entry.holder == Holder::Nobody && entry.id == options.id,
            }
        })?;
        let entries = &mut self.queues[queue];
        let id = entries[index].id;
        match self.transactions[session] {
            _ if options.peek => {}
            Some(_) => entries[index].holder = Holder::Reader(session),
            None => (self.on_their_way).push((queue, entries.remove(index).labels.group)),
        }
        Some(Said::Got(id))
    }

    fn end(&mut self, session: usize, commit: bool) {
        let leaving = if commit {
            Holder::Reader(session)
        } else {
            Holder::Writer(session)
        };
        for entries in &mut self.queues {
            for gone in entries.extract_if(.., |entry| entry.holder == leaving) {
                (self.firsts).retain(|_, first| commit || first.0 != gone.id);
            }
            for entry in entries {
                if [Holder::Reader(session), Holder::Writer(session)].contains(&entry.holder) {
                    entry.holder = Holder::Nobody;
                }
            }
        }
        if let Some(open) = &mut self.transactions[session] {
            open.deadline = None;
        }
    }

    /// Says whether the session was waiting.
    fn stop_waiting(&mut self, session: usize) -> bool {
        self.waiting
            .extract_if(.., |waiter| waiter.0 == session)
            .count()
            > 0
    }

    /// Times out, expires, and serves those who wait.
    fn settle(&mut self) {
        for session in 0..SESSIONS {
            let deadline = self.transactions[session].and_then(|open| open.deadline);
            if deadline.is_some_and(|deadline| deadline <= self.now) {
                self.end(session, false);
                if self.stop_waiting(session) {
                    self.said.push((session, Said::Failed(ErrorKind::TimedOut)));
                }
            }
        }
        for entries in &mut self.queues {
            entries.retain(|entry| entry.holder != Holder::Nobody || entry.expiry > self.now);
        }
        for (session, queue, options) in std::mem::take(&mut self.waiting) {
            match self.take(session, queue, options) {
                Some(said) => self.said.push((session, said)),
                None => self.waiting.push((session, queue, options)),
            }
        }
    }
}

fn correlation(label: u8) -> CorrelationId {
    CorrelationId::new(&vec![label; 32 + 100 * usize::from(label)]).unwrap()
}

fn path(queue: usize) -> QueuePath {
    format!("QSPACE/{queue}").parse().unwrap()
}

fn config() -> Config {
    let mut config = Config::load(None, &[]).unwrap();
    for (index, (mode, order)) in QUEUES.into_iter().enumerate() {
        let limits = Limits {
            max_messages: Some(CAPACITY as u64),
            max_bytes: None,
        };
        let queue = QueueConfig {
            mode,
            order,
            limits,
            unique_window: Duration::from_secs(UNIQUE_SECONDS),
            ..QueueConfig::default()
        };
        let space = config.spaces.get_mut("QSPACE").unwrap();
        space.queues.insert(path(index).queue, queue);
    }
    config
}

struct Trial {
    rig: Rig,
    model: Model,
}

impl Trial {
    fn request(&mut self, session: usize, request: impl Into<Request>, expected: Option<Said>) {
        self.rig.send(session as SessionId, request);
        self.model.said.extend(expected.map(|said| (session, said)));
    }

    fn put(&mut self, session: usize, queue: usize, put: Put) {
        let id = self
            .rig
            .engine
            .core
            .message_id(self.rig.engine.core.next_serial);
        let after = |seconds| When::After(Duration::from_secs(seconds));
        let mut message = NewMessage {
            group: put.labels.group.map(|group| group.to_string()),
            unique_id: put.labels.unique_id.map(|id| id.to_string()),
            priority: i64::from(put.priority).try_into().unwrap(),
            placement: match put.position {
                Position::InOrder => Placement::InOrder,
                Position::Top => Placement::Top,
                Position::Before(age) => Placement::Before(self.model.id(queue, age)),
            },
            correlation: put.correlation.map(correlation),
            not_before: put.delay.map(after),
            expiry: put
                .lifetime
                .map_or(Expiry::Never, |seconds| Expiry::When(after(seconds))),
            durability: put.volatile.then_some(Durability::Volatile),
            // A repeat has the body of the first.
            ..NewMessage::new(put.labels.unique_id.map_or(id.0, |_| SHARED_BODY).to_vec())
        };
        let headers = &mut message.content.headers;
        headers.set("colour", i64::from(put.labels.colour)).unwrap();
        let request = request::Enqueue {
            transaction: self.model.transactions[session].map(|open| open.id),
            queue: path(queue),
            message: Box::new(message),
        };
        let expected = self.model.put(session, queue, put, id);
        self.request(session, request, Some(expected));
    }

    fn get(&mut self, session: usize, queue: usize, pick: Pick, peek: bool, wait: bool) {
        let mut id = MessageId([0; 32]);
        let matching = |text: String| Selector::Matching(text.as_str().into());
        let selector = match pick {
            Pick::Next => Selector::Next,
            Pick::Correlation(label) => Selector::Correlation(correlation(label)),
            Pick::Colour(colour, false) => matching(format!("colour = {colour}")),
            Pick::Colour(colour, true) => matching(format!("colour + 1 = {}", colour + 1)),
            Pick::Id(age) => {
                id = self.model.id(queue, age);
                Selector::Id(id)
            }
        };
        let options = Get {
            pick,
            id,
            peek,
            wait,
        };
        let expected = match self.model.has_ended(session) {
            true => Some(Said::Failed(ErrorKind::TransactionEnded)),
            false => (self.model.take(session, queue, options))
                .or((!options.wait).then_some(Said::Failed(ErrorKind::NoMessage))),
        };
        if expected.is_none() {
            self.model.waiting.push((session, queue, options));
        }
        let transaction = self.model.transactions[session].map(|open| open.id);
        self.request(
            session,
            request::Dequeue {
                transaction,
                queue: path(queue),
                options: Dequeue {
                    peek,
                    wait,
                    ..Dequeue::of(selector)
                },
            },
            expected,
        );
    }

    fn run(&mut self, session: usize, step: Step) {
        let open = self.model.transactions[session];
        match (step, open) {
            (Step::Pass(seconds), _) => {
                // A reply that is not read in time leaves its message in doubt.
                self.check_answers();
                self.rig.pass(Duration::from_secs(seconds));
                self.model.now += seconds;
            }
            (Step::Restart, _) => {
                self.check_answers();
                self.rig.restart();
                self.model.waiting.clear();
                (0..SESSIONS).for_each(|session| self.model.end(session, false));
                self.model
                    .queues
                    .iter_mut()
                    .for_each(|queue| queue.retain(|e| !e.volatile));
            }
            (Step::Disconnect, _) => {
                self.rig.disconnect(session as SessionId);
                self.model.stop_waiting(session);
                self.model.end(session, false);
                self.model.transactions[session] = None;
            }
            _ if self.model.stop_waiting(session) => {
                self.request(session, Request::Cancel, Some(Said::Done))
            }
            (Step::Put(queue, put), _) => self.put(session, queue, put),
            (
                Step::Get {
                    queue,
                    pick,
                    peek,
                    wait,
                },
                _,
            ) => self.get(session, queue, pick, peek, wait),
            (Step::Begin(seconds), None) => {
                let engine = &self.rig.engine;
                self.model.transactions[session] = Some(Open {
                    id: TransactionId {
                        store: engine.core.meta.store,
                        serial: engine.core.next_serial,
                    },
                    deadline: Some(seconds.map_or(u64::MAX, |seconds| self.model.now + seconds)),
                });
                let timeout = seconds.map(Duration::from_secs);
                self.request(
                    session,
                    request::Begin {
                        timeout,
                        has_resources: false,
                    },
                    Some(Said::Done),
                );
            }
            (Step::Commit | Step::Rollback, Some(Open { id, deadline })) => {
                let (request, expected): (Request, _) = match (step, deadline) {
                    (Step::Commit, None) => (
                        request::Commit(id, Vec::new()).into(),
                        Said::Failed(ErrorKind::RolledBack),
                    ),
                    (Step::Commit, _) => (request::Commit(id, Vec::new()).into(), Said::Done),
                    _ => (request::Rollback(id).into(), Said::Done),
                };
                self.model.end(session, matches!(step, Step::Commit));
                self.model.transactions[session] = None;
                self.request(session, request, Some(expected));
            }
            (Step::Begin(_) | Step::Commit | Step::Rollback, _) => {}
        }
        self.model.settle();
    }

    /// Ends the batch, and compares its answers, the queues' counts and the store.
    fn check_answers(&mut self) {
        let said = |output: Output| match output.result {
            Ok(Reply::Message(message)) => {
                let body = message.unique_id.map_or(message.id.0, |_| SHARED_BODY);
                assert_eq!(message.content.data, body[..]);
                (output.to.session as usize, Said::Got(message.id))
            }
            Ok(Reply::Enqueued(it)) if it.is_repeat => {
                (output.to.session as usize, Said::Repeats(it.id))
            }
            Ok(_) => (output.to.session as usize, Said::Done),
            Err(error) => (output.to.session as usize, Said::Failed(error.kind())),
        };
        let mut outputs = self.rig.commit();
        // A reply that is read frees a group, and so may lead to another.
        while let Some(receipt) = outputs.iter_mut().find_map(|output| output.receipt.take()) {
            if matches!(receipt, Receipt::Taken(_)) {
                self.model.on_their_way.remove(0);
            }
            self.rig.engine.reply_was_read(receipt);
            self.rig.pass(Duration::ZERO);
            outputs.extend(self.rig.commit());
            self.model.settle();
        }
        self.rig.engine.wind_down();
        self.rig.commit();
        let mut actual: Vec<_> = outputs.into_iter().map(said).collect();
        let mut expected = std::mem::take(&mut self.model.said);
        actual.sort_by_key(|answer| answer.0);
        expected.sort_by_key(|answer| answer.0);
        assert_eq!(actual, expected);

        let is_committed = |entry: &&Entry| !matches!(entry.holder, Holder::Writer(_));
        for (queue, status) in list_queues(&self.rig.engine.core, None).iter().enumerate() {
            let entries = &self.model.queues[queue];
            let is_ready = |entry: &&Entry| self.model.is_ready(queue, entry);
            assert_eq!(
                status.depth as usize,
                entries.iter().filter(is_committed).count()
            );
            assert_eq!(
                status.ready as usize,
                entries.iter().filter(is_ready).count()
            );
            assert_eq!(status.bytes as usize, entries.len() * 32);
        }
        let entries = self.model.queues.iter().flatten();
        let stored = entries
            .clone()
            .filter(is_committed)
            .filter(|e| !e.volatile)
            .count();
        assert_eq!(self.rig.disk.messages.len(), stored);
        assert_eq!(
            self.rig.engine.core.resident.len(),
            entries.count() - stored
        );
    }
}

proptest! {
    #![proptest_config(RunConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..RunConfig::default()
    })]

    #[test]
    fn the_engine_does_what_the_model_does(
        steps in prop::collection::vec((0..SESSIONS, step(), any::<bool>()), 1..250),
    ) {
        let mut trial = Trial { rig: Rig::new(config()), model: Model::default() };
        for (session, step, ends_batch) in steps {
            trial.run(session, step);
            // The model does not know which later steps settle a reply.
            if ends_batch || trial.model.has_group_on_its_way() {
                trial.check_answers();
            }
        }
        trial.run(0, Step::Restart);
        trial.run(0, Step::Disconnect);
        trial.run(0, Step::Pass(10));
        for queue in (0..QUEUES.len()).cycle().take(QUEUES.len() * CAPACITY) {
            trial.get(0, queue, Pick::Next, false, false);
            if trial.model.has_group_on_its_way() {
                trial.check_answers();
            }
        }
        trial.check_answers();
        prop_assert!(trial.rig.engine.core.messages.is_empty());
    }
}
