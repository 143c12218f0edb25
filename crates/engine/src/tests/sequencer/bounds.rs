//! The work of a turn, and of a message, at a size and at ten times it.

use std::{cell::Cell, rc::Rc};

use bytes::Bytes;

use super::*;
use crate::{Output, Spent, test_mode};

const SIZES: [u64; 2] = [500, 5000];
const ROOMY: &str = "large_gap = 100000\n";

impl Bench {
    /// Gives what each turn took, and the replies, until nothing more is due.
    fn finish(&mut self) -> (Vec<u64>, Vec<Output>) {
        let (mut turns, mut outputs) = (Vec::new(), Vec::new());
        loop {
            self.0.pass(Duration::ZERO);
            self.0.engine.run_background(&mut self.0.disk);
            outputs.extend(self.0.commit());
            turns.push(self.0.engine.last_turn().total());
            if (self.0.engine.next_deadline()).is_none_or(|at| at > self.0.now.tick) {
                return (turns, outputs);
            }
        }
    }

    fn load(&mut self, numbers: impl Iterator<Item = u64>) -> Vec<Sequenced> {
        let message = |number: u64| Bytes::from(hl7("LAB", &number.to_string(), number));
        let messages: Vec<_> = numbers.map(message).collect();
        let mut outcomes = Vec::new();
        while outcomes.len() < messages.len() {
            let messages = messages[outcomes.len()..].to_vec();
            let sequencer = adt();
            outcomes.extend(
                self.call(request::SequenceSome {
                    sequencer,
                    messages,
                })
                .unwrap(),
            );
        }
        outcomes
    }

    fn begin(&mut self, session: u64, number: u64) {
        let content = NewMessage::new(hl7("LAB", &number.to_string(), number)).content;
        let sequencer = adt();
        self.0
            .send(session, request::Sequence { sequencer, content });
    }

    /// The numbers on the output queue, read from the store.
    fn output(&self) -> Vec<u64> {
        let bodies = self
            .0
            .disk
            .messages
            .values()
            .map(|(_, body)| &body.content.data);
        let messages = bodies.filter(|data| data.starts_with(b"MSH"));
        messages
            .map(|data| field(data, 13).parse().unwrap())
            .collect()
    }
}

fn large_bench(settings: &str) -> Bench {
    test_mode::skip_checks_on_this_thread();
    Bench::new(settings)
}

fn assert_bounded(turns: &[u64]) {
    assert!(
        turns.iter().all(|&turn| turn < Spent::MOST_IN_A_TURN),
        "{turns:?}"
    );
}

#[test]
fn a_long_run_leaves_over_many_turns_and_later_messages_find_it_gone() {
    let totals = SIZES.map(|size| {
        let mut bench = large_bench(ROOMY);
        bench.load(2..=size);
        bench.begin(1, 1);
        bench.begin(2, size + 1);
        let (turns, outputs) = bench.finish();
        assert_bounded(&turns);
        let answer = outputs.into_iter().find(|output| output.to.session == 2);
        match answer.unwrap().result.unwrap() {
            Reply::Again => assert_eq!(bench.send(&[size + 1]), [Disposition::Released]),
            reply => assert_eq!(
                Sequenced::from_reply(reply).unwrap().disposition,
                Disposition::Released
            ),
        }
        assert_eq!(bench.output(), Vec::from_iter(1..=size + 1));
        assert_eq!([bench.records("message"), bench.records("release")], [0, 0]);
        turns.iter().sum::<u64>()
    });
    assert!(totals[1] < 12 * totals[0], "{totals:?}");
}

#[test]
fn each_way_to_give_up_many_gaps_is_bounded_and_outlasts_a_crash() {
    const HELD: u64 = 2000;
    let numbers = || (1..=HELD).map(|number| 2 * number);
    for (way, crashes) in ["timeout", "reset", "hold"]
        .into_iter()
        .flat_map(|it| [(it, false), (it, true)])
    {
        let mut bench = large_bench(if way == "hold" { "on_gap = 'hold'" } else { "" });
        bench.load(numbers());
        match way {
            "reset" => {
                let (sequencer, stream, next) = (adt(), STREAM.to_owned(), None);
                bench.0.send(
                    1,
                    request::ResetStream {
                        sequencer,
                        stream,
                        next,
                    },
                );
            }
            _ => bench.0.pass(Duration::from_secs(60)),
        }
        assert!(bench.0.commit().is_empty());
        assert_bounded(&[bench.0.engine.last_turn().total()]);
        assert_eq!(bench.records("release"), 1);
        if crashes {
            bench.0.restart();
        }
        let (turns, outputs) = bench.finish();
        assert_bounded(&turns);
        let counts = outputs
            .into_iter()
            .map(|it| u64::from_reply(it.result.unwrap()).unwrap());
        assert!(counts.eq((way == "reset" && !crashes).then_some(HELD)));
        assert_eq!(bench.output(), Vec::from_iter(numbers()));
        let status = bench.status();
        assert_eq!(status.held, if way == "hold" { HELD } else { 0 });
        assert_eq!(status.streams, u64::from(way != "reset"));
        assert_eq!(
            (bench.0.depth("adt.gaps"), bench.records("release")),
            (HELD, 0)
        );
    }
}

#[test]
fn a_large_batch_is_unpacked_over_many_turns_and_once() {
    for (size, crashes) in [(1000, false), (10_000, false), (10_000, true)] {
        let mut bench = large_bench("");
        let batch: String = (1..=size)
            .map(|n: u64| hl7("LAB", &n.to_string(), n))
            .collect();
        bench.enqueue("adt", NewMessage::new(batch)).unwrap();
        assert_bounded(&[bench.0.engine.last_turn().total()]);
        if crashes {
            bench.0.engine.run_background(&mut bench.0.disk);
            bench.0.commit();
            bench.0.restart();
        }
        assert_bounded(&bench.finish().0);
        assert_eq!(bench.output(), Vec::from_iter(1..=size));
    }
}

#[test]
fn a_load_decides_as_single_messages_do_with_few_commits() {
    let mut random = fastrand::Rng::with_seed(1);
    let numbers: Vec<_> = (1..600).map(|number| number + random.u64(..3)).collect();
    let [mut single, mut loaded] = [(); 2].map(|()| large_bench("large_gap = 2"));
    let offer = |number: &u64| {
        single
            .offer(hl7("LAB", &number.to_string(), number))
            .unwrap()
    };
    let outcomes: Vec<_> = numbers.iter().map(offer).collect();
    assert_eq!(loaded.load(numbers.into_iter()), outcomes);
    assert!(loaded.0.syncs < single.0.syncs / 20, "{}", loaded.0.syncs);
    loaded.0.restart();
    assert_eq!(loaded.status(), single.status());
    for queue in ["out", "duplicates", "out_of_sequence"] {
        assert_eq!(loaded.ids(queue), single.ids(queue));
    }
    assert_eq!(loaded.gaps(), single.gaps());
}

#[test]
fn a_message_costs_the_same_beside_many_other_sequencers() {
    let costs = [10, 100].map(|others| {
        let tables = (0..others).map(|number| format!("[sequencer.other{number}]\n"));
        let mut bench = large_bench(&tables.collect::<String>());
        bench.finish();
        bench.send(&[1]);
        bench.0.engine.last_turn()
    });
    assert_eq!(costs[0].steps, costs[1].steps);
}

#[test]
fn a_release_stops_at_a_full_disk_and_goes_on_once_there_is_room() {
    struct Limit(Cell<u64>);
    impl crate::Room for Limit {
        fn secure(&self, bytes: u64) -> bool {
            bytes <= self.0.get()
        }
    }
    const ROOM: u64 = 200_000;
    let mut bench = large_bench(ROOMY);
    bench.load(2..=1000);
    let limit = Rc::new(Limit(Cell::new(ROOM)));
    bench.0.engine.use_room(Some(limit.clone()));
    bench.0.engine.yield_room();
    bench.begin(1, 1);
    assert!(bench.0.engine.core.batch.disk_cost() <= ROOM);
    bench.0.commit();
    limit.0.set(0);
    bench.finish();
    let refusal = bench.offer(hl7("LAB", "1001", 1001)).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Full);
    limit.0.set(u64::MAX);
    bench.pass(1);
    assert_eq!(bench.output(), Vec::from_iter(1..=1000));
}
