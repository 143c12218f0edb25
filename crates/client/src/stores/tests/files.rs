use std::fs;

use atmiq_proto::model::ErrorKind;
use tempfile::NamedTempFile;

use super::{at, kind, name};
use crate::stores::{BookmarkStore, FileBookmarks, record_file::SLACK};

const HEADER: usize = 12;
const RECORD: usize = 39;

fn three_records() -> (NamedTempFile, Vec<u8>) {
    let file = NamedTempFile::new().unwrap();
    let mut store = FileBookmarks::open(&file).unwrap();
    for position in 1..=3 {
        store.log(&name("s"), at(position)).unwrap();
    }
    store.sync().unwrap();
    let bytes = fs::read(&file).unwrap();
    assert_eq!(bytes.len(), HEADER + 3 * RECORD);
    (file, bytes)
}

#[test]
fn a_torn_tail_costs_only_its_own_record() {
    let (file, bytes) = three_records();
    let cut = (0..=bytes.len()).map(|len| (len, 0));
    for (len, zeros) in cut.chain((HEADER..=bytes.len()).map(|len| (len, 100))) {
        fs::write(&file, [&bytes[..len], &vec![0; zeros]].concat()).unwrap();
        let next = (len.saturating_sub(HEADER) / RECORD) as u64 + 1;
        for (position, sequence) in [(8, next), (9, next + 1)] {
            let mut store = FileBookmarks::open(&file).unwrap();
            assert_eq!(store.log(&name("s"), at(position)), Ok(sequence), "{len}");
        }
    }
}

#[test]
fn a_damaged_foreign_or_newer_file_is_refused_and_left_alone() {
    let (file, bytes) = three_records();
    for offset in 0..HEADER + 2 * RECORD {
        let mut changed = bytes.clone();
        changed[offset] ^= 0x40;
        fs::write(&file, &changed).unwrap();
        let expected = if offset < HEADER {
            ErrorKind::InvalidArgument
        } else {
            ErrorKind::Damaged
        };
        assert_eq!(kind(FileBookmarks::open(&file)), Some(expected), "{offset}");
        assert_eq!(fs::read(&file).unwrap(), changed);
    }
}

#[test]
fn the_file_stays_small_and_locked_through_compactions() {
    let (file, _) = three_records();
    let (mut store, s) = (FileBookmarks::open(&file).unwrap(), name("s"));
    for position in 4..300 {
        store.log(&s, at(position)).unwrap();
        store.discard(&s, at(position)).unwrap();
        assert!(fs::metadata(&file).unwrap().len() < 2 * SLACK);
        assert_eq!(kind(FileBookmarks::open(&file)), Some(ErrorKind::Conflict));
    }
    drop(store);
    let mut store = FileBookmarks::open(&file).unwrap();
    assert_eq!(store.oldest_bookmark_seq(&s), Ok(1));
    assert_eq!(store.is_discarded(&s, at(299)), Ok(true));
}
