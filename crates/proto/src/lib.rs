//! What clients and the daemon agree on: the vocabulary, the formats of bodies and filters,
//! network addresses and TLS, and the wire protocol.
//!
//! It uses no other crate of atmiq. Programs use the crate `atmiq`, which re-exports what is stable.

pub mod format;
pub mod model;
pub mod net;
pub mod wire;
pub mod xa;
