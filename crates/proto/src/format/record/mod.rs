//! Bodies as records: filters, keys, ordering and deltas over JSON and UBF.

mod condition;
mod delta;
mod document;
mod header_keys;
mod json;
mod key;
mod names;
mod ordering;
mod spellings;
#[cfg(test)]
mod tests;

pub use condition::{Condition, TopicPattern};
pub use delta::{Difference, difference, merge};
pub use document::Document;
pub use header_keys::{HeaderKey, keys_of};
pub use key::KeyFields;
pub use names::resolve_fields;
pub use ordering::{Ordering, SortKey};
pub use spellings::{KeySpellings, Spelling};

use crate::model::invalid;

/// In bytes.
pub const MAX_KEY_LEN: usize = 1024;

/// The most paths in a key or an ordering.
const MAX_PATHS: usize = 16;
