//! What an operator sees and does. None of it keeps state between requests.

pub(crate) mod configuration;
pub(crate) mod definitions;
pub(crate) mod messages;
pub(crate) mod queues;
pub(crate) mod transactions;
