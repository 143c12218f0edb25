//! The key of a record, from its fields.

use super::{
    Document, MAX_PATHS,
    document::Found,
    invalid,
    names::{resolver, unknown_name},
};
use crate::{
    format::{
        expression::filter::{self, Path, Step},
        ubf::FieldType,
    },
    model::{BufferType, Result},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct KeyFields {
    pub(super) paths: Vec<Path>,
    /// Two with the same signature give the same keys. It is stored.
    pub(super) signature: String,
}

impl KeyFields {
    pub fn parse(paths: &[String]) -> Result<Self> {
        if paths.len() > MAX_PATHS {
            return Err(invalid(format_args!(
                "a key has at most {MAX_PATHS} fields"
            )));
        }
        let id_of = resolver(&[]);
        let parse = |text: &str| {
            let mut cursor = filter::cursor(text)?;
            let path = Path::parse(&mut cursor, &id_of)?;
            cursor.expect_end("the end of the path").map(|()| path)
        };
        let named = |text: &String| {
            parse(text).map_err(|error| invalid(format_args!("key field {text:?}: {error}")))
        };
        let paths: Vec<_> = paths.iter().map(named).collect::<Result<_>>()?;
        let signature = paths.iter().map(sign).collect::<Vec<_>>().join(", ");
        Ok(Self { paths, signature })
    }

    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// The key, or `None` if a body that can be read has no value for it.
    pub fn value_in(&self, document: &Document) -> Result<Option<String>> {
        for path in self.paths.iter().filter(|_| document.body().is_ok()) {
            check_names(document, path)?;
            match document.find(path)[..] {
                [] | [Found::Literal("null")] => return Ok(None),
                [Found::String(text)] if text.as_ref().is_empty() => return Ok(None),
                _ => {}
            }
        }
        self.key_of(document).map(Some)
    }

    /// One field's text, or those of several joined by `|`, with `|` and `\` escaped.
    pub fn key_of(&self, document: &Document) -> Result<String> {
        if let [only] = &self.paths[..] {
            return part(document, only);
        }
        let parts = self
            .paths
            .iter()
            .map(|path| Ok(escape(&part(document, path)?)));
        Ok(parts.collect::<Result<Vec<_>>>()?.join("|"))
    }

    /// The parts of a key that [`Self::key_of`] gave, with their escapes.
    pub(super) fn split<'a>(&self, key: &'a str) -> impl Iterator<Item = &'a str> {
        let mut is_escaped = false;
        key.splitn(self.paths.len(), move |letter| {
            let is_end = letter == '|' && !is_escaped;
            is_escaped = letter == '\\' && !is_escaped;
            is_end
        })
    }
}

pub(super) fn escape(part: &str) -> String {
    part.replace('\\', r"\\").replace('|', r"\|")
}

/// With the ids of its UBF fields, which the tables may change.
fn sign(path: &Path) -> String {
    let id = |step: &Step| match step {
        Step::Field(_, Some(id)) => format!(" {}", id.code()),
        _ => String::new(),
    };
    path.to_string() + &path.steps.iter().map(id).collect::<String>()
}

fn check_names(document: &Document, path: &Path) -> Result<()> {
    let is_unnamed = |step: &&Step| matches!(step, Step::Field(_, None));
    match (document.buffer_type, path.steps.iter().find(is_unnamed)) {
        (BufferType::Ubf, Some(Step::Field(name, _))) => Err(invalid(format_args!(
            "the field {path} is not in the daemon's field tables: {}",
            unknown_name(name)
        ))),
        _ => Ok(()),
    }
}

fn part(document: &Document, path: &Path) -> Result<String> {
    let refusal = |problem: &str| invalid(format_args!("the key field {path} {problem}"));
    if let Err(cause) = document.body() {
        return Err(refusal(&format!(
            "is missing, as the body does not parse: {cause}"
        )));
    }
    check_names(document, path)?;
    let mut found = document.find(path);
    let text = match found.pop() {
        _ if !found.is_empty() => return Err(refusal("has several values")),
        None | Some(Found::Literal("null")) => return Err(refusal("is missing")),
        Some(Found::Record) => return Err(refusal("has fields, not a value")),
        // As written, so that numbers too long for 64 bits stay apart.
        Some(Found::Literal(text)) => text.to_owned(),
        Some(Found::String(text)) => text.distinct().to_owned(),
        Some(Found::Field(value)) if value.field_type() == FieldType::Carray => {
            value.bytes().escape_ascii().to_string()
        }
        Some(field) => String::from_utf8(field.into_scalar().text().unwrap_or_default().into())
            .map_err(|_| refusal("is not UTF-8"))?,
    };
    match text.is_empty() {
        true => Err(refusal("is empty")),
        false => Ok(text),
    }
}
