//! What `crates/testing/src/compatibility/fixture/script.rs` left in the store of format 1.

use atmiq::{BufferType, Dequeue, Disposition, Durability, Message, Start, TransactionState::*};

use crate::common::{Site, queues::report, succeeds, topics::name, wait_until};

/// Uses all of it up.
pub fn check(site: &Site) {
    messages(site);
    transactions(site);
    topics(site);
    sequencer(site);
    definition(site);
}

pub fn take(site: &Site, queue: &str, count: usize) -> Vec<Message> {
    let (mut client, queue) = (site.client(), queue.parse().unwrap());
    let mut messages = Vec::new();
    wait_until(|| {
        messages.extend(client.dequeue(&queue, Dequeue::default()));
        messages.len() == count
    });
    messages
}

fn text(data: &[u8]) -> &str {
    str::from_utf8(data).unwrap()
}

pub fn bodies(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(|m| text(&m.content.data)).collect()
}

fn definition(site: &Site) {
    let shown = report(site, "queue show BANK/DEFINED");
    assert_eq!(shown["paused"], true);
    assert_eq!(shown["settings"]["mode"], "lifo");
    assert_eq!(shown["settings"]["high_depth"], 7);
}

fn messages(site: &Site) {
    let queues = site.client().queues().unwrap();
    assert!(queues.iter().all(|queue| queue.damaged == 0));
    let status = |name: &str| queues.iter().find(|q| q.queue.as_str() == name).unwrap();
    assert_eq!((status("SHAPES").ready, status("SHAPES").delayed), (8, 1));
    assert_eq!((status("HELD").locked, status("HELD").uncommitted), (1, 1));
    assert_eq!((status("SHAPES").srvid, status("shop").depth), (100, 1));

    let mut shapes = take(site, "BANK/SHAPES", 8);
    let large = "large".repeat(1000);
    let ubf = shapes.remove(6).content;
    assert_eq!(
        (ubf.buffer_type, &ubf.data[..4]),
        (BufferType::Ubf, &b"AUBF"[..])
    );
    assert_eq!(
        bodies(&shapes),
        ["top", "full", "before", "plain", "{}", "", &large]
    );
    let types: Vec<_> = shapes[3..6].iter().map(|m| m.content.buffer_type).collect();
    assert_eq!(
        types,
        [BufferType::Carray, BufferType::Json, BufferType::Null,]
    );
    let (full, content) = (&shapes[1], &shapes[1].content);
    assert_eq!(
        (full.priority.get(), full.correlation.clone()),
        (90, "order 1".parse().ok())
    );
    assert_eq!(
        full.expires_at.unwrap().since(full.enqueued_at).as_secs(),
        3600
    );
    assert_eq!(full.sender, "uid=1000,pid=1,name=recorder");
    assert_eq!(
        (content.buffer_type, content.user_code, content.app_key),
        (BufferType::String, -7, 8)
    );
    assert_eq!(
        (
            content.reply_queue.clone(),
            content.failure_queue.clone(),
            content.reply_durability
        ),
        (
            Some(name("REPLY")),
            Some(name("FAILURE")),
            Some(Durability::Persistent)
        )
    );
    assert_eq!(
        take(site, "BANK/ERRORQ", 1)[0].failed_in,
        Some(name("FRAGILE"))
    );
    assert_eq!(
        bodies(&take(site, "BANK/DECIDED", 3)),
        ["decided", "decided", "unheard"]
    );
}

fn transactions(site: &Site) {
    let listed = site.client().transactions().unwrap();
    let states: Vec<_> = listed.iter().map(|transaction| transaction.state).collect();
    assert_eq!(
        states,
        [Prepared, ForcedCommit, ForcedRollback, Committing, Mixed]
    );
    assert_eq!(listed[3].participants[0].resource, name("ledger"));
    succeeds(site.run(&["tx", "commit", "7:01:01"], b""));
    assert_eq!(
        bodies(&take(site, "BANK/HELD", 2)),
        ["branch 1", "branch 2"]
    );
}

fn topics(site: &Site) {
    let news = ["1", "2", "\"prepared\""];
    let replayed = site.replay("news", Start::Epoch);
    assert_eq!(
        replayed.iter().map(|m| text(&m.data)).collect::<Vec<_>>(),
        news
    );
    assert_eq!(bodies(&take(site, "BANK/NARROW", 3)), news);
    assert_eq!(site.replay("prices", Start::Epoch).len(), 3);
    assert_eq!(
        succeeds(site.run(&["query", "prices"], b"")),
        "{\"id\":\"a\",\"price\":3}\n"
    );
    assert_eq!(site.named_stream("publisher").last_persisted().0, 7);
}

fn sequencer(site: &Site) {
    let (mut client, adt) = (site.client(), name("adt"));
    assert_eq!(client.sequencers().unwrap()[0].counters.duplicated, 1);
    assert_eq!(
        client.sequencer_incidents(&adt).unwrap()[0]
            .control_id
            .as_deref(),
        Some("c1")
    );
    let mut released = take(site, "BANK/ADT", 2);
    let mut send = |number: u8| {
        let message =
            format!("MSH|^~\\&|LAB|GENERAL|EHR|WEST|||ADT^A01|c{number}|P|2.5|{number}\r");
        client.sequence(&adt, message).unwrap().disposition
    };
    assert_eq!(
        [1, 4].map(&mut send),
        [Disposition::Duplicate, Disposition::Released]
    );
    released.extend(take(site, "BANK/ADT", 2));
    let endings = bodies(&released)
        .into_iter()
        .map(|body| body.split_once("A01|").unwrap().1);
    assert_eq!(
        endings.collect::<Vec<_>>(),
        [
            "c1|P|2.5|1\r",
            "c3|P|2.5|2\r",
            "c4|P|2.5|3\r",
            "c5|P|2.5|4\r"
        ]
    );
}
