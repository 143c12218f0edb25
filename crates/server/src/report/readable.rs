//! A message's body, for people.

use std::{borrow::Cow, cell::OnceCell, fmt::Write};

use atmiq_proto::{
    format::{
        event::{Event, Queued, is_mark},
        hex_dump, hl7,
        ubf::{FieldNames, TableVariables, Ubf, text_form},
    },
    model::{BufferType, HeaderValue, Message},
};
use serde::{Serialize, de::IgnoredAny};

/// Deeper JSON is indented no further, or a few brackets could fill the memory with blanks.
const MAX_INDENT: usize = 16;

/// Safe on a terminal: its only control characters are the ends of its lines.
#[derive(Serialize)]
pub struct Readable {
    pub format: &'static str,
    pub text: String,
    /// Each as `NAME = VALUE`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<String>,
}

/// Reads the field tables of the environment when it first meets UBF.
#[derive(Default)]
pub struct Reader(OnceCell<(FieldNames, Option<String>)>);

impl Reader {
    pub fn read(&self, message: &Message, largest_dump: usize) -> Readable {
        let data = &message.content.data[..];
        let headers = message.content.headers.iter().map(header_line).collect();
        let structured = match message.content.buffer_type {
            BufferType::Ubf => self.ubf(data).map(|text| ("ubf", text)),
            _ if is_mark(message.correlation.as_ref()) => event(data).map(|text| ("event", text)),
            _ => None,
        };
        let found = structured
            .or_else(|| Some(("hl7", segments(data)?)))
            .or_else(|| Some(("json", indented_json(data)?)))
            .or_else(|| Some(("text", text(data)?)));
        let Some((format, text)) = found else {
            return Readable {
                format: "binary",
                text: hex_dump(&data[..data.len().min(largest_dump)]),
                headers,
            };
        };
        let lines: Vec<_> = text.split_terminator('\n').map(escape).collect();
        Readable {
            format,
            text: lines.join("\n"),
            headers,
        }
    }

    /// As `Bprint` gives it.
    pub fn ubf_text(&self, data: &[u8]) -> Option<String> {
        text_form::print(Ubf::from_message(data).ok()?, &self.tables().0).ok()
    }

    /// The names, and why there are none if a table cannot be read.
    fn tables(&self) -> &(FieldNames, Option<String>) {
        self.0.get_or_init(|| {
            let files = TableVariables::from_environment().files();
            let files = files.map_err(|cause| cause.to_string());
            match files
                .and_then(|files| FieldNames::load(&files).map_err(|cause| cause.to_string()))
            {
                Ok(names) => (names, None),
                Err(cause) => (FieldNames::default(), Some(cause)),
            }
        })
    }

    fn ubf(&self, data: &[u8]) -> Option<String> {
        let fields = self.ubf_text(data)?.replace('\t', "  ");
        Some(match &self.tables().1 {
            Some(cause) => format!("# no names: {cause}\n{fields}"),
            None => fields,
        })
    }
}

fn header_line((name, value): (&str, HeaderValue)) -> String {
    let line = match value {
        HeaderValue::Text(text) => format!("{name} = '{text}'"),
        HeaderValue::Real(number) => format!("{name} = {number:?}"),
        _ => format!("{name} = {value}"),
    };
    escape(&line).into()
}

fn event(data: &[u8]) -> Option<String> {
    let queued: Queued = postcard::from_bytes(data).ok()?;
    Some(Event::from_bytes(&queued.event).ok()?.to_string())
}

fn segments(data: &[u8]) -> Option<String> {
    let message = hl7::Message::parse_in_any_encoding(data).ok()?;
    let text = spell_out(&message.with_standard_ends());
    Some(text.replace('\n', "\\n").replace('\r', "\n"))
}

/// Keeps every token as it was written: the order of keys, and each digit of a number.
fn indented_json(data: &[u8]) -> Option<String> {
    let text = str::from_utf8(data).ok()?;
    let text = text.trim_start_matches('\u{feff}').trim();
    if !text.starts_with(['{', '[']) || serde_json::from_str::<IgnoredAny>(text).is_err() {
        return None;
    }
    let (mut out, mut depth) = (String::new(), 0);
    let (mut is_quoted, mut is_escaped, mut previous) = (false, false, ' ');
    for c in text.chars().filter(|&c| !matches!(c, '\n' | '\r' | '\t')) {
        if is_quoted {
            (is_quoted, is_escaped) = (is_escaped || c != '"', !is_escaped && c == '\\');
        } else if c == ' ' {
            continue;
        } else {
            let (has_opened, closes) = (matches!(previous, '{' | '['), matches!(c, '}' | ']'));
            depth = depth + usize::from(has_opened) - usize::from(closes);
            if has_opened != closes || previous == ',' {
                out.push('\n');
                out.push_str(&"  ".repeat(depth.min(MAX_INDENT)));
            } else if previous == ':' {
                out.push(' ');
            }
            (is_quoted, previous) = (c == '"', c);
        }
        out.push(c);
    }
    Some(out)
}

/// Text in a legacy encoding, or cut within a character, still reads better than a dump.
fn text(data: &[u8]) -> Option<String> {
    let is_odd = |byte: &&u8| byte.is_ascii_control() && !b"\n\r\t\x1b".contains(byte);
    let invalid: usize = data.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    (4 * (invalid + data.iter().filter(is_odd).count()) <= data.len()).then(|| spell_out(data))
}

fn spell_out(data: &[u8]) -> String {
    let mut text = String::new();
    for chunk in data.utf8_chunks() {
        text.push_str(chunk.valid());
        (chunk.invalid().iter()).for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    }
    text
}

/// Whether it would move the cursor, command the terminal or reorder the line.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The same value, safe on a terminal. JSON itself escapes only what is below a blank.
pub fn escape_json(json: String) -> String {
    let is_left = |c: char| c > ' ' && is_active(c);
    // The first test is many times as quick, and settles most exports.
    if (json.is_ascii() && !json.contains('\x7f')) || !json.contains(is_left) {
        return json;
    }
    let mut escaped = String::new();
    for c in json.chars() {
        match is_left(c) {
            true => _ = write!(escaped, "\\u{:04x}", u32::from(c)),
            false => escaped.push(c),
        }
    }
    escaped
}

/// Spells out each character that is active.
pub fn escape(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => escaped.extend(c.escape_default()),
            _ if !is_active(c) => escaped.push(c),
            ..='\x7f' => _ = write!(escaped, "\\x{:02x}", u32::from(c)),
            _ => escaped.extend(c.escape_unicode()),
        }
    }
    escaped.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_indented_and_nothing_else_about_it_changes() {
        let written = br#"{"z":[1.50,{}],  "a b":"\"{,\\", "n":{"big":12345678901234567890123}}"#;
        let expected = r#"{
  "z": [
    1.50,
    {}
  ],
  "a b": "\"{,\\",
  "n": {
    "big": 12345678901234567890123
  }
}"#;
        assert_eq!(indented_json(written).unwrap(), expected);
        assert_eq!(indented_json(b"{\"cut\": "), None);
    }

    #[test]
    fn a_hex_dump_needs_no_escaping() {
        let dump = hex_dump(&Vec::from_iter(0..=u8::MAX));
        assert!(
            dump.split('\n')
                .all(|line| !line.is_empty() && escape(line) == line)
        );
    }

    #[test]
    fn text_in_a_legacy_encoding_is_text_and_noise_is_not() {
        assert_eq!(text(b"caf\xe9 au lait").unwrap(), r"caf\xe9 au lait");
        assert_eq!(text(b"\0\x01\xffab"), None);
    }
}
