//! Backups of a store in PostgreSQL, and restores into one.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
};

use atmiq::{Dequeue, NewMessage, TransactionState};
use nix::sys::signal::Signal;

use crate::{
    common::{Site, fails, succeeds},
    postgres::{
        cluster::Cluster,
        copying::{recorded, rows_of, unpack_store},
        daemon::queue,
    },
};

#[test]
fn a_backup_goes_into_postgresql_and_comes_out_the_same() {
    let (server, mut site) = (Cluster::running(), Site::new());
    let url = &*server.url();
    unpack_store(&site);
    fs::copy(recorded("atmiq.toml"), site.path("atmiq.toml")).unwrap();
    site.start_on_sqlite(&["--data", "data", "--config", "atmiq.toml"]);
    succeeds(site.run(&["backup", "first.db"], b""));
    site.stop(Signal::SIGKILL);

    let restore = ["restore", "first.db", "--store", url];
    succeeds(site.run(&restore, b""));
    fails(site.run(&restore, b""), 1, "holds a store already");
    site.start(&["--store", url, "--config", "atmiq.toml"]);
    succeeds(site.run(&["backup", "second.db"], b""));
    let rows = |file| {
        rows_of(
            &site.path(file),
            "space,queue,message,body,branch,decision,log",
        )
    };
    assert_eq!(rows("second.db"), rows("first.db"));
    let listed = site.client().transactions().unwrap();
    assert_eq!(listed[0].state, TransactionState::Prepared);
    succeeds(site.run(&["tx", "commit", "7:01:01"], b""));
}

#[test]
fn a_backup_of_postgresql_under_load_is_of_one_moment() {
    let (server, mut site) = (Cluster::running(), Site::new());
    site.start(&["--store", &server.url()]);
    // More than a fetch holds, by their number and by their size.
    let small = (0..4200_u32).map(|number| number.to_string().into_bytes());
    let mut bodies: Vec<_> = small.chain([vec![7; 3 << 20]]).collect();
    let fill = |client: &mut atmiq::Client| {
        let mut messages = bodies.iter().cloned().map(NewMessage::new);
        messages.try_for_each(|message| client.enqueue(&queue("RING"), message).map(drop))
    };
    site.client().transact(None, fill).unwrap();
    let is_done = AtomicBool::new(false);
    let output = thread::scope(|scope| {
        let (mut client, is_done) = (site.client(), &is_done);
        scope.spawn(move || {
            while !is_done.load(SeqCst) {
                let turned = client.transact(None, |client| {
                    let message = client.dequeue(&queue("RING"), Dequeue::default())?;
                    client.enqueue(&queue("RING"), message.content.into())
                });
                turned.unwrap();
            }
        });
        let output = site.run(&["backup", "ring.db"], b"");
        is_done.store(true, SeqCst);
        output
    });
    succeeds(output);
    let sessions = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'atmiq-backup'";
    server.await_value(sessions, "0");

    succeeds(site.run(&["restore", "ring.db", "--data", "data"], b""));
    site.stop(Signal::SIGTERM);
    site.start_on_sqlite(&["--data", "data"]);
    let mut client = site.client();
    let take_all = |client: &mut atmiq::Client| {
        let take = |_| client.dequeue(&queue("RING"), Dequeue::default());
        (0..bodies.len()).map(take).collect::<Result<Vec<_>, _>>()
    };
    let taken = client.transact(None, take_all).unwrap();
    let mut found: Vec<_> = taken.iter().map(|it| it.content.data.to_vec()).collect();
    found.sort();
    bodies.sort();
    assert!(found == bodies);
    assert!(client.dequeue(&queue("RING"), Dequeue::default()).is_err());
}
