//! Builds an engine from what a store holds and what the configuration says.

use std::{collections::BTreeSet, sync::Arc};

use atmiq_proto::model::{ErrorKind, Result, Serial};

use super::{
    Change, Engine, Meta, Now, PassedOver, Record, SpaceRecord, StateRecord, Timer,
    catalog::Lookup, lifecycle::State,
};
use crate::{
    config::{Config, SpaceConfig},
    hash::HashMap,
};

const FIRST_SRVID: i16 = 100;

pub struct Restorer {
    engine: Engine,
    /// Messages yet to come that a prepared branch holds: that branch, and their state.
    held: HashMap<Serial, (Serial, State)>,
    damaged: Vec<PassedOver>,
}

impl Restorer {
    pub fn new(config: Arc<Config>, stored: Meta, now: Now) -> Self {
        let meta = Meta {
            epoch: stored.epoch + 1,
            ..stored
        };
        let startup_grace = (stored.epoch > 0).then(|| now.tick.after(config.server_grace));
        let mut engine = Engine {
            config,
            meta,
            next_serial: Serial::first_of(meta.epoch),
            now,
            eras: super::clock::Eras::new(now),
            catalog: Default::default(),
            messages: Default::default(),
            resident: Default::default(),
            transactions: Default::default(),
            deliveries: Default::default(),
            resolvers: Default::default(),
            recheck: Default::default(),
            servers: Default::default(),
            calls: Default::default(),
            forwarders: Default::default(),
            topics: Default::default(),
            broker: Default::default(),
            sequencers: Default::default(),
            startup_grace,
            memberships: Default::default(),
            branches: Default::default(),
            coordinator: Default::default(),
            parked: Default::default(),
            outcomes: Default::default(),
            waiters: Default::default(),
            stirred: Vec::new(),
            resumed: Vec::new(),
            commits: 0,
            timers: Default::default(),
            batch: Default::default(),
            deferred: Vec::new(),
            write_deferred_at: None,
            refusals: Vec::new(),
        };
        engine.batch.push(Change::Meta(meta));
        engine
            .timers
            .extend(startup_grace.map(|until| (until, Timer::Forwarding)));
        Self {
            engine,
            held: HashMap::default(),
            damaged: Vec::new(),
        }
    }

    pub fn add(&mut self, record: Record) -> Result<()> {
        let engine = &mut self.engine;
        let orphan = |what: String| ErrorKind::Damaged.because(format!("{what} is not stored"));
        match record {
            Record::Space(space) => {
                // A space that left the configuration keeps its messages but grows no queues.
                let retired = || SpaceConfig {
                    auto_create: [super::broker::SPACE, super::sequencer::SPACE]
                        .contains(&space.name.as_str()),
                    nodeid: space.nodeid,
                    ..SpaceConfig::default()
                };
                let config = engine.config.spaces.get(&space.name).cloned();
                let config = config.unwrap_or_else(retired);
                engine.catalog.add_space(space, config);
            }
            Record::Queue(queue) => {
                let space = engine.catalog.space_names.get(&queue.space).copied();
                let space = space.ok_or_else(|| orphan(format!("space {}", queue.space)))?;
                engine.catalog.add_queue(queue.id, space, queue.name);
            }
            Record::Message(header) => {
                if !engine.catalog.queues.contains_key(&header.queue) {
                    return Err(orphan(format!("queue {}", header.queue)));
                }
                let Some(header) = engine.restore_delivery(header) else {
                    return Ok(());
                };
                let serial = engine.admit(header, None);
                let Some((branch, state)) = self.held.remove(&serial) else {
                    engine.release(serial);
                    return Ok(());
                };
                engine.set_state(serial, state);
                let work = &mut engine.transaction_mut(branch).work;
                match state {
                    State::Locked => work.dequeued.push(serial),
                    _ => work.enqueued.push(serial),
                }
            }
            Record::DamagedMessage(row) => self.damaged.push(row),
            Record::Branch(branch) => {
                let enqueued = branch.enqueued.iter().map(|&m| (m, State::Uncommitted));
                let held = enqueued.chain(branch.dequeued.iter().map(|&m| (m, State::Locked)));
                self.held
                    .extend(held.map(|(message, state)| (message, (branch.serial, state))));
                engine.restore_branch(branch);
            }
            Record::State(StateRecord::BrokerClient(record)) => {
                engine.broker.restore_client(record)?
            }
            Record::State(StateRecord::PublishNumber(record)) => {
                engine.broker.restore_number(record)
            }
            Record::State(StateRecord::Sequencer(record)) => engine.sequencers.restore(record)?,
            Record::State(StateRecord::Queue(record)) => engine.restore_definition(record),
            Record::State(StateRecord::LongName(name, when)) => {
                engine.catalog.short_names.restore(name, when)
            }
            Record::State(record) => engine.topics.restore(record)?,
            Record::Decision(decision) => engine.restore_decision(decision),
            Record::Outcome(serial) => engine.remember_outcome(serial, true, None),
        }
        Ok(())
    }

    /// The engine's first batch must be durable before it serves: it holds the new epoch.
    ///
    /// `is_reopening` keeps every queue, since clients that are still attached may have
    /// messages to put back.
    pub fn finish(self, is_reopening: bool) -> Engine {
        let mut engine = self.engine;
        for row in self.damaged {
            engine.set_header_aside(row);
        }
        for (message, (branch, _)) in self.held {
            let (id, branch) = (engine.message_id(message), engine.transaction_id(branch));
            tracing::error!(%id, %branch, "a prepared branch will end without one of its messages, which is damaged");
        }
        engine.apply_definitions();
        if !is_reopening {
            engine.drop_empty_leftovers();
        }
        engine.add_configured();
        engine.number_spaces();
        engine.configure_topics();
        engine.configure_sequencers();
        engine.configure_access();
        engine.destroy_passing_clients();
        engine.check_all_depths();
        engine
    }
}

impl Engine {
    /// Puts new definitions in force. No queue or space goes away.
    pub fn reconfigure(&mut self, config: Arc<Config>) {
        for (name, space_config) in &config.spaces {
            let Some(&index) = self.catalog.space_names.get(name) else {
                continue;
            };
            let space = &mut self.catalog.spaces[index];
            space.config = space_config.clone();
            for (name, id) in space.queues.clone() {
                if !self.catalog.queue(id).definition.defines_queue() {
                    self.configure_queue(id, space_config.queue(&name));
                }
            }
        }
        self.config = config;
        self.apply_definitions();
        self.add_configured();
        self.number_spaces();
        self.configure_topics();
        self.configure_sequencers();
        self.configure_access();
        self.stir_all_forwarders();
        self.check_all_depths();
    }

    /// Forgets queues and spaces that left the configuration and hold nothing.
    fn drop_empty_leftovers(&mut self) {
        for (space_name, index) in self.catalog.space_names.clone() {
            let is_configured = self.config.spaces.contains_key(&space_name);
            let space = &self.catalog.spaces[index];
            let config = &space.config;
            let leftovers = space.queues.iter().filter(|&(name, _)| {
                let is_defined = || config.queues.contains_key(name) || config.is_error_queue(name);
                !(config.auto_create || (is_configured && is_defined()))
            });
            for id in leftovers.map(|(_, &id)| id).collect::<Vec<_>>() {
                match self.catalog.queue(id).usage.messages {
                    0 if self.deliveries.any_from(id) => {}
                    0 => self.delete_queue(id),
                    messages => {
                        let queue = self.catalog.describe(id);
                        tracing::warn!(queue, messages, "serving a queue that is not configured");
                    }
                }
            }
            if !is_configured && self.catalog.spaces[index].queues.is_empty() {
                self.catalog.space_names.remove(&space_name);
                self.batch.push_separable(Change::DeleteSpace(space_name));
            }
        }
    }

    fn add_configured(&mut self) {
        for (name, config) in &Arc::clone(&self.config).spaces {
            let stored = self.catalog.space_names.get(name).copied();
            let index = stored.unwrap_or_else(|| {
                let unnumbered = SpaceRecord {
                    name: name.clone(),
                    nodeid: 0,
                    srvid: 0,
                };
                self.batch.push(Change::PutSpace(unnumbered.clone()));
                self.catalog.add_space(unnumbered, config.clone())
            });
            for queue in config.queues.keys() {
                if !self.catalog.spaces[index].queues.contains_key(queue) {
                    self.open_queue(Lookup::Creatable(index), queue);
                }
            }
        }
    }

    /// A space keeps the `srvid` it was once given, so adding another never redirects a program.
    pub(super) fn number_spaces(&mut self) {
        let mut order: Vec<usize> = self.catalog.space_names.values().copied().collect();
        let spaces = &mut self.catalog.spaces;
        order.sort_by_key(|&i| {
            (
                spaces[i].config.srvid.is_none(),
                spaces[i].record.srvid == 0,
            )
        });
        let mut taken = BTreeSet::new();
        for index in order {
            let space = &mut spaces[index];
            let nodeid = space.config.nodeid;
            let kept = Some(space.record.srvid).filter(|&srvid| srvid != 0);
            let mut candidates = (space.config.srvid.into_iter())
                .chain(kept)
                .chain(FIRST_SRVID..=i16::MAX);
            let srvid = candidates.find(|&srvid| taken.insert((nodeid, srvid)));
            let srvid = srvid.unwrap_or_default();
            if (nodeid, srvid) != (space.record.nodeid, space.record.srvid) {
                (space.record.nodeid, space.record.srvid) = (nodeid, srvid);
                self.batch.push(Change::PutSpace(space.record.clone()));
            }
        }
    }
}
