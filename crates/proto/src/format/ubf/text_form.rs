//! The text form: for each occurrence a line of name, tab and value.

use std::{fmt::Write, iter::Peekable, vec};

use super::{
    Builder, Error, ErrorKind, FieldId, FieldNames, FieldType, MAX_DEPTH, Result, Ubf, Value,
    buffer::too_deep,
    number::{hex_pair, whole},
};
use crate::{format::text, model::Rules};

/// A field that has no name is shown by its id. The text is ASCII.
pub fn print(buffer: Ubf, names: &FieldNames) -> Result<String> {
    print_by(buffer, names, &Rules::ENDUROX)
}

pub fn print_by(buffer: Ubf, names: &FieldNames, rules: &Rules) -> Result<String> {
    buffer.check()?;
    let mut text = String::new();
    print_level(&mut text, buffer, names, rules, 0)?;
    Ok(text)
}

fn print_level(
    text: &mut String,
    buffer: Ubf,
    names: &FieldNames,
    rules: &Rules,
    indent: usize,
) -> Result<()> {
    for entry in buffer.values() {
        let (id, value) = entry?;
        text.extend(std::iter::repeat_n('\t', indent));
        _ = match names.name(id) {
            Some(name) => write!(text, "{}\t", name.to_string_lossy()),
            None => write!(text, "((BFLDID32){})\t", id.code()),
        };
        if let Some(address) = value.address() {
            _ = write!(text, "{address:#x}");
        } else if id.field_type().is_scalar() {
            escape(text, &value.text());
        }
        text.push('\n');
        if id.field_type() == FieldType::Ubf {
            print_level(text, value.buffer()?, names, rules, indent + 1)?;
        }
    }
    text.extend(rules.blank_line_ends_buffer.then_some('\n'));
    Ok(())
}

fn escape(text: &mut String, bytes: &[u8]) {
    for &byte in bytes {
        match byte {
            b'\\' => text.push_str("\\\\"),
            b' '..=b'~' => text.push(byte.into()),
            _ => _ = write!(text, "\\{byte:02x}"),
        }
    }
}

fn unescape(mut text: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(text.len());
    loop {
        let (byte, len) = match text {
            [] => return Ok(bytes),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', rest @ ..] => {
                let problem = "a backslash needs another, or two hexadecimal digits, after it";
                (hex_pair(rest).ok_or_else(|| syntax(problem))?, 3)
            }
            [byte, ..] => (*byte, 1),
        };
        bytes.push(byte);
        text = &text[len..];
    }
}

/// Applies the lines of `text` to `fields`, and gives the buffer that results.
pub fn read(
    fields: Builder,
    text: &[u8],
    id_of: &dyn Fn(&str) -> Result<FieldId>,
) -> Result<Vec<u8>> {
    let text = text::normalize(text);
    let lines: Vec<Line> = text::numbered_lines(&text)
        .filter(|(_, line)| !matches!(line.trim_ascii(), [] | [b'#', ..]))
        .map(Line::split)
        .collect();
    let lines = lines.into_iter().peekable();
    Reader { lines, id_of }.level(fields, 0)
}

/// Finds the blank line that ends a buffer, where nested ones end with theirs.
#[derive(Default)]
pub struct BufferEnd {
    open_levels: usize,
}

impl BufferEnd {
    /// Takes the next line.
    pub fn is_at(&mut self, line: &[u8], id_of: &dyn Fn(&str) -> Result<FieldId>) -> bool {
        match &text::normalize(line).trim_ascii_end() {
            [] if self.open_levels == 0 => return true,
            [] => self.open_levels -= 1,
            line if line.trim_ascii().starts_with(b"#") => {}
            line => {
                let line = Line::split((0, line));
                let is_nested = !matches!(line.flag, Some(b'-' | b'='))
                    && id(line.name, id_of).is_ok_and(|id| id.field_type() == FieldType::Ubf);
                self.open_levels = line.indent + usize::from(is_nested);
            }
        }
        false
    }
}

struct Line<'a> {
    number: usize,
    indent: usize,
    flag: Option<u8>,
    name: &'a [u8],
    value: &'a [u8],
}

impl<'a> Line<'a> {
    fn split((number, line): (usize, &'a [u8])) -> Self {
        let indent = line.iter().take_while(|&&byte| byte == b'\t').count();
        let (flag, rest) = match &line[indent..] {
            [flag @ (b'+' | b'-' | b'='), rest @ ..] => (Some(*flag), rest.trim_ascii_start()),
            rest => (None, rest),
        };
        // Editors strip the tab that ends the line of an empty value.
        let mut parts = rest.splitn(2, |&byte| byte == b'\t');
        Self {
            number,
            indent,
            flag,
            name: parts.next().unwrap_or_default().trim_ascii_end(),
            value: parts.next().unwrap_or_default(),
        }
    }

    fn blame(&self, error: Error) -> Error {
        error.at(format_args!("line {}", self.number))
    }
}

struct Reader<'a> {
    lines: Peekable<vec::IntoIter<Line<'a>>>,
    id_of: &'a dyn Fn(&str) -> Result<FieldId>,
}

impl Reader<'_> {
    fn level(&mut self, mut fields: Builder, indent: usize) -> Result<Vec<u8>> {
        while let Some(line) = self.lines.next_if(|line| line.indent >= indent) {
            let blame = |error| line.blame(error);
            if line.indent > indent {
                return Err(blame(syntax("only the fields of a ubf field are indented")));
            }
            let id = id(line.name, self.id_of).map_err(blame)?;
            let value = match (line.flag, id.field_type()) {
                (Some(b'-'), _) => {
                    first(&mut fields, id).map_err(blame)?;
                    fields.field(id).remove(0);
                    continue;
                }
                (Some(b'='), _) => self.copy(&mut fields, line.value, id).map_err(blame)?,
                // An address from a file could only point at the wrong thing.
                (_, FieldType::Ptr) => continue,
                (_, FieldType::Ubf) => self.nested(&line)?,
                (_, field_type) => scalar(field_type, line.value).map_err(blame)?,
            };
            match (line.flag, fields.field(id).as_mut_slice()) {
                (Some(_), [first, ..]) => *first = value,
                _ => fields.field(id).push(value),
            }
        }
        fields.finish()
    }

    fn nested(&mut self, line: &Line) -> Result<Value<'static>> {
        if !line.value.trim_ascii().is_empty() {
            let problem = "the fields of a ubf field go on the lines below, one tab deeper";
            return Err(line.blame(syntax(problem)));
        }
        if line.indent + 2 > MAX_DEPTH {
            return Err(line.blame(too_deep()));
        }
        let buffer = self.level(Builder::default(), line.indent + 1)?;
        Ok(Value::nested(Ubf::open(&buffer)?))
    }

    fn copy<'v>(&self, fields: &mut Builder<'v>, source: &[u8], to: FieldId) -> Result<Value<'v>> {
        let source = id(source.trim_ascii(), self.id_of)?;
        first(fields, source)?.clone().convert(to.field_type())
    }
}

fn id(name: &[u8], id_of: &dyn Fn(&str) -> Result<FieldId>) -> Result<FieldId> {
    let name = String::from_utf8_lossy(name);
    if name.is_empty() || name.contains(char::is_whitespace) {
        return Err(syntax("write a field's name, a tab, and the value"));
    }
    let cast = ["((BFLDID32)", "((FLDID32)"].map(|cast| name.strip_prefix(cast));
    let code = cast.into_iter().flatten().next();
    let code = code.map_or(Some(&*name), |code| code.strip_suffix(')'));
    match code.and_then(|code| code.parse().ok()) {
        Some(code) => FieldId::from_code(code),
        None => id_of(&name),
    }
}

fn first<'f, 'v>(fields: &'f mut Builder<'v>, id: FieldId) -> Result<&'f Value<'v>> {
    let absent = || ErrorKind::NotPresent.because(format!("{id} is not in the buffer"));
    fields.field(id).first().ok_or_else(absent)
}

/// Stricter than a conversion: "12,5" or 70000 for a short is a mistake, not some other number.
fn scalar(field_type: FieldType, text: &[u8]) -> Result<Value<'static>> {
    let bytes = unescape(text)?;
    // Only a word such as "inf" may give infinity; digits that do are out of range.
    let in_range =
        |value: &Value| value.real().is_finite() || !bytes.iter().any(u8::is_ascii_digit);
    let value = match field_type.supported()? {
        _ if bytes.is_empty() => return Value::empty(field_type),
        FieldType::Short => whole(&bytes).map(Value::short),
        FieldType::Long => whole(&bytes).map(Value::long),
        FieldType::Float => whole(&bytes).map(Value::float).filter(in_range),
        FieldType::Double => whole(&bytes).map(Value::double).filter(in_range),
        FieldType::Char => bytes[1..]
            .trim_ascii()
            .is_empty()
            .then(|| Value::char(bytes[0])),
        FieldType::String => (!bytes.contains(&0)).then(|| Value::string(&bytes)),
        _ => return Value::carray(bytes).convert(field_type),
    };
    let shown = || String::from_utf8_lossy(&text[..text.len().min(60)]);
    value.ok_or_else(|| syntax(format!("a {field_type} field cannot hold {:?}", shown())))
}

fn syntax(problem: impl Into<String>) -> Error {
    ErrorKind::Syntax.because(problem)
}
