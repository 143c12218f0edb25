//! A UBF buffer as a source of values.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::format::{
    expression::{Fault, Scalar, Source},
    ubf::{Error, ErrorKind, FieldId, FieldType, Result, Ubf, Value, number},
};

#[derive(Debug)]
pub struct UbfField {
    /// The occurrences of ubf fields that lead to it, outermost first.
    pub(super) within: Vec<(FieldId, usize)>,
    pub(super) id: FieldId,
    /// If not, it is read as a number.
    pub(super) as_text: bool,
    /// Whether a missing occurrence has no value. If not, it reads as zero or empty.
    pub(super) may_be_null: bool,
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        ErrorKind::InvalidArgument.because(fault.to_string())
    }
}

static HAS_OVERFLOWED: AtomicBool = AtomicBool::new(false);

/// Whether an expression in this process has had a result that would wrap in C.
pub fn has_overflowed() -> bool {
    HAS_OVERFLOWED.load(Relaxed)
}

impl Source<UbfField> for Ubf<'_> {
    type Error = Error;

    fn note_overflow(&self) {
        if !HAS_OVERFLOWED.swap(true, Relaxed) {
            tracing::warn!(
                "atmiq differs: a result in a UBF filter does not fit a long; \
                 it is exact, not wrapped"
            );
        }
    }

    fn occurrences(&self, field: &UbfField) -> Result<usize> {
        let holder = holder(*self, field)?;
        Ok(holder.map_or(0, |holder| holder.occurrences(field.id)))
    }

    fn value(&self, field: &UbfField, occurrence: usize) -> Result<Scalar<'_>> {
        let value = match holder(*self, field)? {
            Some(holder) => holder.try_get(field.id, occurrence)?,
            None => None,
        };
        Ok(match value {
            Some(value) if field.as_text => Scalar::Text(value.into_text()),
            Some(value) => numeric(&value),
            None if field.may_be_null => Scalar::Null,
            None if field.as_text => Scalar::Text(Default::default()),
            None => Scalar::Integer(0),
        })
    }
}

/// The nested buffer that would hold the field, if that is there.
fn holder<'a>(mut buffer: Ubf<'a>, field: &UbfField) -> Result<Option<Ubf<'a>>> {
    for &(id, occurrence) in &field.within {
        match if_present(buffer.nested(id, occurrence))? {
            Some(nested) => buffer = nested,
            None => return Ok(None),
        }
    }
    Ok(Some(buffer))
}

fn if_present<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind == ErrorKind::NotPresent => Ok(None),
        result => result.map(Some),
    }
}

pub fn numeric(value: &Value) -> Scalar<'static> {
    match value.field_type() {
        FieldType::Short | FieldType::Long => Scalar::Integer(value.integer().into()),
        FieldType::Double => Scalar::Real(value.real()),
        // Through its shortest decimal form, so that a float set to 0.1 equals the constant 0.1.
        FieldType::Float => {
            let shortest = (value.real() as f32).to_string();
            Scalar::Real(number::leading_float(shortest.as_bytes()))
        }
        _ => number_in(&value.text()),
    }
}

pub(super) fn number_in(text: &[u8]) -> Scalar<'static> {
    let real = || Scalar::Real(number::leading_float(text));
    number::whole(text).map_or_else(real, Scalar::Integer)
}
