//! A reload does only what changed, and that in short turns.

use atmiq_proto::{
    model::{ErrorKind, NewMessage},
    wire::QueueCall,
};

use super::{
    costs::{feeds, path},
    room::{listed, of_t},
    *,
};

impl Bench {
    fn about(&mut self, queue: &str, call: QueueCall) -> BTreeMap<String, String> {
        let queue = path(queue);
        let Ok(Reply::Queue(shown)) = self.call(OWN, request::AboutQueue { queue, call }) else {
            panic!("the call failed");
        };
        (shown.settings.into_iter().map(|it| (it.key, it.value))).collect()
    }

    fn set(&mut self, queue: &str, key: &str, value: Option<&str>) {
        let change = (key.to_owned(), value.map(str::to_owned));
        self.about(queue, QueueCall::Set([change].into()));
    }

    fn setting(&mut self, queue: &str, key: &str) -> String {
        self.about(queue, QueueCall::Show)[key].clone()
    }
}

#[test]
fn a_reload_costs_what_it_changes() {
    assert_flat(200, |count| {
        let toml = listed(count) + "[space.QSPACE.queue.FED]\n" + &of_t(count);
        let mut bench = Bench::new(&toml);
        let changed = toml
            .replace(".q7]", ".q7]\nmax_messages = 5")
            .replace(".s7]", ".s7]\nfilter = '/id = 1'");
        let cost = bench.cost_of(|bench| bench.reload(&changed));
        assert_eq!(bench.setting("q7", "max_messages"), "5");
        bench.publish(records("t", 1));
        bench.rest();
        assert_eq!(bench.depth("FED"), count as u64 - 1);
        cost
    });
}

#[test]
fn new_defaults_reach_many_queues_over_turns() {
    assert_linear(1500, |count| {
        let mut bench = Bench::new(&listed(count));
        bench.cost_of(|bench| {
            let limit = |most| format!("space.QSPACE.queue.'@'.max_messages = {most}");
            bench.begin_reload(&limit(5)).unwrap();
            assert!(bench.engine.is_reloading());
            bench.turn();
            bench.reload(&limit(1));
            for queue in ["q0", "q999"] {
                let enqueue = request::Enqueue {
                    transaction: None,
                    queue: path(queue),
                    message: Box::new(NewMessage::new("job")),
                };
                bench.call(OWN, enqueue.clone()).unwrap();
                assert_eq!(
                    bench.call(OWN, enqueue).unwrap_err().kind(),
                    ErrorKind::Full
                );
            }
        })
    });
}

#[test]
fn many_feeds_change_over_turns_and_none_misses_or_repeats_an_entry() {
    assert_linear(1000, |count| {
        let mut bench = Bench::new(&of_t(count));
        let changed = feeds(count, |_| "pattern = '^t'".into());
        bench.begin_reload(&changed).unwrap();
        assert!(bench.engine.is_reloading());
        bench.publish(records("t", 2));
        bench.rest();
        assert_eq!(bench.depth("FED"), 2 * count as u64);
        let cost = bench.cost_of(|bench| bench.reload(""));
        bench.publish(records("t", 1));
        assert_eq!(bench.depth("FED"), 2 * count as u64);
        cost
    });
}

#[test]
fn stored_settings_stay_over_each_new_file() {
    let file = |q0: &str| listed(2).replace(".q0]", &format!(".q0]\n{q0}"));
    let mut bench = Bench::new(&file("tries = 2"));
    bench.set("q0", "max_messages", Some("5"));
    bench.set("q1", "max_messages", Some("6"));
    bench.reload(&file("tries = 3"));
    let shown = [
        ("q0", "tries"),
        ("q0", "max_messages"),
        ("q1", "max_messages"),
    ];
    assert_eq!(
        shown.map(|(queue, key)| bench.setting(queue, key)),
        ["3", "5", "6"]
    );
    bench.set("q0", "max_messages", None);
    bench.reload(&file("max_messages = 7"));
    assert_eq!(
        shown.map(|(queue, key)| bench.setting(queue, key)),
        ["1", "7", "6"]
    );
}

#[test]
fn a_queue_with_stored_settings_drops_the_defaults_while_it_is_an_error_queue() {
    for (work, dead) in [("A", "Z"), ("Z", "A")] {
        let file = |more: &str| {
            format!("space.QSPACE.queue.'@'.max_bytes = 700\n[space.QSPACE.queue.{work}]\n{more}")
        };
        let mut bench = Bench::new(&file(""));
        bench.about(dead, QueueCall::Create(Default::default()));
        bench.set(dead, "max_messages", Some("5"));
        bench.set(work, "max_messages", Some("6"));
        let by_default = bench.setting(dead, "max_bytes");
        bench.reload(&file(&format!("error_queue = '{dead}'")));
        assert_ne!(bench.setting(dead, "max_bytes"), by_default);
        bench.reload(&file(""));
        assert_eq!(bench.setting(dead, "max_bytes"), by_default);
    }
}

#[test]
fn a_reload_compiles_only_the_patterns_and_filters_that_changed_and_keeps_no_older_one() {
    let toml = |id| feeds(1, |_| format!("pattern = '^t'\nfilter = '/id = {id}'"));
    let mut bench = Bench::new(&toml(1));
    let selector = bench.config.subscriptions["s0"].selector.clone();
    let pattern = Arc::downgrade(&selector.pattern.unwrap());
    let condition = Arc::downgrade(&selector.condition.unwrap());
    for (toml, kept) in [
        (toml(1), [true; 2]),
        (toml(2), [true, false]),
        (String::new(), [false; 2]),
    ] {
        bench.reload(&toml);
        assert_eq!(
            [pattern.strong_count() > 1, condition.strong_count() > 1],
            kept
        );
    }
    assert_eq!((pattern.strong_count(), condition.strong_count()), (0, 0));
}
