//! One message of a group is in work at a time, and the oldest comes first.

use atmiq::{Fate, Rejection};

use super::*;
use crate::common::{
    queues::{await_reader, report, run},
    succeeds,
};

/// Each is in the group of its first letter.
fn fill(client: &mut Client, bodies: &[&str]) {
    for body in bodies {
        send(client, with_header(body, "account", &body[..1])).unwrap();
    }
}

#[test]
fn a_group_waits_for_its_message_in_work_and_others_pass() {
    let mut site = site("group_by = 'header:account'");
    fill(&mut site.client(), &["a1", "a2", "b1", "b2"]);
    site.crash_and_restart();
    let [mut first, mut second, mut third] = [(); 3].map(|()| in_transaction(&site));
    assert_eq!(
        [&mut first, &mut second, &mut third].map(next),
        ["a1", "b1", ""]
    );
    assert_eq!(report(&site, "queue show QSPACE/Q")["blocked"], 2);
    first.rollback().unwrap();
    assert_eq!(next(&mut third), "a1");
    let waiter = std::thread::spawn(move || take(&mut first, Dequeue::default().waiting()));
    await_reader(&mut site.client());
    second.commit().unwrap();
    assert_eq!(text(waiter.join().unwrap().unwrap()), "b2");
}

#[test]
fn a_group_is_read_from_where_its_queue_says() {
    let hl7 = "MSH|^~\\&|A|B|C|D|1||ADT^A01|1|P|2.5\rPID|1||77\r";
    for (source, body) in [
        ("/account", r#"{"account": 77}"#),
        ("PID-3", hl7),
        ("corrid", ""),
    ] {
        let site = site(&format!("group_by = '{source}'"));
        let mut client = site.client();
        let message = NewMessage::new(body).correlated("77".parse().unwrap());
        send(&mut client, message.clone()).unwrap();
        send(&mut client, message.in_group("own")).unwrap();
        for group in ["77", "own"] {
            let taken = take(&mut client, Dequeue::default()).unwrap();
            assert_eq!(taken.group.as_deref(), Some(group));
        }
        if !body.is_empty() {
            let unreadable = send(&mut client, NewMessage::new("neither"));
            assert_eq!(kind(unreadable), Some(ErrorKind::InvalidArgument));
        }
    }
}

#[test]
fn a_strict_queue_has_one_message_in_work() {
    let site = site("group_by = 'queue'");
    fill(&mut site.client(), &["a1", "b1"]);
    let (mut first, mut second) = (in_transaction(&site), site.client());
    assert_eq!([&mut first, &mut second].map(next), ["a1", ""]);
    first.commit().unwrap();
    assert_eq!(next(&mut second), "b1");
}

#[test]
fn a_parked_message_holds_its_group_if_its_queue_says_so() {
    for (holds, expected) in [
        (true, ["b1", "", "a1", "a2"]),
        (false, ["a2", "b1", "a1", ""]),
    ] {
        let mut site = site(&format!(
            "group_by = 'header:account'\nparked_holds_group = {holds}"
        ));
        fill(&mut site.client(), &["a1", "a2", "b1"]);
        let mut client = in_transaction(&site);
        let id = take(&mut client, Dequeue::default()).unwrap().id;
        (client.reject(&queue("Q"), id, Rejection::new(Fate::Park, "bad"))).unwrap();
        client.rollback().unwrap();
        site.crash_and_restart();
        let mut client = site.client();
        let before = [(); 2].map(|()| next(&mut client));
        succeeds(run(
            &site,
            &format!("replay QSPACE/ERRORQ --msgid {id} --yes"),
        ));
        assert_eq!(
            [before, [(); 2].map(|()| next(&mut client))].concat(),
            expected
        );
    }
}

fn fail_next(site: &Site, fate: Fate) {
    let mut client = in_transaction(site);
    let id = take(&mut client, Dequeue::default()).unwrap().id;
    (client.reject(&queue("Q"), id, Rejection::new(fate, "bad"))).unwrap();
    client.rollback().unwrap();
}

#[test]
fn a_parked_message_gets_back_into_a_queue_that_filled_behind_it() {
    for way in [
        "replay QSPACE/ERRORQ --yes",
        "move QSPACE/ERRORQ QSPACE/Q --yes",
    ] {
        let site = site("group_by = 'header:account'\nparked_holds_group = true\nmax_messages = 2");
        let mut client = site.client();
        fill(&mut client, &["a1", "a2"]);
        fail_next(&site, Fate::Park);
        fill(&mut client, &["a3"]);
        succeeds(run(&site, way));
        assert_eq!([(); 3].map(|()| next(&mut client)), ["a1", "a2", "a3"]);
    }
}

#[test]
fn a_move_keeps_a_groups_order_and_finds_the_group_in_the_new_queue() {
    let site = site("group_by = 'header:account'\nretry_wait = '1h'");
    let mut client = site.client();
    for body in ["a1", "a2", "a3"] {
        let message = with_header(body, "account", "a");
        client.enqueue(&queue("PLAIN"), message).unwrap();
    }
    succeeds(run(&site, "move QSPACE/PLAIN QSPACE/Q --yes"));
    assert_eq!(report(&site, "queue show QSPACE/Q")["blocked"], 2);
    let mut worker = in_transaction(&site);
    assert_eq!(next(&mut worker), "a1");
    run(&site, "move QSPACE/Q QSPACE/PLAIN --yes");
    assert_eq!(report(&site, "queue show QSPACE/Q")["depth"], 3);
    worker.rollback().unwrap();
    succeeds(run(&site, "move QSPACE/Q QSPACE/PLAIN --limit 1 --yes"));
    let moved = client.dequeue(&queue("PLAIN"), Dequeue::default());
    assert_eq!(text(moved.unwrap()), "a1");
}

#[test]
fn a_strict_queue_in_order_of_time_keeps_it_through_a_retry() {
    let site = site("group_by = 'queue'\norder = 'time'\nretry_wait = '10ms'");
    let mut client = site.client();
    fill(&mut client, &["a1", "b1"]);
    fail_next(&site, Fate::Retry);
    assert_eq!(
        text(take(&mut client, Dequeue::default().waiting()).unwrap()),
        "a1"
    );
}
