//! The boolean expressions of UBF and FML: C's operators over field names.

mod operand;
mod parser;
mod source;

use std::fmt::Display;

pub use parser::{parse, parse_with};
pub use source::has_overflowed;
pub use source::{UbfField, numeric};

use super::mistake;
use crate::format::ubf::Error;

fn syntax(offset: usize, problem: impl Display) -> Error {
    mistake(offset, problem).into()
}

/// Says at which byte of the expression, counting from 1, the error is.
fn locate(error: Error, offset: usize) -> Error {
    error.at(format_args!("position {}", offset + 1))
}
