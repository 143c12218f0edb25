//! The daemon's settings, and the files they come from.

mod access;
mod adl;
mod broker;
mod console;
mod entry;
mod listed;
mod memory;
mod mllp;
mod network;
mod node;
mod qconf;
mod queue;
mod reload;
mod resource;
mod sequencer;
mod space;
mod store;
#[cfg(test)]
mod tests;
mod topic;
mod values;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use atmiq_proto::{format::text::TextFile, model::Name, xa::Resource};

pub(crate) use self::reload::{FeedTotals, SpaceChange};
pub use self::{
    access::{Glob, OWN_RESOURCE, Object, Permission, Rights, Rules, Who},
    broker::{BrokerConfig, Group},
    console::{ConsoleConfig, parse_console_address},
    mllp::{ListenerConfig, SenderConfig},
    network::{NetworkConfig, Passwords, Port},
    queue::{
        Automation, Criterion, Grouping, LabelSource, Limits, Mode, Order, Ordering, QueueConfig,
        Settings, setting_to_json,
    },
    reload::Reload,
    sequencer::{
        Cycle, Field, Form, LARGEST_NUMBER, OnGap, Rewrite, SEQUENCER_SPACE, SequencerConfig,
        Siding, check_is_open_to_clients, check_takes_settings, is_held_queue,
    },
    space::{SpaceConfig, check_is_bare, space_name},
    store::{SslMode, StoreHost, StoreTls, StoreUrl},
    topic::{FeedConfig, Selector, TopicConfig},
    values::{format_duration, parse_duration},
};
use self::{
    entry::{Entry, Result, read_file, settings},
    node::NodeConfig,
    values::{message_size, path, positive, seconds, size, span, word},
};

const DEFAULT_SPACE: &str = "QSPACE";
const DEFAULT_QUEUE: &str = "@";

#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

settings! {
    fn read(table: &Entry, former: Option<&Config>);

    #[derive(Clone, Debug, PartialEq)]
    pub struct Config {
        /// The settings of `@`, for topics that are not listed.
        pub default_topic: TopicConfig = topic::read_default(table)?,
        pub topics: BTreeMap<Name, TopicConfig> =
            table.named("topic", |_, table| topic::read(&default_topic, table))?,
        pub data: Option<PathBuf> = table.get("data", path)?,
        pub store: Option<StoreUrl> = table.get("store", |url| read_store(url, table.has("data")))?,
        pub log_format: LogFormat = table.get_or("log_format", word, LogFormat::Text)?,
        pub console: ConsoleConfig = ConsoleConfig::read(table)?,
        pub max_clients: usize = table.get_or("max_clients", positive, 10_000)?,
        pub max_message_size: u64 = table.get_or("max_message_size", message_size, memory::default_message_size())?,
        pub max_transaction_size: u64 = table.get_or("max_transaction_size", size, 1 << 30)?,
        /// What the process's limit leaves for messages. It has no key.
        pub usable_memory: u64 = memory::usable(),
        /// For what is kept of queues and messages.
        pub max_memory: u64 = table.get_or("max_memory", size, memory::default_budget(usable_memory))?,
        /// How long a suspended transaction outlives the client that suspended it.
        pub handover_timeout: Duration = table.get_or("handover_timeout", span, seconds(5))?,
        /// How long another coordinator's branch may go unworked and unprepared.
        pub idle_branch_timeout: Duration =
            table.get_or("idle_branch_timeout", span, seconds(180))?,
        /// The longest that a resolver goes without looking for branches in doubt.
        pub recovery_interval: Duration = table.get_or("recovery_interval", span, seconds(30))?,
        /// How long forwarding waits for a server that has gone, before its absence counts as a try.
        pub server_grace: Duration = table.get_or("server_grace", span, seconds(5))?,
        pub spaces: BTreeMap<Name, SpaceConfig> = read_spaces(&table.ask("space"))?,
        pub resources: Vec<Resource> =
            table.named("resource", resource::read)?.into_values().collect(),
        pub nodes: Vec<NodeConfig> = table.named("node", NodeConfig::read)?.into_values().collect(),
        pub subscriptions: BTreeMap<Name, FeedConfig> =
            topic::read_feeds(table, max_memory, former)?,
        pub broker: BrokerConfig = table.ask("broker").read(BrokerConfig::read)?,
        pub access: Rules = table.get_or("allow", Rules::read, Rules::default())?,
        pub network: Option<NetworkConfig> = table.get("network", NetworkConfig::read)?,
        pub sequencers: BTreeMap<Name, SequencerConfig> =
            table.named("sequencer", SequencerConfig::read)?,
        pub mllp_senders: BTreeMap<Name, SenderConfig> =
            table.named("mllp_sender", |_, table| SenderConfig::read(table))?,
    }
}

impl Config {
    /// Reads `path`, if given, and adds the spaces named on the command line.
    pub fn load(path: Option<&Path>, extra_spaces: &[Name]) -> Result<Self> {
        Self::load_after(None, path, extra_spaces)
    }

    /// The same, with the patterns and filters of `former` where they have not changed.
    pub fn load_after(
        former: Option<&Self>,
        path: Option<&Path>,
        extra_spaces: &[Name],
    ) -> Result<Self> {
        Self::from_file_after(
            former,
            path.map(TextFile::read).transpose()?.as_ref(),
            extra_spaces,
        )
    }

    pub fn from_file(file: Option<&TextFile>, extra_spaces: &[Name]) -> Result<Self> {
        Self::from_file_after(None, file, extra_spaces)
    }

    pub fn from_file_after(
        former: Option<&Self>,
        file: Option<&TextFile>,
        extra_spaces: &[Name],
    ) -> Result<Self> {
        read_file(file.unwrap_or(&TextFile::default()), |table| {
            let mut config = Self::read(table, former)?;
            table.check_keys()?;
            config.topics.remove(DEFAULT_QUEUE);
            for name in extra_spaces {
                config.spaces.entry(name.clone()).or_default();
            }
            if (config.spaces.keys()).all(|name| name.as_str() == SEQUENCER_SPACE) {
                let name = DEFAULT_SPACE.parse().expect("a valid name");
                config.spaces.insert(name, SpaceConfig::default());
            }
            sequencer::define_queues(&mut config, table)?;
            node::check(&config, table).map(|()| config)
        })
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
        (changes.into_iter()).find_map(|(key, has_changed)| has_changed.then_some(key))
    }
}

/// It may hold a password, so no error quotes it.
fn read_store(entry: &Entry, has_data: bool) -> Result<StoreUrl> {
    if has_data {
        return Err(entry.mistake("give `store` or `data`, not both"));
    }
    let text = entry.value.and_then(|value| value.get_ref().as_str());
    StoreUrl::parse(text.unwrap_or_default(), &entry.file.resolve(Path::new("")))
        .map_err(|problem| entry.mistake(problem))
}

fn read_spaces(tables: &Entry) -> Result<BTreeMap<Name, SpaceConfig>> {
    let mut spaces = BTreeMap::new();
    for (name, table) in tables.entries(space_name)? {
        let space = table.read(|table| SpaceConfig::read(&name, table))?;
        let numbers = |space: &SpaceConfig| Some((space.nodeid, space.srvid?));
        let is_twin = |other| numbers(&space).is_some() && numbers(other) == numbers(&space);
        if let Some((other, _)) = spaces.iter().find(|(_, other)| is_twin(*other)) {
            let problem = format!("space {other} has the same nodeid and srvid");
            return Err(table.at("srvid").mistake(problem));
        }
        spaces.insert(name, space);
    }
    Ok(spaces)
}
