//! What a publish store has left after its publisher's crash, when others have used the name.

use std::fs;

use atmiq::{
    Command, ErrorKind, Start, Stream,
    stores::{FilePublishStore, MemoryPublishStore, PublishStore},
};
use serde_json::json;

use crate::common::{Site, topics::*};

/// The messages 1 to 3, under those sequence ids.
fn fill(store: &mut dyn PublishStore) {
    for n in 1..=3 {
        let command = Command::Publish(publication("sales", &json!({ "n": n })));
        store.append(n, &command).unwrap();
    }
}

fn file(site: &Site) -> FilePublishStore {
    FilePublishStore::open(site.path("till")).unwrap()
}

fn open(site: &Site, store: impl PublishStore + 'static) -> Stream {
    let mut options = options(site.address(), Some("till"));
    options.store = Some(Box::new(store));
    Stream::open(options).unwrap()
}

fn reports(mut stream: Stream) -> Vec<(u64, ErrorKind)> {
    let failed = stream.flush().unwrap().into_iter();
    failed.map(|one| (one.sequence, one.error.kind())).collect()
}

fn intrude(site: &Site, numbers: std::ops::Range<u64>) {
    let mut other = site.named_stream("till");
    for body in numbered(numbers) {
        other.publish(publication("sales", &body)).unwrap();
    }
    assert_eq!(reports(other), []);
}

fn sales(site: &Site) -> Vec<u64> {
    numbers(&site.replay("sales", Start::Epoch))
}

#[test]
fn those_whose_ids_were_taken_are_kept_until_reported_and_the_rest_are_sent() {
    let mut site = Site::configured("");
    fill(&mut file(&site));
    intrude(&site, 10..12);
    // This run dies before it flushes.
    drop(open(&site, file(&site)));
    site.crash_and_restart();
    let taken = [(1, ErrorKind::Conflict), (2, ErrorKind::Conflict)];
    assert_eq!(reports(open(&site, file(&site))), taken);
    assert_eq!(reports(open(&site, file(&site))), []);
    assert_eq!(sales(&site), [10, 11, 3]);
}

#[test]
fn the_same_bodies_from_another_client_do_not_pass_for_them() {
    let site = Site::configured("");
    fill(&mut file(&site));
    for n in 1..40 {
        intrude(&site, n..n + 1);
    }
    let taken = [1, 2, 3].map(|id| (id, ErrorKind::Conflict));
    assert_eq!(reports(open(&site, file(&site))), taken);
}

#[test]
fn those_that_arrived_are_known_whoever_came_after() {
    let mut site = Site::configured("");
    fill(&mut file(&site));
    // As the file is if its publisher dies before it reads the reply.
    let unanswered = fs::read(site.path("till")).unwrap();
    assert_eq!(reports(open(&site, file(&site))), []);
    intrude(&site, 10..12);
    site.crash_and_restart();
    fs::write(site.path("till"), &unanswered).unwrap();
    assert_eq!(reports(open(&site, file(&site))), []);
    assert_eq!(sales(&site), [1, 2, 3, 10, 11]);

    // The daemon remembers only so many logons.
    (20..40).for_each(|n| intrude(&site, n..n + 1));
    fs::write(site.path("till"), &unanswered).unwrap();
    let in_doubt = [1, 2, 3].map(|id| (id, ErrorKind::CommitUnknown));
    assert_eq!(reports(open(&site, file(&site))), in_doubt);
}

#[test]
fn a_store_with_no_id_is_known_by_what_it_sent() {
    let filled = || {
        let mut store = MemoryPublishStore::new();
        fill(&mut store);
        store
    };
    let site = Site::configured("");
    for _ in 0..2 {
        assert_eq!(reports(open(&site, filled())), []);
        intrude(&site, 10..11);
    }
    assert_eq!(sales(&site), [1, 2, 3, 10, 10]);

    let site = Site::configured("");
    intrude(&site, 10..20);
    let in_doubt = [1, 2, 3].map(|id| (id, ErrorKind::CommitUnknown));
    assert_eq!(reports(open(&site, filled())), in_doubt);
}
