//! Damage at places that a seed chooses. `ATMIQ_DAMAGE_SEEDS=500` runs more.

use std::{collections::BTreeMap, fs};

use atmiq::{Acks, Dequeue, ErrorKind, Event, Start};
use fastrand::Rng;
use nix::sys::signal::Signal;
use serde_json::json;

use super::{DATABASE, JOURNAL, LOG, SERVE};
use crate::common::{Process, Site, topics::*};

const CONFIG: &str = "[topic.K]\nkey = ['/n']\n";
const PAGE: usize = 4096;

/// What readers got, and whether any was told of trouble.
#[derive(Default, PartialEq)]
struct Reading {
    messages: Vec<String>,
    entries: Vec<String>,
    was_loud: bool,
}

struct Original {
    database: Vec<u8>,
    log: Vec<u8>,
    journal: Vec<u8>,
    content: Reading,
}

/// A store after a crash: some of it in the database, with freed pages, and some in the journal.
fn original() -> Original {
    let mut site = Site::configured(CONFIG);
    let text = |n: usize| format!("{n}:").repeat(if n.is_multiple_of(20) { 2000 } else { 10 });
    let put = |site: &Site, queue, numbers: std::ops::Range<usize>| {
        let bodies: Vec<_> = numbers.map(text).collect();
        site.put(
            queue,
            &bodies.iter().map(String::as_str).collect::<Vec<_>>(),
        );
    };
    let entry = |n: usize| json!({ "n": n, "text": text(n) });
    put(&site, "QSPACE/GONE", 1000..1060);
    put(&site, "QSPACE/Q", 0..150);
    site.publish("K", (0..60).map(entry));
    site.drain("QSPACE/GONE");
    site.stop(Signal::SIGTERM);
    site.start(&SERVE);
    put(&site, "QSPACE/Q", 150..155);
    // Damage to the last commit cannot be told from a power cut, so it is one of no interest.
    site.drain("QSPACE/LAST");
    site.stop(Signal::SIGKILL);
    let [mut database, mut log, mut journal] =
        [DATABASE, LOG, JOURNAL].map(|file| fs::read(site.path(file)).unwrap());
    let last_used = journal.chunks(PAGE).rposition(|block| block != [0; PAGE]);
    journal.truncate(PAGE * (last_used.unwrap() + 1));
    database.truncate(PAGE * u32::from_be_bytes(database[28..32].try_into().unwrap()) as usize);
    let frames = log[32..]
        .chunks(PAGE + 24)
        .take_while(|frame| frame[8..16] == log[16..24]);
    log.truncate(32 + frames.count() * (PAGE + 24));
    let content = Reading {
        messages: (0..155).map(text).collect(),
        entries: (0..60).map(|n| entry(n).to_string()).collect(),
        was_loud: false,
    };
    Original {
        database,
        log,
        journal,
        content,
    }
}

fn spoil(original: &Original, random: &mut Rng) -> Site {
    let (mut database, mut log) = (original.database.clone(), original.log.clone());
    let mut journal = original.journal.clone();
    let page = random.usize(..database.len() / PAGE) * PAGE;
    let bit = 1 << random.u8(..8);
    match random.u8(..12) {
        0 => database.truncate(random.usize(..database.len())),
        1 => database[page..][..PAGE].fill(0),
        2 | 3 => database[page + random.usize(..24)] ^= bit,
        4 => log[random.usize(..original.log.len())] ^= bit,
        5 | 6 => {
            let block = random.usize(..journal.len() / PAGE) * PAGE;
            journal[block + random.usize(..100)] ^= bit;
        }
        _ => {
            let used: Vec<_> = (0..database.len())
                .filter(|&at| database[at] != 0)
                .collect();
            // Half of them where rows are short, so that keys and lengths get their share.
            let is_text = |&at: &usize| database[at].is_ascii_graphic();
            let mut places = std::iter::repeat_with(|| used[random.usize(..used.len())]);
            let at = places
                .by_ref()
                .take(20)
                .filter(|at| bit > 8 || !is_text(at))
                .last();
            database[at.unwrap_or(page)] ^= bit;
        }
    }
    let site = Site::new();
    fs::create_dir(site.path("data")).unwrap();
    fs::write(site.path("atmiq.toml"), CONFIG).unwrap();
    fs::write(site.path(DATABASE), database).unwrap();
    fs::write(site.path(LOG), log).unwrap();
    fs::write(site.path(JOURNAL), journal).unwrap();
    site
}

fn read_all(site: &Site) -> Reading {
    let (mut reading, mut client) = (Reading::default(), site.client());
    for queue in client.queues().unwrap() {
        reading.was_loud |= queue.damaged > 0;
        let path = format!("{}/{}", queue.space, queue.queue).parse().unwrap();
        let drained: atmiq::Result<()> = client.transact(None, |client| {
            for _ in 0..queue.ready {
                let peek = Dequeue {
                    peek: true,
                    ..Dequeue::default()
                };
                // An error in a transaction would doom it.
                if let Err(error) = site.client().dequeue(&path, peek) {
                    assert_eq!(error.kind(), ErrorKind::Damaged, "{error}");
                    reading.was_loud = true;
                    continue;
                }
                let data = client.dequeue(&path, Dequeue::default())?.content.data;
                reading.messages.push(String::from_utf8_lossy(&data).into());
            }
            Ok(())
        });
        if let Err(error) = drained {
            // The commit met damage to SQLite's structure.
            assert!(
                matches!(
                    error.kind(),
                    ErrorKind::RolledBack | ErrorKind::Storage | ErrorKind::CommitUnknown
                ),
                "{error}"
            );
            return Reading {
                was_loud: true,
                ..reading
            };
        }
    }
    let mut stream = site.stream();
    stream
        .subscribe(following("K", Start::Epoch), Acks::COMPLETED)
        .unwrap();
    loop {
        match next_event(&mut stream) {
            Event::Message(entry) => reading
                .entries
                .push(String::from_utf8_lossy(&entry.data).into()),
            Event::Ack(ack) if ack.kind == Acks::COMPLETED => return reading,
            Event::Ended(..) => {
                return Reading {
                    was_loud: true,
                    ..reading
                };
            }
            _ => reading.was_loud = true,
        }
    }
}

/// Says whether all was read.
fn assert_nothing_wrong(reading: &Reading, whole: &Reading, seed: u64) -> bool {
    for (got, stored) in [
        (&reading.messages, &whole.messages),
        (&reading.entries, &whole.entries),
    ] {
        let mut left: std::collections::BTreeSet<_> = stored.iter().collect();
        for body in got {
            assert!(
                left.remove(body),
                "seed {seed}: wrong, doubled or consumed: {body:.40}"
            );
        }
    }
    (reading.messages.len(), reading.entries.len()) == (whole.messages.len(), whole.entries.len())
}

/// Gives `None` if the daemon refuses the store.
fn serve_and_read(site: &Site) -> Option<Reading> {
    let mut daemon = Process::spawn(site.command(&["serve"]).args(SERVE));
    let reading = daemon.becomes_ready().then(|| read_all(site));
    let ending = daemon.stop(Signal::SIGKILL);
    assert_eq!(ending.code(), reading.is_none().then_some(1));
    reading
}

#[test]
fn no_reader_gets_a_wrong_body_and_check_sees_every_loss() {
    let seeds = std::env::var("ATMIQ_DAMAGE_SEEDS").map_or(8, |count| count.parse().unwrap());
    let (original, mut tally) = (original(), BTreeMap::new());
    for seed in 0..seeds {
        let mut site = spoil(&original, &mut Rng::with_seed(seed));
        let findings = site.salvage();
        println!("seed {seed}: {findings:.300}");
        let salvaged = read_all(&site);
        site.stop(Signal::SIGKILL);
        let is_whole = assert_nothing_wrong(&salvaged, &original.content, seed);
        assert!(
            !salvaged.was_loud && (is_whole || !findings.is_empty()),
            "seed {seed}"
        );

        let outcome = match serve_and_read(&site) {
            None => "refused",
            Some(served) => match assert_nothing_wrong(&served, &original.content, seed) {
                _ if served.was_loud => "reported",
                true => "whole",
                false => "short, which only check reports",
            },
        };
        assert!(
            outcome == "whole" || !findings.is_empty(),
            "seed {seed}: {outcome}"
        );
        *tally.entry(outcome).or_insert(0) += 1;
    }
    println!("{tally:?}");
}
