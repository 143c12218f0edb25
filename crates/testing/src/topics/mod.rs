//! What topics cost, counted in rows, bytes and steps: the engine on a real store and a virtual
//! clock. Every turn must keep to the budget.

mod commits;
mod costs;
mod lookups;
mod memory;
mod reloads;
mod room;

use std::{collections::BTreeMap, path::Path, rc::Rc, sync::Arc, time::Duration};

use atmiq_engine::{
    Caller, Engine, Now, Restorer, Room, SessionId, Spent, Tick,
    config::{Config, Reload, Rights},
};
use atmiq_proto::{
    format::text::TextFile,
    model::{
        Acks, BufferType, Command, Delivery, Event, Name, Numbered, Principal, Publication, Query,
        Result, Start, Stats, Subscription, Timestamp, Topics, TransactionId,
    },
    wire::{Events, Reply, Request, StreamReply, request},
};
use atmiq_store::{SqliteStore, Store};
use tempfile::TempDir;

/// The session of the helpers that name none.
const OWN: SessionId = 1_000_000;

struct Bench {
    engine: Engine,
    store: SqliteStore,
    config: Arc<Config>,
    now: Now,
    /// Stands for the disk, if a test fills that.
    room: Option<Rc<dyn Room>>,
    replies: BTreeMap<SessionId, Result<Reply>>,
    /// How many batches had changes.
    syncs: u64,
    folder: TempDir,
}

fn read_config(toml: &str, former: Option<&Config>) -> std::result::Result<Config, String> {
    let file = TextFile::decode(Path::new("atmiq.toml"), toml.as_bytes()).unwrap();
    Config::from_file_after(former, Some(&file), &[]).map_err(|mistake| mistake.to_string())
}

fn config(toml: &str) -> Arc<Config> {
    Arc::new(read_config(toml, None).unwrap())
}

fn load(
    store: &mut SqliteStore,
    config: &Arc<Config>,
    now: Now,
    room: Option<Rc<dyn Room>>,
) -> Engine {
    let mut restorer = Restorer::new(Arc::clone(config), store.meta().unwrap(), now);
    store.load(&mut |record| restorer.add(record)).unwrap();
    restorer.use_room(room);
    let mut engine = restorer.finish(false);
    (engine.take_batch().commit(|changes| store.commit(changes))).unwrap();
    engine.batch_is_durable();
    engine
}

impl Bench {
    fn new(toml: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let mut store = SqliteStore::open(&folder.path().join("atmiq.db")).unwrap();
        let now = Now {
            tick: Tick(0),
            wall: Timestamp::from_unix_seconds(1_000_000),
        };
        let config = config(toml);
        let mut bench = Self {
            engine: load(&mut store, &config, now, None),
            room: None,
            store,
            config,
            now,
            replies: BTreeMap::new(),
            syncs: 0,
            folder,
        };
        bench.log_on(OWN);
        bench
    }

    /// Loses all that is not durable. It runs no turn.
    fn crash(&mut self) {
        self.engine = load(&mut self.store, &self.config, self.now, self.room.clone());
        self.send(OWN, request::Stream::Logon(None));
    }

    fn reload(&mut self, toml: &str) {
        self.try_reload(toml).unwrap();
    }

    fn try_reload(&mut self, toml: &str) -> std::result::Result<(), String> {
        self.begin_reload(toml).map(|()| self.rest())
    }

    fn begin_reload(&mut self, toml: &str) -> std::result::Result<(), String> {
        let reload = Reload::new(&self.config, read_config(toml, Some(&self.config))?);
        self.engine.check_reload(&reload)?;
        self.config = Arc::clone(&reload.config);
        self.engine.reconfigure(reload);
        Ok(())
    }

    fn send(&mut self, session: SessionId, request: impl Into<Request>) {
        if self.engine.batch_is_full() {
            self.turn();
        }
        let caller = Caller {
            session,
            principal: Principal::root(),
            rights: Rights::UNLIMITED,
            label: "tester".into(),
        };
        (self.engine).handle(&caller, 1, request.into(), self.now, &mut self.store);
    }

    fn turn(&mut self) {
        let (engine, store, mut outputs) = (&mut self.engine, &mut self.store, Vec::new());
        let asked = engine.take_wanted_bodies();
        if !asked.is_empty() {
            engine.receive_bodies(&asked, Vec::new(), self.now, store);
        }
        engine.advance(self.now, store);
        engine.run_background(store);
        let batch = engine.take_batch();
        self.syncs += u64::from(batch.has_changes());
        let written = batch.commit(|changes| store.commit(changes)).unwrap();
        engine.batch_is_durable();
        engine.take_ready_outputs(&mut outputs);
        let all = outputs.into_iter().chain(written);
        (self.replies).extend(all.map(|output| (output.to.session, output.result)));
        let spent = engine.last_turn();
        assert!(spent.total() <= Spent::MOST_IN_A_TURN, "{spent:?}");
    }

    fn is_busy(&self) -> bool {
        let is_due = (self.engine.next_deadline()).is_some_and(|tick| tick <= self.now.tick);
        is_due || self.engine.needs_batch() || self.engine.wants_bodies()
    }

    /// Runs turns until nothing is due.
    fn rest(&mut self) {
        for _ in 0..10_000 {
            self.turn();
            if !self.is_busy() {
                return;
            }
        }
        panic!("the engine does not come to rest");
    }

    fn pass(&mut self, span: Duration) {
        (self.now.tick, self.now.wall) = (self.now.tick.after(span), self.now.wall.after(span));
        self.rest();
    }

    /// What the work costs, with all that it leads to.
    fn cost_of(&mut self, work: impl FnOnce(&mut Self)) -> Spent {
        self.rest();
        let before = self.engine.spent();
        work(self);
        self.rest();
        self.engine.spent() - before
    }

    fn call(&mut self, session: SessionId, request: impl Into<Request>) -> Result<Reply> {
        let request = request.into();
        loop {
            self.turn_if_unanswered();
            self.send(session, request.clone());
            self.replies.remove(&session);
            self.turn();
            while !self.replies.contains_key(&session) {
                assert!(self.is_busy(), "no answer will come to {request:.200?}");
                self.turn();
            }
            match self.replies.remove(&session).unwrap() {
                Ok(Reply::Again) => {}
                result => return result,
            }
        }
    }

    /// So that no earlier reply is taken for the next.
    fn turn_if_unanswered(&mut self) {
        if self.engine.needs_batch() || self.engine.has_ready_outputs() {
            self.turn();
        }
    }

    fn log_on(&mut self, session: SessionId) {
        self.call(session, request::Stream::Logon(None)).unwrap();
    }

    fn events(&mut self, session: SessionId, request: request::Stream) -> Events {
        events_in(self.call(session, request).unwrap())
    }

    /// Sends again what the daemon leaves, as a stream does.
    fn execute(
        &mut self,
        session: SessionId,
        commands: impl IntoIterator<Item = Command>,
    ) -> Vec<Event> {
        let (mut unsent, mut all) = (frame(commands), Vec::new());
        while !unsent.is_empty() {
            let reply = self.events(session, request::Stream::Commands(unsent.clone()));
            assert_eq!(reply.failures, []);
            unsent.drain(..unsent.len() - reply.left as usize);
            all.extend(reply.events);
        }
        all
    }

    fn publish(&mut self, publications: impl IntoIterator<Item = Publication>) {
        self.execute(OWN, publications.into_iter().map(Command::Publish));
    }

    /// The messages of a query or a replay until it has completed, and a query's counts.
    fn read(&mut self, subscription: Subscription) -> (Vec<Delivery>, Option<Stats>) {
        let is_open = subscription.start.is_some();
        self.execute(OWN, [Command::Subscribe(subscription)]);
        let (mut messages, mut stats, mut is_complete) = (Vec::new(), None, false);
        while !is_complete {
            for event in self.events(OWN, FETCH).events {
                match event {
                    Event::Message(message) => messages.push(message),
                    Event::Ack(ack) if ack.kind == Acks::COMPLETED => is_complete = true,
                    Event::Ack(ack) => stats = ack.stats,
                    Event::Ended(_, cause) => panic!("{cause}"),
                    Event::GroupBegin(_) | Event::GroupEnd(_) => {}
                }
            }
        }
        self.execute(OWN, is_open.then_some(Command::Unsubscribe(None)));
        (messages, stats)
    }

    fn replay(&mut self, topic: &str) -> Vec<String> {
        bodies(&self.read(following(named(topic), Start::Epoch)).0)
    }

    fn query(&mut self, topic: &str, filter: &str) -> Vec<String> {
        bodies(&self.read(query(topic, filter)).0)
    }

    fn begin(&mut self, session: SessionId) -> TransactionId {
        let begin = request::Begin {
            timeout: None,
            has_resources: false,
        };
        match self.call(session, begin) {
            Ok(Reply::Begun(id)) => id,
            other => panic!("{other:?}"),
        }
    }

    /// Gives the last reply.
    fn post(
        &mut self,
        (session, id): (SessionId, TransactionId),
        publications: impl IntoIterator<Item = Publication>,
    ) -> Result<Reply> {
        for publication in publications {
            self.send(session, post(Some(id), publication));
        }
        self.turn();
        self.replies.remove(&session).unwrap()
    }
}

const FETCH: request::Stream = request::Stream::Fetch { wait: true };

fn events_in(reply: Reply) -> Events {
    match reply {
        Reply::Stream(reply) if let StreamReply::Events(events) = *reply.clone() => events,
        other => panic!("{other:?}"),
    }
}

fn frame(commands: impl IntoIterator<Item = Command>) -> Vec<Numbered> {
    let numbered = |command| Numbered {
        id: None,
        sequence: None,
        acks: Acks::COMPLETED | Acks::STATS,
        command,
    };
    commands.into_iter().map(numbered).collect()
}

fn post(transaction: Option<TransactionId>, publication: Publication) -> request::Post {
    request::Post {
        transaction,
        publication,
        is_event: false,
    }
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn named(topic: &str) -> Topics {
    Topics::Named(name(topic))
}

fn following(topics: Topics, start: Start) -> Subscription {
    Subscription::new(name("s"), topics, start)
}

fn query(topic: &str, filter: &str) -> Subscription {
    Subscription {
        filter: Some(filter.into()),
        ..Subscription::query(name("q"), named(topic), Query::default())
    }
}

fn json(topic: &str, body: impl Into<String>) -> Publication {
    Publication::new(name(topic), BufferType::Json, body.into())
}

fn delta(topic: &str, body: impl Into<String>) -> Publication {
    Publication {
        is_delta: true,
        ..json(topic, body)
    }
}

fn record(id: usize) -> String {
    format!(r#"{{"id":{id}}}"#)
}

fn records(topic: &str, count: usize) -> impl Iterator<Item = Publication> {
    (0..count).map(move |id| json(topic, record(id)))
}

fn large_record(topic: &str, size: usize) -> Publication {
    json(topic, format!(r#"{{"id":0,"pad":"{}"}}"#, "x".repeat(size)))
}

fn bodies(messages: &[Delivery]) -> Vec<String> {
    let text = |message: &Delivery| String::from_utf8(message.data.to_vec()).unwrap();
    messages.iter().map(text).collect()
}

/// What `cost` gives must not grow with its argument.
#[track_caller]
fn assert_flat(size: usize, cost: impl Fn(usize) -> Spent) {
    let (small, large) = (cost(size), cost(10 * size));
    assert!(
        large.total() <= small.total() * 11 / 10,
        "{small:?}, and then {large:?}"
    );
}

/// What `cost` gives must grow no faster than its argument.
#[track_caller]
fn assert_linear(size: usize, cost: impl Fn(usize) -> Spent) {
    let (small, large) = (cost(size), cost(10 * size));
    assert!(
        large.total() <= small.total() * 13,
        "{small:?}, and then {large:?}"
    );
}
