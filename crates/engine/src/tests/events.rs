//! What the core tells the parts. No part is there to hear it.

use std::{sync::Arc, time::Duration};

use atmiq_proto::{
    model::{Error, ErrorKind, NewMessage, QueuePath, Result, Serial, StoreId, Timestamp},
    wire::{BranchCall, Reply},
    xa::Xid,
};

use crate::{
    Meta, QueueId,
    config::Config,
    core::{Caller, Cause, Core, Entrance, Event, Now, ReplyTo, Tick, branch, check_invariants},
};

struct Bench {
    core: Core,
    caller: Caller,
    queue: QueueId,
}

impl Bench {
    fn new() -> Self {
        let meta = Meta {
            store: StoreId([7; 16]),
            epoch: 0,
            forgotten_through: Serial(0),
        };
        let now = Now {
            tick: Tick(0),
            wall: Timestamp::from_unix_seconds(1_000_000),
        };
        let mut core = Core::new(Arc::new(Config::load(None, &[]).unwrap()), meta, now);
        let space = core.open_space("S");
        Self {
            queue: core.open_queue_in(space, &"Q".parse().unwrap()),
            core,
            caller: Caller::unlimited(1, "tester".into()),
        }
    }

    /// Opens a transaction, with one new message in it.
    fn begin(&mut self, timeout: Option<Duration>) -> Serial {
        let serial = self.core.open_transaction(&self.caller, timeout).unwrap();
        enqueue(&mut self.core, &self.caller, serial).unwrap();
        serial
    }

    fn heard(&mut self) -> Vec<Event> {
        check_invariants(&self.core, Vec::new());
        std::iter::from_fn(|| self.core.events.pop()).collect()
    }

    fn depth(&self) -> u64 {
        self.core.catalog.queue(self.queue).depth()
    }
}

fn enqueue(core: &mut Core, caller: &Caller, transaction: Serial) -> Result<()> {
    let (id, path) = (
        core.transaction_id(transaction),
        "S/Q".parse::<QueuePath>()?,
    );
    (core.enqueue(
        caller,
        Some(id),
        &path,
        NewMessage::new("pay"),
        Entrance::Accepted,
    ))
    .map(drop)
}

fn rolled_back(transaction: Serial, cause: Cause, is_branch: bool) -> Event {
    Event::RolledBack {
        transaction,
        cause,
        is_branch,
        had_guests: false,
    }
}

#[test]
fn a_commit_is_told_once_however_many_messages_it_has() {
    let mut bench = Bench::new();
    let serial = bench.begin(None);
    (0..100).for_each(|_| enqueue(&mut bench.core, &bench.caller, serial).unwrap());
    assert_eq!(bench.heard(), []);
    bench.core.commit(serial);
    let told = [Event::Arrived(bench.queue), Event::Committed(serial)];
    assert_eq!((bench.heard(), bench.depth()), (told.into(), 101));
}

#[test]
fn a_timeout_ends_the_calls_that_wait_in_its_transaction_and_no_other() {
    let mut bench = Bench::new();
    let serial = bench.begin(Some(Duration::from_secs(1)));
    let [inside, held, outside] = [1, 2, 3].map(|call| ReplyTo { session: 1, call });
    let core = &mut bench.core;
    core.parked.add_in(inside, Some(serial)).unwrap();
    core.parked.add_held_reader(held, Some(serial)).unwrap();
    core.parked.add(outside).unwrap();
    let tick = core.now.tick.after(Duration::from_secs(1));
    core.advance(Now { tick, ..core.now });
    assert!(core.parked.contains(outside));
    let outputs = core.take_batch().commit(|_| Ok::<_, Error>(())).unwrap();
    let answers = outputs
        .into_iter()
        .map(|o| (o.to, o.result.unwrap_err().kind()));
    assert!(answers.eq([inside, held].map(|to| (to, ErrorKind::TimedOut))));
    let told = [
        Event::Interrupted(inside),
        Event::Interrupted(held),
        Event::Room(bench.queue),
        rolled_back(serial, Cause::TimedOut, false),
    ];
    assert_eq!(bench.heard(), told);
}

#[test]
fn a_trial_joins_its_transaction_or_leaves_it_as_it_was() {
    let mut bench = Bench::new();
    let outer = bench.begin(None);
    let mut try_out = |verdict: Result<()>| {
        let (caller, mut serial) = (bench.caller.clone(), outer);
        let result = bench.core.all_or_none(&caller, Some(outer), |core, trial| {
            serial = trial;
            enqueue(core, &caller, trial).and(verdict.clone())
        });
        assert_eq!(result, verdict);
        (serial, bench.heard().pop().unwrap())
    };
    let (trial, last) = try_out(Err(ErrorKind::Full.because("no room")));
    assert_eq!(last, rolled_back(trial, Cause::Refused, false));
    let (from, last) = try_out(Ok(()));
    assert_eq!(last, Event::Merged { from, into: outer });
    bench.core.commit(outer);
    assert_eq!(bench.depth(), 2);
}

#[test]
fn withheld_work_appears_only_when_it_is_released() {
    let mut bench = Bench::new();
    let [kept, dropped] = [(); 2].map(|()| bench.begin(None));
    bench.core.withhold(kept);
    bench.core.withhold(dropped);
    let told = [kept, dropped].map(Event::Withheld);
    assert_eq!((bench.heard(), bench.depth()), (told.into(), 0));
    for _ in 0..2 {
        bench.core.release_withheld(kept);
        bench.core.discard_withheld(dropped);
    }
    let told = [
        Event::Arrived(bench.queue),
        Event::Released(kept),
        Event::Room(bench.queue),
        Event::Discarded(dropped),
    ];
    assert_eq!((bench.heard(), bench.depth()), (told.into(), 1));
}

#[test]
fn a_branch_that_stays_to_say_why_is_told_of_once() {
    let mut bench = Bench::new();
    let xid: Xid = "1:0a:0b".parse().unwrap();
    let call = |bench: &mut Bench, call| {
        branch::handle(&mut bench.core, &bench.caller, xid.clone(), call).unwrap()
    };
    let Reply::Begun(id) = call(&mut bench, BranchCall::Start) else {
        panic!("the branch did not start");
    };
    bench.core.abort(id.serial, Cause::Forced);
    assert_eq!(bench.heard(), [rolled_back(id.serial, Cause::Forced, true)]);
    call(&mut bench, BranchCall::End);
    call(&mut bench, BranchCall::Rollback);
    assert_eq!(bench.heard(), []);
    assert!(!bench.core.transactions.has_work(id.serial));
}
