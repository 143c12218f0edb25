//! Deltas: given fields overwrite or are added, nested records merge, and arrays are replaced.

mod json;
mod ubf;

use super::{KeyFields, document::Body, invalid};
use crate::{
    format::expression::filter::Step,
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
    match (
        parse("the present record", present)?,
        parse("the delta", delta)?,
    ) {
        (Body::Ubf(present), Body::Ubf(delta)) => ubf::merge(present, delta).map_err(invalid),
        (Body::Json(present), Body::Json(delta)) => json::merge(present, delta),
        _ => unreachable!("one buffer type has one format"),
    }
}

pub fn difference(
    buffer_type: BufferType,
    before: &[u8],
    after: &[u8],
    keys: &KeyFields,
) -> Difference {
    let keys: Vec<_> = keys.0.iter().map(|path| &path.steps[..]).collect();
    let delta = match [before, after].map(|data| Body::parse(buffer_type, data)) {
        [Ok(Body::Json(before)), Ok(Body::Json(after))] => json::difference(&before, &after, &keys),
        [Ok(Body::Ubf(before)), Ok(Body::Ubf(after))] => ubf::difference(before, after, &keys),
        _ => None,
    };
    match delta {
        None => Difference::Whole,
        Some(delta) if delta.has_changes => Difference::Changed(delta.fields),
        Some(delta) => Difference::Unchanged(delta.fields),
    }
}

struct Delta<T> {
    fields: T,
    /// Whether it has more than key fields that are as they were.
    has_changes: bool,
}

/// The rest of the key paths that go through a field.
fn keys_within<'a>(keys: &[&'a [Step]], is_field: impl Fn(&Step) -> bool) -> Vec<&'a [Step]> {
    let rest = |path: &&'a [Step]| {
        // Deltas only descend into single records, where index 0 changes nothing.
        let start = path.iter().position(|step| *step != Step::Index(0))?;
        is_field(&path[start]).then(|| &path[start + 1..])
    };
    keys.iter().filter_map(rest).collect()
}
