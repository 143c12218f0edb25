//! How things are shown to an operator, alike in the command and in the console.

mod headers;
pub mod listings;
mod page;
mod readable;
mod record;

pub use self::{
    headers::append_json,
    page::{Detail, Page, Shown, parse_cursor},
    readable::{Reader, escape, escape_json},
    record::{Record, correlation_from_hex, correlation_text},
};
