//! No backlog makes a turn long, and what takes several turns still appears at once.
//! Each test counts work at a size and at ten times it.

use crate::core::holds;
use std::time::Duration;

use atmiq_proto::{
    model::{
        Dequeue, Durability, ErrorKind, Expiry, MessageId, NewMessage, Placement, Serial, StoreId,
        TransactionId, When,
    },
    wire::{BranchCall, Reply, request},
    xa::Xid,
};

use super::rig::Rig;
use crate::{
    Spent,
    config::{Mode, QueueConfig},
    test_mode,
};

pub(super) const SIZES: [usize; 2] = [3000, 30_000];
pub(super) const SECOND: Duration = Duration::from_secs(1);
pub(super) const CLIENT: u64 = 1;
const READER: u64 = 2;
pub(super) const OTHER: TransactionId = TransactionId {
    store: StoreId([9; 16]),
    serial: Serial(1),
};

/// A rig that runs whole turns, and notes the longest.
pub(super) struct Turns {
    pub rig: Rig,
    pub longest: u64,
}

impl Turns {
    pub fn new(config: &str) -> Self {
        test_mode::skip_checks_on_this_thread();
        let rig = Rig::configured(config);
        Self { rig, longest: 0 }
    }

    pub fn turn(&mut self) -> Vec<crate::Output> {
        self.rig.pass(Duration::ZERO);
        self.rig.engine.run_background(&mut self.rig.disk);
        let outputs = self.rig.commit();
        self.longest = self.longest.max(self.rig.engine.last_turn().total());
        outputs
    }

    /// Sends the request until it has its answer, as a client does.
    pub fn call(
        &mut self,
        session: u64,
        request: impl Into<atmiq_proto::wire::Request>,
    ) -> atmiq_proto::model::Result<Reply> {
        let request = request.into();
        loop {
            self.rig.send(session, request.clone());
            let mut turns = std::iter::repeat_with(|| self.turn())
                .take(10_000)
                .flatten();
            match turns
                .find(|output| output.to.session == session)
                .unwrap()
                .result
            {
                Ok(Reply::Again) => {}
                answer => return answer,
            }
        }
    }

    pub fn settle(&mut self) {
        while self
            .rig
            .engine
            .next_deadline()
            .is_some_and(|at| at <= self.rig.now.tick)
        {
            self.turn();
        }
        self.rig.engine.check_invariants();
    }

    pub fn begin(&mut self) -> Option<TransactionId> {
        let request = request::Begin {
            timeout: None,
            has_resources: false,
        };
        match self.call(CLIENT, request) {
            Ok(Reply::Begun(id)) => Some(id),
            other => panic!("{other:?}"),
        }
    }

    pub fn commit(&mut self, transaction: Option<TransactionId>) {
        self.call(CLIENT, request::Commit(transaction.unwrap(), Vec::new()))
            .unwrap();
    }

    pub fn fill(&mut self, transaction: Option<TransactionId>, count: usize, message: &NewMessage) {
        for _ in 0..count / 1000 {
            let request = request::EnqueueBatch {
                transaction,
                queue: "QSPACE/Q".parse().unwrap(),
                messages: vec![message.clone(); 1000],
            };
            self.call(CLIENT, request).unwrap();
        }
    }

    pub fn take_all(&mut self, transaction: Option<TransactionId>) {
        let options = Dequeue::default().up_to(256, 1 << 20);
        while self
            .call(CLIENT, dequeue("Q", transaction, options.clone()))
            .is_ok()
        {}
    }

    /// The body that a reader would be given next.
    fn peek(&mut self) -> Option<bytes::Bytes> {
        let options = Dequeue {
            peek: true,
            ..Dequeue::default()
        };
        match self.call(READER, dequeue("Q", None, options)) {
            Ok(Reply::Message(message)) => Some(message.content.data),
            Err(cause) if cause.kind() == ErrorKind::NoMessage => None,
            other => panic!("{other:?}"),
        }
    }

    /// As an operator sees them: ready, and in any other state.
    pub fn counts(&mut self) -> (usize, usize) {
        let Ok(Reply::Queues(all)) = self.call(READER, request::ListQueues { after: None }) else {
            panic!("no listing");
        };
        let own = all
            .iter()
            .find(|status| status.queue.as_str() == "Q")
            .unwrap();
        (
            own.ready as usize,
            (own.depth + own.uncommitted - own.ready) as usize,
        )
    }

    /// `stored` messages are left, and no record of a transaction.
    #[track_caller]
    pub fn finish(mut self, stored: usize) {
        self.settle();
        assert!(
            self.longest <= Spent::MOST_IN_A_TURN,
            "{} steps in a turn",
            self.longest
        );
        assert_eq!(self.rig.disk.messages.len(), stored);
        assert_eq!(self.rig.disk.state.keys().next(), None);
    }
}

pub(super) fn dequeue(
    queue: &str,
    transaction: Option<TransactionId>,
    options: Dequeue,
) -> request::Dequeue {
    let queue = format!("QSPACE/{queue}").parse().unwrap();
    request::Dequeue {
        transaction,
        queue,
        options,
    }
}

pub(super) fn plain() -> NewMessage {
    NewMessage::new("plain")
}

fn urgent() -> NewMessage {
    let mut message = NewMessage::new("urgent");
    message.placement = Placement::Top;
    message
}

#[test]
fn a_large_commit_takes_short_turns_and_appears_at_once() {
    for (size, durability) in SIZES
        .into_iter()
        .zip([Durability::Volatile, Durability::Persistent])
    {
        let mut turns = Turns::new("");
        let transaction = turns.begin();
        let mut message = plain();
        message.durability = Some(durability);
        turns.fill(transaction, size, &message);
        turns.fill(transaction, 1000, &urgent());
        turns.fill(transaction, size, &plain());
        assert_eq!(turns.peek(), None);
        let waiting = Dequeue {
            wait: true,
            peek: true,
            ..Dequeue::default()
        };
        turns.rig.send(3, dequeue("Q", None, waiting));
        turns
            .rig
            .send(CLIENT, request::Commit(transaction.unwrap(), Vec::new()));
        let mut outputs = std::iter::repeat_with(|| turns.turn()).take(1000).flatten();
        let woken = outputs.find(|output| output.to.session == 3).unwrap();
        assert!(matches!(woken.result, Ok(Reply::Message(m)) if m.content.data == "urgent"));
        assert_eq!(turns.counts(), (2 * size + 1000, 0));

        let transaction = turns.begin();
        turns.take_all(transaction);
        turns.commit(transaction);
        assert_eq!(turns.counts(), (0, 0));
        turns.finish(0);
    }
}

#[test]
fn other_queues_are_served_while_a_large_commit_is_worked_off() {
    let mut turns = Turns::new("");
    let transaction = turns.begin();
    turns.fill(transaction, SIZES[1], &plain());
    turns.commit(transaction);
    let other = turns.call(READER, dequeue("OTHER", None, Dequeue::default()));
    assert_eq!(other.unwrap_err().kind(), ErrorKind::NoMessage);
    assert!(turns.rig.status("Q").unwrap().uncommitted > 0);
    turns.finish(SIZES[1]);
}

#[test]
fn a_large_commit_makes_room_at_once() {
    let size = SIZES[1];
    let mut turns = Turns::new(&format!("[space.QSPACE.queue.Q]\nmax_messages = {size}"));
    turns.fill(None, size, &plain());
    let transaction = turns.begin();
    turns.take_all(transaction);
    turns.commit(transaction);
    for session in 0..size as u64 / 1000 {
        let queue = "QSPACE/Q".parse().unwrap();
        let messages = vec![plain(); 1000];
        turns.rig.send(
            session,
            request::EnqueueBatch {
                transaction: None,
                queue,
                messages,
            },
        );
    }
    assert!(
        turns
            .rig
            .commit()
            .iter()
            .all(|output| output.result.is_ok())
    );
}

#[test]
fn a_rollback_or_a_departure_takes_short_turns() {
    for (size, departs) in SIZES
        .into_iter()
        .flat_map(|size| [(size, false), (size, true)])
    {
        let mut turns = Turns::new("[space.QSPACE.queue.Q]\nmax_rollbacks = 5");
        turns.fill(None, size, &plain());
        let transaction = turns.begin();
        turns.take_all(transaction);
        turns.fill(transaction, size, &urgent());
        match departs {
            true => turns.rig.disconnect(CLIENT),
            false => {
                _ = turns
                    .call(CLIENT, request::Rollback(transaction.unwrap()))
                    .unwrap()
            }
        }
        assert_eq!(turns.counts(), (size, 0));
        turns.finish(size);
    }
}

#[test]
fn a_departure_from_many_transactions_takes_short_turns() {
    for size in SIZES {
        let mut turns = Turns::new("");
        for _ in 0..size / 1000 {
            let transaction = turns.begin();
            turns.fill(transaction, 1000, &plain());
        }
        turns.rig.disconnect(CLIENT);
        turns.settle();
        assert_eq!(turns.counts(), (0, 0));
        turns.finish(0);
    }
}

#[test]
fn a_crash_in_any_turn_leaves_all_of_a_large_transaction_or_none() {
    const SIZE: usize = 6000;
    for crash_after in 0..5 {
        let mut turns = Turns::new("");
        turns.fill(None, SIZE, &plain());
        let transaction = turns.begin();
        turns.take_all(transaction);
        turns.fill(transaction, SIZE + 1000, &urgent());
        if crash_after > 0 {
            turns.commit(transaction);
            (1..crash_after).for_each(|_| drop(turns.turn()));
        }
        turns.rig.restart();
        let (first, count) = match crash_after {
            0 => ("plain", SIZE),
            _ => ("urgent", SIZE + 1000),
        };
        assert_eq!(
            (turns.peek().unwrap(), turns.counts()),
            (first.into(), (count, 0))
        );
        turns.finish(count);
    }
}

#[test]
fn a_large_prepared_branch_outlives_a_restart_and_ends_in_short_turns() {
    for (size, verdict) in SIZES
        .into_iter()
        .zip([BranchCall::Rollback, BranchCall::Commit])
    {
        let mut turns = Turns::new("");
        turns.fill(None, size, &plain());
        let xa = |call| request::Branch(Xid::ours(OTHER, 1), call);
        let Ok(Reply::Begun(id)) = turns.call(CLIENT, xa(BranchCall::Start)) else {
            panic!("it did not start");
        };
        turns.take_all(Some(id));
        turns.fill(Some(id), 2 * size, &urgent());
        for call in [BranchCall::End, BranchCall::Prepare] {
            turns.call(CLIENT, xa(call)).unwrap();
        }
        turns.rig.restart();
        assert_eq!(turns.counts(), (0, 3 * size));
        turns.call(CLIENT, xa(verdict)).unwrap();
        turns.rig.restart();
        let count = if verdict == BranchCall::Commit {
            2 * size
        } else {
            size
        };
        assert_eq!(turns.counts(), (count, 0));
        turns.finish(count);
    }
}

#[test]
fn a_backlog_falls_due_and_expires_at_once_in_short_turns() {
    for (size, restarts) in SIZES
        .into_iter()
        .flat_map(|size| [(size, false), (size, true)])
    {
        let mut turns = Turns::new("");
        for (count, mut message) in [(size, plain()), (1000, urgent())] {
            message.not_before = Some(When::After(SECOND));
            message.expiry = Expiry::When(When::After(2 * SECOND));
            turns.fill(None, count, &message);
        }
        turns.rig.pass(SECOND);
        assert_eq!(turns.peek().unwrap(), "urgent");
        assert_eq!(turns.counts(), (size + 1000, 0));
        turns.rig.pass(SECOND);
        if restarts {
            turns.rig.restart();
        }
        assert_eq!(turns.peek(), None);
        turns.finish(0);
    }
}

#[test]
fn a_part_returns_and_clears_a_backlog_at_once_in_short_turns() {
    for size in SIZES {
        let mut turns = Turns::new("");
        turns.fill(None, size, &plain());
        let core = &mut turns.rig.engine.core;
        let queue = core
            .catalog
            .existing_queue(&"QSPACE/Q".parse().unwrap())
            .unwrap();
        let all: Vec<_> = core.catalog.queue(queue).ready().collect();
        all.iter().for_each(|&message| core.lock(message, None));
        core.budget.end_turn();
        holds::release_all(core, queue, all);
        assert_eq!(turns.counts(), (size, 0));
        holds::clear(&mut turns.rig.engine.core, queue);
        assert_eq!(turns.peek(), None);
        turns.finish(0);
    }
}

fn reload_as_lifo(turns: &mut Turns, queue: &str) {
    let mut config = crate::config::Config::clone(&turns.rig.engine.core.config);
    let space = config.spaces.get_mut("QSPACE").unwrap();
    let lifo = QueueConfig {
        mode: Mode::Lifo,
        ..QueueConfig::default()
    };
    space.queues.insert(queue.parse().unwrap(), lifo);
    turns.rig.reload(config);
}

#[test]
fn a_reload_sorts_a_backlog_anew_in_short_turns() {
    let spent = SIZES.map(|size| {
        let mut turns = Turns::new("");
        turns.fill(None, size, &plain());
        turns.fill(None, 1000, &NewMessage::new("newest"));
        for number in 0..size / 10 {
            turns
                .rig
                .engine
                .core
                .open_queue_in(0, &format!("Q{number}").parse().unwrap());
        }
        turns.turn();
        let before = turns.rig.engine.spent();
        reload_as_lifo(&mut turns, "OTHER");
        turns.settle();
        let for_another_queue = turns.rig.engine.spent() - before;
        reload_as_lifo(&mut turns, "Q");
        assert_eq!(turns.peek().unwrap(), "newest");
        turns.finish(size + 1000);
        for_another_queue
    });
    assert_eq!(spent[0], spent[1]);
}

#[test]
fn no_order_of_insertion_takes_more_memory_as_it_goes_on() {
    let mut turns = Turns::new("");
    let mut put_before = |anchor: Option<MessageId>| {
        let mut message = plain();
        message.placement = anchor.map_or(Placement::InOrder, Placement::Before);
        let before = turns.rig.engine.core.memory_in_use();
        let Reply::Enqueued(placed) = turns.rig.put(message)? else {
            panic!("no id");
        };
        assert!(anchor.is_none() || turns.rig.engine.core.memory_in_use() - before < 4096);
        Ok::<_, atmiq_proto::model::Error>(placed.id)
    };
    let mut anchor = put_before(None).unwrap();
    // Always before the same one, and always before the newest.
    (0..5000).for_each(|_| _ = put_before(Some(anchor)).unwrap());
    (0..5000).for_each(|_| anchor = put_before(Some(anchor)).unwrap());
    let between_the_last_two = (0..5000).try_for_each(|round| {
        let newest = put_before(Some(anchor)).map_err(|cause| (round, cause.kind()))?;
        anchor = if round % 2 == 0 { newest } else { anchor };
        Ok(())
    });
    assert!(matches!(
        between_the_last_two,
        Err((1000.., ErrorKind::Full))
    ));
}

#[test]
fn past_the_memory_budget_messages_are_refused_until_some_are_taken() {
    let mut turns = Turns::new("max_memory = \"1 MiB\"");
    let accepted = (0..).take_while(|_| turns.rig.put(plain()).is_ok()).count();
    assert!((10_000..20_000).contains(&accepted), "{accepted}");
    turns.rig.restart();
    let refusal = turns.rig.put(plain()).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Full);
    assert!(
        refusal.to_string().contains("max_memory is 1048576"),
        "{refusal}"
    );
    let transaction = turns.begin();
    turns.take_all(transaction);
    turns.commit(transaction);
    assert_eq!(turns.counts(), (0, 0));
    turns.rig.put(plain()).unwrap();
    turns.finish(1);
}

#[test]
fn a_backlog_that_filled_the_budget_still_fits_it_once_all_of_it_has_failed() {
    let mut turns = Turns::new("max_memory = \"1 MiB\"\n[space.QSPACE.queue.Q]\nmax_rollbacks = 1");
    let accepted = (0..).take_while(|_| turns.rig.put(plain()).is_ok()).count();
    let transaction = turns.begin();
    turns.take_all(transaction);
    turns
        .call(CLIENT, request::Rollback(transaction.unwrap()))
        .unwrap();
    turns.settle();
    assert_eq!(turns.rig.depth("ERRORQ"), accepted as u64);
    assert!(turns.rig.engine.core.has_memory_for(0));
}

#[test]
fn a_large_transaction_keeps_to_the_pace_of_a_slow_write_and_holds_up_nobody() {
    let widest = SIZES.map(|size| {
        let mut turns = Turns::new("");
        turns.fill(None, 1000, &plain());
        let transaction = turns.begin();
        let (mut widest, mut ready) = (0, Vec::new());
        for _ in 0..size / 100 {
            let request = request::EnqueueBatch {
                transaction,
                queue: "QSPACE/Q".parse().unwrap(),
                messages: vec![plain(); 1000],
            };
            turns.rig.send(CLIENT, request);
            turns.rig.engine.end_turn();
            turns.rig.engine.take_ready_outputs(&mut ready);
            widest = widest.max(turns.rig.engine.change_count());
            assert!(!turns.rig.engine.batch_is_full());
            // The write ends only once the client waits for it.
            if ready.pop().is_none() {
                turns.turn();
                turns.rig.engine.batch_is_durable();
            }
        }
        turns.commit(transaction);
        turns.finish(10 * size + 1000);
        widest
    });
    assert!(widest.iter().all(|&rows| rows < 8192), "{widest:?}");
}

#[test]
fn a_message_that_the_process_has_no_memory_for_is_refused() {
    let mut config = crate::config::Config::load(None, &[]).unwrap();
    (config.max_message_size, config.usable_memory) = (64 << 20, 20 << 20);
    let mut rig = Rig::new(config);
    let mut message = NewMessage::new(vec![0; 3 << 20]);
    message.durability = Some(Durability::Volatile);
    let refusal = (0..3).find_map(|_| rig.put(message.clone()).err()).unwrap();
    assert_eq!((refusal.kind(), rig.depth("Q")), (ErrorKind::Full, 2));
    assert!(refusal.to_string().contains("no memory for a message"));
    rig.put(plain()).unwrap();
}
