//! Builds an engine from what a store holds and what the configuration says.

use std::sync::Arc;

use atmiq_proto::model::{ErrorKind, Result, Serial};

use crate::{
    admin::configuration::apply_configuration,
    config::{Config, SpaceConfig},
    core::{Core, Now, PassedOver, State, branch},
    engine::Engine,
    hash::HashMap,
    parts::{broker, sequencers, topics::TopicWork},
    record::{Meta, Record, StateRecord},
};

pub struct Restorer {
    engine: Engine,
    /// Messages yet to come that a prepared branch holds: that branch, and their state.
    held: HashMap<Serial, (Serial, State)>,
    damaged: Vec<PassedOver>,
}

impl Restorer {
    pub fn new(config: Arc<Config>, stored: Meta, now: Now) -> Self {
        Self {
            engine: Engine::new(Core::new(config, stored, now)),
            held: HashMap::default(),
            damaged: Vec::new(),
        }
    }

    pub fn add(&mut self, record: Record) -> Result<()> {
        let engine = &mut self.engine;
        engine.deliver_events();
        let core = &mut engine.core;
        let orphan = |what: String| ErrorKind::Damaged.because(format!("{what} is not stored"));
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
            Record::Message(header) => {
                if !core.catalog.queues.contains_key(&header.queue) {
                    return Err(orphan(format!("queue {}", header.queue)));
                }
                let Some(header) = engine.readers.deliveries.restore(core, header) else {
                    return Ok(());
                };
                let serial = core.admit(header, None);
                match self.held.remove(&serial) {
                    Some((branch, state)) => core.restore_into(branch, serial, state),
                    None => core.release(serial),
                }
            }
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
                engine.broker.restore_client(record)?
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
            Record::State(StateRecord::Queue(record)) => core.restore_definition(record),
            Record::State(StateRecord::LongName(name, when)) => {
                engine.readers.short_names.restore(name, when)
            }
            Record::State(
                record @ (StateRecord::Topic(_)
                | StateRecord::Publisher(_)
                | StateRecord::Feed(_)
                | StateRecord::Bookmarks(_)
                | StateRecord::Hold(_)
                | StateRecord::TopicWork(..)
                | StateRecord::TopicCommit(_)),
            ) => engine.topics.restore(core, record)?,
            Record::Decision(decision) => engine.coordinator.restore(core, decision),
            Record::Outcome(serial) => core.remember_outcome(serial, true, None),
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
            engine.core.set_header_aside(row);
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
        engine.for_each_part(|part, core| part.configure(core, true));
        engine
    }
}
