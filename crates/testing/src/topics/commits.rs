//! A commit that takes several turns still appears at once, and in its order.

use atmiq_proto::{
    wire::{BranchCall, Force, Order},
    xa::{Code, Compliance, Participant, Xid, abi::XA_HEURRB},
};

use super::*;

const CONFIG: &str = "topic.t = { key = ['/id'], max_bytes = '1MiB' }\nresource.db.postgresql = ''";

/// Each takes a good part of a turn.
const DELTAS: usize = 60;

fn counting(n: usize) -> Publication {
    delta("t", format!(r#"{{"id":0,"n{n}":1}}"#))
}

fn with_large_record() -> Bench {
    let mut bench = Bench::new(CONFIG);
    bench.publish([large_record("t", 100_000)]);
    bench
}

/// How many deltas the record has had.
fn count(bench: &mut Bench) -> usize {
    bench.query("t", "/id = 0")[0].matches(r#""n"#).count()
}

/// Leaves it with turns to go.
fn commit_deltas(bench: &mut Bench, participants: Vec<Participant>) -> TransactionId {
    let id = bench.begin(1);
    let marked = (0..DELTAS).flat_map(|n| [counting(n), json("log", record(n))]);
    bench.post((1, id), marked).unwrap();
    bench.call(1, request::Commit(id, participants)).unwrap();
    assert!(bench.is_busy());
    id
}

fn all_marks() -> Vec<String> {
    (0..DELTAS).map(record).collect()
}

#[test]
fn many_small_publishes_commit_in_linear_work_and_outlast_a_crash() {
    assert_linear(2500, |count| {
        let mut bench = Bench::new("");
        let id = bench.begin(1);
        bench.post((1, id), records("log", count)).unwrap();
        let before = bench.engine.spent();
        bench.call(1, request::Commit(id, Vec::new())).unwrap();
        let cost = bench.engine.spent() - before;
        bench.crash();
        assert!(bench.replay("log").into_iter().eq((0..count).map(record)));
        cost
    });
}

#[test]
fn the_parts_of_one_that_never_commits_are_deleted() {
    for is_crash in [false, true] {
        let mut bench = Bench::new("");
        let id = bench.begin(1);
        let stored_parts = |bench: &mut Bench| {
            let mut count = 0;
            let mut note = |record| {
                count += usize::from(format!("{record:?}").contains("TopicWork"));
                Ok(())
            };
            bench.store.load(&mut note).unwrap();
            count
        };
        bench
            .post((1, id), (0..4).map(|_| large_record("log", 600_000)))
            .unwrap();
        assert_eq!(stored_parts(&mut bench), 1);
        match is_crash {
            true => bench.crash(),
            false => _ = bench.call(1, request::Rollback(id)),
        }
        assert_eq!(
            (bench.replay("log").len(), stored_parts(&mut bench)),
            (0, 0)
        );
    }
}

#[test]
fn readers_get_all_of_it_or_nothing_and_other_topics_go_on() {
    let mut bench = with_large_record();
    bench.log_on(2);
    bench.execute(2, [Command::Subscribe(following(named("log"), Start::Now))]);
    bench.events(2, FETCH);
    commit_deltas(&mut bench, Vec::new());
    bench.publish(records("other", 1));
    assert_eq!(
        bench
            .events(2, request::Stream::Fetch { wait: false })
            .events,
        []
    );
    assert!(bench.is_busy());
    assert_eq!(count(&mut bench), DELTAS);
    let mut delivered = 0;
    while delivered < DELTAS {
        delivered += bench.events(2, FETCH).events.len();
    }
    assert_eq!(delivered, DELTAS);
}

#[test]
fn later_writes_follow_it_whenever_the_daemon_crashes() {
    for turns in [0, 1, 3, 100] {
        let mut bench = with_large_record();
        let later = bench.begin(2);
        bench
            .post((2, later), [json("log", record(DELTAS))])
            .unwrap();
        commit_deltas(&mut bench, Vec::new());
        bench.call(2, request::Commit(later, Vec::new())).unwrap();
        (0..turns).for_each(|_| bench.turn());
        bench.crash();
        bench
            .call(3, post(None, json("log", record(DELTAS + 1))))
            .unwrap();
        assert!(
            bench
                .replay("log")
                .into_iter()
                .eq((0..DELTAS + 2).map(record))
        );
        assert_eq!(count(&mut bench), DELTAS);
    }
}

#[test]
fn small_deltas_are_spread_over_turns_if_their_record_has_grown_since_they_were_prepared() {
    let mut bench = Bench::new(CONFIG);
    let xid: Xid = "1:0a:0b".parse().unwrap();
    let branch = |bench: &mut Bench, call| bench.call(1, request::Branch(xid.clone(), call));
    let Ok(Reply::Begun(id)) = branch(&mut bench, BranchCall::Start) else {
        panic!("the branch did not start");
    };
    bench.post((1, id), (0..DELTAS).map(counting)).unwrap();
    branch(&mut bench, BranchCall::End).unwrap();
    branch(&mut bench, BranchCall::Prepare).unwrap();
    let promised = bench.engine.yield_room();
    bench.publish([large_record("t", 100_000)]);
    assert!(bench.engine.yield_room() > promised + 3 * 100_000 * DELTAS as u64);
    bench.crash();
    branch(&mut bench, BranchCall::Commit).unwrap();
    bench.crash();
    assert_eq!(count(&mut bench), DELTAS);
    assert_eq!(bench.engine.yield_room(), 0);
}

#[test]
fn one_that_waits_for_a_database_is_released_or_taken_back_whole() {
    for (word, turns) in [
        (Force::Release, 0),
        (Force::Rollback, 0),
        (Force::Rollback, 100),
    ] {
        let mut bench = with_large_record();
        let participant = || Participant::new(name("db"), 1);
        let id = commit_deltas(&mut bench, vec![participant()]);
        (0..turns).for_each(|_| bench.turn());
        bench.crash();
        let order = Order {
            transaction: id,
            participant: participant(),
            commit: true,
            may_be_done: false,
        };
        let report = request::Report(vec![(order, Compliance::Defied(Code(XA_HEURRB)))]);
        bench.send(2, report);
        bench.call(2, request::Force(id, word)).unwrap();
        bench.publish([counting(DELTAS)]);
        bench.rest();
        let (deltas, marks) = match word {
            Force::Release => (DELTAS + 1, all_marks()),
            _ => (1, Vec::new()),
        };
        assert_eq!((count(&mut bench), bench.replay("log")), (deltas, marks));
    }
}

#[test]
fn a_feed_that_is_widened_onto_a_withheld_topic_gets_nothing_again() {
    let feed_of = |pattern| {
        let feeds = costs::feeds(1, |_| format!("pattern = '{pattern}'"));
        format!("{CONFIG}\n{feeds}")
    };
    let mut bench = Bench::new(&feed_of("^other$"));
    let id = bench.begin(1);
    bench.post((1, id), records("log", 1)).unwrap();
    let commit = request::Commit(id, vec![Participant::new(name("db"), 1)]);
    bench.call(1, commit).unwrap();
    bench.publish(records("other", 3));
    bench.config = config(&feed_of("^(other|log)$"));
    bench.crash();
    bench.call(2, request::Force(id, Force::Release)).unwrap();
    // A start holds readers for the resolvers.
    bench.pass(Duration::from_secs(3));
    assert_eq!(bench.depth("FED"), 3);
}
