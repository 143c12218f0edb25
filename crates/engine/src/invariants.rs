//! What must hold between any two steps. Tests, the simulator and the fuzzer check it at each.

use std::collections::{BTreeMap, BTreeSet};

use atmiq_proto::model::{Durability, Serial};

use super::{Engine, Timer, lifecycle::State};

impl Engine {
    /// Panics if an index disagrees with what it indexes, or a message has no holder or two.
    pub(super) fn check(&self) {
        self.check_counts();
        self.check_holders_of_messages();
        self.check_transactions();
        self.check_servers();
        self.check_timers();
    }

    fn check_counts(&self) {
        let mut found = BTreeMap::<_, ([u64; State::COUNT], u64)>::new();
        for (serial, slot) in &self.messages {
            let (counts, bytes) = found.entry(slot.queue).or_default();
            counts[slot.state as usize] += 1;
            *bytes += u64::from(slot.size);
            let has_body =
                slot.durability == Durability::Persistent || self.resident.contains_key(serial);
            assert!(has_body, "volatile {serial:?} has no body");
        }
        for (id, queue) in &self.catalog.queues {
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
        assert!(self.resident.keys().all(|s| self.messages.contains_key(s)));
    }

    fn check_holders_of_messages(&self) {
        let mut held = BTreeMap::new();
        let mut hold = |message: Serial, state| {
            assert_eq!(
                held.insert(message, state),
                None,
                "{message:?} is held twice"
            );
        };
        for work in self.pending_work() {
            work.enqueued
                .iter()
                .for_each(|&m| hold(m, State::Uncommitted));
            work.dequeued.iter().for_each(|&m| hold(m, State::Locked));
        }
        let forwards = self
            .transactions
            .values()
            .filter_map(|t| t.forward.as_ref());
        (forwards.map(|forward| forward.message))
            .chain(self.deliveries.offered())
            .chain(self.broker.unacknowledged())
            .for_each(|message| hold(message, State::Locked));
        for (serial, slot) in &self.messages {
            let needs_holder = matches!(slot.state, State::Uncommitted | State::Locked);
            let expected = needs_holder.then_some(slot.state);
            assert_eq!(held.remove(serial), expected, "the holder of {serial:?}");
        }
        assert!(held.is_empty(), "messages are held and gone: {held:?}");
    }

    fn check_transactions(&self) {
        let (mut memberships, mut branches) = (BTreeSet::new(), BTreeMap::new());
        for (&serial, transaction) in &self.transactions {
            let sessions = transaction
                .members
                .iter()
                .filter_map(|member| member.session);
            memberships.extend(sessions.map(|session| (session, serial)));
            branches.extend(transaction.branch.iter().map(|b| (b.xid.clone(), serial)));
            assert!(!self.coordinator.decisions.contains_key(&serial));
        }
        assert_eq!(
            (&memberships, &branches),
            (&self.memberships, &self.branches)
        );
        for (serial, decision) in &self.coordinator.decisions {
            let is_withholding = decision.record.withheld.is_some();
            assert!(is_withholding || decision.work.is_empty(), "{serial:?}");
            let is_done = decision.record.participants.is_empty();
            assert!(!is_done || self.waits_for_earlier(*serial), "{serial:?}");
        }
    }

    fn check_servers(&self) {
        for session in self.servers.sessions() {
            let holds = |serial| {
                self.servers
                    .get(session)
                    .is_some_and(|s| s.holds.contains_key(serial))
            };
            let named = self
                .transactions
                .iter()
                .filter(|(_, t)| t.holders.has(session));
            assert!(named.clone().all(|(serial, _)| holds(serial)));
            let count = self.servers.get(session).map_or(0, |s| s.holds.len());
            assert_eq!(named.count(), count, "the branches of server {session}");
        }
        for service in self.servers.names() {
            let mut queued = self.servers.queued_for(service).into_iter();
            assert!(queued.all(|call| self.calls.is_queued(call)), "{service}");
        }
    }

    fn check_timers(&self) {
        for (_, timer) in &self.timers {
            let has_subject = match timer {
                Timer::Expire(message) | Timer::Due(message) => self.messages.contains_key(message),
                Timer::TransactionTimeout(serial) => self.transactions.contains_key(serial),
                Timer::ForgetOutcome(serial) => self.outcomes.contains_key(serial),
                Timer::Decision(serial) => self.coordinator.decisions.contains_key(serial),
                _ => true,
            };
            assert!(has_subject, "{timer:?} has outlived its subject");
        }
    }
}
