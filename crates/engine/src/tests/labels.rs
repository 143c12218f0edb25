//! What groups, filters and unique ids cost, and how they stand in a branch.

use std::time::Duration;

use atmiq_proto::{
    model::{Dequeue, ErrorKind, NewMessage, Result, TransactionId},
    wire::{BranchCall, Reply, request},
    xa::Xid,
};

use super::bounds::{CLIENT, OTHER, SECOND, SIZES, Turns, dequeue, plain};
use crate::Spent;

fn put(turns: &mut Turns, transaction: Option<TransactionId>, message: NewMessage) -> Result<bool> {
    let request = request::Enqueue {
        transaction,
        queue: "QSPACE/Q".parse().unwrap(),
        message: Box::new(message),
    };
    let reply = turns.call(CLIENT, request)?;
    Ok(matches!(reply, Reply::Enqueued(it) if it.is_repeat))
}

fn in_zone(zone: i64) -> NewMessage {
    let mut message = NewMessage::new(zone.to_string());
    message.content.headers.set("zone", zone).unwrap();
    message
}

fn cost_of_taking(turns: &mut Turns, options: Dequeue) -> Spent {
    turns.settle();
    let before = turns.rig.engine.spent();
    let reply = turns.call(CLIENT + 1, dequeue("Q", None, options));
    assert!(matches!(reply, Ok(Reply::Message(it)) if it.content.data == "2"));
    turns.rig.engine.spent() - before
}

#[test]
fn a_blocked_group_costs_the_others_nothing() {
    let spent = SIZES.map(|size| {
        let mut turns = Turns::new("");
        turns.fill(None, size, &plain().in_group("busy"));
        put(&mut turns, None, in_zone(2).in_group("idle")).unwrap();
        let transaction = turns.begin();
        (turns.call(CLIENT, dequeue("Q", transaction, Dequeue::default()))).unwrap();
        cost_of_taking(&mut turns, Dequeue::default())
    });
    assert_eq!(spent[0], spent[1]);
}

#[test]
fn a_header_is_looked_up_and_any_other_search_takes_short_turns() {
    let spent = SIZES.map(|size| {
        let mut turns = Turns::new("");
        turns.fill(None, size, &in_zone(1));
        (0..2).for_each(|_| _ = put(&mut turns, None, in_zone(2)).unwrap());
        let spent = cost_of_taking(&mut turns, Dequeue::matching("zone = 2"));
        cost_of_taking(&mut turns, Dequeue::matching("zone > 1"));
        assert!(turns.longest <= Spent::MOST_IN_A_TURN);
        spent
    });
    assert_eq!(spent[0], spent[1]);
}

#[test]
fn a_waiting_search_does_not_start_again_for_what_arrives_behind_it() {
    let spent = SIZES.map(|size| {
        let mut turns = Turns::new("");
        turns.fill(None, size, &in_zone(1));
        let waiting = dequeue("Q", None, Dequeue::matching("zone > 1").waiting());
        turns.rig.send(CLIENT + 1, waiting);
        turns.settle();
        let (before, transaction) = (turns.rig.engine.spent(), turns.begin());
        turns.fill(transaction, 2000, &in_zone(1));
        turns
            .call(CLIENT, request::Commit(transaction.unwrap(), Vec::new()))
            .unwrap();
        turns.settle();
        (turns.rig.engine.spent() - before).total()
    });
    assert!(spent[1] < spent[0] * 11 / 10, "{spent:?}");
}

#[test]
fn a_prepared_branch_holds_its_groups_and_its_unique_ids_through_a_restart() {
    for (verdict, filler) in [BranchCall::Commit, BranchCall::Rollback]
        .map(|it| [(it, 0), (it, 3000)])
        .concat()
    {
        let mut turns = Turns::new("");
        let (payment, commits) = (
            || plain().with_unique_id("p"),
            verdict == BranchCall::Commit,
        );
        (1..=2).for_each(|zone| _ = put(&mut turns, None, in_zone(zone).in_group("g")).unwrap());
        let xa = |call| request::Branch(Xid::ours(OTHER, 1), call);
        let Ok(Reply::Begun(id)) = turns.call(CLIENT, xa(BranchCall::Start)) else {
            panic!("it did not start");
        };
        (turns.call(CLIENT, dequeue("Q", Some(id), Dequeue::default()))).unwrap();
        put(&mut turns, Some(id), payment()).unwrap();
        turns.fill(Some(id), filler, &plain());
        for call in [BranchCall::End, BranchCall::Prepare] {
            turns.call(CLIENT, xa(call)).unwrap();
        }
        turns.rig.restart();
        assert_eq!(turns.counts(), (0, 3 + filler));
        assert_eq!(
            put(&mut turns, None, payment()).unwrap_err().kind(),
            ErrorKind::Busy
        );
        turns.call(CLIENT, xa(verdict)).unwrap();
        turns.settle();
        assert_eq!(put(&mut turns, None, payment()), Ok(commits));
        let next = turns.call(CLIENT, dequeue("Q", None, Dequeue::default()));
        let expected = if commits { "2" } else { "1" };
        assert!(matches!(next, Ok(Reply::Message(it)) if it.content.data == expected));
    }
}

#[test]
fn unique_ids_leave_the_store_in_short_turns_when_their_window_ends() {
    for restarts in [false, true] {
        let mut turns = Turns::new("[space.QSPACE.queue.Q]\nunique_window = '1m'");
        let request = request::EnqueueBatch {
            transaction: None,
            queue: "QSPACE/Q".parse().unwrap(),
            messages: (0..1000)
                .map(|n| plain().with_unique_id(n.to_string()))
                .collect(),
        };
        turns.call(CLIENT, request).unwrap();
        if restarts {
            turns.rig.restart();
        }
        for (span, left) in [(Duration::from_secs(60), 1000), (SECOND, 0)] {
            turns.rig.pass(span);
            turns.settle();
            assert_eq!(turns.rig.disk.unique_ids.len(), left);
        }
        turns.finish(1000);
    }
}
