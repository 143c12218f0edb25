//! Connections that break, and daemons that stop, pause or vanish.

use std::{
    env,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use atmiq::{Client, Dequeue, Durability, ErrorKind, NewMessage, Timeout};
use nix::sys::signal::Signal;

use crate::{
    common::{
        queues::await_reader,
        station::{Station, reserve_port},
        succeeds, wait_until,
    },
    network::{drain, put, queue, relay::Relay},
};

fn has_message(station: &Station) -> bool {
    station
        .site
        .client()
        .dequeue(&queue(), Dequeue::default().peeking())
        .is_ok()
}

/// In all queues, the error queue among them.
fn stored(station: &Station) -> u64 {
    let queues = station.site.client().queues().unwrap();
    queues.iter().map(|queue| queue.depth).sum()
}

#[test]
fn a_lost_reply_doubles_nothing() {
    let station = Station::running("");
    let relay = Relay::to(&station.tls);
    let mut client = station.by_password(&relay.address);
    relay.cut_at_next_reply();
    let lost = client
        .enqueue(&queue(), NewMessage::new("once"))
        .unwrap_err();
    assert_eq!(lost.kind(), ErrorKind::DaemonLost);
    assert_eq!(drain(&mut client, "Q"), ["once"]);

    put(&mut client, "read once");
    relay.cut_at_next_reply();
    let message = client.dequeue(&queue(), Dequeue::default()).unwrap();
    assert_eq!(message.content.data, "read once");
    assert_eq!(stored(&station), 0);

    client.begin(None).unwrap();
    put(&mut client, "committed");
    relay.cut_at_next_reply();
    client.commit().unwrap();
    assert_eq!(drain(&mut client, "Q"), ["committed"]);
}

#[test]
fn a_message_that_was_not_sent_whole_returns() {
    let station = Station::running("");
    let body = vec![7; 12 << 20];
    station
        .site
        .client()
        .enqueue(&queue(), NewMessage::new(body.clone()))
        .unwrap();
    let relay = Relay::to(&station.tls);
    let mut client = station.by_password(&relay.address);
    relay.cut_at_next_reply();
    let again = client.dequeue(&queue(), Dequeue::default()).unwrap();
    assert!(again.content.data == body);
    assert_eq!(stored(&station), 0);
}

#[test]
fn a_waiting_reader_whose_link_fails_swallows_no_message() {
    let station = Station::running("");
    let (relay, mut near) = (Relay::to(&station.tls), station.site.client());
    let take = |client: &mut Client| {
        let message = client.dequeue(&queue(), Dequeue::default().waiting());
        message.unwrap().content.data
    };
    let mut far = station.by_password(&relay.address);
    put(&mut near, "makes the queue");
    take(&mut near);
    let reader = thread::spawn(move || [take(&mut far), take(&mut far)]);

    await_reader(&mut near);
    relay.set_silent(true);
    put(&mut near, "while it is silent");
    assert_eq!(take(&mut near), "while it is silent");
    put(&mut near, "once it is back");
    relay.set_silent(false);

    await_reader(&mut near);
    relay.cut_at_next_reply();
    put(&mut near, "across a cut");
    assert_eq!(reader.join().unwrap(), ["once it is back", "across a cut"]);
    assert_eq!(stored(&station), 0);
}

#[test]
fn a_volatile_commit_that_nobody_remembers_is_not_called_rolled_back() {
    let mut station = Station::running("");
    let relay = Relay::to(&station.tls);
    let mut client = station.by_password(&relay.address);
    let mut message = NewMessage::new("volatile");
    message.durability = Some(Durability::Volatile);
    client.begin(None).unwrap();
    client.enqueue(&queue(), message).unwrap();
    relay.hold_new_connections(true);
    relay.cut_at_next_reply();
    let commit = thread::spawn(move || client.commit());
    wait_until(|| has_message(&station));
    station.stop(Signal::SIGKILL);
    station.start();
    relay.hold_new_connections(false);
    let outcome = commit.join().unwrap().unwrap_err();
    assert_eq!(outcome.kind(), ErrorKind::CommitUnknown, "{outcome}");
}

#[test]
fn a_reply_that_is_arriving_outlasts_the_timeout() {
    let station = Station::running("");
    let body = vec![7; 512 << 10];
    let message = NewMessage::new(body.clone());
    station.site.client().enqueue(&queue(), message).unwrap();
    let relay = Relay::slow(&station.tls, Duration::from_millis(35));
    let mut client = station.by_password(&relay.address);
    client.set_timeout(Timeout::After(Duration::from_millis(500)));
    let message = client.dequeue(&queue(), Dequeue::default()).unwrap();
    assert!(message.content.data == body);
}

#[test]
fn an_outcome_is_forgotten_once_its_client_has_read_it() {
    let mut station = Station::running("");
    let mut client = station.by_certificate();
    for _ in 0..3 {
        client
            .transact(None, |client| {
                client.enqueue(&queue(), NewMessage::new("x"))
            })
            .unwrap();
    }
    drop(client);
    station.await_log("a client left");
    station.stop(Signal::SIGTERM);
    let store = rusqlite::Connection::open(station.site.path("data/atmiq.db")).unwrap();
    let count = store.query_row("SELECT count(*) FROM outcome", [], |row| row.get(0));
    assert_eq!(count, Ok(0));
}

#[test]
fn a_restart_costs_an_idle_client_nothing() {
    let mut station = Station::running("");
    let mut client = station.by_certificate();
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        station.stop(signal);
        station.start();
        put(&mut client, "after");
    }
    assert_eq!(drain(&mut client, "Q"), ["after", "after"]);
}

/// Two daemons with stores of their own, and one pair of credentials.
fn pair() -> (Station, Station) {
    let (first, mut second) = (Station::running(""), Station::configured("", ""));
    for file in ["tls/server.pem", "tls/server.key"] {
        second.write(file, &first.read(file));
    }
    second.start();
    (first, second)
}

#[test]
fn a_waiting_call_follows_a_clean_stop_to_the_next_daemon() {
    let (mut first, second) = pair();
    put(&mut second.site.client(), "there");
    let mut client = first.by_password(&format!("{},{}", first.tls, second.tls));
    let waiter = thread::spawn(move || client.dequeue(&queue(), Dequeue::default().waiting()));
    first.stop(Signal::SIGTERM);
    assert_eq!(waiter.join().unwrap().unwrap().content.data, "there");
}

#[test]
fn clients_leave_a_paused_daemon() {
    let (first, second) = pair();
    let (_holder, refusing) = reserve_port();
    let network = format!("tls://127.0.0.1:{refusing},{},{}", first.tls, second.tls);
    let local = format!("{},{}", first.site.address(), second.site.address());
    let (mut remote, mut near) = (first.by_password(&network), first.by_password(&local));
    first.pause();
    thread::scope(|scope| {
        scope.spawn(|| {
            // The kernel has taken the request, so the daemon may yet act on it.
            let lost = remote
                .enqueue(&queue(), NewMessage::new("unknown"))
                .unwrap_err();
            assert_eq!(lost.kind(), ErrorKind::DaemonLost);
            put(&mut remote, "remote");
        });
        // A local request is withdrawn, and goes to the next.
        scope.spawn(|| put(&mut near, "near"));
        scope.spawn(|| put(&mut first.by_password(&network), "newcomer"));
        scope.spawn(|| put(&mut first.by_password(&local), "newcomer"));
    });
    let mut moved = drain(&mut second.site.client(), "Q");
    moved.sort();
    assert_eq!(moved, ["near", "newcomer", "newcomer", "remote"]);
}

#[test]
fn several_addresses_are_tried_until_the_deadline() {
    let mut station = Station::running("");
    let mut client = station.by_password(&format!("{},{}", station.tls, station.tcp));
    station.stop(Signal::SIGKILL);
    client.set_timeout(Timeout::After(Duration::from_millis(500)));
    let (began, absent) = (Instant::now(), client.queues().unwrap_err());
    assert_eq!(absent.kind(), ErrorKind::NoDaemon);
    assert!(absent.to_string().contains(&station.tls) && absent.to_string().contains(&station.tcp));
    assert!(began.elapsed() >= Duration::from_millis(400));
    client.set_timeout(Timeout::Default);
    let caller = thread::spawn(move || put(&mut client, "late"));
    station.start();
    caller.join().unwrap();
}

#[test]
fn a_dead_peer_is_noticed_on_both_sides() {
    const INSIDE: &str = "TEST_HAS_ITS_OWN_NETWORK";
    if env::var_os(INSIDE).is_none() {
        let mut again = Command::new("unshare");
        again
            .args(["--map-root-user", "--net"])
            .arg(env::current_exe().unwrap());
        again.args([
            "--exact",
            "network::failures::a_dead_peer_is_noticed_on_both_sides",
        ]);
        assert!(succeeds(again.env(INSIDE, "1").output().unwrap()).contains("1 passed"));
        return;
    }
    let loopback = |state| {
        let mut ip = Command::new("ip");
        ip.env("PATH", "/usr/sbin:/sbin:/usr/bin:/bin")
            .args(["link", "set", "lo", state]);
        succeeds(ip.output().unwrap())
    };
    loopback("up");
    let station = Station::running("dead_peer_timeout = '3s'");
    let [mut holder, mut waiter, mut idler]: [Client; 3] =
        std::array::from_fn(|_| station.by_certificate());
    put(&mut holder, "held");
    holder.begin(None).unwrap();
    holder.dequeue(&queue(), Dequeue::default()).unwrap();
    assert!(!has_message(&station));
    loopback("down");
    let lost = waiter.dequeue_with(
        &queue(),
        Dequeue::default().waiting(),
        Timeout::Never.into(),
    );
    assert_eq!(lost.unwrap_err().kind(), ErrorKind::DaemonLost);
    wait_until(|| {
        station
            .log()
            .matches("its machine stopped answering")
            .count()
            == 3
    });
    assert!(has_message(&station));
    // Each end gives up by itself, and only the listener is left.
    wait_until(|| {
        !std::fs::read_to_string("/proc/net/tcp")
            .unwrap()
            .contains(" 01 0")
    });
    loopback("up");
    assert_eq!(holder.commit().unwrap_err().kind(), ErrorKind::RolledBack);
    assert_eq!(drain(&mut idler, "Q"), ["held"]);
}
