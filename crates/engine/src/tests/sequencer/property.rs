//! Shuffled, repeated and dropped messages, over several streams and through crashes.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;

const SENDERS: [&str; 3] = ["LAB", "XRAY", "WARD"];
const PER_SENDER: u64 = 40;
const PLACES: [&str; 4] = ["out", "duplicates", "out_of_sequence", "errors"];

/// Sender, control id and number, in the order that a bad network delivers them.
fn traffic(random: &mut Rng) -> Vec<(&'static str, String, u64)> {
    let mut timed = Vec::new();
    for sender in SENDERS {
        for number in 1..=PER_SENDER {
            for copy in 0..[0, 1, 1, 1, 1, 1, 2, 3][random.usize(..8)] {
                let spread = [1, 4, 4, 40][random.usize(..4)];
                let id = format!("{number}.{}", copy * random.u64(..2));
                timed.push((number + random.u64(..spread), (sender, id, number)));
            }
        }
    }
    random.shuffle(&mut timed);
    timed.sort_by_key(|&(time, _)| time);
    timed.into_iter().map(|(_, message)| message).collect()
}

struct Run {
    bench: Bench,
    /// Every copy has a serial of its own, in place of its time stamp.
    found: BTreeMap<String, &'static str>,
    output: Vec<Message>,
}

impl Run {
    fn collect(&mut self) {
        for place in PLACES {
            for message in self.bench.drain(place) {
                let twice = self.found.insert(field(&message.content.data, 7), place);
                assert_eq!(twice, None);
                self.output.extend((place == "out").then_some(message));
            }
        }
    }
}

/// Gives the counters, and how many messages were pushed back.
fn run(seed: u64) -> (SequencerCounters, u64) {
    let mut random = Rng::with_seed(seed);
    // With a window that outlasts the run, no message is a resend.
    let window = [20, 100_000][random.usize(..2)];
    let by_id = random.bool();
    let settings = format!(
        "wait = 10\nlarge_gap = {}\nresend_window = {window}\non_gap = '{}'
         duplicates_by = '{}'
         [space.SEQUENCER.queue.'adt.out']\nmax_messages = {}",
        random.u64(1..8),
        ["release", "release", "hold"][random.usize(..3)],
        if by_id { "id" } else { "content" },
        [3, 1000][random.usize(..2)],
    );
    let mut run = Run {
        bench: Bench::new(&settings),
        found: BTreeMap::new(),
        output: Vec::new(),
    };
    let (mut accepted, mut resends, mut refused) = (BTreeMap::new(), BTreeSet::new(), 0);
    for (serial, (sender, id, number)) in traffic(&mut random).into_iter().enumerate() {
        let serial = serial.to_string();
        let message = hl7(sender, &id, number).replace("|||", &format!("|{serial}||"));
        let bench = &mut run.bench;
        match random.u8(..20) {
            0 => {
                // A crash before the commit: the message was never accepted.
                let call = request::Sequence {
                    sequencer: adt(),
                    content: NewMessage::new(message).content,
                };

                bench.0.send(1, call);
                bench.0.restart();
            }
            1..6 if window > 20 && by_id => {
                bench.enqueue("adt", NewMessage::new(message)).unwrap();
                accepted.insert(serial, None);
            }
            _ => {
                let out_of_turn =
                    |c: SequencerCounters| c.resent + if by_id { 0 } else { c.reused };
                let before = out_of_turn(bench.status().counters);
                match bench.offer(message) {
                    Ok(answer) => _ = accepted.insert(serial.clone(), Some(answer.disposition)),
                    Err(error) if error.kind() == ErrorKind::Full => refused += 1,
                    Err(error) => panic!("seed {seed}: {error}"),
                }
                resends.extend((out_of_turn(bench.status().counters) > before).then_some(serial));
            }
        }
        match random.u8(..20) {
            0 => bench.0.restart(),
            1..6 => bench.pass(random.u64(..6)),
            6..12 => run.collect(),
            12 => _ = bench.skip(STREAM, Thread::Main),
            _ => {}
        }
    }
    for _ in 0..PER_SENDER {
        run.collect();
        for waiting in run.bench.streams().iter().filter(|stream| stream.held > 0) {
            run.bench.skip(&waiting.stream, waiting.thread).unwrap();
        }
    }

    assert!(accepted.keys().eq(run.found.keys()), "seed {seed}");
    for (serial, disposition) in &accepted {
        let place = match disposition {
            Some(Disposition::Duplicate) => "duplicates",
            Some(Disposition::OutOfSequence) => "out_of_sequence",
            Some(_) => "out",
            None => continue,
        };
        assert_eq!(run.found[serial], place, "seed {seed}");
    }
    let (mut highest, mut identities) = (BTreeMap::new(), BTreeSet::new());
    for message in &run.output {
        let [sender, serial, id, number] = [3, 7, 10, 13].map(|n| field(&message.content.data, n));
        let number: u64 = number.parse().unwrap();
        let last = highest.entry(sender.clone()).or_insert(0);
        if resends.contains(&serial) {
            // Inside the window, only a message that differs may have an old number.
            let is_new = identities.insert((sender, id));
            assert!(window == 20 || (is_new && !by_id), "seed {seed}");
            assert!(number <= *last, "seed {seed}");
        } else {
            assert!(number >= std::mem::replace(last, number), "seed {seed}");
            assert!(identities.insert((sender, id)), "seed {seed}");
        }
    }
    let count = |place| run.found.values().filter(|&&found| found == place).count() as u64;
    let counters = run.bench.status().counters;
    assert_eq!(
        [
            counters.total,
            counters.duplicated,
            counters.out_of_sequence,
            0
        ],
        [
            accepted.len() as u64,
            count(PLACES[1]),
            count(PLACES[2]),
            count(PLACES[3])
        ],
        "seed {seed}"
    );
    assert_eq!(run.bench.records("message"), 0, "seed {seed}");
    (counters, refused)
}

#[test]
fn each_accepted_message_ends_in_one_place_and_main_never_falls() {
    let runs: Vec<_> = (0..40).map(run).collect();
    let cases = |(c, refused): &(SequencerCounters, u64)| {
        [
            c.duplicated,
            c.expired,
            c.out_of_sequence,
            c.resent,
            c.reused,
            *refused,
        ]
    };
    for case in 0..6 {
        assert!(
            runs.iter().any(|run| cases(run)[case] > 0),
            "case {case} never arose"
        );
    }
}
