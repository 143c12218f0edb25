//! Builds an engine from what a store holds and what the configuration says.

use std::{rc::Rc, sync::Arc};

use atmiq_proto::model::{Error, ErrorKind, Result, Serial};

use crate::{
    admin::configuration::apply_configuration,
    config::{Config, SpaceConfig},
    core::{
        ChunkRecord, Core, ManifestRecord, Now, PassedOver, Room, State, branch, chunks, damage,
        outcomes,
    },
    engine::Engine,
    hash::HashMap,
    parts::{broker, sequencers, topics::TopicWork},
    record::{Header, Meta, Record, StateRecord},
};

pub struct Restorer {
    engine: Engine,
    /// Messages yet to come that a prepared branch holds: that branch, and their state.
    held: HashMap<Serial, (Serial, State)>,
    damaged: Vec<PassedOver>,
    chunks: Vec<ChunkRecord>,
    manifests: Vec<ManifestRecord>,
    /// Whether there are messages that the indexes do not show yet.
    is_loading: bool,
}

impl Restorer {
    pub fn new(config: Arc<Config>, stored: Meta, now: Now) -> Self {
        Self {
            engine: Engine::new(Core::new(config, stored, now)),
            held: HashMap::default(),
            damaged: Vec::new(),
            chunks: Vec::new(),
            manifests: Vec::new(),
            is_loading: false,
        }
    }

    /// So that what the configuration adds waits for room, rather than fail the start.
    pub fn use_room(&mut self, room: Option<Rc<dyn Room>>) {
        self.engine.use_room(room);
    }

    pub fn add(&mut self, record: Record) -> Result<()> {
        if !matches!(record, Record::Message(_) | Record::DamagedMessage(_)) {
            self.finish_loading();
        }
        let engine = &mut self.engine;
        let core = &mut engine.core;
        match record {
            Record::Space(space) => {
                // A space that left the configuration keeps its messages but grows no queues.
                let retired = || SpaceConfig {
                    auto_create: [broker::SPACE, sequencers::SPACE].contains(&space.name.as_str()),
                    nodeid: space.nodeid,
                    ..SpaceConfig::default()
                };
                let config = core.config.spaces.get(&space.name).cloned();
                let config = config.unwrap_or_else(retired);
                core.catalog.add_space(space, config);
            }
            Record::Queue(queue) => {
                let space = core.catalog.space_names.get(&queue.space).copied();
                let space = space.ok_or_else(|| orphan(format!("space {}", queue.space)))?;
                core.catalog.add_queue(queue.id, space, queue.name);
            }
            Record::Message(header) => self.add_message(header)?,
            Record::DamagedMessage(row) => self.damaged.push(row),
            Record::Branch(mut branch) => {
                let enqueued = branch.enqueued.iter().map(|&m| (m, State::Uncommitted));
                let held = enqueued.chain(branch.dequeued.iter().map(|&m| (m, State::Locked)));
                self.held
                    .extend(held.map(|(message, state)| (message, (branch.serial, state))));
                let (serial, old) = (branch.serial, branch.format_1.take());
                branch::restore(core, branch);
                if let Some(old) = old {
                    engine.broker.restore_pending(core, serial, old.numbers);
                    let work = TopicWork::of_format_1(old.publications, old.bookmarks);
                    engine.topics.restore_work(core, serial, work);
                }
            }
            Record::State(StateRecord::BrokerClient(record)) => {
                engine.broker.restore_client(core, record)?
            }
            Record::State(StateRecord::PublishNumber(record)) => {
                engine.broker.restore_number(record)
            }
            Record::State(StateRecord::PreparedNumbers(record)) => {
                engine.broker.restore_prepared(core, record)
            }
            Record::State(StateRecord::Sequencer(record)) => engine.sequencers.restore(record),
            Record::State(StateRecord::Call(record)) => engine.services.restore(core, record),
            Record::State(StateRecord::Unstored(record)) => {
                engine.services.restore_unstored(core, record)
            }
            Record::State(StateRecord::Chunk(record)) => self.chunks.push(record),
            Record::State(StateRecord::Manifest(record)) => self.manifests.push(record),
            Record::State(StateRecord::Queue(record)) => core.restore_definition(record),
            Record::State(StateRecord::LongName(name, when)) => {
                engine.readers.short_names.restore(name, when)
            }
            Record::State(
                record @ (StateRecord::Topic(_)
                | StateRecord::Publisher(_)
                | StateRecord::Feed(_)
                | StateRecord::Positions(_)
                | StateRecord::Bookmarks(_)
                | StateRecord::Hold(_)
                | StateRecord::TopicWork(..)
                | StateRecord::TopicCommit(_)),
            ) => engine.topics.restore(core, record)?,
            Record::Decision(decision) => engine.coordinator.restore(core, decision),
            Record::Outcome(serial) => outcomes::remember_outcome(core, serial, true, None),
        }
        Ok(())
    }

    fn add_message(&mut self, header: Header) -> Result<()> {
        let Engine { core, readers, .. } = &mut self.engine;
        if !core.catalog.queues.contains_key(&header.queue) {
            return Err(orphan(format!("queue {}", header.queue)));
        }
        let Some(header) = readers.deliveries.restore(core, header) else {
            return Ok(());
        };
        self.is_loading = true;
        match self.held.remove(&header.serial) {
            Some((branch, state)) => {
                let serial = core.admit(header, None);
                core.restore_into(branch, serial, state);
            }
            None => core.load_message(header),
        }
        Ok(())
    }

    fn finish_loading(&mut self) {
        if std::mem::take(&mut self.is_loading) {
            self.engine.core.finish_loading();
        }
        self.engine.deliver_events();
    }

    /// The engine's first batch must be durable before it serves: it holds the new epoch.
    ///
    /// `is_reopening` keeps every queue, since clients that are still attached may have
    /// messages to put back.
    pub fn finish(mut self, is_reopening: bool) -> Engine {
        self.finish_loading();
        let mut engine = self.engine;
        chunks::restore_chunks(&mut engine.core, self.chunks, self.manifests);
        for row in self.damaged {
            damage::set_header_aside(&mut engine.core, row);
        }
        for (message, (branch, _)) in self.held {
            let (id, branch) = (
                engine.core.message_id(message),
                engine.core.transaction_id(branch),
            );
            tracing::error!(%id, %branch, "a prepared branch will end without one of its messages, which is damaged");
        }
        engine.services.restore_forwards(&engine.coordinator);
        apply_configuration(&mut engine.core, !is_reopening);
        // Only now is it known where expired messages go.
        engine.core.announce_loaded();
        engine.for_each_part(|part, core| part.configure(core, true));
        engine
    }
}

fn orphan(what: String) -> Error {
    ErrorKind::Damaged.because(format!("{what} is not stored"))
}
