//! The elements of a sequence.

use std::{array, mem, ops::Range, sync::LazyLock};

use super::{Kind, Value};

/// A `byte[]` is often a whole document, so it is kept as bytes and not as a value for each.
#[derive(Clone, Debug, PartialEq)]
pub struct Sequence(Form);

#[derive(Clone, Debug, PartialEq)]
enum Form {
    Bytes(Vec<u8>),
    /// Of any other kind. An empty sequence that only fills a gap has none yet.
    Values(Option<Kind>, Vec<Value>),
}

/// So that an element of a `byte[]` can be borrowed like any other.
static BYTES: LazyLock<[Value; 256]> =
    LazyLock::new(|| array::from_fn(|byte| Value::Byte(byte as i8)));

impl Sequence {
    /// The values are all of `kind`.
    pub fn new(kind: Option<Kind>, values: Vec<Value>) -> Self {
        let byte = |value: &Value| match value {
            Value::Byte(byte) => byte.cast_unsigned(),
            _ => unreachable!("the values are all of the kind"),
        };
        match kind {
            Some(Kind::Byte) => Self::of_bytes(values.iter().map(byte).collect()),
            _ => Self(Form::Values(kind, values)),
        }
    }

    pub fn of_bytes(bytes: Vec<u8>) -> Self {
        Self(Form::Bytes(bytes))
    }

    /// That of every element.
    pub fn kind(&self) -> Option<Kind> {
        match &self.0 {
            Form::Bytes(_) => Some(Kind::Byte),
            Form::Values(kind, _) => *kind,
        }
    }

    pub fn len(&self) -> usize {
        self.bytes().len() + self.values().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements of a `byte[]`. Any other sequence has none.
    pub fn bytes(&self) -> &[u8] {
        match &self.0 {
            Form::Bytes(bytes) => bytes,
            Form::Values(..) => &[],
        }
    }

    /// The elements of any other sequence. A `byte[]` has none.
    pub(super) fn values(&self) -> &[Value] {
        match &self.0 {
            Form::Bytes(_) => &[],
            Form::Values(_, values) => values,
        }
    }

    pub(super) fn values_mut(&mut self) -> &mut [Value] {
        match &mut self.0 {
            Form::Bytes(_) => &mut [],
            Form::Values(_, values) => values,
        }
    }

    pub fn into_values(self) -> Vec<Value> {
        match self.0 {
            Form::Bytes(_) => self.iter().cloned().collect(),
            Form::Values(_, values) => values,
        }
    }

    pub(super) fn get(&self, index: usize) -> Option<&Value> {
        match &self.0 {
            Form::Bytes(bytes) => Some(&BYTES[usize::from(*bytes.get(index)?)]),
            Form::Values(_, values) => values.get(index),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Value> {
        (0..self.len()).filter_map(|index| self.get(index))
    }

    pub(super) fn part(&self, range: Range<usize>) -> Self {
        Self(match &self.0 {
            Form::Bytes(bytes) => Form::Bytes(bytes[range].to_vec()),
            Form::Values(kind, values) => Form::Values(*kind, values[range].to_vec()),
        })
    }

    /// Gives it a kind if it has none, or converts between the two kinds of string.
    pub(super) fn convert(&mut self, kind: Kind) {
        if self.kind() != Some(kind) {
            let old = mem::replace(self, Self::new(None, Vec::new())).into_values();
            let converted = old.into_iter().map(|element| element.converted(kind));
            *self = Self::new(Some(kind), converted.collect());
        }
    }

    /// New elements are zero.
    pub(super) fn resize(&mut self, length: usize) {
        match &mut self.0 {
            Form::Bytes(bytes) => bytes.resize(length, 0),
            Form::Values(Some(kind), values) => values.resize(length, kind.zero()),
            Form::Values(None, _) => unreachable!("it has been given a kind"),
        }
    }

    /// `new` is of the same kind, and there is room for it.
    pub(super) fn overwrite(&mut self, offset: usize, new: Self) {
        let range = offset..offset + new.len();
        match (&mut self.0, new.0) {
            (Form::Bytes(bytes), Form::Bytes(new)) => bytes[range].copy_from_slice(&new),
            (Form::Values(_, values), Form::Values(_, mut new)) => {
                values[range].swap_with_slice(&mut new);
            }
            _ => unreachable!("they are of one kind"),
        }
    }
}
