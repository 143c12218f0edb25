//! A backup, a restore and a seal, with the power cut at each of their calls to the disk in turn.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
};

use atmiq_engine::{Body, Change, Header, QueueRecord, Record, SpaceRecord};
use atmiq_proto::{
    model::{BufferType, Content, Name, Serial, Timestamp},
    wire::BackupReply,
};
use atmiq_server::Folder;
use atmiq_store::{
    BackupFile, BackupWriter, Contents, SqliteStore, Store, StoreError,
    disk::{Disk as _, Mode, Partial, RealDisk},
};
use tempfile::TempDir;

use super::{cuts::cut_everywhere, daemon::Machine};

type Result<T = ()> = std::result::Result<T, StoreError>;

const MESSAGES: u64 = 12;

fn claim(machine: &Machine) -> Result<Folder> {
    Ok(Folder::claim_on(
        Arc::new(machine.disk.clone()),
        machine.folder(),
    )?)
}

fn message(number: u64) -> Change {
    let header = Header {
        serial: Serial(number as i64 + 1),
        queue: 1,
        size: 1000,
        priority: Default::default(),
        durability: Default::default(),
        enqueued_at: Timestamp::from_unix_seconds(0),
        correlation: None,
        not_before: None,
        expires_at: None,
        place: None,
        history: None,
        labels: None,
    };
    let content = Content::new(BufferType::Carray, vec![number as u8; 1000]);
    let sender = "test".into();
    Change::InsertMessage(header, Arc::new(Body { content, sender }))
}

/// What a daemon sends for a backup of one queue.
fn export() -> Vec<BackupReply> {
    let folder = TempDir::new().unwrap();
    let mut store = SqliteStore::open(&Folder::database_in(folder.path())).unwrap();
    let name: Name = "Q".parse().unwrap();
    let mut changes = vec![
        Change::PutSpace(SpaceRecord {
            name: name.clone(),
            nodeid: 1,
            srvid: 1,
        }),
        Change::InsertQueue(QueueRecord {
            id: 1,
            space: name.clone(),
            name,
        }),
    ];
    changes.extend((0..MESSAGES).map(message));
    store.commit(&changes).unwrap();
    let thread = std::thread::current();
    let export = store.back_up(Arc::new(move || thread.unpark())).unwrap();
    let mut replies = Vec::new();
    loop {
        match export.take().transpose().unwrap() {
            Some(BackupReply::End) => return replies,
            Some(reply) => replies.push(reply),
            None => std::thread::park(),
        }
    }
}

/// SQLite locks the real file at a path, whichever disk has its bytes.
fn for_sqlite(path: &Path) -> &Path {
    let mut options = fs::File::options();
    options.create(true).append(true).open(path).unwrap();
    path
}

fn save(replies: &[BackupReply], partial: Partial) -> Result<Contents> {
    let &BackupReply::Begun {
        format, taken_at, ..
    } = &replies[0]
    else {
        panic!("{:?} came first", replies[0]);
    };
    for_sqlite(&partial.path);
    let mut writer = BackupWriter::create(&partial, format, false)?;
    for reply in replies {
        if let BackupReply::Part(part) = reply {
            writer.add(part)?;
        }
    }
    writer.finish(taken_at)?;
    partial.publish(|it| BackupFile::open(it.disk.clone(), &it.path)?.verify(&mut |_| {}))
}

fn target(machine: &Machine) -> PathBuf {
    machine.folder().join("target")
}

fn begin(machine: &Machine) -> Result<Partial> {
    Ok(Partial::create(
        Arc::new(machine.disk.clone()),
        &target(machine),
    )?)
}

#[test]
fn a_backup_is_whole_or_absent_after_a_cut() {
    let replies = export();
    cut_everywhere(
        |machine| save(&replies, begin(machine)?).map(drop),
        |machine, is_done| {
            let path = target(machine);
            if is_done || machine.disk.len(&path).unwrap().is_some() {
                let file = BackupFile::open(Arc::new(machine.disk.clone()), for_sqlite(&path));
                let contents = file.unwrap().verify(&mut |_| {}).unwrap();
                assert_eq!(contents.messages, MESSAGES);
            }
        },
    );
}

#[test]
fn an_export_is_whole_or_absent_after_a_cut() {
    let work = |machine: &Machine| {
        let mut partial = begin(machine)?;
        (0..3).try_for_each(|_| partial.write_all(&[b'x'; 5000]))?;
        partial.publish(|_| Ok(()))
    };
    cut_everywhere(work, |machine, is_done| {
        match machine.disk.open(&target(machine), Mode::Read) {
            Ok(file) => assert!(file.read_text().unwrap() == "x".repeat(15_000)),
            Err(_) => assert!(!is_done),
        }
    });
}

#[test]
fn a_restored_store_is_whole_or_sealed_after_a_cut() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("backup.db");
    let partial = Partial::create(Arc::new(RealDisk), &path).unwrap();
    let contents = save(&export(), partial).unwrap();
    let file = BackupFile::open(Arc::new(RealDisk), &path).unwrap();
    let work = |machine: &Machine| {
        let folder = claim(machine)?;
        folder.set_seal(Some("unfinished"))?;
        let mut store = machine.open_store()?;
        let keep = |bookmarks: &bytes::Bytes, _, _| bookmarks.clone();
        atmiq_store::restore(&file, &contents, &mut store, keep, &mut |_| {})?;
        folder.set_seal(None)?;
        _ = store.close(0);
        Ok(())
    };
    cut_everywhere(work, |machine, is_done| {
        let folder = claim(machine).unwrap();
        if folder.check_seal().is_err() || machine.disk.len(&folder.database()).unwrap().is_none() {
            return assert!(!is_done);
        }
        let mut messages = 0;
        let mut count = |record| {
            messages += u64::from(matches!(record, Record::Message(_)));
            Ok(())
        };
        machine.open_store().unwrap().load(&mut count).unwrap();
        assert_eq!(messages, MESSAGES);
    });
}

#[test]
fn a_seal_that_was_set_outlasts_a_cut() {
    cut_everywhere(
        |machine| Ok(claim(machine)?.set_seal(Some("it was copied"))?),
        |machine, is_done| match claim(machine).unwrap().check_seal() {
            Err(StoreError::Sealed { reason, .. }) => {
                assert!(!is_done || reason == "it was copied")
            }
            other => assert!(!is_done && other.is_ok()),
        },
    );
}
