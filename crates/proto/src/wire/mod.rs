//! What clients and the daemon say to each other, whatever carries it.
//!
//! Values travel as postcard, which goes by position. So any change to them needs a higher
//! [`VERSION`], and `Hello`, `Welcome` and errors keep their places.

mod acks;
mod backup;
mod broker;
mod frame;
mod messages;
mod nature;
mod outbox;
mod overview;
mod queues;
mod reply;
pub mod request;
mod service;
mod topic;
mod xa;

pub use self::{
    acks::*,
    backup::*,
    broker::*,
    frame::*,
    messages::*,
    nature::*,
    outbox::*,
    overview::*,
    queues::*,
    reply::*,
    request::{
        AdminRequest, BrokerRequest, Call, CoordinatorRequest, CoreRequest, DaemonRequest, Request,
        SequencerRequest, ServiceRequest, TopicRequest,
    },
    service::*,
    topic::*,
    xa::*,
};
use crate::model::Result;

pub const VERSION: u32 = 2;

/// Room in a frame for all that is not the body.
pub const FRAME_OVERHEAD: u64 = 1 << 20;

/// Pairs a reply with its request. The client chooses it.
pub type CallId = u64;

pub type RequestFrame = (CallId, Request);
pub type ReplyFrame = (CallId, Result<Reply>);
