//! Topics and their messages.

pub mod publish;
pub mod query;
pub mod subscribe;
pub mod topic;
