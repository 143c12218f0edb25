//! The content filters of topics: SQL's operators over paths such as `/a/b[0]`.

mod cursor;
mod parser;
mod path;

pub use cursor::{Cursor, mistake};
pub use parser::parse;
pub use path::{IdOf, Path, Step};
