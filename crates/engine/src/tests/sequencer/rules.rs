use super::{Disposition::*, *};

#[test]
fn a_message_and_all_that_it_unblocks_are_one_commit() {
    let mut bench = Bench::new("to = ['SEQUENCER/adt.out', 'SEQUENCER/adt.copy']");
    assert_eq!(bench.send(&[3, 2, 5]), [Held; 3]);
    let syncs = bench.0.syncs;
    assert_eq!(bench.send(&[1]), [Released]);
    assert_eq!(bench.0.syncs, syncs + 1);
    bench.0.restart();
    assert_eq!(bench.ids("copy"), "1 2 3");
    assert_eq!(bench.drain("out")[1].content.data, hl7("LAB", "2", 2));
    assert_eq!(bench.streams()[0].missing, Some((4, 4)));
}

#[test]
fn a_wait_that_runs_out_gives_up_the_gaps_whatever_the_wall_clock_does() {
    let mut bench = Bench::new("");
    bench.send(&[1, 4]);
    bench.pass(30);
    bench.send(&[6]);
    bench.0.restart();
    bench.0.now.wall = bench.0.now.wall.after(Duration::from_secs(3600));
    bench.pass(29);
    assert_eq!(bench.ids("out"), "1");
    bench.pass(1);
    assert_eq!(bench.ids("out"), "4 6");
    assert_eq!(bench.gaps(), ["2-3 timeout true", "5-5 timeout true"]);
    bench.0.restart();
    assert_eq!(bench.send(&[2, 2]), [OutOfSequence, Duplicate]);
    let counters = bench.status().counters;
    let counts = [counters.total, counters.expired, counters.out_of_sequence];
    assert_eq!(counts, [5, 2, 1]);
    let recent: Vec<_> = bench.recent().iter().map(|i| i.number.unwrap()).collect();
    assert_eq!(recent, [4, 6, 2, 2]);
}

#[test]
fn a_gap_of_large_gap_waits_and_a_larger_one_does_not() {
    let mut bench = Bench::new("");
    assert_eq!(bench.send(&[101, 102, 204]), [Held, Held, Released]);
    assert_eq!(bench.ids("out"), "101 102 204");
    let gaps = ["1-100 large_gap true", "103-203 large_gap true"];
    assert_eq!(bench.gaps(), gaps);
    assert_eq!(bench.status().counters.expired, 0);
}

#[test]
fn on_hold_each_gap_has_one_notice_and_waits_for_a_message_or_an_operator() {
    let mut bench = Bench::new("on_gap = 'hold'");
    bench.send(&[2]);
    bench.pass(60);
    assert_eq!(bench.send(&[3, 500, 502]), [Held; 3]);
    bench.0.restart();
    bench.pass(1000);
    bench.0.restart();
    bench.pass(1000);
    let gaps = [
        "1-1 timeout false",
        "4-499 large_gap false",
        "501-501 timeout false",
    ];
    assert_eq!(bench.gaps(), gaps);
    assert_eq!(bench.send(&[2, 1]), [Duplicate, Released]);
    assert_eq!(bench.skip(STREAM, Thread::Main), Ok(1));
    assert_eq!(bench.ids("out"), "1 2 3 500");
    bench.reload("");
    assert_eq!(bench.ids("out"), "502");
    let refusal = bench.skip(STREAM, Thread::Main).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::WrongState);
}

#[test]
fn repeats_are_duplicates_inside_the_window_and_resends_after_it() {
    let mut bench = Bench::new("duplicates_by = 'id'");
    bench.send(&[1, 2, 3, 4]);
    bench.pass(299);
    bench.0.restart();
    assert_eq!(bench.send_as("1", 5), Duplicate);
    assert_eq!(
        bench.offer(hl7("XRAY", "1", 1)).unwrap().disposition,
        Released
    );
    bench.drain("out");
    bench.pass(1);
    assert_eq!(
        bench.send(&[2, 4, 5, 3]),
        [Released, Held, Released, Released]
    );
    assert_eq!(bench.send_as("new", 4), Duplicate);
    assert_eq!(bench.send(&[1, 6]), [Released; 2]);
    assert_eq!(bench.ids("out"), "2 5 3 4 1 6");
    assert_eq!(bench.ids("duplicates"), "1 new");
    assert_eq!(bench.status().counters.resent, 4);
    bench.pass(301);
    assert_eq!((bench.status().remembered, bench.records("seen")), (0, 0));
    assert_eq!(bench.0.engine.next_deadline(), None);
}

#[test]
fn a_resend_does_not_wait_for_numbers_that_were_given_up() {
    let mut bench = Bench::new("");
    bench.send(&[1, 3]);
    bench.pass(60);
    bench.pass(300);
    assert_eq!(bench.send(&[1, 3, 2]), [Released, Released, OutOfSequence]);
}

#[test]
fn held_messages_that_share_a_number_leave_in_arrival_order() {
    let mut bench = Bench::new("");
    assert_eq!(
        ["z", "a", "z"].map(|id| bench.send_as(id, 2)),
        [Held, Held, Duplicate]
    );
    bench.0.restart();
    bench.send(&[1]);
    assert_eq!(bench.ids("out"), "1 z a");
}

#[test]
fn each_check_can_be_turned_off_alone() {
    let mut bench = Bench::new("check_duplicates = false");
    assert_eq!(
        [1, 2, 2].map(|n| bench.send_as("same", n)),
        [Released, Released, Duplicate]
    );
    let mut bench = Bench::new("stream = 'none'");
    assert_eq!(bench.send(&[9, 3, 9]), [Released, Released, Duplicate]);
    assert_eq!(bench.send_as("x", "nine"), Released);
}

#[test]
fn streams_are_told_apart_by_the_fields_chosen() {
    for (stream, names) in [
        ("'sender'", "sender/GENERAL/A%2FB sender/GENERAL/LAB"),
        ("'sending_facility'", "sender/GENERAL/*"),
        ("'sending_application'", "sender/*/A%2FB sender/*/LAB"),
        ("'receiver'", "receiver/WEST/EHR"),
        ("'receiving_facility'", "receiver/WEST/*"),
        ("'receiving_application'", "receiver/*/EHR"),
        ("['PID-1', 'MSH-9.2']", "1/A01"),
    ] {
        let mut bench = Bench::new(&format!("stream = {stream}"));
        for application in ["LAB", "A/B"] {
            bench.offer(hl7(application, "1", 1)).unwrap();
        }
        let found: Vec<_> = bench.streams().into_iter().map(|s| s.stream).collect();
        assert_eq!(found.join(" "), names);
    }
}

#[test]
fn some_messages_skip_checks_and_are_counted() {
    let mut bench = Bench::new("rewrite = 'number'");
    let query = hl7("LAB", "q", 9).replace("ADT^A01", "QBP^Q22");
    for message in [&query, &query, &query.replace("QBP^Q22", "ACK^A01")] {
        assert_eq!(
            bench.offer(message.clone()).unwrap().disposition,
            PassedThrough
        );
    }
    assert_eq!(bench.drain("out")[0].content.data, query);
    assert_eq!(
        ["n", "n"].map(|id| bench.send_as(id, "")),
        [Unnumbered, Duplicate]
    );
    let counters = bench.status().counters;
    assert_eq!([counters.passed_through, counters.unnumbered], [3, 1]);
}

#[test]
fn zero_asks_for_the_next_number_and_minus_one_starts_again() {
    let mut bench = Bench::new("");
    let ask = |bench: &mut Bench, number: i64| {
        let answer = bench.offer(hl7("LAB", "link", number).replace("PID|1\r", ""));
        assert_eq!(answer.as_ref().unwrap().disposition, LinkControl);
        answer.unwrap().ack_number
    };
    assert_eq!(ask(&mut bench, 0), Some(-1));
    assert_eq!(bench.send(&[40, 42]), [Released, Held]);
    assert_eq!(ask(&mut bench, 0), Some(41));
    assert_eq!(ask(&mut bench, -1), Some(-1));
    bench.0.restart();
    assert_eq!(
        [("a", 40), ("b", 42)].map(|(id, n)| bench.send_as(id, n)),
        [Released, Held]
    );
    assert_eq!(bench.send_as("content", -1), Unnumbered);
    assert_eq!(bench.ids("out"), "40 42 a b content");
    assert_eq!(bench.records("given up"), 0);
}

#[test]
fn a_counter_may_wrap() {
    let mut bench =
        Bench::new("first_sequence = 'adopt'\nlast_sequence = 99\ncheck_duplicates = false");
    assert_eq!(
        bench.send(&[97, 2, 99, 98]),
        [Released, Held, Held, Released]
    );
    bench.pass(60);
    assert_eq!(bench.gaps(), ["1-1 timeout true"]);
    assert_eq!(bench.send(&[1]), [OutOfSequence]);
    assert_eq!(bench.send(&[99]), [Duplicate]);
    for number in (3..=99).chain(1..=2) {
        assert_eq!(bench.send_as(&format!("lap {number}"), number), Released);
    }
    assert_eq!(bench.status().counters.resent, 0);
    let refusal = bench.offer(hl7("LAB", "x", 100)).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "the sequence number 100 is outside 1 to 99"
    );
}

#[test]
fn a_rewrite_numbers_the_output_by_the_chosen_counter() {
    for (settings, expected) in [
        (
            "'sender'\noutput_application = 'HUB'",
            "HUB EHR 1, HUB EHR 2, HUB EHR 3",
        ),
        ("'number'", "LAB EHR 1, XRAY EHR 1, LAB EHR 2"),
        (
            "'number'\noutput_counter = 'sending_facility'",
            "LAB EHR 1, XRAY EHR 2, LAB EHR 3",
        ),
        (
            "'receiver'\noutput_application = 'PACS'",
            "LAB PACS 1, XRAY PACS 2, LAB PACS 3",
        ),
    ] {
        let mut bench = Bench::new(&format!("first_sequence = 7\nrewrite = {settings}"));
        for (application, number) in [("LAB", 7), ("XRAY", 7), ("LAB", 8)] {
            bench
                .offer(hl7(application, &number.to_string(), number))
                .unwrap();
            bench.0.restart();
        }
        let summary = |m: &Message| [3, 5, 13].map(|n| field(&m.content.data, n)).join(" ");
        let found: Vec<_> = bench.drain("out").iter().map(summary).collect();
        assert_eq!(found.join(", "), expected);
    }
}

#[test]
fn a_message_that_was_set_aside_in_any_form_can_be_resent_once() {
    for form in ["message", "notice"] {
        let mut bench = Bench::new(&format!("duplicates_as = '{form}'"));
        let latin = [hl7("LAB", "1", 1).as_bytes(), b"NTE|\xe9\r"].concat();
        for _ in 0..3 {
            bench.offer(latin.clone()).unwrap();
        }
        let id = bench.recent()[0].message;
        bench
            .call(request::Resend {
                sequencer: adt(),
                message: id,
            })
            .unwrap();
        let refusal = bench
            .call(request::Resend {
                sequencer: adt(),
                message: id,
            })
            .unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::NoMessage);
        assert_eq!(bench.drain("out")[1].content.data, latin);
        let other = bench.drain("duplicates").remove(0).content;
        assert_eq!(other.buffer_type == BufferType::Json, form == "notice");
    }
    let mut bench = Bench::new("resend_skips_checks = false");
    bench.send(&[1, 1]);
    let id = bench.recent()[0].message;
    bench
        .call(request::Resend {
            sequencer: adt(),
            message: id,
        })
        .unwrap();
    assert_eq!([bench.ids("out"), bench.ids("duplicates")], ["1", "1"]);
}

#[test]
fn the_intake_queue_takes_json_and_moves_what_it_cannot_read_aside() {
    let mut bench = Bench::new("stream = '/account'\nnumber = '/n'");
    let bodies = [
        r#"{"account": "a", "n": 2}"#,
        r#"{"account": "a", "n": "two"}"#,
        r#"{"n": 1}"#,
        "{",
        r#"{"account": "b"}"#,
        r#"{"account": "a", "n": "1"}"#,
    ];
    for body in bodies {
        let message = NewMessage::from(Content::new(BufferType::Json, body));
        bench
            .enqueue("adt", message.correlated("c".parse().unwrap()))
            .unwrap();
    }
    let out = bench.drain("out");
    let found: Vec<_> = out.iter().map(|message| &message.content.data).collect();
    assert_eq!(found, [bodies[4], bodies[5], bodies[0]]);
    assert_eq!(out[2].correlation, "c".parse().ok());
    assert_eq!(out[2].content.buffer_type, BufferType::Json);
    let failed = bench.drain("errors");
    assert_eq!(failed.len(), 3);
    for (message, why) in failed
        .iter()
        .zip(["whole number", "/account is missing", "not parse"])
    {
        assert!(
            message.failure_reason.as_ref().unwrap().contains(why),
            "{message:?}"
        );
    }
}

#[test]
fn ubf_fields_give_keys_and_numbers() {
    use atmiq_proto::format::ubf::{Builder, FieldId, FieldType, Value};
    let id = |number| FieldId::new(FieldType::Long, number).unwrap();
    let (account, number) = (id(1), id(2));
    let fields = format!(
        "stream = '/{}'\nnumber = '/{}'",
        account.code(),
        number.code()
    );
    let mut bench = Bench::new(&fields);
    let message = |value| {
        let mut buffer = Builder::default();
        buffer.field(account).push(Value::long(77));
        buffer.field(number).push(Value::long(value));
        Content::new(BufferType::Ubf, buffer.finish().unwrap())
    };
    for value in [2, 1] {
        bench.enqueue("adt", message(value).into()).unwrap();
    }
    let found: Vec<_> = bench.drain("out").into_iter().map(|m| m.content).collect();
    assert_eq!(found, [message(1), message(2)]);
    assert_eq!(bench.streams()[0].stream, "77");
    bench.reload("number = '/NO_SUCH_FIELD'");
    let refusal = bench
        .call(request::Sequence {
            sequencer: adt(),
            content: message(3),
        })
        .unwrap_err();
    assert!(refusal.to_string().contains("field tables"), "{refusal}");
}
