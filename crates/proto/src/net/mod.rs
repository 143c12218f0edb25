//! Network addresses and TLS, as clients and the daemon both use them.

pub mod endpoint;
pub mod tls;
