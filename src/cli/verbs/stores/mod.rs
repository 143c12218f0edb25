//! Stores as a whole.

pub mod backup;
pub mod bench;
pub mod check;
pub mod copy;
pub mod restore;
