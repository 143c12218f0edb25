//! ADL, the form in which a Broker exports event types and client groups.

mod scanner;

use std::{collections::BTreeMap, path::Path, time::Duration};

use atmiq_proto::format::{
    event::{FieldType, TypeDef, check_type_name, is_field_name},
    text::{FileError, TextFile, normalize, read_bytes},
};

use self::scanner::{Parsed, Scanner};
use super::broker::{Definitions, Group, check_group_name, empty_type};

/// The most levels of structs and sequences in a field.
const MAX_DEPTH: usize = 16;

type Fields = Vec<(String, FieldType)>;

pub(super) fn read(path: &Path, found: &mut Definitions) -> Result<(), FileError> {
    // Not `TextFile::read`: comments and descriptions may be in a legacy encoding.
    let file = TextFile {
        path: path.to_owned(),
        text: String::from_utf8_lossy(&normalize(&read_bytes(path)?)).into_owned(),
    };
    let mut scanner = Scanner::new(&file.text);
    while !scanner.is_at_end() {
        statement(&mut scanner, &file, found)
            .map_err(|(offset, problem)| file.error(file.line_at(offset), None, problem))?;
    }
    Ok(())
}

/// Reads declarations such as `int sizes[]`, for the types in our own file.
pub(super) fn add_fields(text: &str, fields: &mut Fields) -> Result<(), String> {
    let text = format!("{};", text.trim_end().trim_end_matches(';'));
    let mut scanner = Scanner::new(&text);
    while !scanner.is_at_end() {
        field(&mut scanner, fields, 0).map_err(|(_, problem)| problem)?;
    }
    Ok(())
}

fn statement(scanner: &mut Scanner, file: &TextFile, found: &mut Definitions) -> Parsed<()> {
    const WANTED: &str = "eventtype or clientgroup";
    let before = *scanner;
    let start = before.offset();
    match scanner.word(WANTED)?.to_ascii_lowercase().as_str() {
        "_fileversion" => {
            scanner.expect('=')?;
            scanner.word("a version")?;
            return scanner.expect(';');
        }
        "eventtype" => {
            let name = scanner.word("the type's name")?;
            check_type_name(&name).map_err(|it| (start, it.message))?;
            let definition = event_type(scanner, &name)?;
            define(&mut found.types, &name, definition, start)?;
        }
        "clientgroup" => {
            let name = scanner.word("the group's name")?;
            check_group_name(&name).map_err(|problem| (start, problem))?;
            let group = client_group(scanner, file, found)?;
            define(&mut found.groups, &name, group, start)?;
        }
        _ => return Err(before.expected(WANTED)),
    }
    scanner.accept(';');
    Ok(())
}

/// Exports repeat the definitions that they share, so only a conflict is a mistake.
fn define<T: PartialEq>(
    all: &mut BTreeMap<String, T>,
    name: &str,
    new: T,
    at: usize,
) -> Parsed<()> {
    if all.get(name).is_some_and(|old| *old != new) {
        return Err((at, format!("{name} is already defined differently")));
    }
    all.insert(name.to_owned(), new);
    Ok(())
}

/// The `name =` that starts an attribute, and where it is.
struct Attribute {
    name: String,
    offset: usize,
}

impl Attribute {
    fn read(scanner: &mut Scanner) -> Parsed<Self> {
        let offset = scanner.offset();
        let name = scanner.word("an attribute or `}`")?;
        scanner.expect('=').map(|()| Self { name, offset })
    }

    /// A second value would silently undo the first.
    fn once(self, seen: &mut Vec<String>) -> Parsed<Self> {
        if seen.contains(&self.key()) {
            return Err(self.refuse("it is given twice"));
        }
        seen.push(self.key());
        Ok(self)
    }

    fn key(&self) -> String {
        self.name.to_ascii_lowercase()
    }

    fn refuse(&self, problem: &str) -> (usize, String) {
        (self.offset, format!("{}: {problem}", self.name))
    }

    fn choice(&self, scanner: &mut Scanner, choices: &[(&str, bool)]) -> Parsed<bool> {
        let word = scanner.word("a value")?;
        let chosen = choices.iter().find(|it| it.0.eq_ignore_ascii_case(&word));
        chosen.map(|it| it.1).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|it| it.0).collect();
            self.refuse(&format!(
                "atmiq supports {}, not {word}",
                names.join(" or ")
            ))
        })
    }

    fn is_guaranteed(&self, scanner: &mut Scanner) -> Parsed<bool> {
        let choices = [
            ("Guaranteed", true),
            ("Persistent", true),
            ("Volatile", false),
        ];
        self.choice(scanner, &choices)
    }
}

fn event_type(scanner: &mut Scanner, name: &str) -> Parsed<TypeDef> {
    let mut definition = empty_type(name);
    let mut seen = Vec::new();
    scanner.expect('{')?;
    while !scanner.accept('}') {
        if Attribute::read(&mut { *scanner }).is_err() {
            field(scanner, &mut definition.fields, 0)?;
            continue;
        }
        let attribute = Attribute::read(scanner)?.once(&mut seen)?;
        match attribute.key().as_str() {
            "description" => drop(scanner.text("a description")?),
            "storagetype" => definition.is_guaranteed = attribute.is_guaranteed(scanner)?,
            "timetolive" => {
                let seconds = scanner.word("a number of seconds")?.parse::<u32>();
                let seconds = seconds.map_err(|_| attribute.refuse("write a number of seconds"))?;
                definition.time_to_live =
                    (seconds > 0).then(|| Duration::from_secs(seconds.into()));
            }
            _ => return Err(attribute.refuse("atmiq has no such attribute for an event type")),
        }
        scanner.expect(';')?;
    }
    Ok(definition)
}

/// Returns the levels that the field has within it.
fn field(scanner: &mut Scanner, fields: &mut Fields, depth: usize) -> Parsed<usize> {
    let before = *scanner;
    let problem = || format!("a field has at most {MAX_DEPTH} levels");
    let too_deep = || (before.offset(), problem());
    let mut levels = 0;
    let word = scanner.word("a field or `}`")?.to_ascii_lowercase();
    let mut kind = match word.as_str() {
        "boolean" => FieldType::Boolean,
        "byte" => FieldType::Byte,
        "char" => FieldType::Char,
        "short" => FieldType::Short,
        "int" => FieldType::Int,
        "long" => FieldType::Long,
        "float" => FieldType::Float,
        "double" => FieldType::Double,
        "date" => FieldType::Date,
        "string" => FieldType::String,
        "unicode_char" => FieldType::UnicodeChar,
        "unicode_string" => FieldType::UnicodeString,
        "struct" if depth == MAX_DEPTH => return Err(too_deep()),
        "struct" => {
            let mut members = Vec::new();
            scanner.expect('{')?;
            while !scanner.accept('}') {
                levels = levels.max(field(scanner, &mut members, depth + 1)?);
            }
            levels += 1;
            FieldType::Struct(members)
        }
        _ => return Err(before.expected("a field's type, such as int or string")),
    };
    let start = scanner.offset();
    let name = scanner.word("the field's name")?;
    if !is_field_name(&name) {
        return Err((start, format!("{name} cannot be a field's name")));
    }
    if fields.iter().any(|(other, _)| *other == name) {
        return Err((start, format!("there is already a field {name}")));
    }
    while scanner.accept('[') {
        scanner.expect(']')?;
        levels += 1;
        if depth + levels > MAX_DEPTH {
            return Err(too_deep());
        }
        kind = FieldType::Sequence(kind.into());
    }
    if !scanner.accept(';') {
        return Err((start, format!("expected `;` after the field {name}")));
    }
    fields.push((name, kind));
    Ok(levels)
}

fn client_group(scanner: &mut Scanner, file: &TextFile, found: &mut Definitions) -> Parsed<Group> {
    let mut group = Group::default();
    let mut seen = Vec::new();
    scanner.expect('{')?;
    while !scanner.accept('}') {
        let attribute = Attribute::read(scanner)?.once(&mut seen)?;
        let mut type_names = |scanner: &mut Scanner| -> Parsed<Vec<String>> {
            let mut names = Vec::new();
            scanner.expect('{')?;
            while !scanner.accept('}') {
                let line = scanner.line;
                let name = scanner.word("an event type or `}`")?;
                found.mention(&name, |why| file.error(line, Some(&attribute.name), why));
                names.push(name);
                if !scanner.accept(',') {
                    scanner.expect('}')?;
                    break;
                }
            }
            Ok(names)
        };
        match attribute.key().as_str() {
            "description" => drop(scanner.text("a description")?),
            "storagetype" => group.is_guaranteed = attribute.is_guaranteed(scanner)?,
            "lifecycle" => {
                let choices = [("DestroyOnDisconnect", true), ("ExplicitDestroy", false)];
                group.destroys_on_disconnect = attribute.choice(scanner, &choices)?;
            }
            "requiredencryption" => _ = attribute.choice(scanner, &[("None", false)])?,
            "accesslabelrequired" => _ = attribute.choice(scanner, &[("false", false)])?,
            "canpublish" => group.publishes = type_names(scanner)?,
            "cansubscribe" => group.subscribes = type_names(scanner)?,
            _ => return Err(attribute.refuse("atmiq has no such attribute for a client group")),
        }
        scanner.expect(';')?;
    }
    Ok(group)
}
