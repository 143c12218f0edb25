//! The daemon is killed again and again under load.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
    time::Duration,
};

use atmiq::{Client, Dequeue, ErrorKind, NewMessage};
use nix::sys::signal::Signal;

use crate::common::{
    Site,
    queues::{drain, queue},
    wait_until,
};

const KILLS: usize = 25;

#[derive(Default)]
struct Load {
    stop: AtomicBool,
    acknowledged: AtomicUsize,
}

impl Load {
    /// Repeats `attempt` until told to stop. Gives what it says was done, and what may have been.
    fn run(
        &self,
        mut attempt: impl FnMut(usize) -> (String, atmiq::Result<()>),
    ) -> (Vec<String>, Vec<String>) {
        let (mut done, mut unknown) = (Vec::new(), Vec::new());
        for number in (0..).take_while(|_| !self.stop.load(Relaxed)) {
            match attempt(number) {
                (label, Ok(())) => {
                    done.push(label);
                    self.acknowledged.fetch_add(1, Relaxed);
                }
                (label, Err(error)) if error.kind().outcome_is_unknown() => unknown.push(label),
                _ => thread::sleep(Duration::from_millis(1)),
            }
        }
        (done, unknown)
    }
}

/// Moves one message from IN to both LEFT and RIGHT. Its outcome is always known.
fn forward(client: &mut Client) -> (String, atmiq::Result<()>) {
    let mut label = String::new();
    let mut reached_commit = false;
    let result = client.transact(None, |client| {
        let content = client.dequeue(&queue("IN"), Dequeue::default())?.content;
        label = String::from_utf8(content.data.to_vec()).unwrap();
        client.enqueue(&queue("LEFT"), content.clone().into())?;
        client.enqueue(&queue("RIGHT"), content.into())?;
        reached_commit = true;
        Ok::<_, atmiq::Error>(())
    });
    if let Err(error) = &result {
        assert!(
            !reached_commit || error.kind() == ErrorKind::RolledBack,
            "{error}"
        );
    }
    (label, result)
}

#[test]
fn each_acknowledged_message_is_there_exactly_once() {
    let mut site = Site::running();
    let load = &Load::default();
    let (producers, forwarders) = thread::scope(|scope| {
        let producers = [0, 1, 2, 3].map(|producer| {
            let mut client = site.client();
            scope.spawn(move || {
                load.run(|number| {
                    let label = format!("{producer}-{number:08}-{}", "x".repeat(number % 3000));
                    let result = client.enqueue(&queue("IN"), NewMessage::new(label.clone()));
                    (label, result.map(drop))
                })
            })
        });
        let forwarders = [(); 3].map(|()| {
            let mut client = site.client();
            scope.spawn(move || load.run(|_| forward(&mut client)).0)
        });
        for round in 0..KILLS {
            let target = load.acknowledged.load(Relaxed) + 100 + round * 37 % 400;
            wait_until(|| load.acknowledged.load(Relaxed) >= target);
            site.stop(Signal::SIGKILL);
            site.start(&["--data", "data"]);
        }
        load.stop.store(true, Relaxed);
        (
            producers.map(|p| p.join().unwrap()),
            forwarders.map(|f| f.join().unwrap()),
        )
    });

    let mut client = site.client();
    let [waiting, mut left, mut right] = ["IN", "LEFT", "RIGHT"].map(|q| drain(&mut client, q));
    let mut forwarded = forwarders.concat();
    for labels in [&mut left, &mut right, &mut forwarded] {
        labels.sort();
    }
    assert!(!forwarded.is_empty());
    assert!(
        left == forwarded && right == forwarded,
        "a commit was misreported or partial"
    );

    let mut found = BTreeMap::new();
    for label in waiting.iter().chain(&left) {
        *found.entry(label).or_insert(0) += 1;
    }
    let mut unknown = BTreeSet::new();
    for (acknowledged, maybe) in &producers {
        for label in acknowledged {
            assert_eq!(found.remove(label), Some(1), "{label:.10}");
        }
        unknown.extend(maybe);
    }
    for (label, copies) in found {
        assert!(
            copies == 1 && unknown.contains(label),
            "{label:.10} was refused or doubled"
        );
    }
}

#[test]
fn readers_without_transactions_get_each_message_once() {
    const COUNT: usize = 6000;
    let mut site = Site::running();
    let labels: Vec<_> = (0..COUNT).map(|number| format!("{number:05}")).collect();
    for part in labels.chunks(1000) {
        let messages = part.iter().cloned().map(NewMessage::new).collect();
        site.client().enqueue_batch(&queue("IN"), messages).unwrap();
    }
    let load = &Load::default();
    let read = |mut client: Client, most: usize| {
        let mut got = Vec::new();
        load.run(|_| {
            let taken = client.dequeue_batch(&queue("IN"), Dequeue::default(), most, u64::MAX);
            let bodies = taken.iter().flatten().map(|message| &message.content.data);
            got.extend(bodies.map(|body| String::from_utf8(body.to_vec()).unwrap()));
            (String::new(), taken.map(drop))
        });
        got
    };
    let mut got = thread::scope(|scope| {
        let readers = [1, 1, 1, 3].map(|most| {
            let client = site.client();
            scope.spawn(move || read(client, most))
        });
        for round in 1..=KILLS {
            wait_until(|| load.acknowledged.load(Relaxed) >= round * (COUNT / 3 / KILLS));
            site.stop(Signal::SIGKILL);
            site.start(&["--data", "data"]);
        }
        load.stop.store(true, Relaxed);
        readers.map(|reader| reader.join().unwrap()).concat()
    });
    // Nothing is in doubt, or it would be missing here.
    got.extend(drain(&mut site.client(), "IN"));
    got.sort();
    assert!(got == labels, "{} of {COUNT}", got.len());
}
