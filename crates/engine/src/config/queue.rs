//! The settings of one queue.

mod label_source;
mod order;
mod settings;

use std::{sync::Arc, time::Duration};

use atmiq_proto::model::{Durability, Name, Timestamp};
use serde::Deserialize;

use super::entry::settings;

pub use self::{
    label_source::{Grouping, LabelSource},
    order::{Criterion, Order},
    settings::{Settings, setting_to_json},
};

settings! {
    #[derive(Clone, Debug, PartialEq)]
    pub struct QueueConfig {
        pub mode: Mode = Mode::Fifo,
        pub order: Order = Order::Priority,
        pub limits: Limits = Limits::default(),
        pub durability: Durability = Durability::Persistent,
        pub expire_after: Option<Duration> = None,
        pub expired_to: Option<Name> = None,
        pub group_by: Option<Grouping> = None,
        pub parked_holds_group: bool = false,
        pub unique_by: Option<Arc<LabelSource>> = None,
        pub unique_window: Duration = Duration::from_secs(24 * 60 * 60),
        pub automation: Automation = Automation::Manual,
        pub target: Target = Target::None,
        /// Deliveries of one message, in all.
        pub tries: u32 = 1,
        pub first_wait: Duration = Duration::ZERO,
        pub retry_wait: Duration = Duration::ZERO,
        pub backoff: Backoff = Backoff::Linear,
        pub max_retry_wait: Option<Duration> = None,
        pub forward_timeout: Option<Duration> = Some(Self::DEFAULT_FORWARD_TIMEOUT),
        pub workers: u32 = 1,
        pub ordering: Ordering = Ordering::None,
        /// Whether the failure queue gets the request even if the service replied.
        pub failure_gets_request: bool = false,
        pub error_queue: Option<Name> = None,
        pub max_rollbacks: Option<u32> = None,
        /// Whether a service with no server holds its queue up, rather than failing each message.
        pub waits_for_server: bool = true,
        /// Whether `tries` and the waits hold for readers too, and not only for forwards.
        pub paces_readers: bool = true,
        /// If so, a failed forward goes to `error_queue` even if that leads round in a ring.
        pub is_from_qconf: bool = false,
        pub high_depth: Option<u64> = None,
        pub low_depth: Option<u64> = None,
    }
}

impl QueueConfig {
    pub const DEFAULT_FORWARD_TIMEOUT: Duration = Duration::from_secs(30);

    /// The service that an automatic queue called `name` forwards to.
    pub fn service<'a>(&'a self, name: &'a Name) -> Option<&'a Name> {
        match &self.target {
            _ if self.automation == Automation::Manual => None,
            Target::None => None,
            Target::OwnName => Some(name),
            Target::Service(service) => Some(service),
        }
    }

    /// When a message that arrives `now` is first available.
    pub fn first_due(&self, asked: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
        let applies = self.paces_readers || self.automation != Automation::Manual;
        asked.max((applies && !self.first_wait.is_zero()).then(|| now.after(self.first_wait)))
    }

    /// The end of a message that its sender gave none.
    pub fn default_expiry(&self, due: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
        let start = due.map_or(now, |due| due.max(now));
        Some(start.after(self.expire_after?))
    }

    /// At how many rolled-back dequeues a message goes to the error queue.
    pub fn rollback_limit(&self) -> Option<u32> {
        let counts = self.paces_readers && self.automation == Automation::Manual && self.tries > 1;
        self.max_rollbacks.or(counts.then_some(self.tries))
    }

    /// Whether no message ever passes from it to an error queue.
    pub fn is_last_stop(&self) -> bool {
        self.automation == Automation::Manual && self.rollback_limit().is_none()
    }

    /// The high one and the low one.
    pub fn thresholds(&self) -> Option<(u64, u64)> {
        let high = self.high_depth?;
        Some((high, self.low_depth.unwrap_or(high / 2)))
    }

    /// Whether one message is in work at a time.
    pub fn is_strict(&self) -> bool {
        matches!(self.group_by, Some(Grouping::WholeQueue))
    }

    /// The queues that it gives messages up to.
    pub fn error_queues(&self) -> impl Iterator<Item = &Name> {
        self.error_queue.iter().chain(&self.expired_to)
    }

    /// `chance`, from 0 to 1, is the jitter.
    pub fn wait_after(&self, failures: u32, chance: f64) -> Duration {
        let (factor, jitter) = match self.backoff {
            Backoff::Fixed => (1, 0.0),
            Backoff::Linear => (failures, 0.0),
            Backoff::Exponential => (2_u32.saturating_pow(failures.saturating_sub(1)), chance),
        };
        let wait = self.retry_wait.saturating_mul(factor);
        let wait = self.max_retry_wait.map_or(wait, |most| wait.min(most));
        wait - wait.mul_f64(jitter / 2.0)
    }
}

/// How the wait grows with each failure.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backoff {
    Fixed,
    Linear,
    Exponential,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub max_messages: Option<u64>,
    pub max_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Fifo,
    Lifo,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Automation {
    Manual,
    /// Calls the service, then removes the message.
    AtLeastOnce,
    /// The service works in the transaction that removes the message.
    InTransaction,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    None,
    OwnName,
    Service(Name),
}

impl Target {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        match text {
            "-" => Ok(Self::None),
            "@" => Ok(Self::OwnName),
            _ => Name::for_service(text)
                .map(Self::Service)
                .map_err(|error| error.to_string()),
        }
    }
}

/// What a forward waits for, of the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ordering {
    #[serde(alias = "n")]
    None,
    #[serde(alias = "y")]
    Sent,
    #[serde(alias = "c")]
    Committed,
}
