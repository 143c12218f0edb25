//! What may name a type, a field or a client.

use super::{Code, Verdict};

fn has_legal_length(name: &str) -> bool {
    // The API counts a character beyond Latin-1 as its six-byte escape.
    let width = |c| if c > '\u{ff}' { 6 } else { 1 };
    (1..=255).contains(&name.chars().map(width).sum::<usize>())
}

pub fn is_field_name(name: &str) -> bool {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '$' || c > '\u{9f}';
    has_legal_length(name)
        && !name.starts_with(|c: char| c.is_ascii_digit() || c == '_')
        && name.chars().all(is_legal)
}

pub fn check_type_name(name: &str) -> Verdict<()> {
    if has_legal_length(name) && name.split("::").all(is_field_name) {
        return Ok(());
    }
    Err(Code::InvalidEventTypeName.because(format!(
        "{name:?} is not an event type name such as Scope::Base, of at most 255 bytes"
    )))
}

pub fn check_client_id(id: &str) -> Verdict<()> {
    let is_barred = |c: char| c.is_control() || matches!(c, '@' | '/' | '\\');
    if has_legal_length(id) && !id.starts_with('#') && !id.contains(is_barred) {
        return Ok(());
    }
    Err(Code::InvalidClientId.because(format!(
        "{id:?} is not a client id: 1 to 255 bytes, without control characters, @, /, \\ or a leading #"
    )))
}
