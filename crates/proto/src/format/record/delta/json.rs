//! Deltas of JSON objects.

use std::collections::HashMap;

use super::{Delta, keys_within};
use crate::{
    format::{
        expression::filter::Step,
        record::{
            invalid,
            json::{Json, Member},
        },
    },
    model::Result,
};

pub(super) fn merge<'a>(mut present: Json<'a>, delta: Json<'a>) -> Result<Vec<u8>> {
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

pub(super) fn difference(before: &Json, after: &Json, keys: &[&[Step]]) -> Option<Delta<Vec<u8>>> {
    let (Json::Object(before), Json::Object(after)) = (before, after) else {
        return None;
    };
    let Delta {
        fields,
        has_changes,
    } = changes(before, after, keys)?;
    Some(Delta {
        fields: to_bytes(&Json::Object(fields)),
        has_changes,
    })
}

fn changes<'a>(
    before: &[Member<'a>],
    after: &[Member<'a>],
    keys: &[&[Step]],
) -> Option<Delta<Vec<Member<'a>>>> {
    let (old, new) = (by_name(before)?, by_name(after)?);
    if old.keys().any(|name| !new.contains_key(name)) {
        return None;
    }
    let (mut fields, mut has_changes) = (Vec::new(), false);
    for (name, value) in after {
        let keys = keys_within(
            keys,
            |step| matches!(step, Step::Field(key, _) if key == name),
        );
        let (nested, is_changed) = match (old.get(name.as_ref()).copied(), value) {
            (Some(Json::Object(before)), Json::Object(after)) => {
                let nested = changes(before, after, &keys)?;
                (Some(Json::Object(nested.fields)), nested.has_changes)
            }
            (old, new) => (None, old != Some(new)),
        };
        if is_changed || !keys.is_empty() {
            fields.push((name.clone(), nested.unwrap_or_else(|| value.clone())));
        }
        has_changes |= is_changed;
    }
    Some(Delta {
        fields,
        has_changes,
    })
}

/// `None` if a name repeats, which no delta can reproduce.
fn by_name<'a, 'b>(members: &'a [Member<'b>]) -> Option<HashMap<&'a str, &'a Json<'b>>> {
    let map: HashMap<_, _> = members
        .iter()
        .map(|(name, value)| (name.as_ref(), value))
        .collect();
    (map.len() == members.len()).then_some(map)
}

fn to_bytes(json: &Json) -> Vec<u8> {
    let mut text = String::new();
    json.write(&mut text);
    text.into_bytes()
}
