//! `atmiq.toml`.

use std::{
    collections::BTreeMap,
    num::{NonZeroU64, NonZeroUsize},
    path::{Path, PathBuf},
};

use atmiq_proto::{
    format::text::{FileError, TextFile},
    model::{LARGEST_MESSAGE, Name},
};
use serde::{Deserialize, de::DeserializeOwned};
use toml::Spanned;

use super::{
    Automation, Config, ConsoleConfig, DEFAULT_QUEUE, Limits, LogFormat, SpaceConfig, StoreUrl,
    access::{RuleTable, read_rules},
    broker::BrokerTable,
    console::ConsoleAddress,
    mllp::{self, SenderTable},
    network::NetworkTable,
    node::NodeTable,
    qconf,
    queue::QueueTable,
    resource::ResourceTable,
    sequencer::SequencerTable,
    topic::{SubscriptionTable, TopicTable},
    values::{OrNone, Size, SpaceName, Span, Word},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    data: Option<PathBuf>,
    store: Option<Spanned<toml::Value>>,
    max_clients: Option<NonZeroUsize>,
    max_message_size: Option<Spanned<Size>>,
    max_transaction_size: Option<Size>,
    handover_timeout: Option<Span>,
    idle_branch_timeout: Option<Span>,
    recovery_interval: Option<Span>,
    server_grace: Option<Span>,
    log_format: Option<Word<LogFormat>>,
    console: Option<ConsoleAddress>,
    console_token_file: Option<PathBuf>,
    console_certificate: Option<PathBuf>,
    console_key: Option<PathBuf>,
    network: Option<Spanned<NetworkTable>>,
    #[serde(default)]
    broker: BrokerTable,
    #[serde(default)]
    allow: Vec<Spanned<RuleTable>>,
    #[serde(default)]
    topic: BTreeMap<Name, Spanned<TopicTable>>,
    #[serde(default)]
    subscription: BTreeMap<Name, Spanned<SubscriptionTable>>,
    #[serde(default)]
    resource: BTreeMap<Name, Spanned<ResourceTable>>,
    #[serde(default)]
    node: BTreeMap<Name, Spanned<NodeTable>>,
    #[serde(default)]
    space: BTreeMap<SpaceName, SpaceTable>,
    #[serde(default)]
    sequencer: BTreeMap<Name, Spanned<SequencerTable>>,
    #[serde(default)]
    mllp_sender: BTreeMap<Name, Spanned<SenderTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [space.BANK]")]
struct SpaceTable {
    nodeid: Option<Spanned<i64>>,
    srvid: Option<Spanned<i64>>,
    auto_create: Option<bool>,
    qconf: Option<PathBuf>,
    qconf_tag: Option<Spanned<String>>,
    error_queue: Option<Name>,
    max_messages: Option<OrNone<NonZeroU64>>,
    max_bytes: Option<OrNone<Size>>,
    max_volatile_bytes: Option<Size>,
    max_queues: Option<NonZeroUsize>,
    #[serde(default)]
    queue: BTreeMap<Name, QueueTable>,
}

pub(super) fn parse(file: &TextFile) -> Result<Config, FileError> {
    let document: Document = deserialize(file)?;
    let mut config = Config {
        store: read_store(&document, file)?,
        data: document.data.map(|data| resolve(file, &data)),
        broker: document.broker.to_config(file)?,
        access: read_rules(&document.allow, file)?,
        console: ConsoleConfig {
            address: document.console.map(|address| address.0),
            token_file: document.console_token_file.map(|path| resolve(file, &path)),
            certificate: document
                .console_certificate
                .map(|path| resolve(file, &path)),
            key: document.console_key.map(|path| resolve(file, &path)),
        },
        ..Config::default()
    };
    set(&mut config.log_format, document.log_format, |word| word.0);
    set(&mut config.max_clients, document.max_clients, Into::into);
    let max_transaction_size = document.max_transaction_size;
    set(
        &mut config.max_transaction_size,
        max_transaction_size,
        |s| s.0,
    );
    set(
        &mut config.handover_timeout,
        document.handover_timeout,
        |s| s.0,
    );
    set(
        &mut config.idle_branch_timeout,
        document.idle_branch_timeout,
        |s| s.0,
    );
    set(
        &mut config.recovery_interval,
        document.recovery_interval,
        |s| s.0,
    );
    set(&mut config.server_grace, document.server_grace, |s| s.0);
    let default_first = document
        .topic
        .get_key_value(DEFAULT_QUEUE)
        .into_iter()
        .chain(&document.topic);
    for (name, table) in default_first {
        let topic = table.get_ref().to_config(&config.default_topic);
        let topic = topic
            .map_err(|error| mistake(file, table, &format!("topic.{name}"), error.to_string()))?;
        match name.as_str() {
            DEFAULT_QUEUE => config.default_topic = topic,
            _ => drop(config.topics.insert(name.clone(), topic)),
        }
    }
    for (name, table) in document.subscription {
        let feed = table.get_ref().to_feed();
        let feed = feed.map_err(|error| {
            mistake(
                file,
                &table,
                &format!("subscription.{name}"),
                error.to_string(),
            )
        })?;
        config.subscriptions.insert(name, feed);
    }
    for (name, table) in document.resource {
        let key = format!("resource.{name}");
        let resource = table.get_ref().to_resource(name, file);
        config
            .resources
            .push(resource.map_err(|problem| mistake(file, &table, &key, problem.into()))?);
    }
    for (name, table) in document.node {
        let key = format!("node.{name}");
        let node = table.get_ref().to_config(name, file);
        config
            .nodes
            .push(node.map_err(|problem| mistake(file, &table, &key, problem))?);
    }
    for (name, table) in document.sequencer {
        let sequencer = table.get_ref().to_config(&name).map_err(|(key, problem)| {
            let key = format!("sequencer.{name}.{key}");
            mistake(file, &table, key.trim_end_matches('.'), problem)
        })?;
        config.sequencers.insert(name, sequencer);
    }
    for (name, table) in document.mllp_sender {
        let sender = table.get_ref().to_config();
        let key = format!("mllp_sender.{name}");
        config.mllp_senders.insert(
            name,
            sender.map_err(|problem| mistake(file, &table, &key, problem))?,
        );
    }
    mllp::resolve_paths(&mut config, file);
    if let Some(table) = document.network {
        let network = table.get_ref().to_config(file);
        config.network = Some(network.map_err(|why| mistake(file, &table, "network", why))?);
    }
    if let Some(size) = document.max_message_size {
        config.max_message_size = size.get_ref().0;
        if config.max_message_size > LARGEST_MESSAGE {
            let problem = format!("the most is {}MiB", LARGEST_MESSAGE >> 20);
            return Err(mistake(file, &size, "max_message_size", problem));
        }
    }
    for (SpaceName(name), table) in document.space {
        let key = format!("space.{name}");
        let space = table.to_config(file, &key)?;
        let same_numbers =
            |other: &SpaceConfig| (other.nodeid, other.srvid) == (space.nodeid, space.srvid);
        if let Some(srvid) = &table.srvid
            && let Some((other, _)) = config.spaces.iter().find(|(_, s)| same_numbers(s))
        {
            let problem = format!("space {other} has the same nodeid and srvid");
            return Err(mistake(file, srvid, &format!("{key}.srvid"), problem));
        }
        config.spaces.insert(name, space);
    }
    Ok(config)
}

/// It may hold a password, so no error quotes it.
fn read_store(document: &Document, file: &TextFile) -> Result<Option<StoreUrl>, FileError> {
    let Some(written) = &document.store else {
        return Ok(None);
    };
    let url = match document.data {
        Some(_) => Err("give `store` or `data`, not both".to_owned()),
        None => StoreUrl::parse(
            written.get_ref().as_str().unwrap_or_default(),
            &file.resolve(Path::new("")),
        ),
    };
    url.map(Some)
        .map_err(|problem| mistake(file, written, "store", problem))
}

pub(super) fn deserialize<T: DeserializeOwned>(file: &TextFile) -> Result<T, FileError> {
    let line_of = |error: &toml::de::Error| file.line_at(error.span().unwrap_or(0..0).start);
    let input = toml::Deserializer::parse(&file.text).map_err(|error| {
        // The document did not parse, so the line itself is all that can name the key.
        let line = line_of(&error);
        let written = file.text.lines().nth(line - 1).unwrap_or_default();
        // Not past a colon, since the line may be a stray URL with a password.
        let key = written.split(['=', ':']).next().unwrap_or_default().trim();
        let key = key.replace(char::is_control, "\u{fffd}");
        file.error(line, (!key.is_empty()).then_some(&key), error.message())
    })?;
    serde_path_to_error::deserialize(input).map_err(|error| {
        let path = error.path().iter().map(ToString::to_string);
        // `Spanned` adds steps of its own to the path, and an unreadable key shows as "?".
        let steps: Vec<_> = path.filter(|s| !s.starts_with("$__") && s != "?").collect();
        let problem = in_plain_words(error.inner().message());
        file.error(line_of(error.inner()), Some(&steps.join(".")), problem)
    })
}

/// Serde names Rust's types.
fn in_plain_words(problem: &str) -> String {
    let mut problem = problem.replace("unknown field", "unknown key");
    for name in ["u8", "u16", "u32", "u64", "usize"] {
        problem = problem
            .replace(
                &format!("expected a nonzero {name}"),
                "expected a whole number above zero",
            )
            .replace(
                &format!("expected {name}"),
                "expected a whole number, zero or more",
            );
    }
    problem
}

/// A path starts at the file's folder, or with `~` at the user's home.
pub(super) fn resolve(file: &TextFile, written: &Path) -> PathBuf {
    match (written.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => file.resolve(written),
    }
}

pub(super) fn mistake<T>(
    file: &TextFile,
    at: &Spanned<T>,
    key: &str,
    problem: String,
) -> FileError {
    file.error(file.line_at(at.span().start), Some(key), problem)
}

pub(super) fn set<T, W>(setting: &mut T, written: Option<W>, convert: impl FnOnce(W) -> T) {
    if let Some(written) = written {
        *setting = convert(written);
    }
}

pub(super) fn set_limits(
    limits: &mut Limits,
    count: Option<OrNone<NonZeroU64>>,
    size: Option<OrNone<Size>>,
) {
    set(&mut limits.max_messages, count, |n| n.0.map(Into::into));
    set(&mut limits.max_bytes, size, |n| n.0.map(|size| size.0));
}

impl SpaceTable {
    fn to_config(&self, file: &TextFile, key: &str) -> Result<SpaceConfig, FileError> {
        let number = |written: &Option<Spanned<i64>>, name: &str| {
            let check = |written: &Spanned<i64>| match i16::try_from(*written.get_ref()) {
                Ok(number @ 1..) => Ok(number),
                _ => {
                    let problem = format!("write a number from 1 to {}", i16::MAX);
                    Err(mistake(file, written, &format!("{key}.{name}"), problem))
                }
            };
            written.as_ref().map(check).transpose()
        };
        let mut space = SpaceConfig {
            srvid: number(&self.srvid, "srvid")?,
            ..SpaceConfig::default()
        };
        set(&mut space.nodeid, number(&self.nodeid, "nodeid")?, |n| n);
        set_limits(&mut space.limits, self.max_messages, self.max_bytes);
        set(
            &mut space.max_volatile_bytes,
            self.max_volatile_bytes,
            |s| s.0,
        );
        set(&mut space.max_queues, self.max_queues, Into::into);

        set(&mut space.error_queue, self.error_queue.clone(), |name| {
            name
        });
        self.define_queues(&mut space, file, key)?;
        Ok(space)
    }

    /// From the least specific: our `@`, then the q.conf, then our tables.
    fn define_queues(
        &self,
        space: &mut SpaceConfig,
        file: &TextFile,
        key: &str,
    ) -> Result<(), FileError> {
        let mut has_default = false;
        if let Some(table) = self.queue.get(DEFAULT_QUEUE) {
            table.apply(
                &mut space.default_queue,
                file,
                &format!("{key}.queue.{DEFAULT_QUEUE}"),
            )?;
            has_default = true;
        }
        if let (Some(tag), None) = (&self.qconf_tag, &self.qconf) {
            let problem = "it means something only with qconf".to_owned();
            return Err(mistake(file, tag, &format!("{key}.qconf_tag"), problem));
        }
        if let Some(path) = &self.qconf {
            let tag = self.qconf_tag.as_ref().map(|tag| tag.get_ref().as_str());
            space.queues = qconf::read(&resolve(file, path), tag, &space.default_queue)?;
            if let Some(default) = space.queues.remove(DEFAULT_QUEUE) {
                (space.default_queue, has_default) = (default, true);
            }
        }
        for (name, table) in self
            .queue
            .iter()
            .filter(|(name, _)| name.as_str() != DEFAULT_QUEUE)
        {
            let mut queue = space.queue(name);
            table.apply(&mut queue, file, &format!("{key}.queue.{name}"))?;
            space.queues.insert(name.clone(), queue);
        }
        let lists_queues = self.qconf.is_some() || !space.queues.is_empty();
        space.auto_create = self.auto_create.unwrap_or(has_default || !lists_queues);

        // A q.conf knows nothing of the space's error queue, and may use its name for another job.
        let is_taken = space.queue(&space.error_queue).automation != Automation::Manual;
        let is_ours = self.error_queue.is_some() || self.queue.contains_key(&space.error_queue);
        if is_taken && self.qconf.is_some() && !is_ours {
            let name = format!("{}.last", space.error_queue);
            space.error_queue = name.parse().expect("a valid name");
        }
        let last_stop = space.queue(&space.error_queue);
        let queues = space.queues.values().chain([&space.default_queue]);
        let error_queues = queues
            .flat_map(|queue| &queue.error_queue)
            .chain([&space.error_queue]);
        let checked = super::check_is_bare(key.strip_prefix("space.").unwrap_or(key), error_queues)
            .and_then(|()| space.check_error_queue(&space.error_queue, &last_stop));
        if let Err(problem) = checked {
            let line = file
                .text
                .lines()
                .position(|line| line.contains(key))
                .unwrap_or(0)
                + 1;
            return Err(file.error(line, Some(key), problem));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
