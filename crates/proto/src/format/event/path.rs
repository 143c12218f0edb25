//! Paths such as `rows[3].x`, and what they lead to.

use super::{
    Code, Event, FieldType, Kind, MAX_DEPTH, Refusal, TypeDef, Value, Verdict,
    definition::{expect, mismatch},
    envelope, is_field_name,
    value::named,
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step<'a> {
    Field(&'a str),
    Index(usize),
    /// `[]`, which only asks about types.
    Any,
}

impl Step<'_> {
    /// The kind of value that it steps into.
    pub fn container(self) -> Kind {
        match self {
            Self::Field(_) => Kind::Struct,
            _ => Kind::Sequence,
        }
    }
}

pub(super) struct Path<'a> {
    pub text: &'a str,
    pub in_envelope: bool,
    pub first: &'a str,
    pub rest: Vec<Step<'a>>,
}

impl<'a> Path<'a> {
    /// A path to one value.
    pub fn parse(text: &'a str) -> Verdict<Self> {
        let path = Self::parse_query(text)?;
        if path.rest.contains(&Step::Any) {
            return Err(Code::InvalidFieldName.because(format!("{text} lacks an index")));
        }
        Ok(path)
    }

    /// Also allows `[]`.
    pub fn parse_query(text: &'a str) -> Verdict<Self> {
        let inner = text.strip_prefix("_env.");
        match steps(inner.unwrap_or(text)).as_deref() {
            Some([Step::Field(first), rest @ ..]) if rest.len() < MAX_DEPTH => Ok(Self {
                text,
                in_envelope: inner.is_some(),
                first,
                rest: rest.to_vec(),
            }),
            _ => Err(Code::InvalidFieldName.because(format!(
                "{text:?} is not a field path such as rows[3].x, of at most {MAX_DEPTH} steps"
            ))),
        }
    }

    pub fn not_found(&self) -> Refusal {
        Code::FieldNotFound.because(format!("the event has no field {}", self.text))
    }

    /// `None` for the body of an unchecked event.
    fn declared<'d>(&self, definition: Option<&'d TypeDef>) -> Verdict<Option<&'d FieldType>> {
        let fields: &[_] = match definition {
            _ if self.in_envelope => &envelope::DECLARED,
            Some(definition) => &definition.fields,
            None => return Ok(None),
        };
        let member = |fields, name| named(fields, name).ok_or_else(|| self.not_found());
        let mut declared: &FieldType = member(fields, self.first)?;
        for step in &self.rest {
            declared = match (declared, step) {
                (FieldType::Struct(fields), Step::Field(name)) => member(fields, name)?,
                (FieldType::Sequence(element), Step::Index(_) | Step::Any) => element,
                _ => return Err(mismatch(self.text, declared.kind(), step.container())),
            };
        }
        Ok(Some(declared))
    }
}

fn steps(text: &str) -> Option<Vec<Step<'_>>> {
    let mut steps = Vec::new();
    for part in text.split('.') {
        let mut pieces = part.split('[');
        steps.push(Step::Field(
            pieces.next().filter(|name| is_field_name(name))?,
        ));
        for piece in pieces {
            steps.push(match piece.strip_suffix(']')? {
                "" => Step::Any,
                digits if digits.starts_with('+') => return None,
                digits => Step::Index(digits.parse().ok()?),
            });
        }
    }
    Some(steps)
}

/// What is known about the end of a path.
pub(super) struct Found<'e, 'd> {
    pub declared: Option<&'d FieldType>,
    pub value: Option<&'e Value>,
    /// From the definition, or else from what was set before.
    pub kind: Option<Kind>,
    /// An index on the way has no element.
    pub is_past_end: bool,
}

impl Event {
    /// Fails if the path is undeclared or misuses a type, but not if it is merely unset.
    pub(super) fn find<'d>(
        &self,
        path: &Path,
        definition: Option<&'d TypeDef>,
    ) -> Verdict<Found<'_, 'd>> {
        let declared = path.declared(definition)?;
        let root = if path.in_envelope {
            &self.envelope
        } else {
            &self.fields
        };
        let mut value = named(root, path.first);
        let mut kind = value.map(Value::kind);
        let mut is_past_end = false;
        for &step in &path.rest {
            kind.map_or(Ok(()), |kind| expect(path.text, kind, step.container()))?;
            (value, kind) = match (value, step) {
                (Some(Value::Struct(fields)), Step::Field(name)) => {
                    let member = named(fields, name);
                    (member, member.map(Value::kind))
                }
                (Some(Value::Sequence(all)), Step::Index(index)) => (all.get(index), all.kind()),
                (Some(Value::Sequence(all)), Step::Any) => (all.get(0), all.kind()),
                _ => (None, None),
            };
            is_past_end |= value.is_none() && matches!(step, Step::Index(_));
        }
        Ok(Found {
            declared,
            value,
            kind: declared.map(FieldType::kind).or(kind),
            is_past_end,
        })
    }
}

impl Found<'_, '_> {
    /// The kind of the elements, if it is known. Fails unless this may be a sequence.
    pub fn element_kind(&self, path: &Path) -> Verdict<Option<Kind>> {
        let kind = self.kind.unwrap_or(Kind::Sequence);
        expect(path.text, kind, Kind::Sequence)?;
        Ok(match (self.declared, self.value) {
            (Some(declared), _) => declared.element().map(FieldType::kind),
            (_, Some(Value::Sequence(all))) => all.kind(),
            _ => None,
        })
    }

    pub fn length(&self) -> usize {
        match self.value {
            Some(Value::Sequence(elements)) => elements.len(),
            _ => 0,
        }
    }
}
