//! What a subscription selects by: the content of a message, and the name of its topic.

use super::{Document, document::Body, invalid, names::resolver};
use crate::{
    format::{
        expression::{
            self, Expression, Pattern,
            filter::{self, Path},
            ubf::UbfField,
        },
        ubf::ErrorKind,
    },
    model::{BufferType, Filter, Result},
};

/// Far more than a filter of the greatest length can name.
const MAX_FIELD_BYTES: usize = 256 << 10;

/// A compiled [`Filter`].
#[derive(Debug)]
pub(crate) struct Condition(Syntax);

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
        let (text, id_of) = (&filter.text, resolver(&filter.fields));
        if !filter.is_for_events {
            return Ok(Self(Syntax::Content(filter::parse(text, &id_of)?)));
        }
        let for_ubf = expression::ubf::parse(text.as_bytes(), &|name| {
            id_of(name)
                .ok_or_else(|| ErrorKind::BadName.because(format!("no field table has {name:?}")))
        });
        match (for_ubf, Pattern::anywhere(text.as_bytes())) {
            (Err(as_ubf), Err(as_text)) => Err(invalid(format_args!(
                "the filter is neither a UBF expression ({as_ubf}) nor a regular expression ({})",
                filter::mistake(as_text.offset, as_text.cause),
            ))),
            (for_ubf, for_text) => Ok(Self(Syntax::Event {
                for_ubf: for_ubf.ok(),
                for_text: for_text.ok(),
            })),
        }
    }

    /// A fault, such as a division by zero, is no match.
    pub fn holds(&self, document: &Document) -> bool {
        match (&self.0, document.buffer_type) {
            (Syntax::Content(expression), _) => expression.holds(document).unwrap_or(false),
            (
                Syntax::Event {
                    for_ubf: Some(expression),
                    ..
                },
                BufferType::Ubf,
            ) => {
                matches!(document.body(), Ok(Body::Ubf(buffer)) if expression.holds(buffer) == Ok(true))
            }
            (
                Syntax::Event {
                    for_text: Some(pattern),
                    ..
                },
                BufferType::String | BufferType::Json,
            ) => pattern.matches(document.data),
            (Syntax::Event { .. }, _) => false,
        }
    }
}

/// A regular expression that may match any part of a topic's name.
#[derive(Debug)]
pub(crate) struct TopicPattern {
    pub source: String,
    pattern: Pattern,
}

impl TopicPattern {
    pub fn compile(source: &str) -> Result<Self> {
        Pattern::anywhere(source.as_bytes())
            .map(|pattern| Self {
                source: source.to_owned(),
                pattern,
            })
            .map_err(|bad| {
                filter::mistake(bad.offset, format!("bad regular expression: {}", bad.cause))
            })
    }

    pub fn matches(&self, topic: &str) -> bool {
        self.pattern.matches(topic.as_bytes())
    }
}
