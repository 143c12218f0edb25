//! Formats that users write or send.

pub(crate) mod endpoint;
pub(crate) mod event;
pub(crate) mod expression;
#[cfg(feature = "daemon")]
pub(crate) mod hl7;
pub(crate) mod record;
pub(crate) mod text;
pub(crate) mod tls;
pub(crate) mod ubf;
