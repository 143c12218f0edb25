//! Formats that users write or send.

pub mod endpoint;
pub mod event;
pub mod expression;
pub mod hl7;
pub mod record;
pub mod text;
pub mod tls;
pub mod ubf;
