//! What topics hold counts against `max_memory`, and is given back.

use atmiq_proto::model::{Error, ErrorKind, NewMessage};

use super::{
    costs::{KEYED, feeds, path},
    *,
};

fn small() -> Bench {
    Bench::new(&format!("max_memory = '4MB'\n{KEYED}"))
}

#[track_caller]
fn assert_is_for_memory(refusal: &Error) {
    let names_it = refusal.to_string().contains("max_memory");
    assert!(refusal.kind() == ErrorKind::Full && names_it, "{refusal}");
}

/// How many times `step` succeeds.
#[track_caller]
fn count_until_full(mut step: impl FnMut(usize) -> Result<()>) -> usize {
    let refused = (0..100).find_map(|n| Some((n, step(n).err()?)));
    let (count, refusal) = refused.expect("memory has a budget");
    assert_is_for_memory(&refusal);
    count
}

fn padded(id: usize, size: usize) -> String {
    format!(r#"{{"id":{id},"pad":"{}"}}"#, "x".repeat(size))
}

impl Bench {
    /// Opens a subscription on a stream of its own, and reads until its first message.
    fn start_reading(&mut self, session: usize, wanted: Subscription) -> Result<()> {
        let (session, has_query) = (session as SessionId, wanted.query.is_some());
        self.log_on(session);
        let commands = request::Stream::Commands(frame([Command::Subscribe(wanted)]));
        if let Some((_, refusal)) = self.events(session, commands).failures.pop() {
            return Err(refusal);
        }
        if !has_query {
            return Ok(());
        }
        loop {
            for event in self.events(session, FETCH).events {
                match event {
                    Event::Ended(_, cause) => return Err(cause),
                    Event::Message(_) => return Ok(()),
                    _ => {}
                }
            }
        }
    }

    /// How many streams can have it at once. It is as many again once they have left.
    fn count_readers(&mut self, wanted: &Subscription) -> usize {
        let [first, second] = [(); 2].map(|()| {
            let count = count_until_full(|n| self.start_reading(n, wanted.clone()));
            for session in 0..=count as SessionId {
                self.engine.disconnect(session, self.now, &mut self.store);
            }
            count
        });
        assert_eq!(first, second);
        first
    }
}

#[test]
fn publishes_count_until_their_transaction_ends() {
    let mut bench = small();
    for commits in [true, false, true] {
        let id = bench.begin(1);
        let post = |_| {
            bench
                .post((1, id), [large_record("log", 100_000)])
                .map(drop)
        };
        assert_eq!(count_until_full(post), 39);
        match commits {
            true => bench.call(1, request::Commit(id, Vec::new())).unwrap(),
            false => bench.call(1, request::Rollback(id)).unwrap(),
        };
        bench.rest();
    }
}

#[test]
fn a_delta_counts_as_the_record_that_it_makes() {
    let mut bench = small();
    bench.publish((0..50).map(|id| json("t", padded(id, 100_000))));
    let id = bench.begin(1);
    let post = |n| bench.post((1, id), [delta("t", record(n))]).map(drop);
    assert_eq!(count_until_full(post), 39);
}

#[test]
fn sort_keys_count() {
    let mut bench = small();
    bench.publish((0..3000).map(|id| json("t", padded(id, 400))));
    let mut ordered = query("t", "1=1");
    ordered.query.as_mut().unwrap().order_by = Some("/pad".into());
    assert_eq!(bench.count_readers(&ordered), 3);
}

#[test]
fn compiled_patterns_count() {
    let wanted = Subscription {
        filter: Some("/a LIKE 'a{9000}'".into()),
        ..following(named("t"), Start::Now)
    };
    assert!((3..8).contains(&small().count_readers(&wanted)));
    let feeds = feeds(10, |n| format!("pattern = '{n}a{{9000}}'"));
    let refusal = small().try_reload(&format!("max_memory = '4MB'\n{feeds}"));
    assert!(refusal.unwrap_err().contains("max_memory"));
    small().reload(&format!("max_memory = '40MB'\n{feeds}"));
}

#[test]
fn the_keys_that_top_n_remembers_count() {
    let mut bench = Bench::new(&format!("max_memory = '100KB'\n{KEYED}"));
    let mut wanted = query("t", "1=1");
    (wanted.start, wanted.out_of_focus) = (Some(Start::Now), true);
    wanted.query.as_mut().unwrap().top_n = Some(1);
    bench.execute(OWN, [Command::Subscribe(wanted)]);
    count_until_full(|round| {
        bench.publish((0..100).map(|n| json("t", record(100 * round + n))));
        match bench.events(OWN, FETCH).events.pop() {
            Some(Event::Ended(_, cause)) => Err(cause),
            _ => Ok(()),
        }
    });
}

#[test]
fn bookmarks_count_until_they_are_cleared() {
    let mut bench = small();
    for _ in 0..2 {
        let save = |n| {
            let request = request::SaveBookmarks {
                transaction: None,
                key: (name("store"), name(&format!("s{n}"))),
                version: 0,
                value: vec![0; 100_000].into(),
            };
            bench.call(OWN, request).map(drop)
        };
        assert_eq!(count_until_full(save), 39);
        bench
            .call(OWN, request::ClearBookmarks(name("store")))
            .unwrap();
    }
}

#[test]
fn a_backlog_that_fills_memory_keeps_no_reader_out() {
    let mut bench = small();
    bench.publish(records("t", 1));
    bench.enqueue("Q", 2000);
    bench.reload(&format!("max_memory = '100KB'\n{KEYED}"));
    let request = request::Enqueue {
        transaction: None,
        queue: path("Q"),
        message: Box::new(NewMessage::new("job")),
    };
    assert_is_for_memory(&bench.call(OWN, request).unwrap_err());
    assert_eq!(bench.query("t", "/id = 0").len(), 1);
}

#[test]
fn a_file_is_not_compiled_past_the_budget() {
    let feeds = costs::feeds(1000, |_| r"pattern = '^t\w+$'".into());
    let mistake = read_config(&format!("max_memory = '1MiB'\n{feeds}"), None).unwrap_err();
    assert!(mistake.contains("more than max_memory"), "{mistake}");
}
