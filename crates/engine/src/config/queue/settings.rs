//! A queue's settings by key: in `[space.NAME.queue.NAME]`, and as `KEY=VALUE`, which is how an
//! operator's command gives and shows them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use atmiq_proto::{
    format::text::{FileError, TextFile},
    model::Durability,
};

use super::{Automation, Limits, QueueConfig, Target};
use crate::config::{
    entry::{Entry, Result, read_file},
    format_duration,
    values::{or_none, parsed, plain, positive, size, span, text, time_limit, word},
};

pub type Settings = BTreeMap<String, String>;

const MAX_VALUE_LEN: usize = 200;

/// A command line has no types, so a value is a number or a flag if it reads as one.
fn typed(key: &str, value: &str) -> toml::Value {
    match (value.replace('_', "").parse::<i64>(), value.parse::<bool>()) {
        _ if matches!(key, "forward_to" | "error_queue" | "expired_to") => value.into(),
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

fn show(value: Option<impl ToString>) -> String {
    value.map_or("none".to_owned(), |value| value.to_string())
}

fn show_word(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}

fn lifetime(entry: &Entry) -> Result<Duration> {
    let problem = "0 would discard every message; write \"none\" to keep them";
    let span = Some(span(entry)?).filter(|span| !span.is_zero());
    span.ok_or_else(|| entry.mistake(problem))
}

impl Limits {
    pub(in crate::config) fn read(&mut self, table: &Entry) -> Result<()> {
        table.set("max_messages", &mut self.max_messages, or_none(positive))?;
        table.set("max_bytes", &mut self.max_bytes, or_none(size))
    }
}

impl QueueConfig {
    /// Changes what the table sets.
    pub(in crate::config) fn read(&mut self, table: &Entry) -> Result<()> {
        table.expect_table("a table such as [space.BANK.queue.PAYMENTS]")?;
        table.set("mode", &mut self.mode, word)?;
        table.set("order", &mut self.order, parsed)?;
        table.set("durability", &mut self.durability, word)?;
        self.limits.read(table)?;
        table.set("expire_after", &mut self.expire_after, or_none(lifetime))?;
        table.set("expired_to", &mut self.expired_to, or_none(parsed))?;
        table.set("group_by", &mut self.group_by, or_none(parsed))?;
        table.set("parked_holds_group", &mut self.parked_holds_group, plain)?;
        let source = |entry: &Entry| parsed(entry).map(Arc::new);
        table.set("unique_by", &mut self.unique_by, or_none(source))?;
        table.set("unique_window", &mut self.unique_window, span)?;
        let target = table.get("forward_to", or_none(text(Target::parse)))?;
        let is_transactional = table.get("transactional", plain)?;
        self.tries = table.get_or("tries", plain, self.tries)?.max(1);
        table.set("first_wait", &mut self.first_wait, span)?;
        table.set("retry_wait", &mut self.retry_wait, span)?;
        self.paces_readers |= ["tries", "first_wait", "retry_wait"]
            .iter()
            .any(|key| table.has(key));
        table.set("backoff", &mut self.backoff, word)?;
        table.set("max_retry_wait", &mut self.max_retry_wait, or_none(span))?;
        table.set("forward_timeout", &mut self.forward_timeout, time_limit)?;
        table.set("workers", &mut self.workers, positive)?;
        table.set("sync", &mut self.ordering, word)?;
        table.set(
            "failure_gets_request",
            &mut self.failure_gets_request,
            plain,
        )?;
        table.set("wait_for_server", &mut self.waits_for_server, plain)?;
        table.set("error_queue", &mut self.error_queue, or_none(parsed))?;
        table.set("max_rollbacks", &mut self.max_rollbacks, or_none(positive))?;
        // A low one that was chosen for another high one may not suit this.
        if let Some(high) = table.get("high_depth", or_none(positive))? {
            (self.high_depth, self.low_depth) = (high, None);
        }
        table.set("low_depth", &mut self.low_depth, or_none(plain))?;
        table.check_keys()?;

        if let Some(target) = target {
            self.target = target.unwrap_or(Target::None);
            self.automation = match self.automation {
                _ if self.target == Target::None => Automation::Manual,
                Automation::Manual => Automation::InTransaction,
                inherited => inherited,
            };
        }
        let refuse = |key, problem: &str| Err(table.at(key).mistake(problem));
        self.automation = match is_transactional {
            Some(_) if self.automation == Automation::Manual => {
                return refuse("transactional", "it means something only with forward_to");
            }
            Some(true) => Automation::InTransaction,
            Some(false) => Automation::AtLeastOnce,
            None => self.automation,
        };
        if self.unique_window.is_zero() {
            return refuse("unique_window", "write a length of time above zero");
        }
        if self.unique_by.is_some() && self.durability == Durability::Volatile {
            let key = if table.has("unique_by") {
                "unique_by"
            } else {
                "durability"
            };
            return refuse(key, "a queue with unique_by cannot be volatile");
        }
        match (self.high_depth, self.low_depth) {
            (None, Some(_)) => refuse("low_depth", "it means something only with high_depth"),
            (Some(high), Some(low)) if low >= high => {
                refuse("low_depth", &format!("write less than high_depth, {high}"))
            }
            _ => Ok(()),
        }
    }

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
            text: table.to_string(),
            ..TextFile::default()
        };
        read_file(&file, |table| self.read(table)).map_err(FileError::without_place)?;
        Ok(self)
    }

    /// Every key, with a value that could be written back.
    pub fn settings(&self) -> [(&'static str, String); 27] {
        let span = format_duration;
        let service = match &self.target {
            _ if self.automation == Automation::Manual => None,
            Target::None => None,
            Target::OwnName => Some("@"),
            Target::Service(name) => Some(name.as_str()),
        };
        let is_transactional = self.automation != Automation::AtLeastOnce;
        [
            ("mode", show_word(self.mode)),
            ("order", self.order.to_string()),
            ("durability", show_word(self.durability)),
            ("max_messages", show(self.limits.max_messages)),
            ("max_bytes", show(self.limits.max_bytes)),
            ("expire_after", show(self.expire_after.map(span))),
            ("expired_to", show(self.expired_to.as_ref())),
            ("group_by", show(self.group_by.as_ref())),
            ("parked_holds_group", show_word(self.parked_holds_group)),
            ("unique_by", show(self.unique_by.as_ref())),
            ("unique_window", span(self.unique_window)),
            ("high_depth", show(self.high_depth)),
            ("low_depth", show(self.thresholds().map(|(_, low)| low))),
            ("forward_to", show(service)),
            ("transactional", is_transactional.to_string()),
            ("tries", self.tries.to_string()),
            ("first_wait", span(self.first_wait)),
            ("retry_wait", span(self.retry_wait)),
            ("backoff", show_word(self.backoff)),
            ("max_retry_wait", show(self.max_retry_wait.map(span))),
            ("forward_timeout", show(self.forward_timeout.map(span))),
            ("workers", self.workers.to_string()),
            ("sync", show_word(self.ordering)),
            ("failure_gets_request", show_word(self.failure_gets_request)),
            ("wait_for_server", show_word(self.waits_for_server)),
            ("error_queue", show(self.error_queue.as_ref())),
            ("max_rollbacks", show(self.max_rollbacks)),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_shown_can_be_written_back() {
        let written = "mode=lifo order=time,priority durability=persistent max_messages=9 max_bytes=2MiB \
            expire_after=90m high_depth=8 low_depth=0 forward_to=007 transactional=false tries=4 \
            first_wait=1500ms retry_wait=2 max_retry_wait=1h forward_timeout=none workers=3 \
            sync=committed failure_gets_request=true error_queue=true max_rollbacks=5 \
            wait_for_server=false expired_to=7 group_by=PID-3 parked_holds_group=true \
            unique_by=header:id unique_window=7d backoff=exponential";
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
