//! `atmiq copy`, on the recorded store, which has some of everything.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};

use atmiq::{Dequeue, NewMessage};
use nix::sys::signal::Signal;
use rusqlite::{Connection, types::Value};

use crate::{
    common::{Site, fails, succeeds},
    postgres::{
        cluster::Cluster,
        daemon::{Daemon, queue},
    },
};

pub fn recorded(name: &str) -> std::path::PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compatibility/recorded");
    folder.join(name)
}

pub fn unpack_store(site: &Site) {
    fs::create_dir(site.path("data")).unwrap();
    let mut unpack = Command::new("gzip");
    unpack.arg("-dc").arg(recorded("store-1.db.gz"));
    unpack.stdout(File::create(site.path("data/atmiq.db")).unwrap());
    assert!(unpack.status().unwrap().success());
}

/// But for records that were kept only for a query, which a restart ends, and for JSON, which is
/// written anew with any fields that it has gained.
fn rows(database: &Path) -> Vec<Vec<Value>> {
    rows_of(
        database,
        "meta,space,queue,message,body,outcome,branch,decision,state,log",
    )
}

/// Of these tables, and of `record`.
pub fn rows_of(database: &Path, tables: &str) -> Vec<Vec<Value>> {
    let db = Connection::open(database).unwrap();
    let tables = format!("{tables},record WHERE until IS NULL");
    let mut all = Vec::new();
    for table in tables.split(',') {
        let mut statement = db.prepare(&format!("SELECT * FROM {table}")).unwrap();
        let is_json = statement.column_name(1) == Ok("record");
        let columns = 0..if is_json { 1 } else { statement.column_count() };
        let found = statement.query_map([], |row| columns.clone().map(|c| row.get(c)).collect());
        let before = all.len();
        all.extend(found.unwrap().map(Result::unwrap));
        assert!(all.len() > before, "{table}");
    }
    all
}

#[test]
fn a_store_comes_back_the_same_and_only_the_last_copy_is_served() {
    let (server, site) = (Cluster::running(), Site::new());
    let url = &*server.url();
    let run = |arguments: &[&str]| site.run(arguments, b"");
    unpack_store(&site);
    fails(run(&["copy", "nothing", url]), 1, "no such store");
    fails(run(&["copy", url, "back"]), 1, "no store in that schema");
    assert!(!site.path("nothing").exists() && !site.path("back").exists());
    for mistyped in ["user=me dbname=x", "postgres:/me:x@127.0.0.1:1/db"] {
        fails(run(&["copy", "data", mistyped]), 2, "a store is written");
    }

    assert!(succeeds(run(&["copy", "data", url])).contains("copied and verified"));
    fails(
        run(&["serve", "--data", "data"]),
        1,
        "it was copied to postgres://",
    );
    fails(
        run(&["copy", "data", "other"]),
        1,
        "it was copied to postgres://",
    );
    fails(run(&["copy", url, "data"]), 1, "not empty");
    server.sql("ALTER TABLE atmiq.holder ADD CONSTRAINT unsealed CHECK (seal IS NULL)");
    fails(run(&["copy", url, "stale"]), 1, "Never serve the copy");
    fails(run(&["serve", "--data", "stale"]), 1, "not finished");
    server.sql("ALTER TABLE atmiq.holder DROP CONSTRAINT unsealed");
    let facts = succeeds(run(&["copy", url, "back", "--json"]));
    let facts: serde_json::Value = serde_json::from_str(&facts).unwrap();
    assert!(facts["messages"].as_u64().unwrap() > 10, "{facts}");

    fails(run(&["serve", "--store", url]), 1, "SET seal = NULL");
    fails(run(&["copy", "back", url]), 1, "holds a store already");
    assert_eq!(
        rows(&site.path("back/atmiq.db")),
        rows(&site.path("data/atmiq.db"))
    );
}

#[test]
fn a_large_store_is_copied_but_not_while_it_is_served() {
    let (server, mut site) = (Cluster::running(), Site::new());
    let url = &*server.url();
    site.start(&["--store", url]);
    // More than one statement holds, and more than one commit of the copy.
    let bodies = [1, 2, 3].map(|byte| vec![byte; 9 << 20]);
    let put = |client: &mut atmiq::Client| {
        let mut messages = bodies.iter().cloned().map(NewMessage::new);
        messages.try_for_each(|message| client.enqueue(&queue("Q"), message).map(drop))
    };
    site.client().transact(None, put).unwrap();
    fails(
        site.run(&["copy", url, "data"], b""),
        1,
        "a daemon is using it",
    );
    site.stop(Signal::SIGTERM);
    succeeds(site.run(&["copy", url, "data"], b""));
    site.start_on_sqlite(&["--data", "data"]);
    for body in &bodies {
        let message = site.client().dequeue(&queue("Q"), Dequeue::default());
        assert!(message.unwrap().content.data == *body);
    }
    let again = format!("{url}?schema=again");
    fails(site.run(&["copy", "data", &again], b""), 1, "is using it");
}

#[test]
fn a_prepared_branch_outlives_a_copy_and_a_takeover() {
    let server = Cluster::running();
    let settings = fs::read_to_string(recorded("atmiq.toml")).unwrap();
    let [mut a, mut b] = [(); 2].map(|()| Daemon::new(&[&server], "", &settings));
    unpack_store(&a.site);
    succeeds(a.site.run(&["copy", "data", a.url()], b""));
    a.serve();
    b.stand_by();
    a.stop(Signal::SIGKILL);
    b.await_turn(1);

    let mut client = b.site.client();
    let mut held = || {
        let queues = client.queues().unwrap();
        let held = queues.iter().find(|q| q.queue.as_str() == "HELD").unwrap();
        (held.locked, held.uncommitted)
    };
    assert_eq!(held(), (1, 1));
    for branch in b.site.client().transactions().unwrap() {
        if branch.state == atmiq::TransactionState::Prepared {
            succeeds(b.site.run(&["tx", "commit", &branch.xid.unwrap()], b""));
        }
    }
    assert_eq!(held(), (0, 0));
}
