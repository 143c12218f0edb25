//! A whole conversation, as bytes. A line has a session, a request, its reply, and the request
//! again for people.

use std::fs;

use atmiq_proto::{
    model::Result,
    wire::{Reply, Request},
};
use serde_json::Value;
use tempfile::TempDir;

use super::{Recording, fixture, recorded, recorder::Recorder};

/// Leaves out what may change: the wording of errors, and the daemon's release.
fn essence(answer: &Result<Reply>) -> Value {
    fn strip(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|key, value| {
                    !(value.is_string() && ["message", "version"].contains(&&**key))
                });
                fields.values_mut().for_each(strip);
            }
            Value::Array(items) => items.iter_mut().for_each(strip),
            _ => {}
        }
    }
    let mut value = serde_json::to_value(answer).unwrap();
    strip(&mut value);
    value
}

fn record() -> String {
    let folder = TempDir::new().unwrap();
    let mut recorder = Recorder::open(&folder.path().join("atmiq.db"));
    fixture::fill(&mut recorder);
    fixture::use_up(&mut recorder);
    let lines = recorder
        .transcript
        .iter()
        .map(|(session, request, answer)| {
            let sent = hex::encode(postcard::to_stdvec(request).unwrap());
            let answer = hex::encode(postcard::to_stdvec(answer).unwrap());
            format!(
                "{session}\t{sent}\t{answer}\t{:.100}\n",
                format!("{request:?}")
            )
        });
    lines.collect()
}

#[test]
fn a_recorded_client_gets_the_same_answers() {
    let path = recorded("dialogue.tsv");
    if Recording::makes(&path) {
        fs::write(&path, record()).unwrap();
    }
    let folder = TempDir::new().unwrap();
    let mut recorder = Recorder::open(&folder.path().join("atmiq.db"));
    for (number, line) in (1..).zip(fs::read_to_string(path).unwrap().lines()) {
        let fields: Vec<_> = line.split('\t').collect();
        let request: Request = postcard::from_bytes(&hex::decode(fields[1]).unwrap()).unwrap();
        let expected = postcard::from_bytes(&hex::decode(fields[2]).unwrap()).unwrap();
        let answer = recorder.send(fields[0].parse().unwrap(), request);
        assert_eq!(
            essence(&answer),
            essence(&expected),
            "line {number}: {}",
            fields[3]
        );
    }
    assert!(recorder.transcript.len() > 50);
}
