//! What the Broker keeps in the store.

use atmiq_proto::{
    format::event::{EventSubscription, NewClient},
    model::{Name, Principal, Serial},
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::record::form;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClientRecord {
    pub(super) id: Name,
    /// Its owner, as last seen, unless that is the daemon's own user.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "form")]
    pub(super) maker: Option<Principal>,
    #[serde(with = "form")]
    pub(super) settings: NewClient,
    pub(super) ends_on_disconnect: bool,
    pub(super) share_limit: Option<u32>,
    #[serde(with = "form")]
    pub(super) subscriptions: Vec<EventSubscription>,
    pub(super) infoset: Bytes,
}

/// A client's highest publish number. It changes often, so it is stored apart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublishNumber {
    pub(super) client: Name,
    pub(super) number: i64,
}

/// The publish numbers that a prepared branch has reached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PreparedNumbers {
    pub(super) transaction: Serial,
    pub(super) numbers: Vec<PublishNumber>,
}

impl ClientRecord {
    pub fn key(&self) -> String {
        format!("broker client {}", self.id)
    }
}

impl PublishNumber {
    pub fn key(&self) -> String {
        format!("publish number {}", self.client)
    }
}

impl PreparedNumbers {
    pub fn key(&self) -> String {
        format!("prepared numbers {:016x}", self.transaction.0)
    }
}
