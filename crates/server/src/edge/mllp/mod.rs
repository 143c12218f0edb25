//! HL7 over TCP, into sequencers and out of queues. Of a message, only its control id is logged.

mod connection;
mod intake;
mod link;
mod listener;
mod sender;

pub(super) use self::{listener::Listener, sender::Sender};
