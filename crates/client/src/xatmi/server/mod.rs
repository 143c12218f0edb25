//! What a server offers, by its options and its calls.

pub mod conversion;
mod options;
mod table;

pub use self::{
    options::Options,
    table::{Function, Table},
};

/// Writes a line to standard error.
pub fn complain(message: impl std::fmt::Display) {
    let line = format!("{}: {message}\n", crate::session::program_name());
    let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
}
