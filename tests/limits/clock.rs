//! A step of the wall clock, in the daemon and in its clients, changes neither order nor timeouts.

use std::{
    fs,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use atmiq::{Dequeue, ErrorKind, Expiry, NewMessage, Start, Timestamp, When};

use crate::{
    common::{
        Process, Site, fails,
        queues::await_reader,
        succeeds,
        topics::{numbered, numbers},
        wait_until,
    },
    limits::{queue, status},
};

const YEAR: i64 = 365 * 24 * 3600;
const HOUR: Duration = Duration::from_secs(3600);
const SOON: Duration = Duration::from_millis(1500);

struct Stepped {
    daemon: Option<Process>,
    site: Site,
}

impl Stepped {
    fn start() -> Self {
        Self::configured("")
    }

    fn configured(config: &str) -> Self {
        let site = Site::new();
        fs::write(site.path("atmiq.toml"), config).unwrap();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/limits/clock_step.c");
        let mut compile = Command::new("cc");
        compile.args([
            "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", source, "-o",
        ]);
        succeeds(compile.arg(site.path("step.so")).output().unwrap());
        let mut stepped = Self { site, daemon: None };
        let serve = ["serve", "--data", "data", "--config", "atmiq.toml"];
        stepped.daemon = Some(Process::serving(&mut stepped.command(&serve)));
        stepped
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.site.command(arguments);
        command.env("LD_PRELOAD", self.site.path("step.so"));
        command
    }

    fn spawn(&self, arguments: &[&str]) -> Child {
        let mut command = self.command(arguments);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().unwrap()
    }

    fn step(&self, seconds: i64) {
        std::os::unix::fs::symlink(seconds.to_string(), self.site.path("next")).unwrap();
        fs::rename(self.site.path("next"), self.site.path("clock")).unwrap();
    }
}

#[test]
fn order_is_that_of_arrival_whatever_the_clock_says() {
    let stepped = Stepped::start();
    let mut client = stepped.site.client();
    let steps = [0, -YEAR, YEAR, -2 * YEAR];
    for (n, step) in (0..).zip(steps) {
        stepped.step(step);
        client
            .enqueue(&queue("Q"), NewMessage::new(step.to_string()))
            .unwrap();
        stepped.site.publish("T", numbered(n..n + 1));
    }
    for step in steps {
        let message = client.dequeue(&queue("Q"), Dequeue::default()).unwrap();
        assert_eq!(message.content.data, step.to_string());
        let seen_step = message.enqueued_at.unix_seconds() - Timestamp::now().unix_seconds();
        assert!(
            (seen_step - step).abs() < 600,
            "the daemon's clock did not step"
        );
    }
    assert_eq!(
        numbers(&stepped.site.replay("T", Start::Epoch)),
        [0, 1, 2, 3]
    );
}

/// What is due soon comes no sooner and no later, and what is due in an hour does not come.
fn timeouts_survive(step: i64) {
    let stepped = Stepped::start();
    let site = &stepped.site;
    let mut patient = stepped.spawn(&["get", "QSPACE/AWAITED", "--wait", "1h"]);
    let mut client = site.client();
    await_reader(&mut client);

    let began = Instant::now();
    let impatient = stepped.spawn(&["get", "QSPACE/NEVER", "--wait", "1500ms"]);
    let [mut brief, mut lasting] = [SOON, HOUR].map(|span| {
        let mut expiring = NewMessage::new("x");
        expiring.expiry = Expiry::When(When::After(span));
        client.enqueue(&queue("EXPIRING"), expiring).unwrap();
        client
            .enqueue(&queue("DELAYED"), NewMessage::new("x").delayed(span))
            .unwrap();
        let mut holder = site.client();
        holder.begin(Some(span)).unwrap();
        holder
    });
    wait_until(|| {
        let queues = client.queues().unwrap();
        queues.iter().any(|queue| queue.queue.as_str() == "NEVER")
    });
    stepped.step(step);

    client
        .dequeue(&queue("DELAYED"), Dequeue::default().waiting())
        .unwrap();
    assert!(began.elapsed() >= SOON);
    fails(impatient.wait_with_output().unwrap(), 3, "no message");
    let timed_out = brief.dequeue(&queue("NEVER"), Dequeue::default().waiting());
    let kind = timed_out.unwrap_err().kind();
    assert!(matches!(
        kind,
        ErrorKind::TimedOut | ErrorKind::TransactionEnded
    ));
    lasting.enqueue(&queue("Q"), NewMessage::new("x")).unwrap();
    lasting.commit().unwrap();
    assert_eq!(status(site, "EXPIRING").depth, 1);
    assert_eq!(status(site, "DELAYED").delayed, 1);
    assert_eq!(patient.try_wait().unwrap(), None);
    client
        .enqueue(&queue("AWAITED"), NewMessage::new("at last"))
        .unwrap();
    assert_eq!(succeeds(patient.wait_with_output().unwrap()), "at last");
}

#[test]
fn timeouts_survive_a_step_forward() {
    timeouts_survive(YEAR);
}

#[test]
fn timeouts_survive_a_step_back() {
    timeouts_survive(-YEAR);
}

#[test]
fn a_step_forward_neither_trims_a_topic_nor_expires_its_records() {
    let stepped = Stepped::configured(
        "[topic.T]\nkey = [\"/n\"]\nmax_age = \"1h\"\nexpire_after = \"1h\"\n\
         [topic.BRIEF]\nkey = [\"/n\"]\nexpire_after = \"50ms\"\n",
    );
    let site = &stepped.site;
    site.publish("T", numbered(0..2));
    stepped.step(YEAR);
    site.publish("T", numbered(2..3));
    // A reload looks at retention, and an expiry at the records that are next.
    succeeds(site.run(&["reload"], b""));
    let count = |topic| succeeds(site.run(&["query", topic], b"")).lines().count();
    site.publish("BRIEF", numbered(0..1));
    wait_until(|| count("BRIEF") == 0);
    assert_eq!(count("T"), 3);
    assert_eq!(numbers(&site.replay("T", Start::Epoch)), [0, 1, 2]);
}
