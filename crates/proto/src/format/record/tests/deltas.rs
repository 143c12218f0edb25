use super::*;

fn merged(present: &str, delta: &str) -> Result<String> {
    let merged = merge(BufferType::Json, present.as_bytes(), delta.as_bytes())?;
    Ok(String::from_utf8(merged).unwrap())
}

#[test]
fn a_merge_keeps_numbers_and_order() {
    let present = r#"{"z": 1.10, "a": {"y": 1e400, "x": 2}, "list": [1, 2]}"#;
    let delta = r#"{"new": null, "list": [3], "a": {"x": 4}}"#;
    let wanted = r#"{"z":1.10,"a":{"y":1e400,"x":4},"list":[3],"new":null}"#;
    assert_eq!(merged(present, delta).unwrap(), wanted);
    assert_eq!(
        merged(r#"{"a":1,"a":2}"#, r#"{"a":3,"a":4}"#).unwrap(),
        r#"{"a":1,"a":4}"#
    );
    refused(merged("{}", "[]"), "the delta");
    refused(merged("{", "{}"), "the present record");
}

#[test]
fn a_difference_has_the_keys_and_the_changes() {
    let before = br#"{"k":{"id":1,"x":2},"a":1,"b":2}"#;
    let to = |after: &str| {
        difference(
            BufferType::Json,
            before,
            after.as_bytes(),
            &key_fields(&["/k/id"]),
        )
    };
    assert_eq!(
        to(r#"{"b":2, "a":1, "k":{"id":1,"x":2}}"#),
        Difference::Unchanged(br#"{"k":{"id":1}}"#.into())
    );
    assert_eq!(
        to(r#"{"k":{"id":1,"x":2},"a":1,"b":3}"#),
        Difference::Changed(br#"{"k":{"id":1},"b":3}"#.into())
    );
    assert_eq!(to(r#"{"k":{"id":1},"a":1,"b":2}"#), Difference::Whole);
    assert_eq!(to("junk"), Difference::Whole);
}

#[test]
fn a_ubf_difference_descends_into_single_buffers() {
    let [before, after, wanted] = [
        "TOTAL\t1\nNAME\ta\nNAME\tb\nITEM\t\n\tCOUNT\t1\n\tCITY\tRiga\n",
        "TOTAL\t1\nNAME\ta\nITEM\t\n\tCOUNT\t2\n\tCITY\tRiga\n",
        "TOTAL\t1\nNAME\ta\nITEM\t\n\tCOUNT\t2\n",
    ]
    .map(|text| from_text(text).unwrap());
    let found = difference(
        BufferType::Ubf,
        &before,
        &after,
        &key_fields(&[&by_id("TOTAL")]),
    );
    assert_eq!(found, Difference::Changed(wanted));
}

fn buffer() -> impl Strategy<Value = Vec<u8>> {
    let text = "(TOTAL\t[12]\n){0,2}(ITEM\t\n(\tNAME\t[ab]\n){0,2}(\tCITY\tx\n)?){0,2}";
    text.prop_map(|text| from_text(text).unwrap())
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn json_is_written_as_it_was_read(value in object()) {
        prop_assert_eq!(merged(&format!("{value:#}"), "{}").unwrap(), value.to_string());
    }

    #[test]
    fn merging_a_json_difference_gives_the_new_record(before in object(), other in object()) {
        let (before, other) = (before.to_string(), other.to_string());
        let read = |text: &[u8]| serde_json::from_slice::<Value>(text).unwrap();
        let keys = key_fields(&["/a/b"]);
        // A merge removes nothing, so a delta can always express its result.
        for (after, may_remove) in [(merged(&before, &other).unwrap(), false), (other, true)] {
            let (before, after) = (before.as_bytes(), after.as_bytes());
            let found = difference(BufferType::Json, before, after, &keys);
            let (Difference::Changed(delta) | Difference::Unchanged(delta)) = &found else {
                prop_assert!(may_remove);
                continue;
            };
            prop_assert_eq!(matches!(found, Difference::Unchanged(_)), read(before) == read(after));
            prop_assert_eq!(read(&merge(BufferType::Json, before, delta).unwrap()), read(after));
            let key = |body| keys.key_of(&Document::new(BufferType::Json, body)).ok();
            prop_assert_eq!(key(delta), key(after));
        }
    }

    #[test]
    fn merging_a_ubf_difference_gives_the_new_record(before in buffer(), other in buffer()) {
        let grown = merge(BufferType::Ubf, &before, &other).unwrap();
        for (after, may_remove) in [(grown, false), (other, true)] {
            match difference(BufferType::Ubf, &before, &after, &key_fields(&[&by_id("TOTAL")])) {
                Difference::Whole => prop_assert!(may_remove),
                Difference::Unchanged(_) => prop_assert_eq!(&before, &after),
                Difference::Changed(delta) => {
                    prop_assert_eq!(merge(BufferType::Ubf, &before, &delta).unwrap(), after);
                }
            }
        }
    }
}
