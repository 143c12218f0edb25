//! The moments at which two daemons, or two servers, could disagree.

use std::{
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use atmiq::{Client, Dequeue, ErrorKind, NewMessage};
use nix::sys::signal::Signal;

use crate::{
    common::wait_until,
    postgres::{
        cluster::{Cluster, free_port},
        daemon::{Daemon, client_of, drain, queue},
        proxy::Line,
    },
};

const QUICK: &str = "lease=2s";
const WAITING_FOR_STANDBY: &str = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";

fn commit(client: &mut Client, text: &'static str) -> atmiq::Result<()> {
    client.transact(None, |client| {
        client.enqueue(&queue("Q"), NewMessage::new(text)).map(drop)
    })
}

#[test]
fn a_commit_whose_reply_is_lost_is_settled_by_the_successor() {
    let server = Cluster::running();
    let daemons = Daemon::pair(&[&server], QUICK, "");
    let ([a, b], mut client) = (&daemons, client_of(&daemons));

    // The batch has the epoch's row locked, and its COMMIT arrives after the takeover.
    a.network.set(Line::CutBeforeCommit("too late"));
    let refusal = commit(&mut client, "too late").unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::RolledBack, "{refusal}");
    a.network.set(Line::Open);
    a.await_log("standing by", 1);

    b.network.set(Line::CutAfterCommit("in time"));
    commit(&mut client, "in time").unwrap();
    assert_eq!((a.turns(), b.turns()), (2, 1));
    assert_eq!(drain(&mut client, "Q"), ["in time"]);
}

#[test]
fn a_replaced_daemon_neither_commits_nor_answers() {
    let server = Cluster::running();
    let mut daemon = Daemon::new(&[&server], "lease=1h", "");
    daemon.serve();
    let ask: [fn(&mut Client) -> atmiq::Result<()>; 3] = [
        |client| client.enqueue(&queue("Q"), NewMessage::new("x")).map(drop),
        |client| client.dequeue(&queue("Q"), Dequeue::default()).map(drop),
        |client| client.transactions().map(drop),
    ];
    for (round, ask) in ask.into_iter().enumerate() {
        daemon.await_turn(round + 1);
        let mut client = daemon.site.client();
        commit(&mut client, "kept").unwrap();
        assert_eq!(drain(&mut client, "Q"), ["kept"]);
        // With so long a lease, only the fence can tell it.
        server.sql("UPDATE atmiq.holder SET epoch = epoch + 1, claimed = epoch + 1, daemon = ''");
        let error = ask(&mut client).unwrap_err();
        assert!(error.to_string().contains("taken over"), "{error}");
    }
}

#[test]
fn nothing_is_served_that_the_standby_may_lack() {
    let primary = Cluster::running();
    let mut standby = primary.add_standby();
    let mut daemon = Daemon::new(&[&primary], "timeout=60s", "");
    daemon.serve();
    let await_wait = || primary.await_value(&format!("SELECT count(*) {WAITING_FOR_STANDBY}"), "1");
    let cancel_wait = || {
        primary.sql(&format!(
            "SELECT pg_cancel_backend(pid) {WAITING_FOR_STANDBY}"
        ))
    };
    let mut client = daemon.site.client();

    standby.crash();
    let enqueued = thread::scope(|scope| {
        let call = scope.spawn(|| client.enqueue(&queue("Q"), NewMessage::new("in doubt")));
        await_wait();
        cancel_wait();
        daemon.await_log("the wait for the synchronous standby was cancelled", 1);
        assert_eq!(primary.sql("SELECT count(*) FROM atmiq.message"), "1");
        await_wait();
        assert!(!daemon.log().contains("open again"));
        standby.start(&[]);
        call.join().unwrap()
    });
    assert!(enqueued.unwrap_err().kind().outcome_is_unknown());
    assert_eq!(drain(&mut client, "Q"), ["in doubt"]);

    // A primary whose standby was promoted cannot vouch even for an answer that changes nothing.
    standby.crash();
    thread::scope(|scope| {
        let call = scope.spawn(|| client.transactions());
        await_wait();
        let start = Instant::now();
        assert!(daemon.stop(Signal::SIGTERM).success());
        assert!(start.elapsed() < Duration::from_secs(10));
        assert!(call.join().unwrap().is_err());
    });
}

#[test]
fn others_are_served_and_a_stop_is_quick_while_a_commit_waits_for_the_standby() {
    let primary = Cluster::running();
    let mut standby = primary.add_standby();
    let mut daemon = Daemon::new(&[&primary], "timeout=60s", "");
    daemon.serve();
    let (mut writer, mut other) = (daemon.site.client(), daemon.site.client());
    commit(&mut other, "durable").unwrap();
    standby.crash();
    thread::scope(|scope| {
        let call = scope.spawn(|| writer.enqueue(&queue("Q"), NewMessage::new("in doubt")));
        primary.await_value(&format!("SELECT count(*) {WAITING_FOR_STANDBY}"), "1");
        other.begin(None).unwrap();
        let taken = other.dequeue(&queue("Q"), Dequeue::default()).unwrap();
        assert_eq!(taken.content.data, "durable");
        assert!(!call.is_finished());
        let start = Instant::now();
        assert!(daemon.stop(Signal::SIGTERM).success());
        assert!(start.elapsed() < Duration::from_secs(10));
        assert!(
            call.join()
                .unwrap()
                .unwrap_err()
                .kind()
                .outcome_is_unknown()
        );
    });
}

#[test]
fn a_slow_commit_keeps_the_lease() {
    let server = Cluster::running();
    let mut daemons = Daemon::pair(&[&server], QUICK, "");
    server.sql(
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(4); RETURN NULL; END';
         CREATE TRIGGER slow AFTER INSERT ON atmiq.body EXECUTE FUNCTION slow()",
    );
    commit(&mut client_of(&daemons), "slow").unwrap();
    let [a, b] = &mut daemons;
    assert_eq!((a.turns(), b.turns()), (1, 0));
    assert!(!b.site.path("socket").exists());
    assert!(b.stop(Signal::SIGTERM).success());
}

#[test]
fn a_deposed_daemon_gives_up_its_ports_and_can_take_them_again() {
    let (server, port) = (Cluster::running(), free_port());
    let settings = format!("[sequencer.adt]\nmllp = '127.0.0.1:{port}'\nto = ['QSPACE/ADT']");
    let mut daemon = Daemon::new(&[&server], QUICK, &settings);
    daemon.serve();
    let is_listening = || TcpStream::connect(("127.0.0.1", port)).is_ok();
    assert!(is_listening());
    daemon.network.set(Line::Cut);
    wait_until(|| !is_listening() && !daemon.site.path("socket").exists());
    daemon.network.set(Line::Open);
    daemon.await_turn(2);
    assert!(is_listening());
}

#[test]
fn a_restart_of_the_database_is_ridden_out() {
    let mut server = Cluster::running();
    let daemons = Daemon::pair(&[&server], "lease=30s", "");
    let mut client = client_of(&daemons);
    commit(&mut client, "before").unwrap();
    server.crash();
    server.start(&[]);
    daemons[0].await_log("open again", 1);
    assert_eq!(drain(&mut client, "Q"), ["before"]);
    assert_eq!(daemons.each_ref().map(Daemon::turns), [1, 0]);
}
