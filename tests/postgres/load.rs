//! Every failure in turn, under load and with default settings.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use atmiq::{Client, Dequeue, ErrorKind, NewMessage};
use nix::sys::signal::Signal;

use crate::{
    common::wait_until,
    postgres::{
        cluster::Cluster,
        daemon::{Daemon, drain, network_pair, queue},
        proxy::Line,
    },
};

const PROMISE: Duration = Duration::from_secs(10);

type Attempt = fn(&mut Client, String) -> (String, atmiq::Result<()>);

/// What each client does over and over.
const WORK: [Attempt; 5] = [enqueue, enqueue, enqueue_in_transaction, forward, forward];

fn enqueue(client: &mut Client, label: String) -> (String, atmiq::Result<()>) {
    let result = client.enqueue(&queue("IN"), NewMessage::new(label.clone()));
    (label, result.map(drop))
}

/// Its outcome is always known, since a lost reply is asked about.
fn transact(
    client: &mut Client,
    work: impl FnOnce(&mut Client) -> atmiq::Result<String>,
) -> (String, atmiq::Result<()>) {
    let mut label = None;
    let result = client.transact(None, |client| work(client).map(|done| label = Some(done)));
    match (label, result) {
        (Some(label), Ok(())) => (label, Ok(())),
        (label, Err(error)) => {
            let is_known = label.is_none() || error.kind() == ErrorKind::RolledBack;
            assert!(is_known, "{error}");
            (String::new(), Err(error))
        }
        (None, Ok(())) => unreachable!(),
    }
}

fn enqueue_in_transaction(client: &mut Client, label: String) -> (String, atmiq::Result<()>) {
    transact(client, |client| {
        let (label, result) = enqueue(client, label);
        result.map(|()| label)
    })
}

/// Moves one message from IN to both LEFT and RIGHT.
fn forward(client: &mut Client, _: String) -> (String, atmiq::Result<()>) {
    transact(client, |client| {
        let content = client.dequeue(&queue("IN"), Dequeue::default())?.content;
        client.enqueue(&queue("LEFT"), content.clone().into())?;
        client.enqueue(&queue("RIGHT"), content.clone().into())?;
        Ok(String::from_utf8(content.data.into()).unwrap())
    })
}

#[derive(Default)]
struct Load {
    stop: AtomicBool,
    acknowledged: [AtomicUsize; WORK.len()],
}

#[derive(Default)]
struct Tally {
    done: Vec<String>,
    unknown: Vec<String>,
}

/// Stops the clients even if the test fails.
struct Stopper<'a>(&'a Load);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        self.0.stop.store(true, Relaxed);
    }
}

impl Load {
    fn run(&self, index: usize, mut client: Client) -> Tally {
        let mut tally = Tally::default();
        for number in (0..).take_while(|_| !self.stop.load(Relaxed)) {
            match WORK[index](&mut client, format!("{index}-{number}")) {
                (label, Ok(())) => {
                    tally.done.push(label);
                    self.acknowledged[index].fetch_add(1, Relaxed);
                }
                (label, Err(error)) => {
                    let is_unknown = error.kind().outcome_is_unknown() && !label.is_empty();
                    tally.unknown.extend(is_unknown.then_some(label));
                    thread::sleep(Duration::from_millis(5));
                }
            }
        }
        tally
    }

    /// Waits until every client has had this many more successes.
    fn await_progress(&self, count: usize) {
        let targets = self
            .acknowledged
            .each_ref()
            .map(|a| a.load(Relaxed) + count);
        let is_reached = |(done, &target): (&AtomicUsize, _)| done.load(Relaxed) >= target;
        wait_until(|| self.acknowledged.iter().zip(&targets).all(is_reached));
    }

    fn survive(&self, failure: &str, fail_over: impl FnOnce()) {
        self.await_progress(30);
        let start = Instant::now();
        fail_over();
        // The first may have been on its way before the failure.
        self.await_progress(2);
        let outage = start.elapsed();
        println!("{failure}: every client was served again after {outage:.1?}");
        assert!(outage < PROMISE, "{failure}: {outage:?}");
    }
}

fn fail_in_every_way(
    load: &Load,
    [a, b]: &mut [Daemon; 2],
    primary: &mut Cluster,
    standby: &Cluster,
) {
    load.survive("daemon killed", || {
        a.stop(Signal::SIGKILL);
        b.await_turn(1);
    });
    a.stand_by();

    load.survive("daemon paused", || {
        b.signal(Signal::SIGSTOP);
        a.await_turn(1);
    });
    b.signal(Signal::SIGCONT);
    b.await_log("standing by", 2);

    load.survive("daemon cut off from the database", || {
        a.network.set(Line::Cut);
        b.await_turn(2);
    });
    a.network.set(Line::Open);
    a.await_log("standing by", 2);

    load.survive("daemon stopped", || {
        assert!(b.stop(Signal::SIGTERM).success());
        a.await_turn(2);
    });
    b.stand_by();

    load.survive("database killed, and its standby promoted", || {
        primary.crash();
        assert_eq!(standby.sql("SELECT pg_promote()"), "t");
    });
    load.await_progress(30);
}

#[test]
fn no_acknowledged_message_is_lost_or_doubled() {
    let mut primary = Cluster::running();
    let standby = primary.add_standby();
    let (mut daemons, connect) = network_pair(&[&standby, &primary]);
    let load = &Load::default();
    let tallies: [Tally; WORK.len()] = thread::scope(|scope| {
        let stopper = Stopper(load);
        let clients = std::array::from_fn(|index| {
            let client = connect();
            scope.spawn(move || load.run(index, client))
        });
        fail_in_every_way(load, &mut daemons, &mut primary, &standby);
        drop(stopper);
        clients.map(|client| client.join().unwrap())
    });

    let mut client = connect();
    let [waiting, mut left, mut right] = ["IN", "LEFT", "RIGHT"].map(|q| drain(&mut client, q));
    let (producers, forwarders) = tallies.split_at(3);
    let mut forwarded: Vec<_> = forwarders.iter().flat_map(|f| f.done.clone()).collect();
    for labels in [&mut left, &mut right, &mut forwarded] {
        labels.sort();
    }
    let is_whole = left == forwarded && right == forwarded;
    assert!(is_whole, "a commit was misreported or partial");

    let mut found = BTreeMap::new();
    for label in waiting.iter().chain(&left) {
        *found.entry(label).or_insert(0) += 1;
    }
    println!("{} messages, of which {} moved", found.len(), left.len());
    for label in producers.iter().flat_map(|producer| &producer.done) {
        assert_eq!(found.remove(label), Some(1), "{label}");
    }
    for (label, copies) in found {
        let was_unknown = producers.iter().any(|p| p.unknown.contains(label));
        assert!(copies == 1 && was_unknown, "{label} was refused or doubled");
    }
}
