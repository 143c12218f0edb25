//! Feeds and reloads on a disk that fills.

use std::cell::Cell;

use atmiq_engine::{Change, FeedRecord, StateRecord};
use atmiq_proto::model::{ErrorKind, Serial};

use super::{costs::feeds, *};

#[derive(Default)]
struct Disk {
    is_full: Cell<bool>,
    refusals: Cell<u64>,
}

impl Room for Disk {
    fn secure(&self, _: u64) -> bool {
        (self.refusals).update(|count| count + u64::from(self.is_full.get()));
        !self.is_full.get()
    }
}

impl Bench {
    fn fill_disk(&mut self) -> Rc<Disk> {
        let disk = Rc::new(Disk::default());
        disk.is_full.set(true);
        self.room = Some(disk.clone());
        self.engine.use_room(self.room.clone());
        self.engine.yield_room();
        disk
    }

    fn queues(&self) -> u64 {
        self.engine.summary(0).queues
    }
}

pub(super) fn of_t(count: usize) -> String {
    feeds(count, |_| "topic = 't'".into())
}

pub(super) fn listed(count: usize) -> String {
    (0..count)
        .map(|n| format!("[space.QSPACE.queue.q{n}]\n"))
        .collect()
}

/// Commits, on a full disk, a publish that was accepted before.
fn leave_behind(bench: &mut Bench) -> (Rc<Disk>, Spent) {
    let id = bench.begin(1);
    bench.post((1, id), records("t", 1)).unwrap();
    let disk = bench.fill_disk();
    let commit = request::Commit(id, Vec::new());
    (
        disk,
        bench.cost_of(|bench| drop(bench.call(1, commit).unwrap())),
    )
}

#[test]
fn feeds_that_fall_behind_together_write_few_rows_in_room_that_they_had() {
    for count in [300, 3000] {
        let mut bench = Bench::new(&of_t(count));
        let kept = bench.engine.yield_room();
        let (disk, cost) = leave_behind(&mut bench);
        assert!(cost.rows_written < 10 + count as u64 / 32, "{cost:?}");
        assert!(2 * cost.bytes_written < kept, "{cost:?} in {kept}");
        bench.crash();
        bench.rest();
        disk.is_full.set(false);
        bench.pass(Duration::from_secs(1));
        bench.crash();
        bench.rest();
        assert_eq!(bench.depth("FED"), count as u64);
    }
}

#[test]
fn few_of_the_feeds_that_wait_for_the_disk_try_again() {
    let refusals = |count| {
        let mut bench = Bench::new(&of_t(count));
        let (disk, _) = leave_behind(&mut bench);
        disk.refusals.set(0);
        (0..5).for_each(|_| bench.pass(Duration::from_secs(1)));
        disk.refusals.get()
    };
    assert_eq!(refusals(50), refusals(500));
}

#[test]
fn a_feed_that_leaves_the_configuration_loses_its_position() {
    let mut bench = Bench::new(&of_t(2));
    leave_behind(&mut bench).0.is_full.set(false);
    for count in [1, 2] {
        bench.config = config(&of_t(count));
        bench.crash();
    }
    bench.rest();
    assert_eq!(bench.depth("FED"), 1);
}

#[test]
fn a_configured_feed_of_format_1_goes_on_from_its_position_once() {
    let mut bench = Bench::new("");
    bench.publish(records("t", 3));
    bench.config = config(&of_t(1));
    let old = StateRecord::Feed(FeedRecord {
        handle: Serial(1),
        name: Some(name("s0")),
        feed: bench.config.subscriptions["s0"].feed.clone(),
        behind: Some(Serial(1)),
        maker: None,
        matches_characters: false,
    });
    bench.store.commit(&[Change::PutState(old.into())]).unwrap();
    for _ in 0..2 {
        bench.crash();
        bench.crash();
        bench.rest();
        assert_eq!(bench.depth("FED"), 3);
    }
}

#[test]
fn feeds_of_format_1_are_rewritten_only_as_there_is_room() {
    const COUNT: i64 = 400;
    let mut bench = Bench::new("");
    bench.publish(records("t", 2));
    let feed = config(&of_t(1)).subscriptions["s0"].feed.clone();
    let old = |handle| {
        Change::PutState(Arc::new(StateRecord::Feed(FeedRecord {
            handle: Serial(handle),
            name: None,
            feed: feed.clone(),
            behind: Some(Serial(1)),
            maker: None,
            matches_characters: false,
        })))
    };
    bench
        .store
        .commit(&Vec::from_iter((1..=COUNT).map(old)))
        .unwrap();
    let disk = bench.fill_disk();
    bench.crash();
    bench.rest();
    assert!(bench.engine.spent().rows_written < COUNT as u64 / 4);
    bench.crash();
    bench.rest();
    disk.is_full.set(false);
    for _ in 0..2 {
        bench.pass(Duration::from_secs(1));
        assert_eq!(bench.depth("FED"), 2 * COUNT as u64);
        bench.crash();
    }
}

fn spaces(count: usize) -> String {
    (0..count).map(|n| format!("[space.S{n}]\n")).collect()
}

fn sequencers(count: usize) -> String {
    (0..count).map(|n| format!("[sequencer.s{n}]\n")).collect()
}

#[test]
fn a_start_on_a_full_disk_takes_a_few_definitions_from_the_reserve_and_no_more() {
    for (count, fits) in [(5, true), (200, false)] {
        for toml in [spaces(count), listed(count), sequencers(count)] {
            let mut bench = Bench::new("");
            let made = |bench: &Bench| (bench.engine.spaces().count(), bench.queues());
            let disk = bench.fill_disk();
            assert!(
                bench
                    .try_reload(&toml)
                    .unwrap_err()
                    .contains("disk is full")
            );
            bench.config = config(&toml);
            bench.crash();
            bench.rest();
            let whole = made(&Bench::new(&toml));
            assert_eq!(made(&bench) == whole, fits, "{toml:.20}");
            assert!(fits || bench.engine.spent().rows_written < 9, "{toml:.20}");
            disk.is_full.set(false);
            bench.pass(Duration::from_secs(1));
            assert_eq!(made(&bench), whole);
        }
    }
}

#[test]
fn a_sequencer_starts_once_there_is_room_for_its_queues() {
    let mut bench = Bench::new("");
    let disk = bench.fill_disk();
    bench.config = config(&sequencers(200));
    bench.crash();
    let ask = |bench: &mut Bench| {
        let call = request::ListStreams {
            sequencer: name("s7"),
            after: None,
        };
        bench
            .call(OWN, call)
            .map(drop)
            .map_err(|cause| cause.kind())
    };
    assert_eq!(ask(&mut bench), Err(ErrorKind::Full));
    disk.is_full.set(false);
    bench.pass(Duration::from_secs(1));
    assert_eq!(ask(&mut bench), Ok(()));
}

#[test]
fn a_reload_writes_no_feed_and_makes_queues_over_turns() {
    let mut bench = Bench::new("");
    assert_eq!(bench.cost_of(|it| it.reload(&of_t(1000))).rows_written, 0);
    bench.reload(&listed(30_000));
    assert_eq!(bench.queues(), 30_000);
}

#[test]
fn on_a_full_disk_a_reload_that_adds_is_refused_and_a_start_waits() {
    let mut bench = Bench::new(&listed(1));
    let disk = bench.fill_disk();
    for more in [listed(1000), listed(1) + &of_t(1000)] {
        assert!(
            bench
                .try_reload(&more)
                .unwrap_err()
                .contains("disk is full")
        );
    }
    bench.reload(&listed(1));

    bench.config = config(&(listed(1000) + &of_t(1000)));
    bench.crash();
    bench.rest();
    assert!(bench.engine.spent().rows_written < 5);
    bench.reload(&(listed(1000) + &of_t(1000)));
    disk.is_full.set(false);
    bench.enqueue("q999", 1);
    bench.pass(Duration::from_secs(1));
    assert_eq!((bench.queues(), bench.depth("q999")), (1000, 1));
}

#[test]
fn on_a_full_disk_refused_publishers_add_no_names() {
    let mut bench = Bench::new("");
    bench.fill_disk();
    let cost = bench.cost_of(|bench| {
        for session in 0..50 {
            let mut commands = frame(records("t", 1).map(Command::Publish));
            commands[0].sequence = Some(1);
            bench.send(
                session,
                request::Stream::Logon(Some(name(&format!("p{session}")))),
            );
            bench.send(session, request::Stream::Commands(commands));
        }
    });
    assert_eq!(cost.rows_written, 0);
}

#[test]
fn a_new_topic_is_priced_with_its_record() {
    let promised = |topic: fn(usize) -> String| {
        let mut bench = Bench::new("");
        let id = bench.begin(1);
        bench
            .post((1, id), (0..100).map(|n| json(&topic(n), "1")))
            .unwrap();
        bench.engine.yield_room()
    };
    assert!(promised(|n| format!("t{n}")) > promised(|_| "t".into()) + 99 * 512);
}

#[test]
fn a_feed_gets_what_was_published_under_a_higher_limit() {
    let mut bench = Bench::new(&of_t(1));
    let id = bench.begin(1);
    bench.post((1, id), [large_record("t", 100_000)]).unwrap();
    let disk = bench.fill_disk();
    bench.call(1, request::Commit(id, Vec::new())).unwrap();
    disk.is_full.set(false);
    bench.config = config(&format!("max_message_size = '64KiB'\n{}", of_t(1)));
    bench.crash();
    bench.rest();
    assert_eq!(bench.depth("FED"), 1);
}
