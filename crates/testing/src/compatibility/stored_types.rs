//! Keeps a change to the wire or the model from reaching the records that are stored as JSON.
//! The recorded samples alone would let a field with a default through.

use atmiq_engine::{BranchRecord, DecisionRecord, History, Place, StateRecord};

use super::sampler::every_member;

type Stored = (StateRecord, BranchRecord, DecisionRecord, History, Place);

#[test]
fn stored_records_share_only_scalars_with_the_wire() {
    let members = every_member::<Stored>();
    let mut shared: Vec<_> = (members.iter())
        .filter(|(path, _)| path.starts_with("atmiq_proto::"))
        .filter_map(|(path, _)| path.rsplit("::").next())
        .collect();
    shared.sort_unstable();
    let scalars = ["Code", "MessageId", "Serial", "StoreId", "Timestamp"];
    assert_eq!(
        shared, scalars,
        r#"list the type in record/form.rs, and mark its field #[serde(with = "form")]"#
    );
}
