//! Whose a transaction is. Requests that the client library never sends for another's are
//! written by hand.

use atmiq::{Dequeue, ErrorKind, NewMessage, TransactionId};
use serde::Serialize;

use crate::{
    access::{
        ALICE, BOB, CAROL, Site, User, fails_as, get, put, refused, reload, shared_site, wait_until,
    },
    common::raw::{self, Raw, frame},
};

// Places in the enums of requests and of coordination.
const COMMIT: u32 = 5;
const ROLLBACK: u32 = 6;
const OUTCOME: u32 = 7;
const SUSPEND: u32 = 8;
const COORDINATE: u32 = 13;
const ENLIST: u32 = 1;
const REPORT: u32 = 2;
const AWAIT_COMPLETION: u32 = 3;
const ORDERS: u32 = 4;
const VERDICTS: u32 = 5;

const QUEUES: &str = "enqueue = ['*']\ndequeue = ['*']";
const NOT_ALICE: &str = "`act_for` on user:61001";
const NOTHING: &[u8] = &[];

fn ask(site: &Site, user: User, request: impl Serialize) -> atmiq::Result<()> {
    user.acts(|| Raw::greeted(site)).ask(&frame(request))
}

/// A client of Alice's, in a transaction that has enqueued on Q.
fn at_work(site: &Site) -> (Raw, TransactionId) {
    let mut alice = ALICE.acts(|| Raw::greeted(site));
    let id = alice.begin();
    alice
        .ask::<()>(&raw::enqueue(id, "Q", NewMessage::new("x")))
        .unwrap();
    (alice, id.unwrap())
}

fn branch_in(resource: &str) -> Vec<(&str, u64)> {
    vec![(resource, 1)]
}

#[test]
#[ignore = "needs root"]
fn only_its_owner_or_one_who_acts_for_it_resumes_a_transaction() {
    let rules = ALICE.may(QUEUES) + &BOB.may(QUEUES) + &CAROL.may("act_for = ['user:61001']");
    let site = shared_site(&rules);
    let (mut alice, mut bob, mut carol) =
        (ALICE.client(&site), BOB.client(&site), CAROL.client(&site));
    alice.begin(None).unwrap();
    put(&mut alice, "Q").unwrap();
    let id = alice.suspend().unwrap();
    refused(bob.resume(id), NOT_ALICE);
    assert_eq!(bob.transactions().unwrap(), []);
    assert_eq!(alice.transactions().unwrap()[0].id, id);
    assert_eq!(carol.transactions().unwrap()[0].id, id);

    let mut other_alice = ALICE.client(&site);
    other_alice.resume(id).unwrap();
    other_alice.suspend().unwrap();
    carol.resume(id).unwrap();
    refused(put(&mut carol, "Q"), "`enqueue`");
    carol.commit().unwrap();
    get(&mut bob, "Q").unwrap();

    let mut root = site.client();
    root.begin(None).unwrap();
    refused(
        carol.resume(root.suspend().unwrap()),
        "the daemon's own user",
    );
}

#[test]
#[ignore = "needs root"]
fn a_stranger_cannot_work_in_end_or_ask_about_a_transaction() {
    let site = shared_site(&(ALICE.may(QUEUES) + &BOB.may(QUEUES)));
    let (mut alice, id) = at_work(&site);
    refused(ask(&site, BOB, (COMMIT, id, NOTHING)), NOT_ALICE);
    refused(ask(&site, BOB, (ROLLBACK, id)), NOT_ALICE);
    refused(ask(&site, BOB, (OUTCOME, id)), NOT_ALICE);
    refused(ask(&site, BOB, (SUSPEND, id, true, true)), NOT_ALICE);
    refused(
        ask(&site, BOB, (COORDINATE, ENLIST, id, NOTHING)),
        NOT_ALICE,
    );
    let mut bob = BOB.acts(|| Raw::greeted(&site));
    for work in [
        raw::enqueue(Some(id), "Q", NewMessage::new("x")),
        raw::dequeue(Some(id), "Q", Dequeue::default()),
    ] {
        fails_as(bob.ask::<()>(&work), ErrorKind::WrongState);
    }
    alice.ask::<()>(&frame((COMMIT, id, NOTHING))).unwrap();
    get(&mut site.client(), "Q").unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_stranger_cannot_use_up_the_outcome_of_a_commit_whose_reply_was_lost() {
    let mut site = shared_site(&(ALICE.may(QUEUES) + &BOB.may("")));
    let (mut alice, id) = at_work(&site);
    alice.send(&frame((COMMIT, id, NOTHING)));
    wait_until(|| alice.has_reply());
    drop(alice);
    refused(ask(&site, BOB, (OUTCOME, id)), NOT_ALICE);

    // Its owner is not stored, so anyone is told, and it is kept.
    site.crash_and_restart();
    let mut bob = BOB.acts(|| Raw::greeted(&site));
    for _ in 0..2 {
        bob.ask::<()>(&frame((OUTCOME, id))).unwrap();
    }
    ask(&site, ALICE, (OUTCOME, id)).unwrap();
}

#[test]
#[ignore = "needs root"]
fn participants_need_coordinate_and_a_decision_is_its_owners() {
    let rules =
        ALICE.may(&format!("{QUEUES}\ncoordinate = ['ledger']")) + &BOB.may("coordinate = ['*']");
    let mut site = shared_site(&rules);
    let (mut alice, id) = at_work(&site);
    let enlist = |resource| frame((COORDINATE, ENLIST, id, branch_in(resource)));
    refused(alice.ask::<()>(&enlist("other")), "`coordinate` on other");
    refused(
        alice.ask::<()>(&frame((COMMIT, id, branch_in("other")))),
        "`coordinate` on other",
    );
    alice.ask::<()>(&enlist("ledger")).unwrap();
    alice.ask::<()>(&frame((COMMIT, id, NOTHING))).unwrap();
    site.crash_and_restart();

    let done = |resource| {
        (
            COORDINATE,
            REPORT,
            vec![(id, (resource, 1u64), true, false, 0u32)],
        )
    };
    refused(ask(&site, BOB, done("ledger")), NOT_ALICE);
    refused(
        ask(&site, BOB, (COORDINATE, AWAIT_COMPLETION, id)),
        NOT_ALICE,
    );
    refused(ask(&site, ALICE, done("other")), "`coordinate` on other");
    assert_eq!(ALICE.client(&site).transactions().unwrap().len(), 1);
    ask(&site, ALICE, done("ledger")).unwrap();
    ask(&site, ALICE, (COORDINATE, AWAIT_COMPLETION, id)).unwrap();
    assert_eq!(site.client().transactions().unwrap(), []);
}

#[test]
#[ignore = "needs root"]
fn a_resolver_needs_coordinate_and_administer() {
    let rules =
        ALICE.may("coordinate = ['ledger']\nadminister = ['*']") + &BOB.may("coordinate = ['*']");
    let site = shared_site(&rules);
    let orders = |resource, repeat| (COORDINATE, ORDERS, resource, repeat);
    let verdicts = |resource| (COORDINATE, VERDICTS, resource, NOTHING);
    refused(ask(&site, BOB, orders("ledger", true)), "`administer`");
    refused(ask(&site, BOB, verdicts("ledger")), "`administer`");
    refused(
        ask(&site, ALICE, orders("other", true)),
        "`coordinate` on other",
    );
    refused(
        ask(&site, ALICE, verdicts("other")),
        "`coordinate` on other",
    );
    ask(&site, ALICE, orders("ledger", true)).unwrap();
    ask(&site, ALICE, verdicts("ledger")).unwrap();

    let mut waiting = ALICE.acts(|| Raw::greeted(&site));
    waiting.send(&frame(orders("ledger", false)));
    wait_until(|| waiting.is_all_taken());
    reload(&site, &ALICE.may("administer = ['*']"));
    refused(waiting.reply::<()>(), "`coordinate` on ledger");
}
