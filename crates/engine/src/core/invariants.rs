//! What must hold between any two steps. Tests, the simulator and the fuzzer check it at each.

use std::collections::{BTreeMap, BTreeSet};

use atmiq_proto::model::{Durability, Serial};

use super::{Core, State, Timer};

/// Panics if an index disagrees with what it indexes, or a message has no holder or two.
/// `locked` are the messages that the parts hold outside any transaction.
pub(crate) fn check_invariants(core: &Core, locked: Vec<Serial>) {
    check_counts(core);
    check_holders_of_messages(core, locked);
    check_transactions(core);

    check_timers(core);
}

fn check_counts(core: &Core) {
    let mut found = BTreeMap::<_, ([u64; State::COUNT], u64)>::new();
    for (serial, slot) in &core.messages {
        let (counts, bytes) = found.entry(slot.queue).or_default();
        counts[slot.state as usize] += 1;
        *bytes += u64::from(slot.size);
        let has_body =
            slot.durability == Durability::Persistent || core.resident.contains_key(serial);
        assert!(has_body, "volatile {serial:?} has no body");
    }
    for (id, queue) in &core.catalog.queues {
        let (counts, bytes) = found.remove(id).unwrap_or_default();
        let usage = (queue.usage.messages, queue.usage.bytes);
        assert_eq!(usage, (counts.iter().sum(), bytes), "{}", queue.name);
        for state in [
            State::Uncommitted,
            State::Delayed,
            State::Ready,
            State::Locked,
        ] {
            assert_eq!(queue.count(state), counts[state as usize], "{}", queue.name);
        }
        assert_eq!(queue.ready().count() as u64, queue.count(State::Ready));
    }
    assert!(found.is_empty(), "messages outlive their queues: {found:?}");
    assert!(core.resident.keys().all(|s| core.messages.contains_key(s)));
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
    for work in core.transactions.pending_work() {
        work.enqueued
            .iter()
            .for_each(|&m| hold(m, State::Uncommitted));
        work.dequeued.iter().for_each(|&m| hold(m, State::Locked));
    }
    locked
        .into_iter()
        .for_each(|message| hold(message, State::Locked));
    for (serial, slot) in &core.messages {
        let needs_holder = matches!(slot.state, State::Uncommitted | State::Locked);
        let expected = needs_holder.then_some(slot.state);
        assert_eq!(held.remove(serial), expected, "the holder of {serial:?}");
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
    for (_, timer) in core.timers.iter() {
        let has_subject = match timer {
            Timer::Expire(message) | Timer::Due(message) => core.messages.contains_key(message),
            Timer::TransactionTimeout(serial) => core.transactions.contains_key(serial),
            Timer::ForgetOutcome(serial) => core.outcomes.contains_key(serial),
            Timer::DiskRoom | Timer::Deferred => true,
        };
        assert!(has_subject, "{timer:?} has outlived its subject");
    }
}
