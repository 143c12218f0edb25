//! Conditions on the fields of a message.
//!
//! A syntax parses to an [`Expression`], which is evaluated over any [`Source`]. The tree knows
//! nothing of how fields are named, or of what a missing or mistyped one reads as: a syntax
//! chooses its own type of field reference, and its source applies those rules.

pub mod broker;
mod compare;
mod evaluate;
pub mod filter;
mod function;
mod grammar;
mod pattern;
pub mod posix;
mod predicate;
#[cfg(test)]
mod tests;
mod tree;
pub mod ubf;

pub use compare::Number;
pub use evaluate::{Fault, Source};
pub use grammar::{Cursor, Mistake, mistake};
pub use pattern::{Pattern, Patterns, Unit};
pub use tree::{Expression, Scalar};

/// The most bytes of text in an expression.
const MAX_LEN: usize = 16 << 10;
/// The most levels of operators and brackets. It bounds the stack that a tree needs.
const MAX_DEPTH: usize = 64;
/// The most regular expressions in an expression. It bounds the memory that a tree needs.
const MAX_PATTERNS: usize = 64;
