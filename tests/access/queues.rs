//! `enqueue` and `dequeue`, and the ways round them.

use atmiq::{Client, Dequeue, ErrorKind, NewMessage, Placement, QueuePath, Selector, Space};

use crate::{
    access::{ALICE, BOB, fails_as, get, put, queue, refused, reload, shared_site, wait_until},
    common::topics::name,
};

fn listed(client: &mut Client) -> Vec<String> {
    let all = client.queues().unwrap().into_iter();
    all.map(|status| format!("{}/{}", status.space, status.queue))
        .collect()
}

pub fn answered_to(reply: Option<&str>, failure: Option<&str>) -> NewMessage {
    let mut message = NewMessage::new("body");
    message.content.reply_queue = reply.map(name);
    message.content.failure_queue = failure.map(name);
    message
}

#[test]
#[ignore = "needs root"]
fn each_permission_covers_only_its_patterns() {
    let rules =
        ALICE.may("enqueue = ['QSPACE/IN.*', '*/X']") + &BOB.may("dequeue = ['QSPACE/IN.*']");
    let site = shared_site(&rules);
    let (mut alice, mut bob) = (ALICE.client(&site), BOB.client(&site));
    let sent = put(&mut alice, "IN.1").unwrap();
    put(&mut alice, "X").unwrap();
    refused(
        put(&mut alice, "OUT"),
        "user:61001 lacks the permission `enqueue` on QSPACE/OUT",
    );
    refused(put(&mut alice, "QSPACE/A/X"), "`enqueue`");
    refused(put(&mut bob, "IN.1"), "`enqueue`");
    refused(
        alice.dequeue(&queue("IN.1"), Dequeue::default().peeking()),
        "`browse` on QSPACE/IN.1",
    );
    for options in [
        Dequeue::default(),
        Dequeue::default().waiting(),
        Dequeue::of(Selector::Id(sent.id)),
    ] {
        refused(
            alice.dequeue(&queue("IN.1"), options),
            "`dequeue` on QSPACE/IN.1",
        );
    }
    refused(get(&mut bob, "NEW"), "`dequeue`");
    assert!(
        get(&mut bob, "IN.1")
            .unwrap()
            .sender
            .starts_with("uid=61001,")
    );
    // What was refused made no queue.
    assert_eq!(listed(&mut site.client()), ["QSPACE/IN.1", "QSPACE/X"]);
}

#[test]
#[ignore = "needs root"]
fn a_space_is_the_same_by_number() {
    let spaces = "[space.OPEN]\nsrvid = 1\n[space.SHUT]\nsrvid = 2\n".to_owned();
    let site = shared_site(&(spaces + &ALICE.may("enqueue = ['OPEN/*']\ndequeue = ['OPEN/*']")));
    let mut alice = ALICE.client(&site);
    let path = |srvid| QueuePath {
        space: Space::Numbered { nodeid: 1, srvid },
        queue: name("Q"),
    };
    alice.enqueue(&path(1), NewMessage::new("x")).unwrap();
    alice.dequeue(&path(1), Dequeue::default()).unwrap();
    refused(
        alice.enqueue(&path(2), NewMessage::new("x")),
        "`enqueue` on SHUT/Q",
    );
    refused(
        alice.dequeue(&path(2), Dequeue::default()),
        "`dequeue` on SHUT/Q",
    );
    let unknown = alice.enqueue(&path(3), NewMessage::new("x")).unwrap_err();
    assert_eq!(unknown.kind(), ErrorKind::UnknownSpace);
    assert!(!unknown.to_string().contains("SHUT"), "{unknown}");
}

#[test]
#[ignore = "needs root"]
fn a_message_id_opens_no_other_queue() {
    let site = shared_site(&ALICE.may("enqueue = ['QSPACE/OWN']\ndequeue = ['QSPACE/OWN']"));
    let mut alice = ALICE.client(&site);
    let secret = put(&mut site.client(), "SECRET").unwrap().id;
    let own = put(&mut alice, "OWN").unwrap().id;
    let ahead_of = |id| {
        let mut message = NewMessage::new("x");
        message.placement = Placement::Before(id);
        message
    };
    let by_id = |id| Dequeue::of(Selector::Id(id));
    alice.enqueue(&queue("OWN"), ahead_of(own)).unwrap();
    fails_as(
        alice.enqueue(&queue("OWN"), ahead_of(secret)),
        ErrorKind::UnknownMessage,
    );
    refused(
        alice.enqueue(&queue("SECRET"), ahead_of(secret)),
        "`enqueue`",
    );
    alice.dequeue(&queue("OWN"), by_id(own)).unwrap();
    fails_as(
        alice.dequeue(&queue("OWN"), by_id(secret)),
        ErrorKind::NoMessage,
    );
}

#[test]
#[ignore = "needs root"]
fn reply_and_failure_queues_need_enqueue_in_batches_too() {
    let site = shared_site(&ALICE.may("enqueue = ['QSPACE/A*']\ndequeue = ['QSPACE/A*']"));
    let mut alice = ALICE.client(&site);
    let good = answered_to(Some("A.REPLY"), Some("A.FAILED"));
    for bad in [
        answered_to(Some("B"), None),
        answered_to(Some("A.REPLY"), Some("B")),
    ] {
        refused(
            alice.enqueue(&queue("A"), bad.clone()),
            "`enqueue` on QSPACE/B",
        );
        refused(
            alice.enqueue_batch(&queue("A"), vec![good.clone(), bad]),
            "`enqueue` on QSPACE/B",
        );
    }
    refused(
        alice.enqueue_batch(&queue("B"), vec![NewMessage::new("x")]),
        "`enqueue` on QSPACE/B",
    );
    alice.enqueue(&queue("A"), good.clone()).unwrap();
    alice.enqueue_batch(&queue("A"), vec![good; 2]).unwrap();
    let mut take = |name| alice.dequeue_batch(&queue(name), Dequeue::default(), 10, 1 << 20);
    refused(take("B"), "`dequeue` on QSPACE/B");
    assert_eq!(take("A").unwrap().len(), 3);
}

#[test]
#[ignore = "needs root"]
fn a_listing_has_what_the_caller_may_use_however_many_pages_come_first() {
    let hidden: String = (0..2100)
        .map(|n| format!("[space.S.queue.H{n}]\n"))
        .collect();
    let own = "[space.S.queue.X]\n[space.S.queue.Y]\n[space.S.queue.Z]\n";
    let rules =
        ALICE.may("enqueue = ['S/X']\ndequeue = ['S/Y']\nadminister = ['S/Z']") + &BOB.may("");
    let site = shared_site(&(hidden + own + &rules));
    assert_eq!(listed(&mut ALICE.client(&site)), ["S/X", "S/Y", "S/Z"]);
    assert!(listed(&mut BOB.client(&site)).is_empty());
}

#[test]
#[ignore = "needs root"]
fn a_reload_reaches_attached_clients_and_waiting_dequeues() {
    let site = shared_site(&ALICE.may("dequeue = ['QSPACE/*']\nenqueue = ['QSPACE/GOES']"));
    let (mut root, mut alice) = (site.client(), ALICE.client(&site));
    let [goes, stays] = ["GOES", "STAYS"].map(|name| {
        let mut client = ALICE.client(&site);
        std::thread::spawn(move || client.dequeue(&queue(name), Dequeue::default().waiting()))
    });
    wait_until(|| {
        root.queues()
            .unwrap()
            .iter()
            .map(|q| q.waiting)
            .sum::<u64>()
            == 2
    });
    refused(put(&mut alice, "STAYS"), "`enqueue`");

    reload(
        &site,
        &ALICE.may("dequeue = ['QSPACE/STAYS']\nenqueue = ['QSPACE/STAYS']"),
    );
    refused(goes.join().unwrap(), "`dequeue` on QSPACE/GOES");
    refused(put(&mut alice, "GOES"), "`enqueue`");
    put(&mut alice, "STAYS").unwrap();
    stays.join().unwrap().unwrap();
}

#[test]
#[ignore = "needs root"]
fn browse_shows_messages_and_takes_none() {
    let site = shared_site(&ALICE.may("browse = ['QSPACE/IN']"));
    let (mut alice, id) = (
        ALICE.client(&site),
        put(&mut site.client(), "IN").unwrap().id,
    );
    let seen = alice.dequeue(&queue("IN"), Dequeue::default().peeking());
    assert_eq!(
        (seen.unwrap().id, listed(&mut alice)),
        (id, vec!["QSPACE/IN".into()])
    );
    refused(get(&mut alice, "IN"), "`dequeue` on QSPACE/IN");
}

#[test]
#[ignore = "needs root"]
fn only_its_owner_reads_a_temporary_queue() {
    let rules = "enqueue = ['QSPACE/~tmp.*']\ndequeue = ['QSPACE/~tmp.*']";
    let site = shared_site(&(ALICE.may(rules) + &BOB.may(rules)));
    let (mut alice, mut bob) = (ALICE.client(&site), BOB.client(&site));
    let own = alice.open_temporary_queue(&queue("Q").space).unwrap();
    put(&mut bob, own.queue.as_str()).unwrap();
    refused(get(&mut bob, own.queue.as_str()), "");
    get(&mut alice, own.queue.as_str()).unwrap();
}
