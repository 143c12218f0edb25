//! `atmiq backup` and `atmiq restore`.

mod files;
mod mishaps;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    thread,
};

use atmiq::{Client, Dequeue, NewMessage, TransactionState};
use atmiq_proto::{
    wire::{BranchCall, Reply, request},
    xa::{Code, Participant},
};
use nix::sys::signal::Signal;

use crate::common::{
    Site, fails,
    queues::{drain, put, queue, report, run},
    raw::{self, Raw, frame},
    succeeds,
    topics::numbered,
    wait_until,
};

/// The names in the site's folder, but for the daemon's own.
fn leftovers(site: &Site) -> Vec<String> {
    let entries = fs::read_dir(site.path("")).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let is_other = |name: &String| name != "data" && !name.starts_with("socket");
    let mut names: Vec<_> = names.filter(is_other).collect();
    names.sort();
    names
}

#[track_caller]
fn branch_call(raw: &mut Raw, xid: &str, call: BranchCall) {
    let answer = raw.ask(&frame(request::Branch(xid.parse().unwrap(), call)));
    assert_eq!(answer, Ok(Reply::Xa(Code(0))));
}

/// Prepares a branch that puts its XID in `to`, and perhaps takes a message.
fn prepare(site: &Site, xid: &str, from: Option<&str>, to: &str) {
    let mut raw = Raw::greeted(site);
    let start = request::Branch(xid.parse().unwrap(), BranchCall::Start);
    let Ok(Reply::Begun(id)) = raw.ask(&frame(start)) else {
        panic!("{xid} did not start")
    };
    let id = Some(id);
    let take = from.map(|from| raw::dequeue(id, from, Dequeue::default()));
    let put = raw::enqueue(id, to, NewMessage::new(xid.to_owned()));
    for request in take.into_iter().chain([put]) {
        raw.ask(&request).unwrap();
    }
    branch_call(&mut raw, xid, BranchCall::End);
    branch_call(&mut raw, xid, BranchCall::Prepare);
}

#[test]
fn a_backup_taken_under_load_restores_whole_with_its_prepared_branches() {
    let mut site = Site::running();
    let token = |number: usize| format!("{number:04}").repeat(4000);
    let mut client = site.client();
    for number in 0..300 {
        put(&mut client, "RING", token(number));
    }
    for (xid, body) in [("7:01:01", "taken"), ("7:02:01", "given back")] {
        put(&mut client, "HELD", body);
        prepare(&site, xid, Some("HELD"), "DONE");
    }
    client.begin(None).unwrap();
    put(&mut client, "DONE", "never committed");

    // Each commit moves a token to the back of the ring, and counts itself in another queue.
    let (turns, is_done) = (AtomicU64::new(0), AtomicBool::new(false));
    let turn = |mut client: Client| {
        while !is_done.load(SeqCst) {
            let turned = client.transact(None, |client| {
                let message = client.dequeue(&queue("RING"), Dequeue::default())?;
                client.enqueue(&queue("RING"), message.content.into())?;
                client.enqueue(&queue("TURNS"), NewMessage::new("turn"))
            });
            turned.unwrap();
            turns.fetch_add(1, SeqCst);
        }
    };
    let (before, output) = thread::scope(|scope| {
        for client in [site.client(), site.client(), site.client()] {
            scope.spawn(|| turn(client));
        }
        wait_until(|| turns.load(SeqCst) >= 30);
        let taken = (turns.load(SeqCst), run(&site, "backup all.db --json"));
        is_done.store(true, SeqCst);
        taken
    });
    let saved: serde_json::Value = serde_json::from_str(&succeeds(output)).unwrap();
    assert_eq!(saved["prepared"], serde_json::json!(["7:01:01", "7:02:01"]));
    let mode = site.path("all.db").metadata().unwrap().permissions().mode();
    assert_eq!(
        (mode & 0o777, leftovers(&site)),
        (0o600, vec!["all.db".into()])
    );
    let late = site
        .client()
        .enqueue(&queue("LATE"), NewMessage::new("lost"));
    site.stop(Signal::SIGKILL);

    let told = succeeds(run(&site, "restore all.db --data new"));
    assert!(told.contains("  7:02:01\n"), "{told}");
    succeeds(run(&site, "check --data new"));
    site.start_on_sqlite(&["--data", "new"]);
    let mut ring = drain(&mut site.client(), "RING");
    ring.sort();
    assert!(ring.into_iter().eq((0..300).map(token)));
    let counted = drain(&mut site.client(), "TURNS").len() as u64;
    assert!((before..turns.into_inner()).contains(&counted));
    assert_eq!(saved["messages"], 300 + 4 + counted);
    assert!(
        ["HELD", "DONE", "LATE"]
            .iter()
            .all(|name| drain(&mut site.client(), name).is_empty())
    );

    let mut coordinator = Raw::greeted(&site);
    branch_call(&mut coordinator, "7:01:01", BranchCall::Commit);
    branch_call(&mut coordinator, "7:02:01", BranchCall::Rollback);
    assert_eq!(drain(&mut site.client(), "HELD"), ["given back"]);
    assert_eq!(drain(&mut site.client(), "DONE"), ["7:01:01"]);
    let fresh = site
        .client()
        .enqueue(&queue("LATE"), NewMessage::new("new"));
    assert_ne!(fresh.unwrap().id.0[..16], late.unwrap().id.0[..16]);
}

#[test]
fn a_backup_lacks_a_message_that_its_reader_has_just_confirmed() {
    let mut site = Site::configured("handover_timeout = '1ms'");
    let mut reader = site.client();
    put(&mut reader, "Q", "read");
    put(&mut reader, "Q", "unread");
    reader.dequeue(&queue("Q"), Dequeue::default()).unwrap();
    reader.queues().unwrap();
    assert_eq!(report(&site, "backup all.db")["messages"], 1);
    site.stop(Signal::SIGKILL);

    succeeds(run(&site, "restore all.db --data new"));
    site.start_on_sqlite(&["--data", "new", "--config", "atmiq.toml"]);
    assert_eq!(drain(&mut site.client(), "Q"), ["unread"]);
    assert!(drain(&mut site.client(), "ERRORQ").is_empty());
}

#[test]
fn a_restored_coordinator_finishes_its_decisions_and_leaves_the_rest_to_the_operator() {
    let node = Site::configured("[space.BANK]");
    let settings = format!(
        "[node.bank]\naddress = '{}'\nspaces = ['BANK']",
        node.address()
    );
    let mut home = Site::configured(&settings);
    // While its client is attached, no resolver touches the branch.
    let begin = |home: &Site| {
        let mut client = Raw::greeted(home);
        let id = client
            .call(request::Begin {
                has_resources: true,
                ..raw::begin()
            })
            .unwrap();
        let xid = format!("{}:{id}:{:016x}", i32::from_be_bytes(*b"atmq"), 1);
        prepare(&node, &xid, None, "BANK/PAID");
        (client, id, xid)
    };
    let (mut client, id, decided) = begin(&home);
    let bank = Participant::new("bank".parse().unwrap(), 1);
    let commit = frame(request::Commit(id, vec![bank]));
    client.ask(&commit).unwrap();
    let (_client, _, undecided) = begin(&home);
    assert_eq!(report(&home, "backup first.db")["decisions"], 1);
    home.stop(Signal::SIGKILL);

    // Twice over, and the first time with no resolver, so that the decision's id is two stores old.
    succeeds(run(&home, "restore first.db --data second"));
    home.start_on_sqlite(&["--data", "second"]);
    succeeds(run(&home, "backup second.db"));
    home.stop(Signal::SIGKILL);
    succeeds(run(&home, "restore second.db --data third"));
    home.start_on_sqlite(&["--data", "third"]);
    let listed = home.client().transactions().unwrap();
    assert_eq!(
        (listed[0].id, listed[0].state),
        (id, TransactionState::Committing)
    );
    assert_eq!(listed[0].participants[0].xid, decided);
    home.stop(Signal::SIGKILL);

    home.start_on_sqlite(&["--data", "third", "--config", "atmiq.toml"]);
    wait_until(|| home.client().transactions().unwrap().is_empty());
    assert_eq!(drain(&mut node.client(), "BANK/PAID"), [decided]);
    // A scan that has rolled back a branch of the new store has seen the old one too.
    drop(begin(&home));
    wait_until(|| node.client().transactions().unwrap().len() == 1);
    succeeds(run(&home, &format!("tx commit {undecided}")));
    assert_eq!(drain(&mut node.client(), "BANK/PAID"), [undecided]);
}

#[test]
fn topics_come_back_and_a_subscriber_resumes_where_the_daemon_had_it() {
    let mut site = Site::configured("[topic.prices]\nkey = ['/n']");
    site.publish("prices", numbered(0..4));
    let resume = "subscribe prices --resume reader --count 2";
    assert_eq!(succeeds(run(&site, resume)), "{\"n\":0}\n{\"n\":1}\n");
    let old = site.replay("prices", atmiq::Start::Epoch)[0].bookmark;
    let saved = report(&site, "backup topics.db");
    assert_eq!(
        (&saved["entries"], &saved["records"]),
        (&4.into(), &4.into())
    );
    site.stop(Signal::SIGTERM);

    let [first, second] =
        ["new", "other"].map(|data| report(&site, &format!("restore topics.db --data {data}")));
    assert_eq!(first["store"], saved["store"]);
    assert!(first["new_store"] != saved["store"] && first["new_store"] != second["new_store"]);
    site.start_on_sqlite(&["--data", "new", "--config", "atmiq.toml"]);
    assert_eq!(succeeds(run(&site, resume)), "{\"n\":2}\n{\"n\":3}\n");
    assert_eq!(succeeds(run(&site, "query prices")).lines().count(), 4);
    let stale = run(&site, &format!("subscribe prices --from {old}"));
    fails(stale, 1, "not one of this store's log");
}
