//! Which replies leave, and which wait, while the store holds up a write or a read.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, mpsc},
    time::Duration,
};

use atmiq_engine::{
    Body, BodySource, Change, Entry, LogSource, Mark, Meta, Now, PageLimit, Record, RecordVersion,
    SessionId, Tick, TopicId, config::Config,
};
use atmiq_proto::{
    format::text::TextFile,
    model::{
        BufferType, Content, Dequeue, Durability, ErrorKind, NewMessage, Principal, Priority,
        Result, Serial, StoreId, Timestamp, TransactionId,
    },
    wire::{self, CallId, Ending, Reply, ReplyMode, Request, Response, request},
};
use atmiq_store::{BodyReader, Store, StoreError, Wakeup};
use parking_lot::Mutex;

use super::{CommitLoop, LoadConfig, Stored};

const WRITER: SessionId = 1;
const READER: SessionId = 2;
const OTHER: SessionId = 3;

fn now() -> Now {
    Now {
        tick: Tick(0),
        wall: Timestamp::from_unix_micros(1 << 50),
    }
}

#[derive(Default)]
struct Disk {
    bodies: BTreeMap<Serial, Arc<Body>>,
    /// How the write that was begun ends, once the test says.
    ending: Option<Stored<()>>,
    is_shared: bool,
    fences: usize,
    /// Reads beside the loop wait until it closes.
    gate: Option<mpsc::Receiver<()>>,
    is_cold: bool,
    reads_beside: usize,
    reads_that_blocked: usize,
}

#[derive(Clone, Default)]
struct HeldStore(Arc<Mutex<Disk>>);

impl Store for HeldStore {
    fn meta(&mut self) -> Stored<Meta> {
        Ok(Meta {
            store: StoreId([7; 16]),
            epoch: 0,
            forgotten_through: Serial(0),
        })
    }

    fn load(&mut self, _: &mut dyn FnMut(Record) -> Result<()>) -> Stored<()> {
        Ok(())
    }

    fn commit(&mut self, changes: &[Change]) -> Stored<()> {
        for change in changes {
            if let Change::InsertMessage(header, body) = change {
                (self.0.lock().bodies).insert(header.serial, Arc::clone(body));
            }
        }
        Ok(())
    }

    fn begin_commit(&mut self, changes: &[Change]) -> Stored<()> {
        self.0.lock().fences += usize::from(changes.is_empty());
        self.commit(changes)
    }

    fn poll_commit(&mut self) -> Stored<bool> {
        Ok(self.0.lock().ending.take().transpose()?.is_some())
    }

    fn watch_interval(&self) -> Option<Duration> {
        self.0.lock().is_shared.then_some(Duration::from_secs(1))
    }

    fn body_reader(&mut self) -> Option<BodyReader> {
        let (disk, gate) = (Arc::clone(&self.0), self.0.lock().gate.take()?);
        Some(Box::new(move |messages| {
            _ = gate.recv();
            let mut disk = disk.lock();
            disk.reads_beside += 1;
            let read = |&serial| Some((serial, Body::clone(disk.bodies.get(&serial)?)));
            messages.iter().filter_map(read).collect()
        }))
    }
}

impl BodySource for HeldStore {
    fn body(&mut self, message: Serial) -> Result<Body> {
        let mut disk = self.0.lock();
        disk.reads_that_blocked += usize::from(disk.is_cold);
        let body = disk.bodies.get(&message).map(|body| Body::clone(body));
        body.ok_or_else(|| ErrorKind::Damaged.because("it is missing"))
    }

    fn body_at_hand(&mut self, message: Serial) -> Option<Result<Body>> {
        let is_cold = self.0.lock().is_cold;
        (!is_cold).then(|| self.body(message))
    }
}

macro_rules! unread {
    ($($name:ident($($type:ty),*) -> $found:ty;)*) => {$(
        fn $name(&mut self, $(_: $type),*) -> Result<$found> {
            Err(ErrorKind::Storage.because("there are no topics here"))
        }
    )*};
}

impl LogSource for HeldStore {
    unread! {
        entries(Option<TopicId>, Serial, PageLimit) -> Vec<Entry>;
        marks(TopicId, Serial, usize) -> Vec<Mark>;
        position_at(Timestamp) -> Serial;
        record(TopicId, &str, Serial) -> Option<Entry>;
        records(TopicId, Serial, Serial, PageLimit) -> Vec<RecordVersion>;
        ended(Serial, PageLimit) -> Vec<RecordVersion>;
        record_by_serial(Serial) -> Option<Entry>;
        expiring(Option<(Timestamp, Serial)>, PageLimit) -> Vec<Entry>;
    }
}

struct Daemon {
    commit_loop: CommitLoop,
    store: HeldStore,
    last_call: CallId,
    replies: Vec<(SessionId, Result<Reply>)>,
}

impl Daemon {
    /// The queues `Q` and `BUSY` exist, and are empty.
    fn new(is_shared: bool) -> Self {
        Self::reloading(is_shared, Arc::new(|_| Config::load(None, &[])))
    }

    fn reloading(is_shared: bool, reload: LoadConfig) -> Self {
        atmiq_engine::test_mode::turn_on();
        let (config, store) = (Config::load(None, &[]).unwrap(), HeldStore::default());
        store.0.lock().is_shared = is_shared;
        let opened = store.clone();
        let open = Box::new(move || Ok(Box::new(opened.clone()) as _));
        let mut daemon = Self {
            commit_loop: CommitLoop::start(Arc::new(config), reload, open, now()).unwrap(),
            store,
            last_call: 0,
            replies: Vec::new(),
        };
        daemon.commit_loop.set_wakeup(Wakeup::new().unwrap());
        for session in [WRITER, READER, OTHER] {
            (daemon.commit_loop).connect(session, Principal::root(), "test".to_owned());
            let (version, name) = (wire::VERSION, String::new());
            daemon.at_once(session, Request::Hello { version, name });
        }
        for queue in ["Q", "BUSY"] {
            daemon.durably(WRITER, get(None, queue)).unwrap_err();
        }
        daemon
    }

    fn turn(&mut self) {
        self.commit_loop.finish_reloads();
        loop {
            let outputs = self.commit_loop.commit(now()).into_iter();
            (self.replies).extend(outputs.map(|output| (output.to.session, output.result)));
            if !self.commit_loop.has_changes() {
                return;
            }
        }
    }

    fn reply_to(&mut self, session: SessionId) -> Option<Result<Reply>> {
        let index = self.replies.iter().position(|(to, _)| *to == session)?;
        Some(self.replies.remove(index).1)
    }

    fn send(&mut self, session: SessionId, request: impl Into<Request>) -> Option<Result<Reply>> {
        self.last_call += 1;
        (self.commit_loop).handle(session, self.last_call, request.into(), now());
        self.turn();
        self.reply_to(session)
    }

    #[track_caller]
    fn at_once(&mut self, session: SessionId, request: impl Into<Request>) -> Reply {
        self.send(session, request).expect("it waited").unwrap()
    }

    #[track_caller]
    fn waits(&mut self, session: SessionId, request: impl Into<Request>) {
        assert_eq!(self.send(session, request), None);
    }

    #[track_caller]
    fn durably(&mut self, session: SessionId, request: impl Into<Request>) -> Result<Reply> {
        self.waits(session, request);
        self.end_write(Ok(()));
        self.reply_to(session).unwrap()
    }

    #[track_caller]
    fn end_write(&mut self, ending: Stored<()>) {
        assert!(self.commit_loop.is_writing() && !self.commit_loop.is_ready());
        self.store.0.lock().ending = Some(ending);
        assert!(self.commit_loop.is_ready());
        self.turn();
    }

    fn hold_a_write(&mut self) {
        self.waits(WRITER, put(None, "BUSY", Durability::Persistent));
    }

    fn begin(&mut self, session: SessionId) -> Option<TransactionId> {
        let (timeout, has_resources) = (None, false);
        let begin = request::Begin {
            timeout,
            has_resources,
        };
        match self.at_once(session, begin) {
            Reply::Begun(id) => Some(id),
            other => panic!("{other:?}"),
        }
    }

    fn answered(&mut self) -> BTreeSet<SessionId> {
        self.replies.drain(..).map(|(session, _)| session).collect()
    }

    /// Fills `Q`, and puts its bodies out of reach. Reads wait until the sender is dropped.
    fn cool(&mut self, count: usize) -> mpsc::Sender<()> {
        let batch = request::EnqueueBatch {
            transaction: None,
            queue: "QSPACE/Q".parse().unwrap(),
            messages: (0..count).map(|n| NewMessage::new(n.to_string())).collect(),
        };
        self.durably(WRITER, batch).unwrap();
        let ((opener, gate), mut disk) = (mpsc::channel(), self.store.0.lock());
        (disk.gate, disk.is_cold) = (Some(gate), true);
        opener
    }

    fn await_reply(&mut self, session: SessionId) -> Result<Reply> {
        loop {
            self.turn();
            match self.reply_to(session) {
                Some(reply) => return reply,
                None => std::thread::yield_now(),
            }
        }
    }
}

fn put(transaction: Option<TransactionId>, queue: &str, durability: Durability) -> Request {
    let mut message = Box::new(NewMessage::new("m"));
    message.durability = Some(durability);
    let queue = format!("QSPACE/{queue}").parse().unwrap();
    Request::from(request::Enqueue {
        transaction,
        queue,
        message,
    })
}

fn get(transaction: Option<TransactionId>, queue: &str) -> request::Dequeue {
    request::Dequeue {
        transaction,
        queue: format!("QSPACE/{queue}").parse().unwrap(),
        options: Dequeue::default(),
    }
}

fn get_with(transaction: Option<TransactionId>, options: Dequeue) -> request::Dequeue {
    request::Dequeue {
        options,
        ..get(transaction, "Q")
    }
}

fn commit(transaction: Option<TransactionId>) -> request::Commit {
    request::Commit(transaction.unwrap(), Vec::new())
}

#[track_caller]
fn kind(reply: Option<Result<Reply>>) -> ErrorKind {
    reply.expect("it waited").unwrap_err().kind()
}

#[test]
fn only_the_commit_of_a_transaction_waits() {
    for is_shared in [false, true] {
        let mut daemon = Daemon::new(is_shared);
        (daemon.durably(WRITER, put(None, "Q", Durability::Persistent))).unwrap();
        daemon.hold_a_write();
        let id = daemon.begin(READER);
        daemon.at_once(READER, get(id, "Q"));
        daemon.at_once(READER, put(id, "BUSY", Durability::Persistent));
        daemon.waits(READER, commit(id));
        daemon.end_write(Ok(()));
        assert_eq!(daemon.answered(), [WRITER].into());
        daemon.end_write(Ok(()));
        assert_eq!(daemon.answered(), [READER].into());
    }
}

#[test]
fn volatile_messages_pass_a_write() {
    let mut daemon = Daemon::new(false);
    daemon.hold_a_write();
    daemon.at_once(OTHER, put(None, "Q", Durability::Volatile));
    daemon.at_once(READER, get(None, "Q"));
    assert_eq!(
        kind(daemon.send(READER, get(None, "Q"))),
        ErrorKind::NoMessage
    );
    daemon.waits(READER, get_with(None, Dequeue::default().waiting()));
    let id = daemon.begin(OTHER);
    daemon.at_once(OTHER, put(id, "Q", Durability::Volatile));
    daemon.at_once(OTHER, commit(id));
    assert_eq!(daemon.answered(), [READER].into());
}

#[test]
fn each_hop_of_a_call_passes_a_write() {
    for is_shared in [false, true] {
        let mut daemon = Daemon::new(is_shared);
        daemon.hold_a_write();
        let content = Content::new(BufferType::Carray, "ping");
        let call = request::CallService {
            service: "ECHO".parse().unwrap(),
            content: content.clone(),
            priority: Priority::default(),
            transaction: None,
            no_abort: false,
            may_wait: true,
            reply: ReplyMode::Wait,
        };
        assert_eq!(
            kind(daemon.send(READER, call.clone())),
            ErrorKind::NoService
        );
        daemon.at_once(OTHER, request::Advertise(vec![call.service.clone()]));
        let next = request::NextJob {
            has_resources: false,
            holding: Vec::new(),
        };
        daemon.waits(OTHER, next);
        daemon.waits(READER, call);
        assert_eq!(daemon.answered(), [OTHER].into());
        let finish = request::Finish {
            ending: Ending::Return(Response::Success(content)),
            doom: None,
            holds: false,
            prepared: Vec::new(),
        };
        daemon.at_once(OTHER, finish);
        assert_eq!(daemon.answered(), [READER].into());
    }
}

/// Each sets a change under way, and gives a request that observes it.
const OBSERVERS: [fn(&mut Daemon, Option<TransactionId>) -> Request; 6] = [
    |daemon, id| {
        daemon.waits(WRITER, put(None, "Q", Durability::Persistent));
        get(id, "Q").into()
    },
    |daemon, id| {
        daemon.waits(WRITER, put(None, "NEW", Durability::Volatile));
        put(id, "NEW", Durability::Volatile)
    },
    // The queue is empty only if the removal lasts.
    |daemon, id| {
        (daemon.durably(WRITER, put(None, "Q", Durability::Persistent))).unwrap();
        daemon.waits(WRITER, get(None, "Q"));
        get(id, "Q").into()
    },
    // A volatile message shows that all of its transaction has committed.
    |daemon, _| {
        let id = daemon.begin(WRITER);
        daemon.at_once(WRITER, put(id, "Q", Durability::Volatile));
        daemon.at_once(WRITER, put(id, "BUSY", Durability::Persistent));
        daemon.waits(WRITER, commit(id));
        get(None, "Q").into()
    },
    // A prepared branch's message is stored already, and its commit only shows it.
    |daemon, id| {
        use wire::BranchCall::*;
        let branch = |call| request::Branch("7:61:62".parse().unwrap(), call);
        let Reply::Begun(own) = daemon.at_once(WRITER, branch(Start)) else {
            panic!("it did not start");
        };
        daemon.at_once(WRITER, put(Some(own), "Q", Durability::Persistent));
        daemon.at_once(WRITER, branch(End));
        daemon.durably(WRITER, branch(Prepare)).unwrap();
        daemon.waits(WRITER, branch(Commit));
        get(id, "Q").into()
    },
    |daemon, _| {
        daemon.hold_a_write();
        request::ListQueues { after: None }.into()
    },
];

#[test]
fn a_reply_waits_for_a_change_that_it_observed() {
    for observe in OBSERVERS {
        let mut daemon = Daemon::new(false);
        let id = daemon.begin(READER);
        let request = observe(&mut daemon, id);
        daemon.waits(READER, request);
        daemon.end_write(Ok(()));
        assert_eq!(daemon.answered(), [WRITER, READER].into());
    }
}

#[test]
fn a_failed_write_leaves_unknown_all_that_waited() {
    for observe in OBSERVERS {
        let mut daemon = Daemon::new(false);
        let id = daemon.begin(READER);
        let request = observe(&mut daemon, id);
        daemon.waits(READER, request);
        daemon.waits(OTHER, put(None, "BUSY", Durability::Persistent));
        daemon.end_write(Err(StoreError::Busy));
        for session in [WRITER, READER, OTHER] {
            assert_eq!(kind(daemon.reply_to(session)), ErrorKind::Storage);
        }
        assert_eq!(daemon.answered(), [].into());
        let ended = daemon.send(READER, put(id, "Q", Durability::Volatile));
        assert_eq!(kind(ended), ErrorKind::TransactionEnded);
    }
}

#[test]
fn a_reply_does_not_wait_for_a_later_batch_than_the_one_it_observed() {
    let mut daemon = Daemon::new(false);
    let id = daemon.begin(READER);
    daemon.waits(WRITER, put(None, "Q", Durability::Persistent));
    daemon.waits(OTHER, put(None, "BUSY", Durability::Persistent));
    daemon.waits(READER, get(id, "Q"));
    daemon.end_write(Ok(()));
    assert_eq!(daemon.answered(), [WRITER, READER].into());
}

#[test]
fn replies_on_one_connection_keep_their_order() {
    let mut daemon = Daemon::new(false);
    daemon.hold_a_write();
    daemon.waits(WRITER, get(None, "Q"));
    daemon.end_write(Ok(()));
    assert!(matches!(
        daemon.reply_to(WRITER),
        Some(Ok(Reply::Enqueued(_)))
    ));
    assert_eq!(kind(daemon.reply_to(WRITER)), ErrorKind::NoMessage);
}

#[test]
fn what_vouches_for_a_shared_store_passes_its_fence() {
    let mut daemon = Daemon::new(true);
    (daemon.durably(WRITER, put(None, "Q", Durability::Persistent))).unwrap();
    (daemon.durably(READER, get_with(None, Dequeue::default().peeking()))).unwrap();
    daemon.waits(READER, get(None, "BUSY"));
    daemon.end_write(Err(StoreError::Replaced));
    assert_eq!(kind(daemon.reply_to(READER)), ErrorKind::Storage);
    assert!(daemon.commit_loop.is_replaced());
    assert_eq!(daemon.store.0.lock().fences, 2);
}

#[test]
fn a_stop_answers_the_write_under_way_and_the_batch_behind_it() {
    let mut daemon = Daemon::new(false);
    daemon.hold_a_write();
    daemon.waits(OTHER, put(None, "Q", Durability::Persistent));
    daemon.commit_loop.dismiss_waiters();
    let outputs = daemon.commit_loop.drain(now()).into_iter();
    let answered = outputs.map(|output| (output.to.session, output.result.is_ok()));
    assert!(answered.eq([(WRITER, true), (OTHER, true)]));
}

#[test]
fn a_lone_client_is_answered_by_a_write_that_blocks() {
    let mut daemon = Daemon::new(false);
    daemon.commit_loop.disconnect(READER, now());
    daemon.commit_loop.disconnect(OTHER, now());
    daemon.at_once(WRITER, put(None, "Q", Durability::Persistent));
}

#[test]
fn a_body_that_is_slow_to_read_holds_up_only_its_readers() {
    let mut daemon = Daemon::new(false);
    let opener = daemon.cool(1);
    let [first, second] = [READER, OTHER].map(|session| daemon.begin(session));
    daemon.waits(READER, get(first, "Q"));
    daemon.waits(OTHER, get(second, "Q"));
    daemon.at_once(WRITER, put(None, "BUSY", Durability::Volatile));
    drop(opener);
    assert!(matches!(daemon.await_reply(READER), Ok(Reply::Message(_))));
    assert_eq!(kind(daemon.reply_to(OTHER)), ErrorKind::NoMessage);
    assert_eq!(daemon.store.0.lock().reads_that_blocked, 0);
}

#[test]
fn a_reader_that_gives_up_on_a_slow_body_leaves_the_message() {
    let mut daemon = Daemon::new(false);
    let opener = daemon.cool(1);
    daemon.waits(READER, get_with(None, Dequeue::default().waiting()));
    (daemon.commit_loop).handle(READER, daemon.last_call, Request::Cancel, now());
    assert_eq!(daemon.await_reply(READER), Ok(Reply::Cancelled));
    let id = daemon.begin(OTHER);
    daemon.waits(OTHER, get(id, "Q"));
    drop(opener);
    assert!(matches!(daemon.await_reply(OTHER), Ok(Reply::Message(_))));
}

#[test]
fn a_body_that_could_not_be_read_beside_the_loop_is_found_damaged() {
    let mut daemon = Daemon::new(false);
    drop(daemon.cool(2));
    daemon.store.0.lock().bodies.pop_first();
    let id = daemon.begin(READER);
    let reply = daemon.send(READER, get(id, "Q"));
    let reply = reply.unwrap_or_else(|| daemon.await_reply(READER));
    assert_eq!(reply.unwrap_err().kind(), ErrorKind::Damaged);
    daemon.at_once(READER, get(id, "Q"));
}

#[test]
fn a_cold_backlog_is_read_ahead_and_comes_in_order() {
    const COUNT: usize = 1000;
    for batch in [1, 100] {
        let mut daemon = Daemon::new(false);
        drop(daemon.cool(COUNT));
        let (id, mut bodies) = (daemon.begin(READER), Vec::new());
        for _ in 0..COUNT / batch {
            let reply = daemon.send(
                READER,
                get_with(id, Dequeue::default().up_to(batch, u64::MAX)),
            );
            let Ok(Reply::Messages(all)) = reply.unwrap_or_else(|| daemon.await_reply(READER))
            else {
                panic!("no messages came");
            };
            bodies.extend(all.into_iter().map(|message| message.content.data));
        }
        assert!((0..COUNT).map(|n| n.to_string()).eq(bodies));
        let disk = daemon.store.0.lock();
        assert_eq!(disk.reads_that_blocked, 0);
        assert!(disk.reads_beside < 12, "{}", disk.reads_beside);
    }
}

#[test]
fn a_reload_is_answered_once_all_of_it_is_in_force() {
    let load = |_: &Config| {
        let table = |n| format!("[subscription.s{n}]\ntopic = 't'\nto = 'QSPACE/Q'\n");
        let text: String = (0..5000).map(table).collect();
        Config::from_file(
            Some(&TextFile::decode("toml".as_ref(), text.as_bytes())?),
            &[],
        )
    };
    let mut daemon = Daemon::reloading(false, Arc::new(load));
    daemon.waits(READER, request::Reload);
    assert_eq!(daemon.await_reply(READER), Ok(Reply::Reloaded(Vec::new())));
    assert!(!daemon.commit_loop.running().unwrap().engine.is_reloading());
}

#[test]
fn a_slow_reload_holds_up_nobody_and_those_who_ask_meanwhile_share_the_next() {
    let (opener, gate) = mpsc::channel::<()>();
    let (gate, readings) = (Mutex::new(gate), Arc::new(Mutex::new(0)));
    let counted = Arc::clone(&readings);
    let load = move |_: &Config| {
        _ = gate.lock().recv();
        *counted.lock() += 1;
        Config::load(None, &[])
    };
    let mut daemon = Daemon::reloading(false, Arc::new(load));
    daemon.waits(READER, request::Reload);
    (0..10).for_each(|_| daemon.commit_loop.reload());
    daemon.waits(OTHER, request::Reload);
    daemon.at_once(WRITER, put(None, "Q", Durability::Volatile));
    drop(opener);
    for session in [READER, OTHER] {
        assert_eq!(daemon.await_reply(session), Ok(Reply::Reloaded(Vec::new())));
    }
    assert_eq!(*readings.lock(), 2);
}
