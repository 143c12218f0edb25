//! A queue's settings as `KEY=VALUE`, which is how an operator's command gives and shows them.

use std::{collections::BTreeMap, path::PathBuf};

use atmiq_proto::format::text::TextFile;

use super::{Automation, QueueConfig, QueueTable, Target};
use crate::config::{file::deserialize, format_duration};

pub type Settings = BTreeMap<String, String>;

const MAX_VALUE_LEN: usize = 200;

/// A command line has no types, so a value is a number or a flag if it reads as one.
fn typed(key: &str, value: &str) -> toml::Value {
    match (value.replace('_', "").parse::<i64>(), value.parse::<bool>()) {
        _ if matches!(key, "forward_to" | "error_queue") => value.into(),
        (Ok(number), _) => number.into(),
        (_, Ok(flag)) => flag.into(),
        _ => value.into(),
    }
}

/// A value from [`QueueConfig::settings`], with its type.
pub fn setting_to_json(key: &str, value: &str) -> serde_json::Value {
    match value {
        "none" if key != "sync" => serde_json::Value::Null,
        _ => serde_json::json!(typed(key, value)),
    }
}

fn or_none(value: Option<impl ToString>) -> String {
    value.map_or("none".to_owned(), |value| value.to_string())
}

fn word(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}

impl QueueConfig {
    pub fn check_keys<V>(settings: &BTreeMap<String, V>) -> Result<(), String> {
        let known = Self::default().settings().map(|(key, _)| key);
        match settings.keys().find(|key| !known.contains(&key.as_str())) {
            Some(key) => Err(format!("unknown key {key:?}; write {}", known.join(", "))),
            None => Ok(()),
        }
    }

    /// Changed as a table with these keys in the file would change it.
    pub fn with(mut self, settings: &Settings) -> Result<Self, String> {
        if let Some((key, _)) = settings.iter().find(|(_, v)| v.len() > MAX_VALUE_LEN) {
            return Err(format!("{key}: the value is too long"));
        }
        let pairs = settings.iter();
        let table: toml::Table = pairs.map(|(k, v)| (k.clone(), typed(k, v))).collect();
        let file = TextFile {
            path: PathBuf::new(),
            text: table.to_string(),
        };
        let table = deserialize::<QueueTable>(&file);
        let applied = table.and_then(|table| table.apply(&mut self, &file, ""));
        applied
            .map(|()| self)
            .map_err(|mistake| mistake.without_place())
    }

    /// Every key, with a value that could be written back.
    pub fn settings(&self) -> [(&'static str, String); 21] {
        let span = format_duration;
        let service = match &self.target {
            _ if self.automation == Automation::Manual => None,
            Target::None => None,
            Target::OwnName => Some("@"),
            Target::Service(name) => Some(name.as_str()),
        };
        let is_transactional = self.automation != Automation::AtLeastOnce;
        [
            ("mode", word(self.mode)),
            ("order", word(self.order)),
            ("durability", word(self.durability)),
            ("max_messages", or_none(self.limits.max_messages)),
            ("max_bytes", or_none(self.limits.max_bytes)),
            ("expire_after", or_none(self.expire_after.map(span))),
            ("high_depth", or_none(self.high_depth)),
            ("low_depth", or_none(self.thresholds().map(|(_, low)| low))),
            ("forward_to", or_none(service)),
            ("transactional", is_transactional.to_string()),
            ("tries", self.tries.to_string()),
            ("first_wait", span(self.first_wait)),
            ("retry_wait", span(self.retry_wait)),
            ("max_retry_wait", or_none(self.max_retry_wait.map(span))),
            ("forward_timeout", or_none(self.forward_timeout.map(span))),
            ("workers", self.workers.to_string()),
            ("sync", word(self.ordering)),
            ("failure_gets_request", word(self.failure_gets_request)),
            ("wait_for_server", word(self.waits_for_server)),
            ("error_queue", or_none(self.error_queue.as_ref())),
            ("max_rollbacks", or_none(self.max_rollbacks)),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_shown_can_be_written_back() {
        let written = "mode=lifo order=arrival durability=volatile max_messages=9 max_bytes=2MiB \
            expire_after=90m high_depth=8 low_depth=0 forward_to=007 transactional=false tries=4 \
            first_wait=1500ms retry_wait=2 max_retry_wait=1h forward_timeout=none workers=3 \
            sync=committed failure_gets_request=true error_queue=true max_rollbacks=5 \
            wait_for_server=false";
        let pairs = written.split(' ').filter_map(|pair| pair.split_once('='));
        let settings: Settings = pairs.map(|(k, v)| (k.into(), v.into())).collect();
        let config = QueueConfig::default().with(&settings).unwrap();
        let shown: Settings = config.settings().map(|(k, v)| (k.to_owned(), v)).into();
        assert!(shown.keys().eq(settings.keys()));
        assert_eq!(
            (&*shown["forward_to"], &*shown["expire_after"]),
            ("007", "1h 30m")
        );
        assert_eq!(QueueConfig::default().with(&shown), Ok(config));
    }
}
