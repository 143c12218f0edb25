//! Work follows what it touches, and not how many other queues or readers there are.

use std::time::Duration;

use atmiq_proto::{model::Dequeue, wire::request};

use super::bounds::{CLIENT, SIZES, Turns, dequeue, plain};

#[test]
fn idle_automatic_queues_cost_a_new_server_and_the_list_of_waits_nothing() {
    let spent = [300, 3000].map(|count| {
        let queue = |number| format!("[space.QSPACE.queue.Q{number}]\nforward_to = 'S'\n");
        let mut turns = Turns::new(&(0..count).map(queue).collect::<String>());
        turns.settle();
        let before = turns.rig.engine.spent();
        let advertise = request::Advertise(vec!["S".parse().unwrap()]);
        turns.call(CLIENT, advertise).unwrap();
        let engine = &turns.rig.engine;
        engine.services.waits(&engine.core, &engine.coordinator);
        turns.settle();
        turns.rig.engine.spent() - before
    });
    assert_eq!(spent[0], spent[1]);
}

#[test]
fn departures_are_charged_so_that_a_turn_takes_only_some_of_a_crowd() {
    let taken = SIZES.map(|size| {
        let mut turns = Turns::new("");
        let crowd = 0..size as u64;
        let taken = crowd.take_while(|&session| {
            turns.rig.disconnect(session);
            !turns.rig.engine.batch_is_full()
        });
        taken.count()
    });
    assert!(taken[0] == taken[1] && taken[0] < 100, "{taken:?}");
}

#[test]
fn the_messages_of_a_crowd_of_lost_readers_are_set_aside_in_short_turns() {
    for size in SIZES {
        let mut turns = Turns::new("");
        turns.fill(None, size, &plain());
        for reader in 0..size as u64 {
            turns
                .rig
                .send(reader, dequeue("Q", None, Dequeue::default()));
            turns.rig.commit();
            turns.rig.disconnect(reader);
        }
        turns.rig.commit();
        turns.rig.pass(Duration::from_secs(60));
        turns.settle();
        assert_eq!(turns.rig.depth("ERRORQ"), size as u64);
        turns.finish(size);
    }
}
