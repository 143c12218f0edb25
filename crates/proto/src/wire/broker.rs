//! What Broker clients ask for, and are given.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    format::event::{EventSubscription, NewClient, Refusal, TypeDef},
    model::TransactionId,
};

/// One handle's hold on a client's state. It lasts as long as the connection that made it.
pub type Attachment = TransactionId;

/// By receipt number.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Acknowledgement {
    #[default]
    Nothing,
    Everything,
    /// This one, and those that the attachment was given before it.
    Through(i64),
    Only(Vec<i64>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outgoing {
    /// The event's binary form.
    pub event: Bytes,
    /// Its publish sequence number, or 0.
    pub number: i64,
}

/// Each changes nothing if it is refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operation {
    Disconnect,
    Destroy,

    ClearQueue,
    /// `None` for no limit.
    SetShareLimit(Option<u32>),
    /// An event's binary form.
    SetInfoset(Bytes),
    Subscribe(Vec<EventSubscription>),
    /// Ids are ignored.
    Unsubscribe(Vec<EventSubscription>),
    /// Publishes, or delivers to one client. With no events it only acknowledges.
    Send {
        to: Option<String>,
        events: Vec<Outgoing>,
        acknowledge: Acknowledgement,
    },

    /// Puts what is unacknowledged back in the queue.
    Release,
    /// Moves the work of these suspended transactions into the caller's, and ends them.
    Absorb(Vec<TransactionId>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClientStatus {
    pub id: String,
    pub settings: NewClient,
    pub share_limit: Option<u32>,
    pub queue_length: u64,
    pub last_publish_number: i64,
    pub subscriptions: Vec<EventSubscription>,
    /// Empty until it is set.
    pub infoset: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TypeAccess {
    pub definition: TypeDef,
    pub can_publish: bool,
    pub can_subscribe: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incoming {
    /// The event's binary form.
    pub event: Bytes,
    /// 0 for a volatile event.
    pub receipt: i64,
    /// Empty for one that was delivered.
    pub subscription_ids: Vec<i32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BrokerReply {
    Refused(Refusal),
    Done,
    Attached(Attachment, ClientStatus),
    Status(ClientStatus),
    Type(TypeAccess),
    Types(Vec<TypeAccess>),
    Events(Vec<Incoming>),
}
