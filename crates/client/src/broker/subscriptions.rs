//! Subscriptions and their ids.

use std::collections::HashSet;

use atmiq_proto::{
    format::event::{Code, EventSubscription, Verdict},
    wire::Operation,
};

use super::{Handle, lock};

#[derive(Default)]
pub(super) struct Ids {
    last: i32,
    taken: HashSet<i32>,
}

pub(super) fn check_id(id: i32) -> Verdict<()> {
    match id {
        0.. => Ok(()),
        _ => Err(Code::OutOfRange.because("a subscription id is negative")),
    }
}

impl Handle {
    /// Makes all of them, or none.
    pub fn subscribe(&self, wanted: Vec<EventSubscription>) -> Verdict<()> {
        wanted.iter().try_for_each(|one| check_id(one.id))?;
        self.call(Operation::Subscribe(wanted))
    }

    /// Cancels all of them, or none.
    pub fn unsubscribe(&self, unwanted: Vec<EventSubscription>) -> Verdict<()> {
        self.call(Operation::Unsubscribe(unwanted))
    }

    /// Compares the name and filter as text.
    pub fn is_subscribed(&self, sought: &EventSubscription) -> Verdict<bool> {
        let all = self.status()?.subscriptions;
        Ok(all.iter().any(|one| one.is_same(sought)))
    }

    /// Counts from 1.
    pub fn make_subscription_id(&self) -> i32 {
        let mut ids = lock(&self.subscription_ids);
        loop {
            ids.last = ids.last % i32::MAX + 1;
            if !ids.taken.contains(&ids.last) {
                return ids.last;
            }
        }
    }

    /// From now on, the ids of the client's present subscriptions are skipped.
    pub fn make_unique_subscription_id(&self) -> Verdict<i32> {
        let all = self.status()?.subscriptions;
        lock(&self.subscription_ids).taken = all.iter().map(|one| one.id).collect();
        Ok(self.make_subscription_id())
    }
}
