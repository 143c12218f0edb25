use std::fs;

use atmiq_proto::model::{BufferType, Command, Deletion, Filter, Publication};
use proptest::prelude::*;
use tempfile::NamedTempFile;

use super::{name, seeded};
use crate::stores::{FilePublishStore, MemoryPublishStore, PublishStore, record_file::SLACK};

fn publish(body: String) -> Command {
    Command::Publish(Publication::new(name("t"), BufferType::Json, body))
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn both_stores_keep_what_is_unacknowledged(
        script in prop::collection::vec((0..6, 0..5u64), 0..120),
    ) {
        let path = NamedTempFile::new().unwrap();
        let (mut memory, mut file) = (MemoryPublishStore::new(), FilePublishStore::open(&path).unwrap());
        let (mut kept, mut last) = (Vec::new(), 0);
        for (action, offset) in script {
            match action {
                0 => {
                    drop(file);
                    file = FilePublishStore::open(&path).unwrap();
                }
                1 | 2 => {
                    let through = (last + offset).saturating_sub(3);
                    kept.retain(|(sequence, _)| *sequence > through);
                    memory.discard_through(through).unwrap();
                    file.discard_through(through).unwrap();
                }
                _ => {
                    last += offset;
                    let command = publish(format!("{last:80}"));
                    prop_assert_eq!(memory.append(last, &command).is_ok(), offset > 0);
                    prop_assert_eq!(file.append(last, &command).is_ok(), offset > 0);
                    kept.extend((offset > 0).then_some((last, command)));
                }
            }
            for store in [&mut memory as &mut dyn PublishStore, &mut file] {
                prop_assert_eq!(&store.unacknowledged().unwrap(), &kept);
                prop_assert_eq!(store.last_sequence(), last);
            }
        }
        file.discard_through(last).unwrap();
        prop_assert!(fs::metadata(&path).unwrap().len() < 2 * SLACK);
    }
}

#[test]
fn the_layout_of_a_stored_publish_is_fixed() {
    let path = NamedTempFile::new().unwrap();
    FilePublishStore::open(&path)
        .unwrap()
        .append(5, &publish("{}".into()))
        .unwrap();
    let bytes = fs::read(&path).unwrap();
    assert!(bytes.starts_with(b"atmiqPUB\x02\0\0\0"));
    assert!(bytes.ends_with(b"\x03\x05\0\x01t\x02\x02{}\0\0\0\0"));
}

#[test]
fn a_file_of_format_1_opens_whole() {
    let mut bytes = b"atmiqPUB\x01\0\0\0".to_vec();
    let records: [&[u8]; 5] = [
        b"\0\x04\0\x01t\x02\x011\0\0\0",
        b"\0\x05\0\x01t\x02\x02{}\0\0\0",
        b"\0\x06\x01\x01t\x02\x031=1\0\0",
        b"\0\x07\x01\x01t\0\x01\x01k",
        b"\x01\x04",
    ];
    for record in records {
        let len = (record.len() as u32).to_le_bytes();
        let sums = [&len[..], record].map(|part| crc32fast::hash(part).to_le_bytes());
        bytes.extend([&len, sums.as_flattened(), record].concat());
    }
    let path = NamedTempFile::new().unwrap();
    fs::write(&path, bytes).unwrap();
    let all = Filter {
        dialect: None,
        .."1=1".into()
    };
    let mut kept = vec![
        (5, publish("{}".into())),
        (6, Command::Delete(name("t"), Deletion::Where(all))),
        (
            7,
            Command::Delete(name("t"), Deletion::Keys(vec!["k".into()])),
        ),
    ];
    for sequence in 8..10 {
        let mut store = FilePublishStore::open(&path).unwrap();
        assert_eq!(store.unacknowledged().unwrap(), kept);
        assert_eq!(store.id(), None);
        kept.push((sequence, kept[1].1.clone()));
        store.append(sequence, &kept[1].1).unwrap();
    }
}

#[test]
fn the_id_lasts_as_long_as_anything_is_kept() {
    let path = NamedTempFile::new().unwrap();
    let mut store = FilePublishStore::open(&path).unwrap();
    let id = store.id();
    assert!(id.is_some());
    // Enough for a compaction.
    for sequence in 1..=100 {
        store
            .append(sequence, &publish(format!("{:80}", 0)))
            .unwrap();
        store.discard_through(sequence - 1).unwrap();
    }
    drop(store);
    let mut store = FilePublishStore::open(&path).unwrap();
    assert_eq!(store.id(), id);
    store.discard_through(100).unwrap();
    drop(store);
    assert_ne!(FilePublishStore::open(&path).unwrap().id(), id);
}
