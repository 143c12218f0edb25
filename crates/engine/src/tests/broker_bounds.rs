//! The Broker's work, counted at a size and at ten times it.

use std::{cell::Cell, rc::Rc};

use atmiq_proto::{
    format::event::{Code, Event, EventSubscription, NewClient},
    wire::{
        Acknowledgement, Attachment, Call, FromReply, Operation, Outgoing, Reply,
        request::{Attach, AwaitEvents, DescribeClient, GetEvents, Operate},
    },
};

use super::bounds::Turns;
use crate::{Room, Spent};

const TYPES: &str =
    "[broker.type.Order]\nfields = ['long id']\n[broker.type.Other]\nfields = ['long id']";
const SIZES: [usize; 2] = [1000, 10_000];
const PUBLISHER: u64 = 1;
const READER: u64 = 2;

fn ask<C: Call>(turns: &mut Turns, session: u64, request: C) -> C::Reply {
    C::Reply::from_reply(turns.call(session, request).unwrap()).unwrap()
}

fn attach(id: &str) -> Attach {
    let new = NewClient {
        group: "default".to_owned(),
        application: "test".to_owned(),
        is_shared: false,
        keeps_publisher_order: false,
    };
    Attach {
        id: Some(id.to_owned()),
        new: Some(new),
        may_reconnect: true,
    }
}

fn operate(attachment: Attachment, operation: Operation) -> Operate {
    Operate {
        attachment,
        transaction: None,
        operation,
    }
}

fn subscription(type_name: &str) -> Operation {
    Operation::Subscribe(vec![EventSubscription {
        id: 0,
        type_name: type_name.to_owned(),
        filter: None,
        matches_characters: true,
    }])
}

fn subscriber(turns: &mut Turns, session: u64, id: &str, type_name: &str) -> Attachment {
    let (handle, _) = ask(turns, session, attach(id)).unwrap();
    ask(turns, session, operate(handle, subscription(type_name))).unwrap();
    handle
}

fn crowd(turns: &mut Turns, count: usize, type_name: &str) -> Vec<Attachment> {
    let join = |at: usize| subscriber(turns, 10 + at as u64, &format!("client{at:05}"), type_name);
    (0..count).map(join).collect()
}

fn orders(count: usize) -> Vec<Outgoing> {
    let event = Event::new("Order").to_bytes().into();
    vec![Outgoing { event, number: 0 }; count]
}

fn send(handle: Attachment, events: Vec<Outgoing>, acknowledge: Acknowledgement) -> Operate {
    let to = None;
    operate(
        handle,
        Operation::Send {
            to,
            events,
            acknowledge,
        },
    )
}

fn publish(turns: &mut Turns, count: usize) -> Operate {
    let (handle, _) = ask(
        turns,
        PUBLISHER,
        attach(&format!("shop{}", turns.rig.syncs)),
    )
    .unwrap();
    send(handle, orders(count), Acknowledgement::Nothing)
}

fn get(attachment: Attachment, acknowledges: bool) -> GetEvents {
    GetEvents {
        attachment,
        max: u32::MAX,
        wait: false,
        acknowledges,
    }
}

fn length(turns: &mut Turns, handle: Attachment) -> usize {
    ask(turns, READER, DescribeClient(handle))
        .unwrap()
        .queue_length as usize
}

/// A reader that has been given `count` events, and holds them.
fn holding(count: usize) -> (Turns, Attachment) {
    let mut turns = Turns::new(TYPES);
    let reader = subscriber(&mut turns, READER, "reader", "Order");
    let request = publish(&mut turns, count);
    ask(&mut turns, PUBLISHER, request).unwrap();
    let mut got = 0;
    while got < count {
        got += ask(&mut turns, READER, get(reader, false)).unwrap().len();
    }
    (turns, reader)
}

fn assert_bounded(mut turns: Turns) {
    turns.settle();
    assert!(turns.longest < Spent::MOST_IN_A_TURN, "{}", turns.longest);
}

#[test]
fn a_publish_costs_the_same_beside_many_other_clients() {
    let costs = [100, 1000].map(|others| {
        let mut turns = Turns::new(TYPES);
        crowd(&mut turns, others, "Oth*");
        subscriber(&mut turns, READER, "reader", "Order");
        let request = publish(&mut turns, 1);
        ask(&mut turns, PUBLISHER, request).unwrap();
        turns.rig.engine.last_turn().total()
    });
    assert_eq!(costs[0], costs[1]);
}

#[test]
fn a_fan_out_takes_many_turns_and_appears_at_once() {
    for size in SIZES {
        let mut turns = Turns::new(TYPES);
        let all = crowd(&mut turns, size, "Order");
        for (session, &handle) in (10..).zip(&all) {
            turns.rig.send(session, AwaitEvents(handle));
            assert!(turns.turn().is_empty());
        }
        let request = publish(&mut turns, 1);
        turns.rig.send(PUBLISHER, request);
        let (mut told, mut has_appeared) = (0, false);
        while told <= size {
            told += turns.turn().len();
            if !has_appeared && told > 0 {
                has_appeared = true;
                assert_eq!(turns.rig.disk.messages.len(), size);
            }
        }
        assert_eq!(
            [all[0], all[size - 1]].map(|it| length(&mut turns, it)),
            [1, 1]
        );
        assert_bounded(turns);
    }
}

#[test]
fn a_large_call_that_is_cut_short_leaves_nothing() {
    for cause in ["a bad event", "a disconnection", "a crash"] {
        let mut turns = Turns::new(TYPES);
        subscriber(&mut turns, READER, "reader", "Order");
        let mut request = publish(&mut turns, SIZES[1]);
        if let Operation::Send { events, .. } = &mut request.operation {
            events[0].number = 5;
            events[SIZES[1] - 1].event = Event::new("Unknown").to_bytes().into();
        }
        if cause == "a bad event" {
            let refusal = ask(&mut turns, PUBLISHER, request).unwrap_err();
            assert_eq!(refusal.code, Code::UnknownEventType);
        } else {
            turns.rig.send(PUBLISHER, request);
            (0..4).for_each(|_| assert!(turns.turn().is_empty()));
            match cause {
                "a crash" => turns.rig.restart(),
                _ => turns.rig.disconnect(PUBLISHER),
            }
        }
        turns.settle();
        assert!(turns.rig.disk.messages.is_empty(), "{cause}");
        assert!(
            !turns
                .rig
                .disk
                .state
                .keys()
                .any(|key| key.contains("number"))
        );
        assert_bounded(turns);
    }
}

#[test]
fn many_held_events_are_acknowledged_or_returned_in_short_turns() {
    for size in SIZES {
        let (mut turns, reader) = holding(size);
        assert_eq!(ask(&mut turns, READER, get(reader, true)).unwrap(), []);
        turns.settle();
        assert!(turns.rig.disk.messages.is_empty());
        assert_bounded(turns);

        let (mut turns, _) = holding(size);
        turns.rig.disconnect(READER);
        let (_, status) = ask(&mut turns, READER, attach("reader")).unwrap();
        assert_eq!(status.queue_length, size as u64);
        assert_bounded(turns);
    }
}

#[test]
fn one_acknowledgement_costs_the_same_however_many_are_held() {
    let costs = SIZES.map(|size| {
        let (mut turns, reader) = holding(size);
        let last = turns.rig.disk.messages.keys().last().unwrap().0;
        let request = send(reader, Vec::new(), Acknowledgement::Only(vec![last]));
        turns.settle();
        ask(&mut turns, READER, request).unwrap();
        turns.rig.engine.last_turn().total()
    });
    assert_eq!(costs[0], costs[1]);
}

#[test]
fn a_long_queue_is_empty_when_its_clearing_returns_and_goes_with_its_client() {
    let (mut turns, reader) = holding(SIZES[1]);
    ask(&mut turns, READER, operate(reader, Operation::ClearQueue)).unwrap();
    assert!(turns.rig.disk.messages.is_empty());
    assert_bounded(turns);

    for crashes in [false, true] {
        let (mut turns, reader) = holding(SIZES[1]);
        ask(&mut turns, READER, operate(reader, Operation::Destroy)).unwrap();
        assert!(!turns.rig.disk.messages.is_empty());
        if crashes {
            turns.rig.restart();
        }
        turns.settle();
        assert!(turns.rig.disk.messages.is_empty() && turns.rig.status("reader").is_none());
        assert!(!turns.rig.disk.state.contains_key("broker client reader"));
        assert_bounded(turns);
    }
}

#[test]
fn many_patterns_are_compiled_over_many_turns() {
    for size in [30, 300] {
        let mut turns = Turns::new(TYPES);
        let (reader, _) = ask(&mut turns, READER, attach("reader")).unwrap();
        let one = |id| EventSubscription {
            id,
            type_name: "Order".to_owned(),
            filter: Some(format!("regexpMatch(_env.pubId, \"a{id}\")")),
            matches_characters: true,
        };
        let wanted: Vec<_> = (0..size).map(one).collect();
        let request = operate(reader, Operation::Subscribe(wanted.clone()));
        ask(&mut turns, READER, request).unwrap();
        let status = ask(&mut turns, READER, DescribeClient(reader)).unwrap();
        assert_eq!(status.subscriptions, wanted);
        assert_bounded(turns);
    }
}

#[test]
fn filters_count_against_memory_until_they_are_cancelled() {
    let mut turns = Turns::new(&format!("max_memory = '100KB'\n{TYPES}"));
    let (reader, _) = ask(&mut turns, READER, attach("reader")).unwrap();
    let before = turns.rig.engine.core.memory_in_use();
    let one = |id| EventSubscription {
        id,
        type_name: "Order".to_owned(),
        filter: Some(format!("regexpMatch(_env.pubId, \"a{id}\")")),
        matches_characters: true,
    };
    let mut change = |operation| ask(&mut turns, READER, operate(reader, operation));
    let some = |count| (0..count).map(one).collect();
    let refusal = change(Operation::Subscribe(some(100))).unwrap_err();
    assert!(refusal.message.contains("max_memory"), "{refusal:?}");
    change(Operation::Subscribe(some(5))).unwrap();
    change(Operation::Unsubscribe(some(5))).unwrap();
    assert_eq!(turns.rig.engine.core.memory_in_use(), before);
}

#[test]
fn a_change_to_a_client_needs_room_for_its_whole_record() {
    struct Limit(Cell<u64>);
    impl Room for Limit {
        fn secure(&self, bytes: u64) -> bool {
            bytes <= self.0.get()
        }
    }
    let mut turns = Turns::new(TYPES);
    let reader = subscriber(
        &mut turns,
        READER,
        "reader",
        &format!("{}*", "x".repeat(100_000)),
    );
    let limit = Rc::new(Limit(Cell::new(50_000)));
    turns.rig.engine.use_room(Some(limit.clone()));
    turns.rig.engine.yield_room();
    let refusal = ask(&mut turns, READER, operate(reader, subscription("Order"))).unwrap_err();
    assert_eq!(refusal.code, Code::BrokerFailure);
    let request = publish(&mut turns, 1);
    ask(&mut turns, PUBLISHER, request).unwrap();
    assert_eq!(length(&mut turns, reader), 0);
    limit.0.set(u64::MAX);
    ask(&mut turns, READER, operate(reader, subscription("Order"))).unwrap();
    turns.rig.send(READER, AwaitEvents(reader));
    let request = publish(&mut turns, 1);
    turns.rig.send(PUBLISHER, request);
    let told = turns.turn().into_iter().find(|it| it.to.session == READER);
    assert_eq!(told.unwrap().result.unwrap(), Reply::Done);
}
