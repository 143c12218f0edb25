//! Keeps a change to the wire or the model from reaching the records that are stored as JSON.
//! The recorded samples alone would let a field with a default through.

use std::{collections::BTreeMap, fs};

use atmiq_engine::{BranchRecord, DecisionRecord, History, Place, StateRecord};

use super::{Recording, recorded, sampler::every_member};

type Stored = (StateRecord, BranchRecord, DecisionRecord, History, Place);

#[test]
fn stored_records_have_no_type_of_the_wire_and_those_of_the_model_stay_as_they_are() {
    let mut types = BTreeMap::<_, String>::new();
    let members = every_member::<Stored>().into_iter();
    for (path, member) in members.filter(|(path, _)| path.starts_with("atmiq_proto::")) {
        assert!(!path.contains("::wire::"), "{path} is stored");
        let name = path.rsplit("::").next().unwrap();
        *types.entry(name).or_insert_with(|| format!("{name}:")) += &format!(" {member}");
    }
    let found: String = types.into_values().map(|line| line + "\n").collect();
    let path = recorded("stored_types.txt");
    if Recording::makes(&path) {
        fs::write(&path, &found).unwrap();
    }
    let expected = fs::read_to_string(&path).unwrap();
    let is_new = |line: &&str| !expected.lines().any(|known| known == *line);
    let changed: Vec<_> = found.lines().filter(is_new).collect();
    assert!(
        changed.is_empty(),
        "stored records now hold {changed:#?}; give them types of their own, or change the format"
    );
}
