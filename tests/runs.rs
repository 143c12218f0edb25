//! A transaction that follows a commit begins without a round trip, and is like any other.

use std::time::Duration;

use atmiq::{Client, ErrorKind, NewMessage, TransactionId};
use nix::sys::signal::Signal;

use crate::common::{
    Site,
    queues::{drain, put, queue},
    wait_until,
};

/// Commits transactions until one begins under a reserved id, and leaves that one open.
fn begin_in_a_run(client: &mut Client, timeout: Option<Duration>) -> TransactionId {
    wait_until(|| {
        client.begin(None).unwrap();
        let before = client.transaction_id().unwrap();
        // It takes a serial, so that only ids that were given ahead are in a row.
        put(client, "WARM", "up");
        client.commit().unwrap();
        client.begin(timeout).unwrap();
        let is_next = client.transaction_id().unwrap().serial.0 == before.serial.0 + 1;
        if !is_next {
            let _ = client.commit();
        }
        is_next
    });
    client.transaction_id().unwrap()
}

fn is_listed(operator: &mut Client, id: TransactionId) -> bool {
    let all = operator.transactions().unwrap();
    all.iter().any(|status| status.id == id)
}

#[test]
fn it_is_listed_and_times_out_before_its_first_call() {
    let site = Site::running();
    let (mut client, mut operator) = (site.client(), site.client());
    let id = begin_in_a_run(&mut client, None);
    wait_until(|| is_listed(&mut operator, id));
    client.commit().unwrap();

    begin_in_a_run(&mut client, Some(Duration::from_millis(200)));
    wait_until(|| client.transactions().unwrap().is_empty());
    let late = client.enqueue(&queue("Q"), NewMessage::new("late"));
    assert_eq!(late.unwrap_err().kind(), ErrorKind::TransactionEnded);
    assert_eq!(client.commit().unwrap_err().kind(), ErrorKind::RolledBack);
}

#[test]
fn a_run_outlasts_its_ids_and_its_daemon() {
    let mut site = Site::running();
    let mut client = site.client();
    let mut last = begin_in_a_run(&mut client, None);
    for _ in 0..atmiq_proto::wire::RESERVED_IDS + 10 {
        client.commit().unwrap();
        client.begin(None).unwrap();
        let id = client.transaction_id().unwrap();
        assert!(id.serial > std::mem::replace(&mut last, id).serial);
    }
    put(&mut client, "Q", "before");
    client.commit().unwrap();
    site.stop(Signal::SIGKILL);
    assert_eq!(client.begin(None).unwrap_err().kind(), ErrorKind::NoDaemon);
    site.start(&["--data", "data"]);
    begin_in_a_run(&mut client, None);
    put(&mut client, "Q", "after");
    client.commit().unwrap();
    assert_eq!(drain(&mut client, "Q"), ["before", "after"]);
}
