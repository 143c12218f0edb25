//! Requests that their clients do not wait for.

use atmiq_proto::{
    model::{Content, ErrorKind, NewMessage, Serial, TransactionId},
    wire::{Ending, Orders, POSTED, RESERVED_IDS, Reply, Request, Response, request},
    xa::{Participant, Xid},
};

use super::rig::Rig;
use crate::{Caller, SessionId};

const CLIENT: SessionId = 1;
const OTHER: SessionId = 2;
const DATABASE: &str = "[resource.db]\npostgresql = 'dbname=unused'\n";

fn post(rig: &mut Rig, session: SessionId, request: impl Into<Request>) {
    let caller = Caller::unlimited(session, "tester".into());
    (rig.engine).handle(&caller, POSTED, request.into(), rig.now, &mut rig.disk);
}

fn reserve(rig: &mut Rig) -> TransactionId {
    match rig.call(CLIENT, request::ReserveIds).result {
        Ok(Reply::Begun(first)) => first,
        other => panic!("{other:?}"),
    }
}

/// Says whether it began.
fn begin(rig: &mut Rig, session: SessionId, id: TransactionId) -> bool {
    let begin = request::Begin {
        timeout: None,
        has_resources: true,
    };
    post(rig, session, request::BeginReserved { id, begin });
    let refusals = rig.commit();
    assert!(refusals.iter().all(|output| output.result.is_err()));
    refusals.is_empty()
}

fn orders(reply: atmiq_proto::model::Result<Reply>) -> Orders {
    match reply {
        Ok(Reply::Orders(orders)) => *orders,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_reserved_id_is_used_once_in_order_and_by_its_own_client() {
    let mut rig = Rig::with_defaults();
    let first = reserve(&mut rig);
    let id = |offset: u32| TransactionId {
        serial: Serial(first.serial.0 + i64::from(offset)),
        ..first
    };
    assert!(!begin(&mut rig, OTHER, id(0)));
    let tries = [0, 0, 2, 1, RESERVED_IDS, RESERVED_IDS - 1];
    let begun = tries.map(|offset| begin(&mut rig, CLIENT, id(offset)));
    assert_eq!(begun, [true, false, true, false, false, true]);
    let unused = reserve(&mut rig);
    rig.restart();
    assert!(!begin(&mut rig, CLIENT, unused));
}

#[test]
fn a_transaction_that_was_said_to_be_rolled_back_cannot_begin_later() {
    let mut rig = Rig::with_defaults();
    let id = reserve(&mut rig);
    let outcome = rig.call(OTHER, request::Outcome(id)).result;
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::RolledBack);
    assert!(!begin(&mut rig, CLIENT, id));
}

#[test]
fn a_branch_that_overtook_its_beginning_is_left_alone_while_its_client_lives() {
    let mut rig = Rig::configured(DATABASE);
    let verdicts = request::Verdicts {
        resource: "db".parse().unwrap(),
        found: vec![Xid::ours(reserve(&mut rig), 1)],
    };
    assert_eq!(orders(rig.call(OTHER, verdicts.clone()).result).orders, []);
    rig.disconnect(CLIENT);
    assert!(!orders(rig.call(OTHER, verdicts).result).orders[0].commit);
}

fn next_job() -> request::NextJob {
    request::NextJob {
        has_resources: false,
        holding: Vec::new(),
    }
}

fn success(prepared: Vec<Participant>) -> request::Finish {
    request::Finish {
        ending: Ending::Return(Response::Success(Content::default())),
        doom: None,
        holds: false,
        prepared,
    }
}

fn branch(qualifier: u64) -> Vec<Participant> {
    vec![Participant::new("db".parse().unwrap(), qualifier)]
}

/// Its server has the first of several requests.
fn forwarding(settings: &str) -> Rig {
    let queue = format!("[space.QSPACE.queue.Q]\nforward_to = 'WORK'\n{settings}");
    let mut rig = Rig::configured(&(DATABASE.to_owned() + &queue));
    for _ in 0..12 {
        rig.put(NewMessage::new("request")).unwrap();
    }
    rig.call(CLIENT, request::Advertise(vec!["WORK".parse().unwrap()]));
    let first = rig.call(CLIENT, next_job()).result;
    assert!(matches!(first, Ok(Reply::Job(_))));
    rig.engine.batch_is_durable();
    rig
}

#[test]
fn the_next_forward_waits_for_the_last_to_be_durable_only_if_its_queue_says_so() {
    for (sync, waits) in [("none", false), ("sent", false), ("committed", true)] {
        let mut rig = forwarding(&format!("sync = '{sync}'"));
        post(&mut rig, CLIENT, success(Vec::new()));
        rig.send(CLIENT, next_job());
        let mut early = Vec::new();
        rig.engine.take_ready_outputs(&mut early);
        let counts = (early.len(), rig.commit().len());
        assert_eq!(counts, ((!waits).into(), waits.into()), "{sync}");
    }
}

#[test]
fn a_forward_keeps_its_worker_while_it_waits_for_a_database() {
    for (settings, most) in [
        ("", 1),
        ("workers = 3\nsync = 'committed'", 1),
        ("workers = 3", 3),
    ] {
        let mut rig = forwarding(settings);
        let waiting = (1..).find(|&qualifier| {
            post(&mut rig, CLIENT, success(branch(qualifier)));
            rig.send(CLIENT, next_job());
            rig.commit().is_empty()
        });
        assert_eq!((waiting, rig.depth("Q")), (Some(most), 12), "{settings}");
    }
}

#[test]
fn a_branch_that_is_prepared_too_late_is_looked_for() {
    let mut rig = forwarding("tries = 2\nretry_wait = '1h'");
    rig.pass(std::time::Duration::from_secs(60));
    let next_orders = request::NextOrders {
        resource: "db".parse().unwrap(),
        repeat: true,
    };
    rig.call(OTHER, next_orders.clone());
    post(&mut rig, CLIENT, success(branch(1)));
    let work = orders(rig.call(OTHER, next_orders).result);
    assert!(work.scan && work.orders.is_empty());
}
