//! What must hold between any two steps. Tests, the simulator and the fuzzer check it at each.

use std::collections::{BTreeMap, BTreeSet};

use atmiq_proto::model::{Durability, Serial};

use super::{Core, State, Timer, groups};

/// Panics if an index disagrees with what it indexes, or a message has no holder or two.
/// `locked` are the messages that the parts hold outside any transaction.
pub(crate) fn check_invariants(core: &Core, locked: Vec<Serial>) {
    check_counts(core);
    check_holders_of_messages(core, locked);
    check_transactions(core);
    groups::check(core);
    check_timers(core);
}

fn check_counts(core: &Core) {
    let mut found = BTreeMap::<_, ([u64; State::COUNT], u64)>::new();
    for (serial, slot) in core.messages.iter() {
        let (counts, bytes) = found.entry(slot.queue).or_default();
        counts[slot.state as usize] += 1;
        *bytes += u64::from(slot.size);
        let has_body =
            slot.durability == Durability::Persistent || core.resident.contains_key(&serial);
        assert!(
            has_body || slot.state == State::Damaged,
            "volatile {serial:?} has no body"
        );
    }
    for (id, queue) in &core.catalog.queues {
        let (counts, bytes) = found.remove(id).unwrap_or_default();
        let usage = (queue.usage.messages, queue.usage.bytes);
        assert_eq!(usage, (counts.iter().sum(), bytes), "{}", queue.name);
        for state in [
            State::Uncommitted,
            State::Delayed,
            State::Blocked,
            State::Ready,
            State::Locked,
        ] {
            assert_eq!(queue.count(state), counts[state as usize], "{}", queue.name);
        }
        assert_eq!(queue.ready().count() as u64, queue.count(State::Ready));
        let will_wake = |next| queue.is_behind || queue.wakes_at.is_some_and(|at| at <= next);
        assert!(
            queue.next_deadline().is_none_or(will_wake),
            "{}",
            queue.name
        );
    }
    assert!(found.is_empty(), "messages outlive their queues: {found:?}");
    assert!(
        core.resident
            .iter()
            .all(|(s, _)| core.messages.contains_key(&s))
    );
    let footprints = core
        .messages
        .iter()
        .map(|(_, slot)| slot.footprint() + core.catalog.queue(slot.queue).memory_per_message());
    assert_eq!(footprints.sum::<u64>(), core.slot_bytes);
}

fn check_holders_of_messages(core: &Core, locked: Vec<Serial>) {
    let mut held = BTreeMap::new();
    let mut hold = |message: Serial, state| {
        assert_eq!(
            held.insert(message, state),
            None,
            "{message:?} is held twice"
        );
    };
    let works = || core.transactions.pending_work();
    let ending = (core.transactions.endings.values()).flat_map(|ending| &ending.chunks);
    let chunks = works().flat_map(|work| &work.chunks.all).chain(ending);
    let loose = works().map(|work| (&work.enqueued, &work.dequeued));
    for (enqueued, dequeued) in loose.chain(chunks.map(|it| (&it.enqueued, &it.dequeued))) {
        enqueued.iter().for_each(|&m| hold(m, State::Uncommitted));
        dequeued.iter().for_each(|&m| hold(m, State::Locked));
    }
    let returning = core.catalog.queues.values().flat_map(|it| &it.returning);
    (locked.into_iter().chain(returning.copied())).for_each(|message| hold(message, State::Locked));
    for (serial, slot) in core.messages.iter() {
        let needs_holder = matches!(slot.state, State::Uncommitted | State::Locked);
        let expected = needs_holder.then_some(slot.state);
        assert_eq!(held.remove(&serial), expected, "the holder of {serial:?}");
    }
    assert!(held.is_empty(), "messages are held and gone: {held:?}");
}

fn check_transactions(core: &Core) {
    let (mut memberships, mut branches) = (BTreeSet::new(), BTreeMap::new());
    for (&serial, transaction) in core.transactions.iter() {
        memberships.extend(transaction.sessions().map(|session| (session, serial)));
        branches.extend(transaction.branch.iter().map(|b| (b.xid.clone(), serial)));
        assert!(!core.transactions.withheld.contains_key(&serial));
    }
    assert_eq!(
        (&memberships, &branches),
        (&core.transactions.memberships, &core.transactions.branches)
    );
}

fn check_timers(core: &Core) {
    for (at, timer) in core.timers.iter() {
        let has_subject = match timer {
            Timer::Queue(id) => core.catalog.queue(*id).wakes_at == Some(*at),
            Timer::Ending(serial) => core.transactions.endings.contains_key(serial),
            Timer::TransactionTimeout(serial) => core.transactions.contains_key(serial),
            Timer::ForgetOutcome(serial) => core.outcomes.contains_key(serial),
            Timer::Abandoned(_) | Timer::Spill(_) => true,
            Timer::DiskRoom | Timer::Unwritten | Timer::Deferred => true,
        };
        assert!(has_subject, "{timer:?} has outlived its subject");
    }
}
