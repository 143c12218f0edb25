//! The settings of a sequencer, and the queues that it needs.

mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use atmiq_proto::{
    format::{hl7::FieldPath, record::KeyFields},
    model::{self, ErrorKind, Name, QueuePath, Space},
};
use serde::Deserialize;

pub use self::table::SequencerConfig;
use super::{
    Config, Order, QueueConfig,
    entry::{Entry, Result},
    space::DEFAULT_MAX_MESSAGES,
};

/// Where each sequencer takes messages in and keeps them.
pub const SEQUENCER_SPACE: &str = "SEQUENCER";

/// Leaves room to count on, and to count laps, in 64 bits.
pub const LARGEST_NUMBER: u64 = 999_999_999_999_999_999;

const HELD: &str = ".held";

/// Whether it is where a sequencer keeps held messages, which nothing else may touch.
pub fn is_held_queue(space: &Name, queue: &Name) -> bool {
    space.as_str() == SEQUENCER_SPACE && queue.as_str().ends_with(HELD)
}

pub fn check_is_open_to_clients(space: &Name, queue: &Name) -> model::Result<()> {
    match is_held_queue(space, queue) {
        true => Err(ErrorKind::PermissionDenied.because(format!(
            "queue {space}/{queue} is a sequencer's own; see `atmiq sequencer streams`"
        ))),
        false => Ok(()),
    }
}

pub fn check_takes_settings(space: &Name) -> model::Result<()> {
    match space.as_str() == SEQUENCER_SPACE {
        true => Err(model::invalid("a sequencer's queues are set in the file")),
        false => Ok(()),
    }
}

/// How messages move between queues unasked, for those who must follow them.
impl Config {
    /// Where a request for this sequencer puts its message.
    pub(crate) fn intake_of(&self, name: &Name) -> model::Result<&QueuePath> {
        let unknown = || ErrorKind::UnknownQueue.because(format!("no sequencer {name}"));
        Ok(&self.sequencers.get(name).ok_or_else(unknown)?.intake)
    }

    /// The queues that a message may be carried to from this one.
    pub(crate) fn carried_to(
        &self,
        space: &Name,
        queue: &Name,
    ) -> impl Iterator<Item = &QueuePath> {
        let found = (self.sequencers.get(queue)).filter(|_| space.as_str() == SEQUENCER_SPACE);
        found.into_iter().flat_map(|it| {
            let others = [&it.duplicates.queue, &it.out_of_sequence.queue, &it.errors];
            it.to.iter().chain(others)
        })
    }

    /// Where a message in this error queue goes back to, if not to `origin` itself.
    pub(crate) fn way_back(&self, space: &Name, queue: &Name, origin: &Name) -> Option<&QueuePath> {
        let mut all = (self.sequencers.values()).filter(|_| space.as_str() == SEQUENCER_SPACE);
        let is_own = |it: &&SequencerConfig| [&it.intake.queue, &it.held.queue].contains(&origin);
        Some(
            &all.find(|it| it.errors.queue == *queue && is_own(it))?
                .intake,
        )
    }
}

/// Where in a message the sequencer looks.
#[derive(Clone, Debug, PartialEq)]
pub struct Fields {
    pub is_hl7: bool,
    /// `None` turns the order check off.
    pub stream: Option<Vec<Field>>,
    /// Within which a control id is unique.
    pub sender: Vec<Field>,
    pub number: Option<Field>,
    pub control_id: Option<Field>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Hl7(FieldPath),
    /// Of JSON or UBF.
    Record(KeyFields),
    Constant(&'static str),
}

/// A counter that follows `last` with `first`.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, Deserialize)]
pub struct Cycle {
    pub first: u64,
    pub last: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnGap {
    Release,
    Hold,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rewrite {
    /// Written beside MSH-13.
    pub values: Vec<(FieldPath, String)>,
    /// Picks the outbound counter, from the message with those values.
    pub counter: Vec<Field>,
}

/// Where messages are set aside, and in what form.
#[derive(Clone, Debug, PartialEq)]
pub struct Siding {
    pub queue: QueuePath,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Form {
    Message,
    Notice,
}

impl SequencerConfig {
    fn targets(&self) -> impl Iterator<Item = &QueuePath> {
        let sidings = [&self.duplicates.queue, &self.out_of_sequence.queue];
        self.to.iter().chain(sidings).chain(&self.notices_to)
    }
}

/// Defines every queue that a sequencer or an MLLP sender names, once all spaces are known.
pub(super) fn define_queues(config: &mut Config, document: &Entry) -> Result<()> {
    let mistake = |table, name: &str, problem: String| document.at(table).at(name).mistake(problem);
    if !config.sequencers.is_empty() {
        let name = SEQUENCER_SPACE.parse().expect("a valid name");
        let space = config.spaces.entry(name).or_default();
        // Held messages could fill it, and then none would have room to leave.
        let is_low = |most| most < DEFAULT_MAX_MESSAGES;
        if space.limits.max_bytes.is_some() || space.limits.max_messages.is_some_and(is_low) {
            let problem = "limit its queues, not the whole space".to_owned();
            return Err(mistake("space", SEQUENCER_SPACE, problem));
        }
        space.auto_create = false;
    }
    for (name, sequencer) in config.sequencers.clone() {
        define_sequencer(config, &sequencer)
            .map_err(|why| mistake("sequencer", name.as_str(), why))?;
    }
    let mut drained = Vec::new();
    for (name, sender) in config.mllp_senders.clone() {
        let mistake = |problem| mistake("mllp_sender", name.as_str(), problem);
        if drained.contains(&sender.from) {
            return Err(mistake(format!("another sender drains {}", sender.from)));
        }
        for path in sender.park_to.iter().chain([&sender.from]) {
            define(config, path).map_err(mistake)?;
        }
        drained.push(sender.from);
    }
    Ok(())
}

fn define_sequencer(config: &mut Config, sequencer: &SequencerConfig) -> Result<(), String> {
    if leads_back(config, sequencer) {
        return Err(format!("its messages would return to {}", sequencer.intake));
    }
    for path in sequencer.targets() {
        define(config, path)?;
    }
    let space = config.spaces.get_mut(SEQUENCER_SPACE).expect("just added");
    let plain = QueueConfig {
        order: Order::Arrival,
        ..QueueConfig::default()
    };
    let intake = space.queues.get(&sequencer.intake.queue);
    let limited = QueueConfig {
        limits: intake.map(|queue| queue.limits).unwrap_or_default(),
        ..plain.clone()
    };
    let only_limits = "only max_messages and max_bytes";
    let own = [
        (&sequencer.intake, limited, only_limits),
        (&sequencer.held, plain.clone(), "no settings"),
        (&sequencer.errors, plain, "no settings"),
    ];
    for (path, settings, allowed) in own {
        let written = space.queues.insert(path.queue.clone(), settings.clone());
        let order = Order::Arrival;
        if written.is_some_and(|written| QueueConfig { order, ..written } != settings) {
            return Err(format!("queue {path} takes {allowed}"));
        }
    }
    Ok(())
}

fn define(config: &mut Config, path: &QueuePath) -> Result<(), String> {
    let found = match &path.space {
        Space::Named(name) if is_held_queue(name, &path.queue) => {
            return Err(format!("{path} is for held messages alone"));
        }
        Space::Named(name) => config.spaces.get_mut(name),
        Space::Numbered { .. } => None,
    };
    let space = found.ok_or_else(|| format!("{path}: there is no [space.{}]", path.space))?;
    let settings = space.queue(&path.queue);
    space.queues.insert(path.queue.clone(), settings);
    Ok(())
}

/// Whether it feeds itself, directly or through other sequencers.
fn leads_back(config: &Config, start: &SequencerConfig) -> bool {
    let mut visited = BTreeSet::new();
    let mut paths: Vec<_> = start.targets().collect();
    while let Some(path) = paths.pop() {
        if *path == start.intake {
            return true;
        }
        let next = config.sequencers.get(&path.queue);
        if let Some(next) = next.filter(|next| next.intake == *path)
            && visited.insert(&path.queue)
        {
            paths.extend(next.targets());
        }
    }
    false
}
