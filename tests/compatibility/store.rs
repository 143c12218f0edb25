//! Data folders and backups that the first release made.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use nix::sys::signal::Signal;
use rusqlite::{Connection, OpenFlags};

use crate::common::{
    Site,
    contents::{self, bodies, take},
    fails,
    queues::{report, run},
    succeeds,
};

const DATABASE: &str = "data/atmiq.db";
const LOGGED: [&str; 3] = ["logged 1", "logged 2", "logged 3"];

fn recorded(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compatibility/recorded");
    folder.join(name)
}

fn unpack(site: &Site, fixture: &str, name: &str) {
    fs::create_dir_all(site.path(name).parent().unwrap()).unwrap();
    let mut gzip = Command::new("gzip");
    gzip.arg("-dc").arg(recorded(fixture));
    gzip.stdout(File::create(site.path(name)).unwrap());
    succeeds(gzip.output().unwrap());
}

/// The first release served `store-1.db.gz`, took three more messages, made `backup-1.db.gz`, and
/// was killed.
fn crashed_site() -> Site {
    let site = Site::new();
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(recorded("crashed-1.tar.gz"));
    succeeds(tar.current_dir(site.path("")).output().unwrap());
    let database = fs::read(site.path(DATABASE)).unwrap();
    assert!(!database.windows(8).any(|bytes| bytes == b"logged 2"));
    site
}

/// With what its log holds.
fn format_of(site: &Site, database: &str) -> i64 {
    let db = Connection::open_with_flags(site.path(database), OpenFlags::SQLITE_OPEN_READ_ONLY);
    let format = (db.unwrap()).pragma_query_value(None, "user_version", |row| row.get(0));
    format.unwrap()
}

fn serve(site: &mut Site, data: &str) {
    fs::copy(recorded("atmiq.toml"), site.path("atmiq.toml")).unwrap();
    site.start_on_sqlite(&["--data", data, "--config", "atmiq.toml"]);
}

/// Uses all that the store holds, in format 2 and after a crash.
fn is_whole(site: &mut Site, data: &str, logged: &[&str]) {
    serve(site, data);
    site.stop(Signal::SIGKILL);
    assert_eq!(format_of(site, &format!("{data}/atmiq.db")), 2);
    serve(site, data);
    assert_eq!(bodies(&take(site, "BANK/LOGGED", logged.len())), logged);
    contents::check(site);
    site.stop(Signal::SIGTERM);
    succeeds(run(site, &format!("check --data {data}")));
}

#[test]
fn format_1_opens_whole() {
    let mut site = Site::new();
    unpack(&site, "store-1.db.gz", DATABASE);
    is_whole(&mut site, "data", &[]);
}

#[test]
fn format_1_opens_whole_after_a_crash() {
    is_whole(&mut crashed_site(), "data", &LOGGED);
}

#[test]
fn format_1_is_checked_and_salvaged_and_stays_as_it_is() {
    let mut site = crashed_site();
    succeeds(run(&site, "check --data data --salvage new"));
    assert_eq!(format_of(&site, DATABASE), 1);
    is_whole(&mut site, "new", &LOGGED);
}

#[test]
fn format_1_is_copied_and_keeps_its_format() {
    let mut site = crashed_site();
    succeeds(run(&site, "copy data new"));
    assert_eq!(format_of(&site, DATABASE), 1);
    is_whole(&mut site, "new", &LOGGED);
}

#[test]
fn a_format_1_store_that_is_refused_keeps_its_format() {
    let site = Site::new();
    unpack(&site, "store-1.db.gz", DATABASE);
    let db = Connection::open(site.path(DATABASE)).unwrap();
    db.execute_batch("UPDATE queue SET name = 'R'").unwrap();
    drop(db);
    fails(run(&site, "serve --data data"), 1, "fails its checksum");
    assert_eq!(format_of(&site, DATABASE), 1);
}

#[test]
fn a_format_1_backup_restores_whole() {
    let mut site = Site::new();
    unpack(&site, "backup-1.db.gz", "old.db");
    assert_eq!(format_of(&site, "old.db"), 1);
    assert_eq!(report(&site, "restore old.db --data data")["messages"], 25);
    is_whole(&mut site, "data", &LOGGED);
}

#[test]
fn new_stores_and_backups_are_format_2() {
    let mut site = Site::new();
    serve(&mut site, "data");
    succeeds(run(&site, "backup new.db"));
    assert_eq!([DATABASE, "new.db"].map(|f| format_of(&site, f)), [2; 2]);
}
