//! The settings of one queue.

mod settings;

use std::time::Duration;

use atmiq_proto::model::{Durability, Name, Timestamp};
use serde::Deserialize;

pub use self::settings::{Settings, setting_to_json};

#[derive(Clone, Debug, PartialEq)]
pub struct QueueConfig {
    pub mode: Mode,
    pub order: Order,
    pub limits: Limits,
    pub durability: Durability,
    pub expire_after: Option<Duration>,
    pub automation: Automation,
    pub target: Target,
    /// Deliveries of one message, in all.
    pub tries: u32,
    pub first_wait: Duration,
    pub retry_wait: Duration,
    pub max_retry_wait: Option<Duration>,
    pub forward_timeout: Option<Duration>,
    pub workers: u32,
    pub ordering: Ordering,
    /// Whether the failure queue gets the request even if the service replied.
    pub failure_gets_request: bool,
    pub error_queue: Option<Name>,
    pub max_rollbacks: Option<u32>,
    /// Whether a service with no server holds its queue up, rather than failing each message.
    pub waits_for_server: bool,
    /// Whether `tries` and the waits hold for readers too, and not only for forwards.
    pub paces_readers: bool,
    /// If so, a failed forward goes to `error_queue` even if that leads round in a ring.
    pub is_from_qconf: bool,
    pub high_depth: Option<u64>,
    pub low_depth: Option<u64>,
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
        Some(
            due.map_or(now, |due| due.max(now))
                .after(self.expire_after?),
        )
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

    pub fn wait_after(&self, failures: u32) -> Duration {
        let wait = self.retry_wait.saturating_mul(failures);
        self.max_retry_wait.map_or(wait, |most| wait.min(most))
    }
}

impl Default for QueueConfig {
    fn default() -> Self {
        Self {
            mode: Mode::Fifo,
            order: Order::Priority,
            limits: Limits::default(),
            durability: Durability::Persistent,
            expire_after: None,
            automation: Automation::Manual,
            target: Target::None,
            tries: 1,
            first_wait: Duration::ZERO,
            retry_wait: Duration::ZERO,
            max_retry_wait: None,
            forward_timeout: Some(Self::DEFAULT_FORWARD_TIMEOUT),
            workers: 1,
            ordering: Ordering::None,
            failure_gets_request: false,
            error_queue: None,
            max_rollbacks: None,
            waits_for_server: true,
            paces_readers: true,
            is_from_qconf: false,
            high_depth: None,
            low_depth: None,
        }
    }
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

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    Priority,
    Arrival,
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
