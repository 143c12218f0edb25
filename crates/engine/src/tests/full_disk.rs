//! Large transactions end in short turns on a full disk too.

use std::{cell::Cell, rc::Rc};

use atmiq_proto::{
    model::{Dequeue, ErrorKind},
    wire::{BranchCall, Reply, request},
    xa::Xid,
};

use super::bounds::{CLIENT, OTHER, SECOND, SIZES, Turns, dequeue, plain};
use crate::Room;

#[derive(Default)]
struct Disk {
    has_room: Cell<bool>,
    times_asked: Cell<usize>,
}

impl Room for Disk {
    fn secure(&self, _: u64) -> bool {
        self.times_asked.update(|times| times + 1);
        self.has_room.get()
    }
}

fn fill_disk(turns: &mut Turns) -> Rc<Disk> {
    let disk = Rc::<Disk>::default();
    turns.rig.engine.use_room(Some(disk.clone()));
    disk
}

#[test]
fn a_commit_takes_short_turns_and_outlives_a_crash_in_any() {
    for (size, turns_before_crash) in [(SIZES[0], 0), (SIZES[1], 0), (SIZES[1], 3)] {
        let mut turns = Turns::new("");
        turns.fill(None, size, &plain());
        fill_disk(&mut turns);
        let transaction = turns.begin();
        turns.take_all(transaction);
        assert!(turns.rig.disk.state.is_empty());
        turns.commit(transaction);
        assert!(turns.rig.disk.state.values().all(|json| json.len() < 500));
        (0..turns_before_crash).for_each(|_| drop(turns.turn()));
        turns.rig.restart();
        assert_eq!(turns.counts(), (0, 0));
        turns.finish(0);
    }
}

#[test]
fn a_rollback_takes_short_turns_and_seldom_asks_for_room() {
    for size in SIZES {
        let mut turns = Turns::new("[space.QSPACE.queue.Q]\nretry_wait = 1");
        turns.fill(None, size, &plain());
        let disk = fill_disk(&mut turns);
        let transaction = turns.begin();
        turns.take_all(transaction);
        disk.times_asked.set(0);
        let rollback = request::Rollback(transaction.unwrap());
        turns.call(CLIENT, rollback).unwrap();
        assert_eq!(turns.counts(), (0, size));
        assert!(disk.times_asked.get() < size / 100);
        turns.finish(size);
    }
}

#[test]
fn what_was_dequeued_on_a_full_disk_can_be_prepared_once_there_is_room() {
    for (verdict, left) in [(BranchCall::Commit, 0), (BranchCall::Rollback, SIZES[0])] {
        let mut turns = Turns::new("");
        turns.fill(None, SIZES[0], &plain());
        let disk = fill_disk(&mut turns);
        let xa = |call| request::Branch(Xid::ours(OTHER, 1), call);
        let Ok(Reply::Begun(id)) = turns.call(CLIENT, xa(BranchCall::Start)) else {
            panic!("it did not start");
        };
        turns.take_all(Some(id));
        disk.has_room.set(true);
        for call in [BranchCall::End, BranchCall::Prepare] {
            turns.call(CLIENT, xa(call)).unwrap();
        }
        turns.rig.restart();
        assert_eq!(turns.counts(), (0, SIZES[0]));
        turns.call(CLIENT, xa(verdict)).unwrap();
        turns.rig.restart();
        assert_eq!(turns.counts(), (left, 0));
        turns.finish(left);
    }
}

#[test]
fn a_transaction_takes_no_more_scattered_messages_than_its_commit_can_list() {
    const SIZE: usize = 70_000;
    let mut turns = Turns::new("");
    let queue = (turns.rig.engine.core).open_queue_in(0, &"Q".parse().unwrap());
    for _ in 0..SIZE {
        turns.rig.engine.core.new_serial();
        turns.rig.put(plain()).unwrap();
    }
    fill_disk(&mut turns);
    let transaction = turns.begin();
    turns.take_all(transaction);
    let refusal = turns.call(CLIENT, dequeue("Q", transaction, Dequeue::default()));
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Full);
    let left = turns.rig.engine.core.catalog.queue(queue).ready().count();
    turns.commit(transaction);
    assert!(turns.rig.disk.state.values().all(|it| it.len() < 400 << 10));
    turns.finish(left);
}

#[test]
fn failures_of_a_backlog_wait_for_room_on_disk_and_poison_still_moves() {
    let mut turns = Turns::new("[space.QSPACE.queue.Q]\nmax_rollbacks = 2");
    turns.fill(None, SIZES[0], &plain());
    let disk = fill_disk(&mut turns);
    let with_history = |turns: &Turns| {
        let stored = turns.rig.disk.messages.values();
        stored
            .filter(|(header, _)| header.history.is_some())
            .count()
    };
    for _ in 0..2 {
        let transaction = turns.begin();
        turns.take_all(transaction);
        turns
            .call(CLIENT, request::Rollback(transaction.unwrap()))
            .unwrap();
    }
    assert_eq!((turns.counts(), with_history(&turns)), ((0, 0), 0));
    disk.has_room.set(true);
    turns.rig.pass(SECOND);
    turns.settle();
    assert_eq!(with_history(&turns), SIZES[0]);
    turns.rig.restart();
    assert_eq!(turns.counts(), (0, 0));
}
