//! What several verbs share.

pub mod body;
pub mod change;
pub mod conditions;
pub mod confirm;
pub mod form;
pub mod headers;
pub mod json_lines;
pub mod logging;
pub mod partial_file;
pub mod progress;
pub mod signals;
pub mod store;
pub mod table;
