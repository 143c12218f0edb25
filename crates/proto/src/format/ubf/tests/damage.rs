//! Damaged buffers. A read out of bounds would be a panic here.

use prop::sample::Index;

use super::*;

/// Stray bytes, and whole words with values small enough to pass for offsets.
fn damage() -> impl Strategy<Value = Vec<(Index, Vec<u8>)>> {
    let word = (0..300_u32).prop_map(|word| word.to_le_bytes().to_vec());
    let patch = prop_oneof![any::<u8>().prop_map(|byte| vec![byte]), word];
    prop::collection::vec((any::<Index>(), patch), 1..4)
}

/// C copies a value into room that it sized by the id's type.
fn check_fits_its_type(id: FieldId, value: &Value) {
    let (field_type, bytes) = (id.field_type(), value.bytes());
    assert_eq!(value.field_type(), field_type);
    assert!(field_type.fixed_len().is_none_or(|len| len == bytes.len()));
    assert!(field_type != FieldType::String || bytes.ends_with(&[0]));
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn damage_gives_errors_or_sound_values(
        fields in fields(),
        damage in damage(),
        (new_id, new_value) in field(),
        is_old in prop::bool::weighted(0.2),
        ballast in ballast(),
    ) {
        let mut memory = build(&Vec::from_iter(ballast.iter().chain(&fields).cloned()));
        if is_old {
            memory = versions::in_version_1(&memory);
        } else {
            memory.resize(memory.len() + 1000, 0);
            let mut buffer = UbfMut::open(&mut memory).unwrap();
            fields.iter().for_each(|(id, value)| _ = buffer.add(*id, value));
        }
        let used = Ubf::open(&memory).unwrap().header().used;
        let places = Vec::from_iter((0..used).filter(|&at| memory[at] != 7));
        for (place, patch) in damage {
            let at = place.get(&places) / patch.len() * patch.len();
            memory[at..][..patch.len()].copy_from_slice(&patch);
        }
        let Ok(buffer) = Ubf::open(&memory) else { return Ok(()) };
        let is_sound = buffer.check().is_ok();
        for (id, _) in &fields {
            for occurrence in 0..buffer.occurrences(*id) {
                match buffer.get(*id, occurrence) {
                    Ok(value) => check_fits_its_type(*id, &value),
                    Err(error) => prop_assert!(!is_sound && error.kind == ErrorKind::NotFielded),
                }
            }
        }
        let walk = std::iter::successors(Some(None), |&at| {
            buffer.after(at).ok()?.map(|(id, occurrence, _)| Some((id, occurrence)))
        });
        prop_assert!(walk.take(10_000).count() < 10_000);
        prop_assert_eq!(text_form::print(buffer, names()).is_ok(), is_sound);
        prop_assert_eq!(buffer.compare(buffer, 0.0).is_ok(), is_sound);
        prop_assert_eq!(Builder::from_buffer(buffer).is_ok(), is_sound);
        prop_assert_eq!(buffer.updated(buffer).is_ok(), is_sound);
        prop_assert!(Ubf::open(&buffer.compact()).unwrap().check().is_ok() || !is_sound);

        memory.resize(memory.len() + 4000, 0);
        let Ok(mut buffer) = UbfMut::open(&mut memory) else {
            prop_assert!(!is_sound);
            return Ok(());
        };
        let mut outcomes = vec![buffer.set(new_id, 1, &new_value), buffer.remove(new_id, 0)];
        for (id, value) in &fields {
            outcomes.extend([buffer.set(*id, 0, value), buffer.remove_all(*id)]);
        }
        outcomes.push(buffer.view().check());
        prop_assert!(!is_sound || outcomes.iter().all(Result::is_ok), "{outcomes:?}");
    }
}

#[test]
fn a_body_is_whole_or_refused() {
    let body = from_text("NAME\tAnn\nITEM\t\n\tTOTAL\t1\n").unwrap();
    assert!(Ubf::from_message(&body).is_ok());
    assert!((0..body.len()).all(|len| Ubf::from_message(&body[..len]).is_err()));
    assert!(Ubf::from_message(&[&body[..], &[0; 8]].concat()).is_err());
    let later = [b"AUBF\x03", &body[5..]].concat();
    let error = Ubf::from_message(&later).err().unwrap();
    assert!(error.message.contains("has format 3"), "{error}");
}

#[test]
fn a_body_holds_no_address_at_any_level() {
    let holding = |address: &[u8; 8]| {
        let link = Value::stored(FieldType::Ptr, address).unwrap().into_owned();
        let inner = build(&[(id("LINK"), link)]);
        build(&[(id("ITEM"), Value::nested(Ubf::open(&inner).unwrap()))])
    };
    assert!(Ubf::from_message(&holding(&[0; 8])).is_ok());
    let error = Ubf::from_message(&holding(&[1; 8])).err().unwrap();
    assert!(error.message.contains("ptr field 109 holds an address"));
}

#[test]
fn a_body_that_nests_too_deep_is_refused() {
    // Put together by hand, because no call makes one.
    let wrap = |inner: Vec<u8>| {
        let mut outer = build(&[(id("BLOB"), Value::carray(inner))]);
        let entry = outer.len() - 4;
        outer[entry..][..4].copy_from_slice(&id("ITEM").code().to_le_bytes());
        outer
    };
    let levels = |depth| (1..depth).fold(build(&[]), |inner, _| wrap(inner));
    assert!(Ubf::from_message(&levels(MAX_DEPTH)).is_ok());
    for depth in [MAX_DEPTH + 1, 3000] {
        let error = Ubf::from_message(&levels(depth)).err().unwrap();
        assert_eq!(error.message, "UBF buffers nest at most 32 deep");
    }
}
