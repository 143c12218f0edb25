//! Event types, and checking content against them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Code, Event, FieldType, Kind, Refusal, Value, Verdict, envelope, value::named};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TypeDef {
    pub name: String,
    pub fields: Vec<(String, FieldType)>,
    pub is_guaranteed: bool,
    pub time_to_live: Option<Duration>,
}

impl FieldType {
    pub(super) fn element(&self) -> Option<&Self> {
        match self {
            Self::Sequence(element) => Some(element),
            _ => None,
        }
    }

    /// `name` is for the message.
    pub(super) fn check(&self, name: &str, value: &Value) -> Verdict<()> {
        match (self, value) {
            (Self::Struct(declared), Value::Struct(fields)) => check_fields(declared, fields),
            (Self::Sequence(element), Value::Sequence(all)) => {
                (all.kind()).map_or(Ok(()), |kind| expect(name, element.kind(), kind))?;
                all.values()
                    .iter()
                    .try_for_each(|one| element.check(name, one))
            }
            _ => expect(name, self.kind(), value.kind()),
        }
    }
}

pub(super) fn mismatch(name: &str, actual: Kind, used: Kind) -> Refusal {
    Code::FieldTypeMismatch.because(format!("field {name}: {actual} was used as {used}"))
}

pub(super) fn expect(name: &str, actual: Kind, used: Kind) -> Verdict<()> {
    if actual.accepts(used) {
        return Ok(());
    }
    Err(mismatch(name, actual, used))
}

pub(super) fn check_fields(
    declared: &[(String, FieldType)],
    fields: &[(String, Value)],
) -> Verdict<()> {
    fields.iter().try_for_each(|(name, value)| {
        let undeclared =
            || Code::FieldTypeMismatch.because(format!("field {name} is not declared"));
        named(declared, name)
            .ok_or_else(undeclared)?
            .check(name, value)
    })
}

impl Event {
    pub fn validate(&self, definition: &TypeDef) -> Verdict<()> {
        check_fields(&definition.fields, &self.fields)?;
        check_fields(&envelope::DECLARED, &self.envelope)
    }
}
