//! What a subscription selects by: the content of a message, and the name of its topic.

use std::{
    cell::RefCell,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::{
    Document, HeaderKey,
    document::Body,
    header_keys::key_of,
    invalid,
    names::{resolver, unknown_name},
};
use crate::{
    format::{
        expression::{
            self, Expression, Pattern, Patterns, Unit,
            filter::{self, Path},
            ubf::UbfField,
        },
        ubf::{self, ErrorKind, FieldId, FieldType},
    },
    model::{BufferType, Filter, Result, Rules},
};

/// Far more than a filter of the greatest length can name.
const MAX_FIELD_BYTES: usize = 256 << 10;

/// A filter is taken to read a message once more for so much of its text.
const TEXT_PER_PASS: usize = 128;

/// What the filters of format 1 meant, whichever product their programs were written for.
const FORMAT_1: Rules = Rules {
    quotes_compare_as_text: false,
    ..Rules::TUXEDO
};

/// A compiled [`Filter`].
#[derive(Debug)]
pub struct Condition {
    syntax: Syntax,
    /// The first name that no field table has. It is a mistake only if a body is UBF.
    unknown_name: Option<String>,
    has_warned: AtomicBool,
    passes: usize,
}

#[derive(Debug)]
enum Syntax {
    Content(Expression<Path>),
    /// At least one is there.
    Event {
        for_ubf: Option<Expression<UbfField>>,
        for_text: Option<Pattern>,
    },
}

impl Condition {
    pub fn compile(filter: &Filter) -> Result<Self> {
        let field_bytes = filter.fields.iter().map(|(name, _)| name.len() + 8);
        if field_bytes.sum::<usize>() > MAX_FIELD_BYTES {
            return Err(invalid("the filter comes with too many names of fields"));
        }
        let (resolve, unknown) = (resolver(&filter.fields), RefCell::new(None));
        let id_of = |name: &str| {
            resolve(name).or_else(|| {
                unknown.borrow_mut().get_or_insert_with(|| name.to_owned());
                None
            })
        };
        let syntax = match filter.is_for_events {
            true => Syntax::for_events(filter, &id_of)?,
            false => Syntax::Content(filter::parse(&filter.text, &id_of, unit(filter))?),
        };
        Ok(Self {
            syntax,
            unknown_name: unknown.into_inner(),
            has_warned: AtomicBool::new(false),
            passes: 1 + filter.text.len() / TEXT_PER_PASS,
        })
    }

    /// Refuses a new event filter that compares fields, and yet is no UBF expression because of an
    /// unknown name or a bad pattern. It would compile as a regular expression, and match nothing.
    pub fn check_new(filter: &Filter) -> Result<()> {
        let compares = ["==", "!=", "<", ">", "%%", "!%"].map(|sign| filter.text.contains(sign));
        if !filter.is_for_events || !compares.contains(&true) {
            return Ok(());
        }
        let resolve = resolver(&filter.fields);
        let Err(cause) = parse_ubf(filter, &|name| resolve(name).ok_or_else(|| bad_name(name)))
        else {
            return Ok(());
        };
        let stand_in = |name: &str| match resolve(name) {
            Some(id) => Ok(id),
            None if filter.text.contains(&format!("{name}.")) => FieldId::new(FieldType::Ubf, 1),
            None => FieldId::new(FieldType::String, 1),
        };
        let any_pattern = Patterns::new(Unit::Byte);
        match expression::ubf::parse_with(filter.text.as_bytes(), &stand_in, &FORMAT_1, any_pattern)
        {
            Ok(_) => Err(invalid(format_args!(
                "the filter's UBF expression has a mistake ({cause}); \
                 if it is a regular expression for text, write it inside (?: and )"
            ))),
            Err(_) => Ok(()),
        }
    }

    /// The memory that it takes.
    pub fn footprint(&self) -> usize {
        match &self.syntax {
            Syntax::Content(expression) => expression.footprint,
            Syntax::Event { for_ubf, for_text } => {
                for_ubf.as_ref().map_or(0, |it| it.footprint)
                    + for_text.as_ref().map_or(0, Pattern::footprint)
            }
        }
    }

    /// About how often it reads a message.
    pub fn passes(&self) -> usize {
        self.passes
    }

    /// Keys of which every message that passes has at least one, if it fixes a header's value.
    pub fn header_keys(&self) -> Option<Vec<HeaderKey>> {
        let required = self.content()?.required_headers()?.into_iter();
        Some((required.filter_map(|(name, value)| key_of(name, value))).collect())
    }

    /// `None` for an event filter.
    pub(super) fn content(&self) -> Option<&Expression<Path>> {
        match &self.syntax {
            Syntax::Content(expression) => Some(expression),
            Syntax::Event { .. } => None,
        }
    }

    /// A fault, such as a division by zero, is no match.
    pub fn holds(&self, document: &Document) -> bool {
        if document.buffer_type == BufferType::Ubf
            && let Some(name) = &self.unknown_name
            && !self.has_warned.swap(true, Relaxed)
        {
            tracing::warn!("a filter met a UBF message, but {}", unknown_name(name));
        }
        match (&self.syntax, document.buffer_type) {
            (Syntax::Content(expression), _) => expression.holds(document).unwrap_or(false),
            (Syntax::Event { for_ubf, .. }, BufferType::Ubf) => for_ubf.as_ref().is_some_and(|it| {
                matches!(document.body(), Ok(Body::Ubf(buffer)) if it.holds(buffer) == Ok(true))
            }),
            (Syntax::Event { for_text, .. }, BufferType::String | BufferType::Json) => {
                (for_text.as_ref()).is_some_and(|pattern| pattern.matches(document.data))
            }
            (Syntax::Event { .. }, _) => false,
        }
    }
}

impl Syntax {
    fn for_events(filter: &Filter, id_of: filter::IdOf) -> Result<Self> {
        let text = filter.text.as_bytes();
        let known = |name: &str| id_of(name).ok_or_else(|| bad_name(name));
        let for_ubf = parse_ubf(filter, &known);
        match (for_ubf, Patterns::new(unit(filter)).anywhere(text)) {
            (Err(as_ubf), Err(as_text)) => Err(invalid(format_args!(
                "the filter is neither a UBF expression ({as_ubf}) nor a regular expression ({})",
                as_text,
            ))),
            (for_ubf, for_text) => Ok(Self::Event {
                for_ubf: for_ubf.ok(),
                for_text: for_text.ok(),
            }),
        }
    }
}

fn bad_name(name: &str) -> ubf::Error {
    ErrorKind::BadName.because(unknown_name(name))
}

fn parse_ubf(
    filter: &Filter,
    id_of: &dyn Fn(&str) -> ubf::Result<FieldId>,
) -> ubf::Result<Expression<UbfField>> {
    let text = filter.text.as_bytes();
    match filter.dialect {
        Some(dialect) => expression::ubf::parse(text, id_of, dialect.rules()),
        None => expression::ubf::parse_with(text, id_of, &FORMAT_1, Patterns::new(Unit::Byte)),
    }
}

/// The patterns of format 1 matched bytes.
fn unit(filter: &Filter) -> Unit {
    filter.dialect.map_or(Unit::Byte, |_| Unit::Character)
}

/// A regular expression that may match any part of a topic's name.
#[derive(Debug)]
pub struct TopicPattern {
    pub source: String,
    pattern: Pattern,
}

impl TopicPattern {
    pub fn compile(source: &str) -> Result<Self> {
        let pattern = Patterns::new(Unit::Character).anywhere(source.as_bytes());
        let pattern = pattern.map_err(|bad| {
            expression::mistake(bad.offset, format!("bad regular expression: {}", bad.cause))
        })?;
        let source = source.to_owned();
        Ok(Self { source, pattern })
    }

    /// The memory that it takes.
    pub fn footprint(&self) -> usize {
        self.source.len() + self.pattern.footprint()
    }

    pub fn matches(&self, topic: &str) -> bool {
        self.pattern.matches(topic.as_bytes())
    }
}
