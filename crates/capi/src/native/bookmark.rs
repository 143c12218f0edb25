use std::ffi::c_char;

use atmiq_proto::model::{Bookmark, Result};

use crate::pointer;

/// A position in the log, as terminated text; empty for none. Later ones are greater by strcmp.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct atmiq_bookmark {
    pub text: [c_char; 64],
}

impl atmiq_bookmark {
    pub(super) fn new(bookmark: Option<Bookmark>) -> Self {
        let text = bookmark.map(|bookmark| bookmark.to_string());
        Self {
            text: pointer::text_array(&text.unwrap_or_default()),
        }
    }

    pub(super) fn parse(&self) -> Result<Bookmark> {
        pointer::field_text(&self.text, "the bookmark")?.parse()
    }
}
