//! Whose a transaction is. Requests that the client library never sends for another's are
//! written by hand.

use atmiq::{Dequeue, ErrorKind, NewMessage, TransactionId};
use atmiq_proto::{
    wire::{Order, Reply, Request, request::*},
    xa::{Compliance, Participant},
};

use crate::{
    access::{
        ALICE, BOB, CAROL, Site, User, fails_as, get, put, refused, reload, shared_site, wait_until,
    },
    common::{
        raw::{self, Raw, frame},
        topics::name,
    },
};

const QUEUES: &str = "enqueue = ['*']\ndequeue = ['*']";
const NOT_ALICE: &str = "`act_for` on user:61001";

fn ask(site: &Site, user: User, request: impl Into<Request>) -> atmiq::Result<Reply> {
    user.acts(|| Raw::greeted(site)).ask(&frame(request))
}

/// A client of Alice's, in a transaction that has enqueued on Q.
fn at_work(site: &Site) -> (Raw, TransactionId) {
    let mut alice = ALICE.acts(|| Raw::greeted(site));
    let id = alice.begin();
    alice
        .ask(&raw::enqueue(id, "Q", NewMessage::new("x")))
        .unwrap();
    (alice, id.unwrap())
}

fn branch_in(resource: &str) -> Participant {
    Participant::new(name(resource), 1)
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
    refused(ask(&site, BOB, Commit(id, vec![])), NOT_ALICE);
    refused(ask(&site, BOB, Rollback(id)), NOT_ALICE);
    refused(ask(&site, BOB, Outcome(id)), NOT_ALICE);
    refused(
        ask(
            &site,
            BOB,
            Suspend {
                transaction: id,
                abort_only: true,
                may_migrate: true,
            },
        ),
        NOT_ALICE,
    );
    refused(ask(&site, BOB, Enlist(id, vec![])), NOT_ALICE);
    let mut bob = BOB.acts(|| Raw::greeted(&site));
    for work in [
        raw::enqueue(Some(id), "Q", NewMessage::new("x")),
        raw::dequeue(Some(id), "Q", Dequeue::default()),
    ] {
        fails_as(bob.ask(&work), ErrorKind::WrongState);
    }
    alice.ask(&frame(Commit(id, vec![]))).unwrap();
    get(&mut site.client(), "Q").unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_stranger_cannot_use_up_the_outcome_of_a_commit_whose_reply_was_lost() {
    let mut site = shared_site(&(ALICE.may(QUEUES) + &BOB.may("")));
    let (mut alice, id) = at_work(&site);
    alice.send(&frame(Commit(id, vec![])));
    wait_until(|| alice.has_reply());
    drop(alice);
    refused(ask(&site, BOB, Outcome(id)), NOT_ALICE);

    // Its owner is not stored, so anyone is told, and it is kept.
    site.crash_and_restart();
    let mut bob = BOB.acts(|| Raw::greeted(&site));
    for _ in 0..2 {
        bob.ask(&frame(Outcome(id))).unwrap();
    }
    ask(&site, ALICE, Outcome(id)).unwrap();
}

#[test]
#[ignore = "needs root"]
fn participants_need_coordinate_and_a_decision_is_its_owners() {
    let rules =
        ALICE.may(&format!("{QUEUES}\ncoordinate = ['ledger']")) + &BOB.may("coordinate = ['*']");
    let mut site = shared_site(&rules);
    let (mut alice, id) = at_work(&site);
    let enlist = |resource| frame(Enlist(id, vec![branch_in(resource)]));
    refused(alice.ask(&enlist("other")), "`coordinate` on other");
    refused(
        alice.ask(&frame(Commit(id, vec![branch_in("other")]))),
        "`coordinate` on other",
    );
    alice.ask(&enlist("ledger")).unwrap();
    alice.ask(&frame(Commit(id, vec![]))).unwrap();
    site.crash_and_restart();

    let done = |resource| {
        let order = Order {
            transaction: id,
            participant: branch_in(resource),
            commit: true,
            may_be_done: false,
        };
        Report(vec![(order, Compliance::Done)])
    };
    refused(ask(&site, BOB, done("ledger")), NOT_ALICE);
    refused(ask(&site, BOB, AwaitCompletion(id)), NOT_ALICE);
    refused(ask(&site, ALICE, done("other")), "`coordinate` on other");
    assert_eq!(ALICE.client(&site).transactions().unwrap().len(), 1);
    ask(&site, ALICE, done("ledger")).unwrap();
    ask(&site, ALICE, AwaitCompletion(id)).unwrap();
    assert_eq!(site.client().transactions().unwrap(), []);
}

#[test]
#[ignore = "needs root"]
fn a_resolver_needs_coordinate_and_administer() {
    let rules =
        ALICE.may("coordinate = ['ledger']\nadminister = ['*']") + &BOB.may("coordinate = ['*']");
    let site = shared_site(&rules);
    let orders = |resource, repeat| NextOrders {
        resource: name(resource),
        repeat,
    };
    let verdicts = |resource| Verdicts {
        resource: name(resource),
        found: vec![],
    };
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
    refused(waiting.reply(), "`coordinate` on ledger");
}
