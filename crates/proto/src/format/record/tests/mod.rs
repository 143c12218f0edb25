mod conditions;
mod deltas;
mod keys;
mod lookups;

use proptest::prelude::*;
use serde_json::Value;

use super::*;
use crate::{
    format::ubf::tests::{from_text, names, seeded},
    model::{BufferType, Result},
};

fn json(text: &str) -> Document<'_> {
    Document::new(BufferType::Json, text.as_bytes())
}

/// The path to a UBF field by its id, since the process has no field tables.
fn by_id(name: &str) -> String {
    format!("/{}", names().id(name).unwrap().code())
}

fn key_fields(paths: &[&str]) -> KeyFields {
    KeyFields::parse(&paths.iter().map(|&path| path.into()).collect::<Vec<_>>()).unwrap()
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T>, wanted: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), crate::model::ErrorKind::InvalidArgument);
    assert!(error.to_string().contains(wanted), "{error} lacks {wanted}");
}

/// Few names and values, so that they meet.
fn object() -> impl Strategy<Value = Value> {
    let members = |value| prop::collection::vec(("[ab]", value), 0..5).prop_map(Value::from_iter);
    let leaf = prop_oneof![
        Just(Value::Null),
        (-1..2).prop_map(Value::from),
        r#"[x"\\é\n,\]]{0,2}"#.prop_map(Value::from),
    ];
    let value = leaf.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            members(inner)
        ]
    });
    members(value.boxed())
}
