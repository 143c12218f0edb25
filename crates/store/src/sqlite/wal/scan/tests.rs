use std::fs;

use rusqlite::Connection;
use tempfile::TempDir;

use super::*;
use crate::disk::RealDisk;

/// A log that SQLite wrote, with commits of several frames each, and where each commit ends.
fn real_log(folder: &Path) -> (Vec<u8>, Vec<usize>) {
    let db = Connection::open(folder.join("db")).unwrap();
    db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; CREATE TABLE t (x)")
        .unwrap();
    let log = || fs::read(folder.join("db-wal")).unwrap();
    let mut ends = vec![log().len()];
    for byte in 1..4 {
        db.execute("INSERT INTO t VALUES (?)", [vec![byte; 9000]])
            .unwrap();
        ends.push(log().len());
    }
    (log(), ends)
}

fn read(folder: &Path, log: &[u8]) -> Wal {
    fs::write(folder.join("copy"), log).unwrap();
    Wal::read(&RealDisk, &folder.join("copy")).unwrap().unwrap()
}

#[test]
fn a_flip_before_the_last_commit_is_damage_and_hides_no_later_frame() {
    let folder = TempDir::new().unwrap();
    let (log, ends) = real_log(folder.path());
    let count = read(folder.path(), &log).frames.len();
    let mut random = fastrand::Rng::with_seed(1);
    let starts = (HEADER_LEN as usize..ends[2]).step_by(FRAME_LEN as usize);
    let in_frames = starts.flat_map(|start| [0, 3, 9, 14, 24, 2000].map(|at| start + at));
    for at in (0..HEADER_LEN as usize).chain(in_frames) {
        let mut log = log.clone();
        log[at] ^= 1 << random.u8(..8);
        let wal = read(folder.path(), &log);
        assert!(wal.damage.is_some(), "byte {at}");
        assert_eq!(wal.frames.len(), count, "byte {at}");
    }
}

#[test]
fn no_tear_of_the_last_commit_is_damage() {
    let folder = TempDir::new().unwrap();
    let (log, ends) = real_log(folder.path());
    let kept = read(folder.path(), &log[..ends[2]]).frames.len();
    let mut random = fastrand::Rng::with_seed(2);
    for seed in 0..100 {
        let mut torn = log.clone();
        for _ in 0..random.usize(1..8) {
            let at = random.usize(ends[2]..ends[3]);
            let start = at - at % SECTOR as usize;
            random.fill(&mut torn[start.max(ends[2])..(start + SECTOR as usize).min(ends[3])]);
        }
        let wal = read(folder.path(), &torn);
        assert_eq!((wal.damage, wal.frames.len()), (None, kept), "seed {seed}");
    }
}
