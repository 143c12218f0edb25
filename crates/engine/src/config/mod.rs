//! The daemon's settings, and the files they come from.

mod access;
mod adl;
mod broker;
mod console;
mod file;
mod mllp;
mod network;
mod node;
mod qconf;
mod queue;

mod resource;
mod sequencer;
mod store;
mod topic;
mod values;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use atmiq_proto::{
    format::text::{FileError, TextFile},
    model::{Feed, Name},
    xa::Resource,
};

pub use self::access::{Glob, OWN_RESOURCE, Object, Permission, Rights, Rules, Who};
pub use self::broker::{BrokerConfig, Group};
pub use self::console::{ConsoleConfig, parse_console_address};
pub use self::mllp::{ListenerConfig, SenderConfig};
pub use self::network::{NetworkConfig, Passwords, Port};
pub use self::queue::{
    Automation, Limits, Mode, Order, Ordering, QueueConfig, Settings, setting_to_json,
};

pub use self::sequencer::{
    Cycle, Field, Form, LARGEST_NUMBER, OnGap, Rewrite, SEQUENCER_SPACE, SequencerConfig, Siding,
    check_is_open_to_clients, is_held_queue,
};
pub use self::store::{SslMode, StoreHost, StoreTls, StoreUrl};
pub use self::topic::TopicConfig;
pub use self::values::{format_duration, parse_duration};

const DEFAULT_SPACE: &str = "QSPACE";
/// For a space, as every header is in memory.
const DEFAULT_MAX_MESSAGES: u64 = 50_000_000;
const DEFAULT_QUEUE: &str = "@";
const DEFAULT_ERROR_QUEUE: &str = "ERRORQ";

#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub data: Option<PathBuf>,
    pub store: Option<StoreUrl>,
    pub log_format: LogFormat,
    pub console: ConsoleConfig,
    pub max_clients: usize,
    pub max_message_size: u64,
    pub max_transaction_size: u64,
    /// How long a suspended transaction outlives the client that suspended it.
    pub handover_timeout: Duration,
    /// How long another coordinator's branch may go unworked and unprepared.
    pub idle_branch_timeout: Duration,
    /// The longest that a resolver goes without looking for branches in doubt.
    pub recovery_interval: Duration,
    /// How long forwarding waits for a server that has gone, before its absence counts as a try.
    pub server_grace: Duration,
    pub spaces: BTreeMap<Name, SpaceConfig>,
    pub resources: Vec<Resource>,
    pub nodes: Vec<node::NodeConfig>,
    pub topics: BTreeMap<Name, TopicConfig>,
    /// The settings of `@`, for topics that are not listed.
    pub default_topic: TopicConfig,
    pub subscriptions: BTreeMap<Name, Feed>,
    pub broker: BrokerConfig,
    pub access: Rules,
    pub network: Option<NetworkConfig>,
    pub sequencers: BTreeMap<Name, SequencerConfig>,
    pub mllp_senders: BTreeMap<Name, SenderConfig>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data: None,
            store: None,
            log_format: LogFormat::Text,
            console: ConsoleConfig::default(),
            max_clients: 10_000,
            max_message_size: 64 << 20,
            max_transaction_size: 1 << 30,
            handover_timeout: Duration::from_secs(5),
            idle_branch_timeout: Duration::from_secs(180),
            recovery_interval: Duration::from_secs(30),
            server_grace: Duration::from_secs(5),
            spaces: BTreeMap::new(),
            resources: Vec::new(),
            nodes: Vec::new(),
            topics: BTreeMap::new(),
            default_topic: TopicConfig::default(),
            subscriptions: BTreeMap::new(),
            broker: BrokerConfig::default(),
            access: Rules::default(),
            network: None,
            sequencers: BTreeMap::new(),
            mllp_senders: BTreeMap::new(),
        }
    }
}

impl Config {
    /// Reads `path`, if given, and adds the spaces named on the command line.
    pub fn load(path: Option<&Path>, extra_spaces: &[Name]) -> Result<Self, FileError> {
        Self::from_file(path.map(TextFile::read).transpose()?.as_ref(), extra_spaces)
    }

    pub fn from_file(file: Option<&TextFile>, extra_spaces: &[Name]) -> Result<Self, FileError> {
        let mut config = file.map(file::parse).transpose()?.unwrap_or_default();
        for name in extra_spaces {
            config.spaces.entry(name.clone()).or_default();
        }
        if config
            .spaces
            .keys()
            .all(|name| name.as_str() == SEQUENCER_SPACE)
        {
            let name = DEFAULT_SPACE.parse().expect("a valid name");
            config.spaces.insert(name, SpaceConfig::default());
        }
        if let Some(file) = file {
            sequencer::define_queues(&mut config, file)?;
            node::check(&config, file)?;
        }
        Ok(config)
    }

    /// Each sequencer that listens for MLLP.
    pub fn listeners(&self) -> impl Iterator<Item = (&Name, &ListenerConfig)> {
        let sequencers = self.sequencers.iter();
        sequencers.filter_map(|(name, sequencer)| Some((name, sequencer.mllp.as_ref()?)))
    }

    fn ports(&self) -> &[Port] {
        self.network.as_ref().map_or(&[], |network| &network.ports)
    }

    pub fn topic(&self, name: &Name) -> &TopicConfig {
        self.topics.get(name).unwrap_or(&self.default_topic)
    }

    /// The first setting that differs in `new` and is read only at start.
    pub fn needs_restart_for(&self, new: &Self) -> Option<&'static str> {
        let changes = [
            ("data", self.data != new.data),
            ("store", self.store != new.store),
            ("log_format", self.log_format != new.log_format),
            ("console", self.console != new.console),
            ("max_clients", self.max_clients != new.max_clients),
            (
                "max_message_size",
                self.max_message_size != new.max_message_size,
            ),
            (
                "recovery_interval",
                self.recovery_interval != new.recovery_interval,
            ),
            ("resource", self.resources != new.resources),
            ("node", self.nodes != new.nodes),
            ("network.listen", self.ports() != new.ports()),
            ("mllp", !self.listeners().eq(new.listeners())),
            ("mllp_sender", self.mllp_senders != new.mllp_senders),
        ];
        changes
            .into_iter()
            .find_map(|(key, has_changed)| has_changed.then_some(key))
    }
}

/// A slash in a space's name would make `SPACE/QUEUE` ambiguous.
pub fn space_name(text: &str) -> Result<Name, String> {
    if text.contains('/') {
        return Err("a space's name cannot have a slash".to_owned());
    }
    text.parse().map_err(|error| format!("{error}"))
}

#[derive(Clone, Debug, PartialEq)]
pub struct SpaceConfig {
    pub nodeid: i16,
    /// `None` lets the daemon choose one and keep it in the store.
    pub srvid: Option<i16>,
    pub limits: Limits,
    pub max_volatile_bytes: u64,
    pub max_queues: usize,
    /// Whether a queue that is not listed is made on first use.
    pub auto_create: bool,
    /// The settings of `@`, for queues that are not listed.
    pub default_queue: QueueConfig,
    pub queues: BTreeMap<Name, QueueConfig>,
    pub error_queue: Name,
}

impl Default for SpaceConfig {
    fn default() -> Self {
        Self {
            nodeid: 1,
            srvid: None,
            limits: Limits {
                max_messages: Some(DEFAULT_MAX_MESSAGES),
                max_bytes: None,
            },
            max_volatile_bytes: 256 << 20,
            max_queues: 100_000,
            auto_create: true,
            default_queue: QueueConfig::default(),
            queues: BTreeMap::new(),
            error_queue: DEFAULT_ERROR_QUEUE.parse().expect("a valid name"),
        }
    }
}

impl SpaceConfig {
    pub fn queue(&self, name: &Name) -> QueueConfig {
        (self.queues.get(name).cloned()).unwrap_or_else(|| self.unlisted_queue(name))
    }

    /// An error queue takes nothing from `@`, which might forward or expire what it holds.
    pub fn unlisted_queue(&self, name: &Name) -> QueueConfig {
        match self.is_error_queue(name) {
            true => QueueConfig::default(),
            false => self.default_queue.clone(),
        }
    }

    /// The space's error queue is every message's last stop.
    pub fn check_error_queue(&self, name: &Name, queue: &QueueConfig) -> Result<(), String> {
        let passes_on = queue.automation != Automation::Manual || queue.max_rollbacks.is_some();
        if *name == self.error_queue && passes_on {
            return Err(format!(
                "queue {name} is the space's error queue, so it cannot forward or count rollbacks; \
                 name another in error_queue"
            ));
        }
        Ok(())
    }

    pub fn is_error_queue(&self, name: &Name) -> bool {
        let mut queues = self.queues.values().chain([&self.default_queue]);
        *name == self.error_queue || queues.any(|queue| queue.error_queue.as_ref() == Some(name))
    }
}

/// Most places take SPACE/QUEUE, which as an error queue's name would make a stray queue.
pub fn check_is_bare<'a>(
    space: &str,
    mut error_queues: impl Iterator<Item = &'a Name>,
) -> Result<(), String> {
    let bare = error_queues.find_map(|name| name.as_str().strip_prefix(space)?.strip_prefix('/'));
    bare.map_or(Ok(()), |name| {
        Err(format!(
            "error_queue is a name within the space; write {name}"
        ))
    })
}
