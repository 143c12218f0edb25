//! A filter that fixes the key is a look-up, and gives what a scan would.

use atmiq_proto::model::Deletion;

use super::*;

const KEYED: &str = "topic.t.key = ['/id']";

/// The same filter in a form that fixes no key.
fn scanning(filter: &str) -> String {
    format!("({filter}) OR /absent = 1")
}

fn examined(bench: &mut Bench, filter: &str) -> u64 {
    bench.read(query("t", filter)).1.unwrap().topic_matches
}

#[test]
fn a_look_up_costs_the_same_in_a_larger_topic() {
    assert_flat(100, |count| {
        let mut bench = Bench::new(KEYED);
        bench.publish(records("t", count));
        bench.cost_of(|bench| {
            assert_eq!(bench.query("t", "/id = 7.0 AND /id < 9"), [record(7)]);
            assert_eq!(
                bench.query("t", "/id IN (9, '10', 3)"),
                [3, 9, 10].map(record)
            );
            let mut both = query("t", "/id = 8");
            both.start = Some(Start::Now);
            assert_eq!(bodies(&bench.read(both).0), [record(8)]);
            let deletion = Deletion::Where("/id = 7 OR /id = 8".into());
            bench.execute(OWN, [Command::Delete(name("t"), deletion)]);
            assert_eq!(bench.query("t", "/id IN (6, 7, 8)"), [record(6)]);
        })
    });
}

#[test]
fn it_finds_every_spelling_in_the_order_of_a_scan_after_a_restart_too() {
    let mut bench = Bench::new("topic.t.key = ['/id', '/site']");
    let ids = [
        "1.0", r#""01""#, "true", "2", "10e-1", "1", r#""+1""#, r#""x""#, "1.50",
    ];
    for site in [r#""a|b""#, "7"] {
        bench.publish(ids.map(|id| json("t", format!(r#"{{"id":{id},"site":{site}}}"#))));
    }
    bench.publish((3..100).map(|id| json("t", format!(r#"{{"id":{id},"site":7}}"#))));
    for _ in 0..2 {
        for (filter, count) in [
            ("/id = 1 AND /site = 7", 6),
            ("/site = 'a|b' AND /id = '1'", 4),
            ("/site IN ('7.0', 'a|b') AND /id IN ('x', 1.5)", 4),
            ("/id = 500 AND /site = 7", 0),
        ] {
            let found = bench.query("t", filter);
            assert_eq!(found, bench.query("t", &scanning(filter)), "{filter}");
            assert_eq!(found.len(), count, "{filter}");
            assert!(examined(&mut bench, filter) < 10, "{filter}");
        }
        bench.crash();
    }
}

#[test]
fn one_that_takes_several_pages_keeps_that_order() {
    let mut bench = Bench::new(KEYED);
    bench.publish((0..1500).map(|n| json("t", record(n * 7 % 1500))));
    let ids: Vec<_> = (100..1300).map(|id| id.to_string()).collect();
    let filter = format!("/id IN ({})", ids.join(","));
    let mut both = [query("t", &filter), query("t", &scanning(&filter))];
    for one in &mut both {
        let query = one.query.as_mut().unwrap();
        (query.skip_n, query.top_n) = (600, Some(20));
    }
    let [(looked_up, stats), (scanned, _)] = both.map(|one| bench.read(one));
    assert_eq!((looked_up.len(), stats.unwrap().topic_matches), (20, 1200));
    assert_eq!(looked_up, scanned);
}

#[test]
fn records_from_before_a_change_of_key_are_found_by_a_scan_until_they_are_gone() {
    let mut bench = Bench::new("topic.t.key = ['/old']");
    let old = r#"{"old":"a","id":5}"#;
    bench.publish([json("t", old)]);
    // It is keyed when it is published, and in the log only after the reload.
    let id = bench.begin(1);
    bench
        .post((1, id), [json("t", r#"{"old":"b","id":6}"#)])
        .unwrap();
    bench.reload(KEYED);
    bench.publish(records("t", 50));
    for _ in 0..2 {
        assert_eq!(bench.query("t", "/id = 5"), [old.to_owned(), record(5)]);
    }

    let delete = |key: &str| [Command::Delete(name("t"), Deletion::Keys(vec![key.into()]))];
    bench.execute(OWN, delete("a"));
    assert_eq!([(); 2].map(|()| examined(&mut bench, "/id = 5")), [50, 1]);
    bench.call(1, request::Commit(id, Vec::new())).unwrap();
    assert_eq!(bench.query("t", "/id = 6").len(), 2);
    bench.execute(OWN, delete("b"));
    assert_eq!([(); 2].map(|()| examined(&mut bench, "/id = 6")), [50, 1]);
}

#[test]
fn a_number_that_no_spelling_gives_is_found_by_a_scan() {
    let mut bench = Bench::new(KEYED);
    let odd = r#"{"id":0.10000000000000001}"#;
    bench.publish(records("t", 5).chain([json("t", odd)]));
    for _ in 0..2 {
        assert_eq!(bench.query("t", "/id = 0.1"), [odd]);
    }
}
