//! Calls to services, automatic queues, and the coordinator of other resources.

pub(crate) mod calls;
pub(crate) mod coordinator;
pub(crate) mod forward;
pub(crate) mod part;
pub(crate) mod resolvers;
mod rights;
pub(crate) mod servers;
pub(crate) mod withheld;
