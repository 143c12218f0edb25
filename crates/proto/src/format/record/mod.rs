//! Bodies as records: filters, keys, ordering and deltas over JSON and UBF.

mod condition;
mod delta;
mod document;
mod json;
mod key;
mod names;
mod ordering;
#[cfg(test)]
mod tests;

pub use condition::{Condition, TopicPattern};
pub use delta::{Difference, difference, merge};
pub use document::Document;
pub use key::KeyFields;
pub use names::resolve_fields;
pub use ordering::{Ordering, SortKey};

use crate::model::invalid;

/// The most paths in a key or an ordering.
const MAX_PATHS: usize = 16;
