//! Deltas of UBF buffers. A field's occurrences are an array, and so are replaced together.

use std::collections::BTreeMap;

use super::{Delta, keys_within};
use crate::format::{
    expression::filter::Step,
    ubf::{Builder, FieldId, FieldType, Result, Ubf, Value},
};

pub(super) fn merge(present: Ubf, delta: Ubf) -> Result<Vec<u8>> {
    let mut merged = Builder::from_buffer(present)?;
    for (id, values) in by_id(delta)? {
        *merged.field(id) = match (only_buffer(present, id), only_buffer(delta, id)) {
            (Some(present), Some(delta)) => {
                vec![Value::nested(Ubf::open(&merge(present, delta)?)?)]
            }
            _ => values,
        };
    }
    merged.finish()
}

pub(super) fn difference(before: Ubf, after: Ubf, keys: &[&[Step]]) -> Option<Delta<Vec<u8>>> {
    let (old, new) = (by_id(before).ok()?, by_id(after).ok()?);
    if old.keys().any(|id| !new.contains_key(id)) {
        return None;
    }
    let (mut fields, mut has_changes) = (Builder::default(), false);
    for (id, values) in new {
        let keys = keys_within(
            keys,
            |step| matches!(step, Step::Field(_, key) if *key == Some(id)),
        );
        let (is_changed, values) = match (only_buffer(before, id), only_buffer(after, id)) {
            (Some(before), Some(after)) => {
                let nested = difference(before, after, &keys)?;
                let value = Value::nested(Ubf::open(&nested.fields).ok()?);
                (nested.has_changes, vec![value])
            }
            _ => (old.get(&id) != Some(&values), values),
        };
        if is_changed || !keys.is_empty() {
            *fields.field(id) = values;
        }
        has_changes |= is_changed;
    }
    Some(Delta {
        fields: fields.finish().ok()?,
        has_changes,
    })
}

fn by_id(buffer: Ubf<'_>) -> Result<BTreeMap<FieldId, Vec<Value<'_>>>> {
    let mut fields = BTreeMap::<_, Vec<_>>::new();
    for entry in buffer.values() {
        let (id, value) = entry?;
        fields.entry(id).or_default().push(value);
    }
    Ok(fields)
}

/// The nested buffer in a field that occurs once.
fn only_buffer(buffer: Ubf<'_>, id: FieldId) -> Option<Ubf<'_>> {
    let is_one = id.field_type() == FieldType::Ubf && buffer.occurrences(id) == 1;
    is_one.then(|| buffer.nested(id, 0).ok())?
}
