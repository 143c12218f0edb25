//! `publish` and `subscribe`, leases, and the names that clients own.

use atmiq::{
    Acks, BufferType, Command, Deletion, Event, Query, Start, Stream, Subscription, Topics,
    stores::{BookmarkStore, DaemonBookmarks},
};
use serde_json::json;

use crate::{
    access::{ALICE, BOB, CAROL, get, put, queue, refused, reload, shared_site},
    common::topics::{
        assert_quiet, following, name, next_event, next_message, publication, until_ack,
    },
};

const KEYED: &str = "[topic.'@']\nkey = ['/id']\n";

fn everything(start: Start) -> Subscription {
    Subscription::new(name("all"), Topics::Matching(".".into()), start)
}

fn query(topics: Topics) -> Subscription {
    Subscription::query(name("query"), topics, Query::default())
}

fn topics_until_completed(stream: &mut Stream, subscription: Subscription) -> Vec<String> {
    stream.subscribe(subscription, Acks::COMPLETED).unwrap();
    let messages = until_ack(stream, Acks::COMPLETED).0.into_iter();
    messages.map(|message| message.topic.to_string()).collect()
}

fn consume(stream: &mut Stream, from: &str) -> atmiq::Result<u64> {
    let command = Command::Consume {
        filter: None,
        id: name(from),
        queue: queue(from),
        max_backlog: 1,
        lease: None,
    };
    stream.execute(command, Acks::NONE)
}

#[track_caller]
fn ends(stream: &mut Stream, lack: &str) {
    match next_event(stream) {
        Event::Ended(_, cause) => refused(Err::<(), _>(cause), lack),
        other => panic!("{other:?}"),
    }
}

#[test]
#[ignore = "needs root"]
fn publishing_and_deleting_need_publish() {
    let rules =
        ALICE.may("publish = ['own.*']") + &BOB.may("publish = ['own.*']\nsubscribe = ['*']");
    let site = shared_site(&(rules + KEYED));
    let record = |topic| publication(topic, &json!({"id": 1}));
    let mut client = ALICE.client(&site);
    client.publish(record("own.a")).unwrap();
    refused(client.publish(record("other")), "`publish` on other");

    let mut stream = ALICE.stream(&site);
    for topic in ["own.b", "other", "own.c"] {
        stream.publish(record(topic)).unwrap();
    }
    let [failure] = &stream.flush().unwrap()[..] else {
        panic!("one is refused")
    };
    assert_eq!(failure.sequence, 2);
    refused(Err::<(), _>(failure.error.clone()), "`publish` on other");

    let like = || Deletion::Like(BufferType::Json, r#"{"id":1}"#.into());
    let all = || Deletion::Where("1=1".into());
    let delete = |stream: &mut Stream, topic, which| {
        stream.execute(Command::Delete(name(topic), which), Acks::NONE)
    };
    for which in [like(), all(), Deletion::Keys(vec!["1".into()])] {
        refused(delete(&mut stream, "other", which), "`publish` on other");
    }
    refused(delete(&mut stream, "own.a", all()), "`subscribe` on own.a");
    delete(&mut stream, "own.a", like()).unwrap();
    delete(&mut BOB.stream(&site), "own.b", all()).unwrap();
    let left = topics_until_completed(&mut site.stream(), query(Topics::Matching(".".into())));
    assert_eq!(left, ["own.c"]);
}

#[test]
#[ignore = "needs root"]
fn subscriptions_and_queries_give_only_permitted_topics() {
    let site =
        shared_site(&(ALICE.may("subscribe = ['open*']") + &BOB.may("publish = ['*']") + KEYED));
    for topic in ["secret", "open"] {
        site.publish(topic, [json!({"id": 1})]);
    }
    let mut stream = ALICE.stream(&site);
    for forbidden in [
        following("secret", Start::Epoch),
        query(Topics::Named(name("secret"))),
    ] {
        refused(
            stream.subscribe(forbidden, Acks::NONE),
            "`subscribe` on secret",
        );
    }
    refused(
        BOB.stream(&site)
            .subscribe(everything(Start::Now), Acks::NONE),
        "`subscribe`",
    );
    for allowed in [
        query(Topics::Named(name("open"))),
        query(Topics::Matching(".".into())),
        everything(Start::Epoch),
    ] {
        assert_eq!(topics_until_completed(&mut stream, allowed), ["open"]);
    }
    for topic in ["secret", "open.later"] {
        site.publish(topic, [json!({"id": 2})]);
    }
    assert_eq!(next_message(&mut stream).topic, name("open.later"));
}

#[test]
#[ignore = "needs root"]
fn a_reload_ends_or_narrows_open_subscriptions() {
    let site = shared_site(&ALICE.may("subscribe = ['a', 'b']"));
    let (mut named, mut pattern) = (ALICE.stream(&site), ALICE.stream(&site));
    named
        .subscribe(following("a", Start::Now), Acks::NONE)
        .unwrap();
    pattern
        .subscribe(everything(Start::Now), Acks::NONE)
        .unwrap();
    reload(&site, &ALICE.may("subscribe = ['b', 'c']"));
    for topic in ["a", "b", "c"] {
        site.publish(topic, [json!(1)]);
    }
    ends(&mut named, "`subscribe` on a");
    assert_quiet(&mut named);
    for topic in ["b", "c"] {
        assert_eq!(next_message(&mut pattern).topic, name(topic));
    }
    reload(&site, &ALICE.may(""));
    ends(&mut pattern, "`subscribe`");
}

#[test]
#[ignore = "needs root"]
fn a_reload_ends_a_query_that_is_under_way() {
    let site = shared_site(&(ALICE.may("subscribe = ['*']") + KEYED));
    site.publish("secret", [json!({"id": 1})]);
    let mut stream = ALICE.stream(&site);
    stream
        .subscribe(query(Topics::Matching(".".into())), Acks::NONE)
        .unwrap();
    reload(&site, &(ALICE.may("subscribe = ['open']") + KEYED));
    ends(&mut stream, "`subscribe` on secret");
}

#[test]
#[ignore = "needs root"]
fn leases_need_dequeue_and_end_with_it() {
    let site = shared_site(&ALICE.may("dequeue = ['QSPACE/OWN']\nsubscribe = ['*']"));
    let (mut root, mut stream) = (site.client(), ALICE.stream(&site));
    put(&mut root, "OWN").unwrap();
    refused(consume(&mut stream, "OTHER"), "`dequeue` on QSPACE/OTHER");
    consume(&mut stream, "OWN").unwrap();
    assert_eq!(next_message(&mut stream).data, "body");
    reload(&site, &ALICE.may("subscribe = ['*']"));
    ends(&mut stream, "`dequeue` on QSPACE/OWN");
    get(&mut root, "OWN").unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_publishers_name_stays_its_first_users() {
    let rules = ALICE.may("publish = ['*']")
        + &BOB.may("publish = ['*']")
        + &CAROL.may("act_for = ['user:61001']");
    let mut site = shared_site(&rules);
    let mut first = ALICE.log_on(&site, "feed").unwrap();
    let lack = "`act_for` on user:61001, who owns the client name feed";
    refused(BOB.log_on(&site, "feed"), lack);
    first.publish(publication("t", &json!(1))).unwrap();
    assert!(first.flush().unwrap().is_empty());
    drop(first);
    site.crash_and_restart();
    refused(BOB.log_on(&site, "feed"), lack);
    for user in [CAROL, ALICE] {
        assert_eq!(user.log_on(&site, "feed").unwrap().last_persisted().0, 1);
    }
    let _own = site.named_stream("daemons");
    refused(ALICE.log_on(&site, "daemons"), "the daemon's own user");
}

#[test]
#[ignore = "needs root"]
fn a_bookmark_store_stays_its_first_users() {
    let rules = ALICE.may("subscribe = ['*']") + &BOB.may("subscribe = ['*']") + &CAROL.may("");
    let mut site = shared_site(&rules);
    site.publish("t", [json!(1)]);
    let bookmark = site.replay("t", Start::Epoch)[0].bookmark;
    let (id, store) = (name("m"), || DaemonBookmarks::new(name("store")));
    store()
        .with(&mut ALICE.client(&site))
        .persisted(&id, bookmark)
        .unwrap();
    site.crash_and_restart();

    let (mut bob, lack) = (
        BOB.client(&site),
        "user:61001, who owns the bookmark store store",
    );
    for id in ["a", "m", "z"].map(name) {
        refused(store().with(&mut bob).most_recent(&id), lack);
        refused(store().with(&mut bob).persisted(&id, bookmark), lack);
    }
    refused(store().with(&mut bob).purge(None), lack);
    DaemonBookmarks::new(name("bobs"))
        .with(&mut bob)
        .persisted(&id, bookmark)
        .unwrap();
    refused(
        store().with(&mut CAROL.client(&site)).most_recent(&id),
        "`subscribe`",
    );

    let mut alice = ALICE.client(&site);
    assert_eq!(
        store().with(&mut alice).most_recent(&id),
        Ok(Some(bookmark))
    );
    store().with(&mut alice).purge(None).unwrap();
    assert_eq!(store().with(&mut bob).most_recent(&id), Ok(None));
}
