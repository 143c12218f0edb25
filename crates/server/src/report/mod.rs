//! How things are shown to an operator, alike in the command and in the console.

pub mod listings;
mod page;
mod readable;
mod record;

pub use self::{
    page::{Detail, Page, Shown, parse_cursor},
    readable::{Reader, escape, escape_json},
    record::{Record, correlation_text},
};
