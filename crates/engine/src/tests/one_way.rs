//! Calls that want no reply, over spans of time that a real daemon's tests cannot wait for.

use std::time::Duration;

use atmiq_proto::{
    model::{BufferType, Content, Priority},
    wire::{Reply, ReplyMode, request},
};

use super::rig::Rig;
use crate::{Output, SessionId};

const CALLER: SessionId = 9;
const REVIEW: Duration = Duration::from_millis(50);
const HOUR: Duration = Duration::from_secs(60 * 60);

fn advertise(rig: &mut Rig, server: SessionId) {
    rig.call(server, request::Advertise(vec!["WORK".parse().unwrap()]));
}

fn call(rig: &mut Rig) {
    let call = request::CallService {
        service: "WORK".parse().unwrap(),
        content: Content::new(BufferType::Json, "{}"),
        priority: Priority::default(),
        transaction: None,
        no_abort: false,
        may_wait: false,
        reply: ReplyMode::None,
    };
    rig.call(CALLER, call).result.unwrap();
}

fn next_job(rig: &mut Rig, server: SessionId) -> Option<Output> {
    advertise(rig, server);
    let next = request::NextJob {
        has_resources: false,
        holding: Vec::new(),
    };
    rig.send(server, next);
    let mut outputs = rig.commit().into_iter();
    outputs.find(|output| matches!(output.result, Ok(Reply::Job(_))))
}

/// How many calls are stored, and how many were dropped.
fn counts(rig: &mut Rig) -> (usize, u64) {
    rig.commit();
    let stored = rig.disk.state.keys().filter(|key| key.starts_with("call "));
    (stored.count(), rig.engine.summary(0).dropped_calls)
}

#[test]
fn a_call_costs_no_sync_and_is_stored_while_it_has_no_server() {
    let mut rig = Rig::with_defaults();
    advertise(&mut rig, 1);
    call(&mut rig);
    let syncs = rig.syncs;
    call(&mut rig);
    assert_eq!(rig.syncs, syncs);
    rig.disconnect(1);
    assert_eq!(counts(&mut rig), (2, 0));
    rig.restart();
    assert!(next_job(&mut rig, 2).is_some());
    assert_eq!(counts(&mut rig), (1, 0));
}

#[test]
fn calls_behind_a_busy_server_survive_a_crash() {
    let mut rig = Rig::with_defaults();
    advertise(&mut rig, 1);
    (0..3).for_each(|_| call(&mut rig));
    assert!(next_job(&mut rig, 1).is_some());
    (0..3).for_each(|_| rig.pass(REVIEW));
    rig.commit();
    rig.restart();
    assert_eq!(counts(&mut rig), (2, 0));
}

#[test]
fn calls_in_a_moving_line_are_counted_once_after_a_crash() {
    let mut rig = Rig::with_defaults();
    advertise(&mut rig, 1);
    (0..9).for_each(|_| call(&mut rig));
    for server in 1..=4 {
        assert!(next_job(&mut rig, server).is_some());
        rig.pass(REVIEW);
        assert_eq!(counts(&mut rig), (0, 0));
    }
    rig.restart();
    assert_eq!(counts(&mut rig), (0, 5));
    rig.restart();
    assert_eq!(counts(&mut rig), (0, 0));
}

#[test]
fn the_first_call_leaves_a_mark_that_only_a_clean_stop_takes_away() {
    let mut rig = Rig::with_defaults();
    let is_marked = |rig: &Rig| rig.disk.state.contains_key("unstored calls");
    advertise(&mut rig, 1);
    assert!(!is_marked(&rig));
    call(&mut rig);
    assert!(is_marked(&rig));
    rig.engine.wind_down();
    rig.pass(REVIEW);
    assert_eq!(counts(&mut rig), (1, 0));
    assert!(!is_marked(&rig));
}

#[test]
fn a_stored_call_is_dropped_and_counted_after_an_hour() {
    let mut rig = Rig::with_defaults();
    advertise(&mut rig, 1);
    call(&mut rig);
    rig.disconnect(1);
    rig.pass(HOUR - Duration::from_secs(1));
    assert_eq!(counts(&mut rig), (1, 0));
    rig.pass(Duration::from_secs(1));
    assert_eq!(counts(&mut rig), (0, 1));
    assert!(next_job(&mut rig, 2).is_none());
}

#[test]
fn a_job_that_nobody_can_vouch_for_is_counted_and_not_sent_again() {
    let mut rig = Rig::with_defaults();
    advertise(&mut rig, 1);
    call(&mut rig);
    let receipt = next_job(&mut rig, 1).unwrap().receipt.unwrap();
    rig.disconnect(1);
    assert_eq!(counts(&mut rig), (0, 0));
    rig.pass(rig.engine.core.config.handover_timeout);
    assert_eq!(counts(&mut rig), (0, 1));
    rig.engine.reply_was_lost(receipt, rig.now, &mut rig.disk);
    assert!(next_job(&mut rig, 2).is_none());
}
