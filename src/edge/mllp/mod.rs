//! HL7 over TCP, into sequencers and out of queues. Nothing from a message is logged.

mod intake;
mod link;
mod listener;
mod sender;

pub(super) use self::{listener::Listener, sender::Sender};
