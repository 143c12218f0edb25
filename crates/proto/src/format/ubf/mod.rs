//! UBF, also known as FML32: buffers of numbered, typed fields, each of which may occur many times.
//!
//! [`Ubf`] reads a buffer where it lies, [`UbfMut`] changes it there, and [`Builder`] makes a new
//! one. `layout` has the byte format.

mod buffer;
mod builder;
mod combine;
mod edit;
mod error;
mod field;
mod layout;
mod names;
pub(super) mod number;
mod run;
mod table;
mod tail;
#[cfg(test)]
pub(super) mod tests;
pub mod text_form;
mod value;

pub use buffer::{MAX_DEPTH, Ubf, absent};
pub use builder::Builder;
pub use edit::UbfMut;
pub use error::{Error, ErrorKind, Result};
pub use field::{FieldId, FieldType};
pub use layout::{HEADER_LEN, Header, MAGIC, MAX_SIZE, checked_size, size_for};
pub use names::{FieldNames, TableVariables};
pub use number::has_compared_near_doubles;
pub use table::{FieldTable, TableLine};
pub use value::Value;
