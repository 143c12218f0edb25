//! Limits, full queues, a full disk, and damage.

use std::{cell::Cell, rc::Rc};

use super::{Disposition::*, *};

#[test]
fn a_full_output_pushes_back_and_keeps_the_order() {
    let mut bench = Bench::new(
        "to = ['SEQUENCER/adt.copy', 'SEQUENCER/adt.out']
         [space.SEQUENCER.queue.'adt.out']\nmax_messages = 2",
    );
    bench.send(&[4, 3, 2, 1]);
    let refusal = bench.offer(hl7("LAB", "5", 5)).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Full);
    bench
        .enqueue("adt", NewMessage::new(hl7("LAB", "5", 5)))
        .unwrap();
    bench.0.restart();
    bench.pass(1000);
    assert!(bench.status().obstacle.unwrap().contains("adt.out is full"));
    assert_eq!(bench.ids("copy"), "1 2");
    assert_eq!(bench.ids("out"), "1 2 3 4 5");
    assert_eq!(bench.ids("copy"), "3 4 5");
    assert_eq!(
        (bench.status().obstacle, bench.records("message")),
        (None, 0)
    );
}

#[test]
fn on_a_full_disk_a_wait_ends_once_there_is_room() {
    struct Switch(Cell<bool>);
    impl crate::Room for Switch {
        fn secure(&self, _: u64) -> bool {
            self.0.get()
        }
    }
    let mut bench = Bench::new("");
    bench.send(&[2]);
    let has_room = Rc::new(Switch(Cell::new(false)));
    bench.0.engine.use_room(Some(has_room.clone()));
    let (refusal, syncs) = (bench.offer(hl7("LAB", "1", 1)).unwrap_err(), bench.0.syncs);
    assert_eq!(refusal.kind(), ErrorKind::Full);
    bench.pass(61);
    assert_eq!(bench.0.syncs, syncs);
    has_room.0.set(true);
    bench.pass(1);
    assert_eq!(bench.ids("out"), "2");
}

#[test]
fn a_notice_whose_queue_is_full_goes_to_the_error_queue() {
    let mut bench = Bench::new("[space.SEQUENCER.queue.'adt.gaps']\nmax_messages = 1");
    bench.send(&[2, 4]);
    bench.pass(60);
    assert_eq!(bench.ids("out"), "2 4");
    assert_eq!([bench.gaps().len(), bench.drain("errors").len()], [1, 1]);
}

#[test]
fn a_damaged_held_message_does_not_block_its_stream() {
    let mut bench = Bench::new("");
    bench.send(&[2, 3]);
    let damaged = *bench.0.disk.messages.keys().next().unwrap();
    bench.0.disk.damaged.insert(damaged);
    bench.send(&[1]);
    assert_eq!(bench.ids("out"), "1 3");
    assert_eq!(
        (bench.status().counters.failed, bench.status().held),
        (1, 0)
    );
    assert!(bench.0.disk.messages.contains_key(&damaged));
}

#[test]
fn held_messages_are_out_of_clients_reach_and_never_expire() {
    let mut bench = Bench::new("[space.SEQUENCER.queue.'@']\nexpire_after = 10");
    let message = NewMessage {
        expiry: Expiry::When(When::After(Duration::from_secs(1))),
        durability: Some(Durability::Volatile),
        ..NewMessage::from(Content::new(BufferType::String, hl7("LAB", "2", 2)))
    };
    bench.enqueue("adt", message.clone()).unwrap();
    let refusals = [
        bench.enqueue("adt.held", message).err(),
        bench.dequeue("adt.held").err(),
    ];
    assert_eq!(
        refusals.map(|e| e.unwrap().kind()),
        [ErrorKind::PermissionDenied; 2]
    );
    bench.0.restart();
    bench.pass(60);
    assert_eq!(
        bench.drain("out")[0].content.buffer_type,
        BufferType::Carray
    );
}

#[test]
fn limits_refuse_only_what_would_pass_them() {
    let mut bench = Bench::new("max_held = 1\nmax_streams = 1");
    bench.send(&[2]);
    for (message, limit) in [
        (hl7("LAB", "3", 3), "max_held is 1"),
        (hl7("XRAY", "1", 1), "max_streams is 1"),
        (hl7(&"L".repeat(600), "1", 1), "over 512 bytes"),
    ] {
        assert!(
            bench
                .offer(message)
                .unwrap_err()
                .to_string()
                .contains(limit)
        );
    }
    assert_eq!(bench.send(&[1, 3]), [Released; 2]);
    let (stream, next) = (STREAM.to_owned(), None);
    bench
        .call(request::ResetStream {
            sequencer: adt(),
            stream,
            next,
        })
        .unwrap();
    assert_eq!(
        bench.offer(hl7("XRAY", "1", 1)).unwrap().disposition,
        Released
    );
}

#[test]
fn given_up_ranges_and_recent_messages_are_bounded() {
    let mut bench = Bench::new("large_gap = 0\nresend_window = 0");
    bench.send(&(1..=1010).map(|n| 2 * n).collect::<Vec<_>>());
    bench.0.restart();
    let late: Vec<_> = (0..110).map(|n| 2 * n + 1).collect();
    assert_eq!(bench.send(&late), [OutOfSequence; 110]);
    assert_eq!(
        [bench.records("given up"), bench.records("incident")],
        [1000, 100]
    );
}

#[test]
fn a_sequencer_that_leaves_the_configuration_keeps_what_it_holds() {
    let mut bench = Bench::new("");
    bench.send(&[2]);
    bench.0.reload(Config::load(None, &[]).unwrap());
    bench.pass(1);
    bench.0.restart();
    assert_eq!(bench.offer("").unwrap_err().kind(), ErrorKind::UnknownQueue);
    bench.reload("");
    bench.send(&[1]);
    assert_eq!(bench.ids("out"), "1 2");
}

#[test]
fn no_gap_is_given_up_because_the_output_was_full() {
    for is_enqueued in [false, true] {
        let mut bench = Bench::new("[space.SEQUENCER.queue.'adt.out']\nmax_messages = 1");
        bench.send(&[1, 3]);
        if is_enqueued {
            for message in [hl7("XRAY", "x", 1), hl7("LAB", "2", 2)] {
                bench.enqueue("adt", NewMessage::new(message)).unwrap();
            }
        } else {
            assert_eq!(bench.send(&[2]), [Released]);
        }
        bench.pass(1000);
        assert_eq!(bench.ids("out").replace("x ", ""), "1 2 3");
        assert!(bench.gaps().is_empty());
    }
}

#[test]
fn the_end_of_a_wait_frees_an_intake_queue_that_max_held_has_stopped() {
    let mut bench = Bench::new("max_held = 1");
    for number in [2, 3] {
        let message = NewMessage::new(hl7("LAB", &number.to_string(), number));
        bench.enqueue("adt", message).unwrap();
    }
    bench.pass(60);
    assert_eq!(bench.ids("out"), "2 3");
}
