//! The address of a value in a message.

use std::{fmt, num::NonZeroU16, str::FromStr};

/// Such as `MSH-3`, `PID-3.1`, `PID-3[2].4.1` or `OBX[2]-5`. Everything counts from 1, and the
/// first segment or repetition is meant unless another is named.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldPath {
    pub(super) segment: [u8; 3],
    pub(super) occurrence: usize,
    pub(super) field: usize,
    pub(super) repetition: usize,
    pub(super) component: Option<usize>,
    pub(super) subcomponent: Option<usize>,
}

impl FieldPath {
    /// `MSH-field`, from 3 up.
    pub const fn header(field: usize) -> Self {
        Self::new(*b"MSH", field, None)
    }

    pub(super) const fn new(segment: [u8; 3], field: usize, component: Option<usize>) -> Self {
        Self {
            segment,
            occurrence: 1,
            field,
            repetition: 1,
            component,
            subcomponent: None,
        }
    }

    pub(super) fn segment_name(&self) -> String {
        let name = self.segment.escape_ascii();
        match self.occurrence {
            1 => name.to_string(),
            occurrence => format!("{name}[{occurrence}]"),
        }
    }

    fn read(text: &str) -> Option<Self> {
        let (segment, rest) = text.split_once('-')?;
        let (name, occurrence) = indexed(segment)?;
        let name: [u8; 3] = name.to_ascii_uppercase().as_bytes().try_into().ok()?;
        let mut steps = rest.split('.');
        let (field, repetition) = indexed(steps.next()?)?;
        let inner: Vec<usize> = steps.map(position).collect::<Option<_>>()?;
        let field = position(field)?;
        let is_delimiters = &name == b"MSH" && field < 3;
        let is_valid = name.iter().all(u8::is_ascii_alphanumeric) && inner.len() <= 2;
        (is_valid && !is_delimiters).then(|| Self {
            segment: name,
            occurrence,
            field,
            repetition,
            component: inner.first().copied(),
            subcomponent: inner.get(1).copied(),
        })
    }
}

fn position(text: &str) -> Option<usize> {
    text.parse().ok().map(|n: NonZeroU16| n.get().into())
}

fn indexed(text: &str) -> Option<(&str, usize)> {
    match text.split_once('[') {
        Some((name, index)) => Some((name, position(index.strip_suffix(']')?)?)),
        None => Some((text, 1)),
    }
}

impl FromStr for FieldPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::read(text.trim()).ok_or_else(|| {
            format!("{text:?} is not an HL7 field such as MSH-3, PID-3.1 or OBX[2]-5")
        })
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.segment_name(), self.field)?;
        if self.repetition != 1 {
            write!(f, "[{}]", self.repetition)?;
        }
        let mut inner = self.component.iter().chain(&self.subcomponent);
        inner.try_for_each(|step| write!(f, ".{step}"))
    }
}
