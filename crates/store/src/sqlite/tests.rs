//! The store is given random changes, and must answer as a database that had each at once.

use std::{path::Path, sync::Arc};

use atmiq_proto::wire::BackupReply;
use tempfile::TempDir;

use super::{Options, Sizes, SqliteStore, open, read, reader::Reader, write};
use crate::{
    BackupFile, BackupWriter, Store, check,
    disk::{Partial, RealDisk},
    random_changes::{Author, compare_reads, load},
};

const SEEDS: u64 = 3;
const BATCHES: usize = 60;

fn open_store(path: &Path, author: &mut Author) -> SqliteStore {
    let sizes = Sizes {
        journal: 1 << 20,
        batch: 16 << (10 + author.rng.u8(..8)),
        large_body: 4 << 10,
        log_cycle: 64 << 10,
        step: 64 << 10,
        roomy_disk: 0,
        ..Sizes::default()
    };
    let options = Options {
        sizes,
        ..Options::default()
    };
    SqliteStore::open_with(path, &options).unwrap()
}

/// How many messages, entries and records a backup has. `meanwhile` comes after its beginning.
fn back_up(store: &mut SqliteStore, meanwhile: impl FnOnce(&mut SqliteStore)) -> [u64; 3] {
    let (thread, folder) = (std::thread::current(), TempDir::new().unwrap());
    let export = store.back_up(Arc::new(move || thread.unpark())).unwrap();
    meanwhile(store);
    let next = || loop {
        match export.take() {
            Some(reply) => return reply.unwrap(),
            None => std::thread::park(),
        }
    };
    let BackupReply::Begun {
        format, taken_at, ..
    } = next()
    else {
        panic!("it did not begin");
    };
    let file = Partial::create(Arc::new(RealDisk), &folder.path().join("backup")).unwrap();
    let mut writer = BackupWriter::create(&file, format, false).unwrap();
    while let BackupReply::Part(part) = next() {
        writer.add(&part).unwrap();
    }
    writer.finish(taken_at).unwrap();
    let file = BackupFile::open(Arc::new(RealDisk), &file.path).unwrap();
    let contents = file.verify(&mut |_| {}).unwrap();
    [contents.messages, contents.entries, contents.records]
}

#[test]
fn reads_loads_backups_and_checks_show_what_the_journal_has() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let (mut author, folder) = (Author::new(seed), TempDir::new().unwrap());
        let path = folder.path().join("db");
        let plain = open::open(&folder.path().join("plain"), &Options::default()).unwrap();
        let mut reference = Reader::open(plain.files(), 100).unwrap();
        let count = |rows: &str| {
            let sql = format!("SELECT count(*) FROM {rows}");
            u64::from(
                plain
                    .query_row(&sql, [], |row| row.get::<_, u32>(0))
                    .unwrap(),
            )
        };
        let counts = || ["message", "log", "record WHERE until IS NULL"].map(count);
        let mut store = open_store(&path, &mut author);
        for batch in 0..BATCHES {
            let changes = author.batch();
            let commit = |store: &mut SqliteStore| store.begin_commit(&changes).unwrap();
            match batch % 20 {
                7 => assert_eq!(back_up(&mut store, commit), counts()),
                _ => commit(&mut store),
            }
            reference.end().unwrap();
            let transaction = plain.unchecked_transaction().unwrap();
            // One at a time, so that no rows are gathered.
            for change in changes.chunks(1) {
                write::apply(&transaction, change).unwrap();
            }
            transaction.commit().unwrap();
            compare_reads([&mut store, &mut reference], &mut author);
            store.await_commit().unwrap();
            match author.rng.u8(..16) {
                0 => store.close(0).unwrap(),
                1 => _ = store.tidy(0).unwrap(),
                2 | 3 => {
                    drop(store);
                    store = open_store(&path, &mut author);
                }
                _ => continue,
            }
            reference.end().unwrap();
            let mut records = Vec::new();
            let mut keep = |record| {
                records.push(format!("{record:?}"));
                Ok(())
            };
            (plain.pragma_update(None, "wal_checkpoint", "PASSIVE")).unwrap();
            read::records(&plain, &mut keep).unwrap();
            assert!(load(&mut store) == (read::meta(&plain).unwrap(), records));
            compare_reads([&mut store, &mut reference], &mut author);
        }
        drop(store);
        let rows = check(&path).unwrap().rows;
        let [messages, entries, _] = counts();
        let found = [rows["message"], rows["body"], rows["log"]];
        assert_eq!(found, [messages, messages, entries]);
    }
}
