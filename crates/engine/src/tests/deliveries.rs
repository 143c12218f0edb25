//! Dequeues outside a transaction, whose replies may not arrive.

use std::time::Duration;

use atmiq_proto::{
    model::{DeliveryId, Dequeue, Message, NewMessage, Principal},
    wire::{Reply, request},
};

use super::rig::Rig;
use crate::*;

const IN_DOUBT_FOR: Duration = Duration::from_secs(5);

fn with(bodies: &[&'static str]) -> Rig {
    let mut rig = Rig::with_defaults();
    for &body in bodies {
        rig.put(NewMessage::new(body)).unwrap();
    }
    rig
}

fn id(number: u64) -> DeliveryId {
    DeliveryId { reader: 7, number }
}

fn dequeue(queue: &str, number: u64, mut options: Dequeue) -> request::Dequeue {
    options.delivery = Some(id(number));
    request::Dequeue {
        transaction: None,
        queue: format!("QSPACE/{queue}").parse().unwrap(),
        options,
    }
}

fn take_from(rig: &mut Rig, queue: &str, number: u64) -> Message {
    match rig
        .call(1, dequeue(queue, number, Dequeue::default()))
        .result
    {
        Ok(Reply::Message(message)) => *message,
        other => panic!("{other:?}"),
    }
}

fn take(rig: &mut Rig, number: u64) -> Message {
    take_from(rig, "Q", number)
}

fn settle(rig: &mut Rig, number: u64, received: bool) {
    let last = id(number);
    let word = request::Settle { last, received };
    rig.call(2, word).result.unwrap();
}

#[test]
fn a_dequeue_costs_one_sync() {
    let mut rig = with(&["a", "b", "c"]);
    let before = rig.syncs;
    (1..=3).for_each(|number| drop(take(&mut rig, number)));
    assert_eq!((rig.syncs - before, rig.disk.messages.len()), (3, 1));
}

#[test]
fn after_a_crash_the_reader_says_which_reply_it_got() {
    for received in [true, false] {
        let mut rig = with(&["first", "second"]);
        let first = take(&mut rig, 1);
        rig.restart();
        assert_eq!(rig.depth("Q"), 1);
        settle(&mut rig, 1, received);
        rig.pass(IN_DOUBT_FOR);
        rig.commit();
        rig.restart();
        assert_eq!(take(&mut rig, 2) == first, !received);
        assert_eq!(rig.depth("ERRORQ"), 0);
    }
}

#[test]
fn a_whole_batch_goes_back_in_order() {
    let mut rig = with(&["a", "b", "c"]);
    let batch = |number| dequeue("Q", number, Dequeue::default().up_to(2, u64::MAX));
    let lost = rig.call(1, batch(1)).result;
    rig.restart();
    settle(&mut rig, 1, false);
    assert_eq!(rig.call(1, batch(2)).result, lost);
}

#[test]
fn if_nobody_can_say_it_goes_to_the_error_queue_marked() {
    for restarts in [true, false] {
        let mut rig = with(&["doubtful"]);
        let sent = take(&mut rig, 1);
        match restarts {
            true => rig.restart(),
            false => rig.disconnect(1),
        }
        rig.pass(IN_DOUBT_FOR);
        rig.commit();
        assert_eq!(rig.engine.summary(0).possibly_delivered, 1);
        rig.restart();
        let parked = take_from(&mut rig, "ERRORQ", 2);
        assert_eq!((parked.id, parked.failed_in), (sent.id, "Q".parse().ok()));
        assert!(
            parked
                .failure_reason
                .unwrap()
                .starts_with("possibly delivered")
        );
    }
}

#[test]
fn a_late_word_still_counts() {
    for received in [true, false] {
        let mut rig = with(&["doubtful"]);
        take(&mut rig, 1);
        rig.disconnect(1);
        rig.pass(IN_DOUBT_FOR);
        settle(&mut rig, 1, received);
        rig.restart();
        assert_eq!(
            (rig.depth("Q"), rig.depth("ERRORQ")),
            ((!received).into(), 0)
        );
    }
}

#[test]
fn a_silent_network_reader_swallows_no_message() {
    let mut rig = with(&[]);
    let remote = Caller {
        principal: Principal::Network("ann".parse().unwrap()),
        ..Caller::unlimited(5, "ann".into())
    };
    let waiting = dequeue("Q", 1, Dequeue::default().waiting());
    rig.engine
        .handle(&remote, 1, waiting.into(), rig.now, &mut rig.disk);
    rig.put(NewMessage::new("kept")).unwrap();
    assert_eq!(rig.status("Q").unwrap().locked, 1);
    rig.pass(Duration::from_secs(2));
    assert_eq!(take(&mut rig, 2).content.data, "kept");
}
