//! Deltas: given fields overwrite or are added, nested records merge, and arrays are replaced.
//! In UBF, a field's occurrences are an array.

use std::collections::{BTreeMap, HashMap};

use super::{
    KeyFields,
    document::Body,
    invalid,
    json::{Json, Member},
};
use crate::{
    format::{
        expression::filter::Step,
        ubf::{self, Builder, FieldId, FieldType, Ubf, Value},
    },
    model::{BufferType, Result},
};

/// How to tell a subscriber that has one version of a record about the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Difference {
    /// No delta can express it.
    Whole,
    /// The key fields alone.
    Unchanged(Vec<u8>),
    /// The key fields, and those that changed.
    Changed(Vec<u8>),
}

pub fn merge(buffer_type: BufferType, present: &[u8], delta: &[u8]) -> Result<Vec<u8>> {
    let parse = |role: &str, data| {
        Body::parse(buffer_type, data)
            .map_err(|cause| invalid(format_args!("cannot read {role}: {cause}")))
    };
    let present = parse("the present record", present)?;
    match (present, parse("the delta", delta)?) {
        (Body::Ubf(present), Body::Ubf(delta)) => merge_ubf(present, delta).map_err(invalid),
        (Body::Json(present), Body::Json(delta)) => merge_json(present, delta),
        _ => unreachable!("one buffer type has one format"),
    }
}

pub fn difference(
    buffer_type: BufferType,
    before: &[u8],
    after: &[u8],
    keys: &KeyFields,
) -> Difference {
    let keys: Vec<_> = keys.paths.iter().map(|path| &path.steps[..]).collect();
    let delta = match [before, after].map(|data| Body::parse(buffer_type, data)) {
        [Ok(Body::Json(before)), Ok(Body::Json(after))] => json_changes(&before, &after, &keys)
            .map(|(json, has_changes)| (to_bytes(&json), has_changes)),
        [Ok(Body::Ubf(before)), Ok(Body::Ubf(after))] => ubf_changes(before, after, &keys),
        _ => None,
    };
    match delta {
        None => Difference::Whole,
        Some((fields, true)) => Difference::Changed(fields),
        Some((fields, false)) => Difference::Unchanged(fields),
    }
}

/// The fields to send, and whether they are more than key fields that are as they were.
type Delta<T> = (T, bool);

/// The rest of the key paths that go through a field.
fn keys_within<'a>(keys: &[&'a [Step]], is_field: impl Fn(&Step) -> bool) -> Vec<&'a [Step]> {
    let rest = |path: &&'a [Step]| {
        // Deltas only descend into single records, where index 0 changes nothing.
        let start = path.iter().position(|step| *step != Step::Index(0))?;
        is_field(&path[start]).then(|| &path[start + 1..])
    };
    keys.iter().filter_map(rest).collect()
}

fn merge_json<'a>(mut present: Json<'a>, delta: Json<'a>) -> Result<Vec<u8>> {
    match (&present, &delta) {
        (Json::Object(_), Json::Object(_)) => overlay(&mut present, delta),
        (Json::Object(_), _) => return Err(invalid("the delta is not a JSON object")),
        _ => return Err(invalid("the present record is not a JSON object")),
    }
    Ok(to_bytes(&present))
}

fn overlay<'a>(present: &mut Json<'a>, delta: Json<'a>) {
    match (present, delta) {
        (Json::Object(members), Json::Object(changes)) => {
            let names = members.iter().map(|(name, _)| name.clone());
            let mut places: HashMap<_, _> = names.zip(0..).collect();
            // Merging each repeat of a name would index the same nested object again and again.
            let names = changes.iter().map(|(name, _)| name.clone());
            let last: HashMap<_, usize> = names.zip(0..).collect();
            for (index, (name, value)) in changes.into_iter().enumerate() {
                if last[&name] != index {
                    continue;
                }
                match places.remove(&name) {
                    Some::<usize>(place) => overlay(&mut members[place].1, value),
                    None => members.push((name, value)),
                }
            }
        }
        (present, delta) => *present = delta,
    }
}

fn json_changes<'a>(before: &Json, after: &Json<'a>, keys: &[&[Step]]) -> Option<Delta<Json<'a>>> {
    let (Json::Object(before), Json::Object(after)) = (before, after) else {
        return None;
    };
    let (old, new) = (by_name(before)?, by_name(after)?);
    if old.keys().any(|name| !new.contains_key(name)) {
        return None;
    }
    let (mut fields, mut has_changes) = (Vec::new(), false);
    for (name, value) in after {
        let is_field = |step: &Step| matches!(step, Step::Field(key, _) if key == name);
        let keys = keys_within(keys, is_field);
        let (nested, is_changed) = match (old.get(name.as_ref()).copied(), value) {
            (Some(before @ Json::Object(_)), Json::Object(_)) => {
                let (nested, is_changed) = json_changes(before, value, &keys)?;
                (Some(nested), is_changed)
            }
            (old, new) => (None, old != Some(new)),
        };
        if is_changed || !keys.is_empty() {
            fields.push((name.clone(), nested.unwrap_or_else(|| value.clone())));
        }
        has_changes |= is_changed;
    }
    Some((Json::Object(fields), has_changes))
}

/// `None` if a name repeats, which no delta can reproduce.
fn by_name<'a, 'b>(members: &'a [Member<'b>]) -> Option<HashMap<&'a str, &'a Json<'b>>> {
    let pairs = members.iter().map(|(name, value)| (name.as_ref(), value));
    let map: HashMap<_, _> = pairs.collect();
    (map.len() == members.len()).then_some(map)
}

fn to_bytes(json: &Json) -> Vec<u8> {
    let mut text = String::new();
    json.write(&mut text);
    text.into_bytes()
}

fn merge_ubf(present: Ubf, delta: Ubf) -> ubf::Result<Vec<u8>> {
    let mut merged = Builder::from_buffer(present)?;
    for (id, values) in by_id(delta)? {
        *merged.field(id) = match (only_buffer(present, id), only_buffer(delta, id)) {
            (Some(present), Some(delta)) => {
                vec![Value::nested(Ubf::open(&merge_ubf(present, delta)?)?)]
            }
            _ => values,
        };
    }
    merged.finish()
}

fn ubf_changes(before: Ubf, after: Ubf, keys: &[&[Step]]) -> Option<Delta<Vec<u8>>> {
    let (old, new) = (by_id(before).ok()?, by_id(after).ok()?);
    if old.keys().any(|id| !new.contains_key(id)) {
        return None;
    }
    let (mut fields, mut has_changes) = (Builder::default(), false);
    for (id, values) in new {
        let is_field = |step: &Step| matches!(step, Step::Field(_, key) if *key == Some(id));
        let keys = keys_within(keys, is_field);
        let (values, is_changed) = match (only_buffer(before, id), only_buffer(after, id)) {
            (Some(before), Some(after)) => {
                let (nested, is_changed) = ubf_changes(before, after, &keys)?;
                (vec![Value::nested(Ubf::open(&nested).ok()?)], is_changed)
            }
            _ => {
                let is_changed = old.get(&id) != Some(&values);
                (values, is_changed)
            }
        };
        if is_changed || !keys.is_empty() {
            *fields.field(id) = values;
        }
        has_changes |= is_changed;
    }
    Some((fields.finish().ok()?, has_changes))
}

fn by_id(buffer: Ubf<'_>) -> ubf::Result<BTreeMap<FieldId, Vec<Value<'_>>>> {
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
