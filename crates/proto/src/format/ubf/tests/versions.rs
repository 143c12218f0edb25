//! The bytes of each version of the format, and the room that values take.

use std::collections::BTreeMap;

use super::*;

const TEXT: &str = "COUNT\t-2\nNAME\tAnn\nITEM\t\n\tPRICE\t1.500000\n";

#[test]
fn the_stored_format_never_changes() {
    let stored: &[&[u8]] = &[
        b"AUBF\x02\0\0\0\x5c\0\0\0\xa3\xff\xff\xff\x5c\0\0\0\x03\0\0\0",
        b"AUBF\x02\0\0\0\x24\0\0\0\xdb\xff\xff\xff\x24\0\0\0\x01\0\0\0",
        b"\0\0\0\0\0\0\xf8\x3f\x69\0\0\x08\0\0\0\0",
        b"Ann\0",
        b"\x3c\0\0\0\x44\0\0\0\xfe\xff\0\0",
        b"\x6e\0\0\x14\x6a\0\0\x0a\x65\0\0\0",
    ];
    assert_eq!(from_text(TEXT).unwrap(), stored.concat());
    assert_eq!(to_text(&stored.concat()), TEXT);
}

#[test]
fn a_stored_body_of_version_1_reads() {
    let stored: &[&[u8]] = &[
        b"AUBF\x01\0\0\0\x68\0\0\0\x97\xff\xff\xff\x68\0\0\0\x03\0\0\0",
        b"\xfe\xff\0\0\0\0\0\0",
        b"Ann\0\0\0\0\0",
        b"AUBF\x01\0\0\0\x28\0\0\0\xd7\xff\xff\xff\x28\0\0\0\x01\0\0\0",
        b"\0\0\0\0\0\0\xf8\x3f\x69\0\0\x08\x20\0\0\0",
        b"\x65\0\0\0\x1a\0\0\0\x6a\0\0\x0a\x24\0\0\0\x6e\0\0\x14\x50\0\0\0",
    ];
    assert_eq!(to_text(&stored.concat()), TEXT);
    assert_eq!(in_version_1(&from_text(TEXT).unwrap()), stored.concat());
}

/// The same fields, as version 1 held them.
pub(super) fn in_version_1(buffer: &[u8]) -> Vec<u8> {
    let (mut values, mut index) = (Vec::new(), Vec::new());
    for entry in Ubf::open(buffer).unwrap().values() {
        let (id, value) = entry.unwrap();
        match id.field_type() {
            FieldType::Ubf => values.extend(in_version_1(value.bytes())),
            _ => values.extend(value.bytes()),
        }
        index.push([id.code(), 24 + values.len() as u32].map(u32::to_le_bytes));
        values.resize(values.len().next_multiple_of(8), 0);
    }
    let used = (24 + values.len() + 8 * index.len()) as u32;
    let header = [1, used, !used, used, index.len() as u32].map(u32::to_le_bytes);
    let index = index.as_flattened().as_flattened();
    [b"AUBF", header.as_flattened(), &values, index].concat()
}

/// What Enduro/X was seen to hold in 1,024 bytes.
#[test]
fn what_fits_in_endurox_fits_here() {
    for (value, least) in [
        (Value::short(1), 121),
        (Value::char(b'y'), 121),
        (Value::float(1.0), 121),
        (Value::long(1), 80),
        (Value::double(1.0), 80),
        (Value::string(b"0123456789"), 48),
    ] {
        for step in [0, 1] {
            let mut memory = [0; 1024];
            let mut buffer = UbfMut::init(&mut memory).unwrap();
            for added in 0..least {
                let id = FieldId::new(value.field_type(), 1 + added * step).unwrap();
                buffer.add(id, &value).unwrap();
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn version_1_reads_the_same_and_is_upgraded_in_its_own_room(fields in fields()) {
        let new = build(&fields);
        let mut old = in_version_1(&new);
        let buffer = Ubf::from_message(&old).unwrap();
        prop_assert_eq!(to_text(&old), to_text(&new));
        prop_assert!(buffer.compare(Ubf::open(&new).unwrap(), 0.0).unwrap().is_eq());
        let mut counts = BTreeMap::new();
        let mut cursor = buffer.after(None).unwrap();
        while let Some((id, occurrence, _)) = cursor {
            counts.insert(id, occurrence + 1);
            cursor = buffer.after(Some((id, occurrence))).unwrap();
        }
        prop_assert_eq!(counts.values().sum::<usize>(), fields.len());

        let mut received = vec![0; old.len()];
        UbfMut::init(&mut received).unwrap().assign(buffer).unwrap();
        prop_assert_eq!(&Ubf::open(&received).unwrap().compact(), &new);
        prop_assert_eq!(UbfMut::open(&mut old).unwrap().view().compact(), new);
    }
}
