//! A publisher, a subscriber and the daemon are killed at random.

use std::{
    env,
    hash::{BuildHasher, RandomState},
    process::{Child, Command, Stdio},
};

use atmiq::{
    Acks, Client, Dequeue, Event, NewMessage, QueuePath, Start, Stream,
    stores::{BookmarkStore, DaemonBookmarks, FilePublishStore, PublishStore},
};

use crate::common::{Site, topics::*, wait_until};

const MESSAGES: u64 = 100_000;
const MESSAGES_PER_TRANSACTION: usize = 100;
const ROLE: &str = "TOPICS_CRASH_ROLE";
const TEST: &str = "topics::crash::each_message_is_processed_exactly_once_and_in_order";

fn results() -> QueuePath {
    "QSPACE/RESULTS".parse().unwrap()
}

fn transactions_done(client: &mut Client) -> u64 {
    client
        .queues()
        .map_or(0, |all| all.iter().map(|queue| queue.ready).sum())
}

fn publish() {
    let mut opened = None;
    // The daemon may be down just as the publisher starts.
    wait_until(|| {
        let store = FilePublishStore::open("publishes").unwrap();
        let first = store.last_sequence();
        let mut options = options(env::var("ATMIQ_ADDR").unwrap(), Some("publisher"));
        options.store = Some(Box::new(store));
        let stream =
            Stream::open(options).inspect_err(|error| assert!(is_from_a_kill(error), "{error}"));
        opened = stream.ok().map(|stream| (stream, first));
        opened.is_some()
    });
    let (mut stream, first) = opened.unwrap();
    for (n, body) in (first..).zip(numbered(first..MESSAGES)) {
        // Keeping just ahead of the subscriber gives every kill a publisher at work.
        if n % 1000 == 999 {
            let done = || Client::connect().map_or(0, |mut client| transactions_done(&mut client));
            wait_until(|| done() * MESSAGES_PER_TRANSACTION as u64 + 3000 > n);
        }
        assert_eq!(stream.publish(publication("work", &body)).unwrap(), n + 1);
    }
    assert!(stream.flush().unwrap().is_empty());
}

/// Each result lists the messages that its transaction discarded.
fn subscribe() -> atmiq::Result<()> {
    let mut client = Client::connect()?;
    let mut store = DaemonBookmarks::new(name("worker"));
    let resumed = store.with(&mut client).most_recent(&name("test"))?;
    let mut stream = Stream::open(Default::default())?;
    stream.subscribe(
        following("work", resumed.map_or(Start::Epoch, Start::After)),
        Acks::NONE,
    )?;
    loop {
        let mut batch = Vec::new();
        while batch.len() < MESSAGES_PER_TRANSACTION {
            match stream.next(None)? {
                Some(Event::Message(message)) => batch.push(message),
                other => panic!("{other:?}"),
            }
        }
        client.transact(None, |client| {
            for message in &batch {
                let mut store = store.with(client);
                assert_ne!(store.log(&message.subscription, message.bookmark)?, 0);
                store.discard_message(message)?;
            }
            let result = serde_json::to_string(&numbers(&batch)).unwrap();
            client.enqueue(&results(), NewMessage::new(result))
        })?;
    }
}

/// This test again, in a process of its own.
struct Worker(Child);

impl Worker {
    fn start(site: &Site, role: &str) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args(["--exact", TEST, "--nocapture"])
            .current_dir(site.path(""));
        command.env(ROLE, role).env("ATMIQ_ADDR", site.address());
        Self(command.stdout(Stdio::null()).spawn().unwrap())
    }

    fn kill(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    fn assert_sound(&mut self) {
        assert!(
            self.0
                .try_wait()
                .unwrap()
                .is_none_or(|status| status.success())
        );
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.kill();
    }
}

#[test]
fn each_message_is_processed_exactly_once_and_in_order() {
    match env::var(ROLE).as_deref() {
        Ok("publisher") => return publish(),
        Ok(_) => {
            return wait_until(|| {
                subscribe()
                    .inspect_err(|error| assert!(is_from_a_kill(error), "{error}"))
                    .is_ok()
            });
        }
        Err(_) => {}
    }
    let mut site = Site::configured("");
    let roles = ["publisher", "subscriber"];
    let mut workers = roles.map(|role| Worker::start(&site, role));
    let (random, mut client) = (RandomState::new(), site.client());
    let total = MESSAGES / MESSAGES_PER_TRANSACTION as u64;
    let mut target = 0;
    while target < total {
        target = total.min(target + 1 + random.hash_one(target) % 30);
        wait_until(|| {
            workers.iter_mut().for_each(Worker::assert_sound);
            transactions_done(&mut client) >= target
        });
        match random.hash_one((target, "victim")) as usize % 3 {
            2 => site.crash_and_restart(),
            victim => {
                workers[victim].kill();
                workers[victim] = Worker::start(&site, roles[victim]);
            }
        }
    }

    let mut client = site.client();
    let mut processed = Vec::new();
    client.begin(None).unwrap();
    while let Ok(result) = client.dequeue(&results(), Dequeue::default()) {
        processed.extend(serde_json::from_slice::<Vec<u64>>(&result.content.data).unwrap());
    }
    assert!(processed.into_iter().eq(0..MESSAGES));
    assert!(
        numbers(&site.replay("work", Start::Epoch))
            .into_iter()
            .eq(0..MESSAGES)
    );
}

fn is_from_a_kill(error: &atmiq::Error) -> bool {
    use atmiq::ErrorKind::*;
    error.kind().outcome_is_unknown()
        || matches!(
            error.kind(),
            NoDaemon | RolledBack | TransactionEnded | Conflict
        )
}
