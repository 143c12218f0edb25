use serde::{Deserialize, Serialize};

use super::{Filter, Name, NewMessage, QueuePath, Topics};

/// A durable subscription, which the daemon serves itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Feed {
    pub topics: Topics,
    pub filter: Option<Filter>,
    pub target: FeedTarget,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FeedTarget {
    /// With the options that each message gets.
    Queue(QueuePath, Box<NewMessage>),
    /// Unless it `persists`, the feed ends when nobody offers the service.
    Service { name: Name, persists: bool },
}
