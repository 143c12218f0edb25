//! A recorded value for each variant of all that is sent or stored. A line has the value as JSON,
//! its postcard bytes if it is encoded so, and the variants that it is there for.

use std::{collections::BTreeSet, fs};

use atmiq_engine::{BranchRecord, DecisionRecord, History, Labels, Place, StateRecord};
use atmiq_proto::wire::{ReplyFrame, RequestFrame};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Recording, recorded, sampler::every_variant};

#[derive(Clone, Copy)]
enum Encoding {
    Postcard,
    Json,
}

impl Encoding {
    fn line(self, variants: &[String], value: &impl Serialize) -> String {
        let (variants, json) = (variants.join(" "), serde_json::to_string(value).unwrap());
        match self {
            Self::Postcard => {
                let bytes = hex::encode(postcard::to_stdvec(value).unwrap());
                format!("{json}\t{bytes}\t{variants}\n")
            }
            Self::Json => format!("{json}\t\t{variants}\n"),
        }
    }

    fn verify<T: Serialize + DeserializeOwned>(
        self,
        json: &str,
        bytes: &str,
    ) -> Result<(), String> {
        let expected: Value = serde_json::from_str(json).unwrap();
        let (value, bytes) = match self {
            Self::Postcard => {
                let bytes = hex::decode(bytes).unwrap();
                (
                    postcard::from_bytes::<T>(&bytes).map_err(|e| e.to_string())?,
                    Some(bytes),
                )
            }
            Self::Json => (serde_json::from_str(json).map_err(|e| e.to_string())?, None),
        };
        let found = serde_json::to_value(&value).unwrap();
        let is_same = match bytes {
            Some(bytes) => found == expected && postcard::to_stdvec(&value).unwrap() == bytes,
            None => includes(&found, &expected),
        };
        is_same.then_some(()).ok_or(format!("it is now {found}"))
    }
}

/// A stored record may gain fields that have defaults.
fn includes(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Object(found), Value::Object(expected)) => (expected.iter())
            .all(|(key, value)| found.get(key).is_some_and(|found| includes(found, value))),
        (Value::Array(found), Value::Array(expected)) => {
            found.len() == expected.len() && found.iter().zip(expected).all(|(f, e)| includes(f, e))
        }
        _ => found == expected,
    }
}

/// The protocol's samples go with its version. Those of stored records are never replaced.
const OF_THE_PROTOCOL: [&str; 2] = ["requests.tsv", "replies.tsv"];

fn hold_to_record<T: Serialize + DeserializeOwned>(file: &str, encoding: Encoding) {
    let (path, recording) = (recorded(file), Recording::chosen());
    let may_replace = OF_THE_PROTOCOL.contains(&file) || !path.exists();
    let mut text = match may_replace && Recording::makes(&path) {
        true => String::new(),
        false => fs::read_to_string(&path).unwrap(),
    };
    let mut covered = BTreeSet::new();
    for (number, line) in (1..).zip(text.lines()) {
        let [json, bytes, variants] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{file}:{number} does not have three fields");
        };
        if let Err(change) = encoding.verify::<T>(json, bytes) {
            panic!("{file}:{number} has changed its meaning: it was {json}, and {change}");
        }
        covered.extend(variants.split(' ').map(str::to_owned));
    }
    let mut missing = Vec::new();
    for (mut variants, value) in every_variant::<T>() {
        variants.retain(|variant| !covered.contains(variant));
        if text.is_empty() || !variants.is_empty() {
            text += &encoding.line(&variants, &value);
            missing.extend(variants);
        }
    }
    match recording {
        Recording::Nothing => assert!(
            missing.is_empty(),
            "{file} lacks {missing:?}; run `ATMIQ_RECORD=new cargo test --lib compatibility`"
        ),
        _ => fs::write(path, text).unwrap(),
    }
}

#[test]
fn requests_keep_their_bytes() {
    hold_to_record::<RequestFrame>("requests.tsv", Encoding::Postcard);
}

#[test]
fn replies_keep_their_bytes() {
    hold_to_record::<ReplyFrame>("replies.tsv", Encoding::Postcard);
}

#[test]
fn stored_records_keep_their_meaning() {
    hold_to_record::<StateRecord>("state.tsv", Encoding::Json);
    hold_to_record::<BranchRecord>("branch.tsv", Encoding::Json);
    hold_to_record::<DecisionRecord>("decision.tsv", Encoding::Json);
    hold_to_record::<History>("history.tsv", Encoding::Json);
    hold_to_record::<Place>("place.tsv", Encoding::Postcard);
    hold_to_record::<Labels>("labels.tsv", Encoding::Postcard);
}

#[test]
fn a_moved_variant_or_field_is_noticed() {
    #[derive(Serialize, serde::Deserialize)]
    enum Old {
        A { x: u32, y: u32 },
        B,
    }
    #[derive(Serialize, serde::Deserialize)]
    enum Grown {
        A { x: u32, y: u32 },
        B,
        C,
    }
    #[derive(Serialize, serde::Deserialize)]
    enum Moved {
        A { y: u32, x: u32 },
        C,
        B,
    }
    let samples = every_variant::<Old>();
    assert_eq!(samples.len(), 2);
    for (_, value) in samples {
        let line = Encoding::Postcard.line(&[], &value);
        let fields: Vec<_> = line.split('\t').collect();
        assert_eq!(
            Encoding::Postcard.verify::<Grown>(fields[0], fields[1]),
            Ok(())
        );
        assert!(
            Encoding::Postcard
                .verify::<Moved>(fields[0], fields[1])
                .is_err()
        );
    }
}
