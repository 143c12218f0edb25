//! The options that choose among a queue's messages.

use std::{
    collections::HashSet,
    num::NonZeroUsize,
    time::{SystemTime, UNIX_EPOCH},
};

use atmiq_proto::wire::{MessageFilter, MessageState};
use atmiq_server::report::correlation_from_hex;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};

use crate::cli::prelude::*;

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Which messages")]
pub struct Conditions {
    /// Only those in this state
    #[arg(long, value_parser = states())]
    state: Option<MessageState>,
    /// Only those with this correlation id
    #[arg(long, value_name = "ID")]
    corrid: Option<CorrelationId>,
    /// The same, for one that is not text
    #[arg(long, value_name = "DIGITS", value_parser = parse_hex, conflicts_with = "corrid")]
    corrid_hex: Option<CorrelationId>,
    /// Only those of this group
    #[arg(long, value_name = "GROUP")]
    group: Option<String>,
    /// Only those that pass this condition, such as "region = 'north' AND /amount > 100"
    #[arg(long, value_name = "CONDITION")]
    filter: Option<String>,
    /// Only those enqueued at least this long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_age)]
    older_than: Option<Duration>,
    /// Only those that this queue gave up on
    #[arg(long, value_name = "QUEUE")]
    failed_in: Option<Name>,
    /// Only those whose last failure has this text in its reason
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    reason: Option<String>,
    /// Just this message; may be repeated
    #[arg(long = "msgid", value_name = "ID", conflicts_with_all = ["state", "corrid", "corrid_hex", "group", "filter", "older_than", "failed_in", "reason"])]
    pub ids: Vec<MessageId>,
}

/// As `browse` shows it. Zeros at the end may be left out.
fn parse_hex(text: &str) -> Result<CorrelationId, &'static str> {
    correlation_from_hex(text.strip_prefix("0x").unwrap_or(text))
}

/// For the name of a queue beside `queue`. Every other place takes SPACE/QUEUE.
pub fn within_space(queue: &QueuePath, name: &Name) -> Name {
    let rest = name.as_str().strip_prefix(&format!("{}/", queue.space));
    (rest.and_then(|rest| rest.parse().ok())).unwrap_or(name.clone())
}

pub fn ago(age: Duration) -> Timestamp {
    let time = SystemTime::now().checked_sub(age);
    time.unwrap_or(UNIX_EPOCH).into()
}

fn states() -> impl TypedValueParser<Value = MessageState> {
    PossibleValuesParser::new(["ready", "blocked", "delayed", "locked", "damaged"])
        .try_map(|name| serde_json::from_value(name.into()))
}

/// Whoever meant 30 days must not purge all that is older than 30 seconds.
pub fn parse_age(text: &str) -> Result<Duration, String> {
    match text.trim().parse::<u64>() {
        Ok(count) => Err(format!(
            "give its unit, such as {count}s, {count}h or {count}d"
        )),
        Err(_) => parse_duration(text),
    }
}

impl Conditions {
    pub fn of_ids(ids: Vec<MessageId>) -> Self {
        Self {
            ids,
            ..Self::default()
        }
    }

    pub fn to_choice(&self, queue: &QueuePath) -> MessageFilter {
        MessageFilter {
            state: self.state,
            correlation: self.corrid.clone().or(self.corrid_hex.clone()),
            group: self.group.clone(),
            matching: self.filter.as_deref().map(Into::into),
            enqueued_before: self.older_than.map(ago),
            failed_in: self
                .failed_in
                .as_ref()
                .map(|name| within_space(queue, name)),
            reason: self.reason.clone(),
            skips_damaged: false,
        }
    }

    pub fn list(
        &self,
        client: &mut Client,
        queue: &QueuePath,
        choice: &MessageFilter,
        limit: Option<NonZeroUsize>,
    ) -> Result<Vec<MessageId>> {
        let most = limit.map_or(usize::MAX, NonZeroUsize::get);
        if self.ids.is_empty() {
            let bar = progress::waiting("listing");
            let ids = client.admin().chosen_ids(queue, choice, most);
            bar.finish_and_clear();
            return Ok(ids?);
        }
        let mut seen = HashSet::new();
        let distinct = self.ids.iter().filter(|&id| seen.insert(id));
        Ok(distinct.take(most).copied().collect())
    }
}
