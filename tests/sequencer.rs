//! Sequencers in a real daemon: kills, and the operator's command.

use std::time::Duration;

use atmiq::{Client, Dequeue, Disposition, Name, NewMessage, Timestamp};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::common::{Site, fails, succeeds, wait_until};

const SERVE: [&str; 2] = ["--config", "atmiq.toml"];
const STREAM: &str = "sender/GENERAL/LAB";

fn site(settings: &str) -> Site {
    let mut site = Site::new();
    let config = format!("data = 'data'\n[sequencer.adt]\nto = ['QSPACE/ADT']\n{settings}");
    std::fs::write(site.path("atmiq.toml"), config).unwrap();
    site.start(&SERVE);
    site
}

fn adt() -> Name {
    "adt".parse().unwrap()
}

fn hl7(number: u64) -> String {
    format!("MSH|^~\\&|LAB|GENERAL|EHR|WEST|||ADT^A01|c{number}|P|2.5|{number}\rPID|1\r")
}

#[track_caller]
fn expect(client: &mut Client, numbers: impl IntoIterator<Item = u64>) -> Timestamp {
    let (queue, mut last) = ("QSPACE/ADT".parse().unwrap(), None);
    for number in numbers {
        let message = client
            .dequeue(&queue, Dequeue::default().waiting())
            .unwrap();
        assert_eq!(message.content.data, hl7(number));
        last = Some(message.enqueued_at);
    }
    assert!(client.dequeue(&queue, Dequeue::default()).is_err());
    last.unwrap()
}

#[test]
fn a_kill_loses_no_held_message_and_keeps_its_deadline() {
    let mut site = site("wait = '3s'");
    let mut client = site.client();
    for number in [3, 2] {
        let answer = client.sequence(&adt(), hl7(number)).unwrap();
        assert_eq!(answer.disposition, Disposition::Held);
    }
    let before = client.sequencer_streams(&adt()).unwrap();
    let (since, deadline) = (
        before[0].waiting_since.unwrap(),
        before[0].deadline.unwrap(),
    );
    assert_eq!(deadline.since(since), Duration::from_secs(3));
    site.stop(Signal::SIGKILL);
    // A wait that began again would now outlast the test.
    let config = std::fs::read_to_string(site.path("atmiq.toml")).unwrap();
    std::fs::write(site.path("atmiq.toml"), config.replace("3s", "1h")).unwrap();
    site.start(&SERVE);

    let released = expect(&mut client, [2, 3]);
    assert!(released.after(Duration::from_millis(50)) >= deadline);
    assert_eq!(client.sequencers().unwrap()[0].counters.expired, 2);
    site.stop(Signal::SIGKILL);
    site.start(&SERVE);
    let late = [1, 2].map(|number| client.sequence(&adt(), hl7(number)).unwrap().disposition);
    assert_eq!(late, [Disposition::OutOfSequence, Disposition::Duplicate]);
}

#[test]
fn a_sender_that_repeats_through_kills_gets_each_message_out_once_and_in_order() {
    const COUNT: u64 = 400;
    let mut site = site("wait = '1h'");
    let (mut sender, mut client) = (site.client(), site.client());
    let sending = std::thread::spawn(move || {
        for index in 0..COUNT {
            // Backwards within each ten, so that most are held.
            let number = index / 10 * 10 + 10 - index % 10;
            wait_until(|| sender.sequence(&adt(), hl7(number)).is_ok());
        }
    });
    for reached in [50, 150, 250] {
        wait_until(|| client.sequencers().unwrap()[0].counters.total >= reached);
        site.stop(Signal::SIGKILL);
        site.start(&SERVE);
    }
    sending.join().unwrap();
    expect(&mut client, 1..=COUNT);
}

#[test]
fn the_intake_queue_takes_messages_when_their_transaction_commits() {
    let site = site("");
    let (mut client, mut observer) = (site.client(), site.client());
    let intake = "SEQUENCER/adt".parse().unwrap();
    let send = |client: &mut Client| {
        for number in (1..=600).map(|index| ((index - 1) ^ 1) + 1) {
            client.enqueue(&intake, NewMessage::new(hl7(number)))?;
        }
        assert_eq!(observer.sequencers()?[0].counters.total, 0);
        atmiq::Result::Ok(())
    };
    client.transact(None, send).unwrap();
    expect(&mut client, 1..=600);
}

#[test]
fn an_operator_sees_a_gap_skips_it_resends_the_latecomer_and_resets_the_stream() {
    let site = site("on_gap = 'hold'");
    let put = |number| succeeds(site.run(&["put", "SEQUENCER/adt"], hl7(number).as_bytes()));
    let run = |words: &[&str]| site.run(&[&["sequencer"], words].concat(), b"");
    let ask = |words: &[&str]| -> Value {
        serde_json::from_str(&succeeds(run(&[words, &["--json"]].concat()))).unwrap()
    };
    for number in [1, 1, 4, 6] {
        put(number);
    }
    let table = succeeds(run(&["streams", "adt", "--waiting"]));
    let cells: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(cells[..5], [STREAM, "main", "2", "2", "2-3"]);
    assert_eq!(ask(&["streams", "adt"])[0]["waiting_since"], cells[5]);
    let held = succeeds(site.run(&["browse", "SEQUENCER/adt.held"], b""));
    assert!(held.contains("|c4|") && held.contains("|c6|"), "{held}");
    let purge = site.run(&["purge", "SEQUENCER/adt.held", "--yes"], b"");
    fails(purge, 1, "a sequencer's own");
    assert_eq!(succeeds(run(&["skip", "adt", STREAM])), "released 1\n");

    put(3);
    let recent = ask(&["recent", "adt", "--kind", "out_of_sequence"]);
    assert_eq!(recent[0]["control_id"], "c3");
    let id = recent[0]["message_id"].as_str().unwrap();
    assert!(succeeds(run(&["recent", "adt"])).contains(id));
    assert_eq!(ask(&["resend", "adt", id]), json!({"outcome": "released"}));
    fails(run(&["resend", "adt", id]), 3, "is not available in");
    succeeds(site.run(
        &["sequencer", "resend", "adt", "--file", "-"],
        hl7(1).as_bytes(),
    ));

    let reset = ask(&["reset", "adt", STREAM, "--next", "900"]);
    assert_eq!(reset, json!({"released": 1}));
    put(900);
    expect(&mut site.client(), [1, 4, 3, 1, 6, 900]);
    let counters = ["total", "duplicated", "expired", "out_of_sequence"];
    assert_eq!(
        counters.map(|key| ask(&["list"])[0][key].clone()),
        [6, 1, 0, 1]
    );
    assert!(succeeds(run(&["list"])).contains("\nadt "));

    fails(run(&["skip", "adt", STREAM]), 1, "waits on no gap");
    fails(run(&["reset", "adt", "LAB"]), 1, "has no stream \"LAB\"");
    fails(
        run(&["streams", "orm"]),
        1,
        "no sequencer orm; this daemon has adt",
    );
    fails(
        site.run(&["get", "SEQUENCER/adt.held"], b""),
        1,
        "a sequencer's own",
    );
}

#[test]
fn a_batch_in_the_intake_queue_keeps_its_place_while_it_waits_for_room() {
    let mut site = site("stream = 'none'\n[space.QSPACE.queue.ADT]\nmax_messages = 1");
    let (mut client, intake) = (site.client(), "SEQUENCER/adt".parse().unwrap());
    let miscounted = format!("BHS|^~\\&\r{}BTS|2\r", hl7(9));
    for body in [
        format!(
            "FHS|^~\\&\rBHS|^~\\&\r{}BTS|3\rFTS|1\r",
            [1, 2, 3].map(hl7).concat()
        ),
        "BHS|^~\\&\rBTS|0\r".to_owned(),
        miscounted.clone(),
        hl7(4) + &hl7(5),
        hl7(6),
    ] {
        client.enqueue(&intake, NewMessage::new(body)).unwrap();
    }
    site.stop(Signal::SIGKILL);
    site.start(&SERVE);
    for number in 1..=6 {
        let output = site.run(&["get", "QSPACE/ADT", "--wait", "20s"], b"");
        assert_eq!(succeeds(output), hl7(number));
    }
    assert_eq!(
        succeeds(site.run(&["get", "SEQUENCER/adt.errors"], b"")),
        miscounted
    );
    let refusal = site
        .client()
        .sequence(&adt(), hl7(7) + &hl7(8))
        .unwrap_err();
    assert!(
        refusal.to_string().contains("several messages"),
        "{refusal}"
    );
}

#[test]
fn full_duplicate_indexes_push_back_but_take_what_a_stream_waits_for() {
    let site = site("max_remembered = 1\nresend_window = '2s'");
    let mut client = site.client();
    let mut send = |number| client.sequence(&adt(), hl7(number)).map(|s| s.disposition);
    assert_eq!(send(2).unwrap(), Disposition::Held);
    assert_eq!(send(1).unwrap(), Disposition::Released);
    assert_eq!(send(1).unwrap(), Disposition::Duplicate);
    let refusal = send(3).unwrap_err();
    assert_eq!(refusal.kind(), atmiq::ErrorKind::Full);
    assert!(refusal.to_string().contains("max_remembered is 1"));
    succeeds(site.run(&["put", "SEQUENCER/adt"], hl7(3).as_bytes()));
    expect(&mut client, 1..=3);
}
