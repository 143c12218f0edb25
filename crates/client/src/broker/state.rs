//! What the daemon keeps for a client, such as its subscriptions, and the event types that it sees.

use std::{collections::HashSet, sync::Arc};

use atmiq_proto::{
    format::event::{Code, Event, EventSubscription, TypeDef, Verdict, check_type_name},
    wire::{Acknowledgement, ClientStatus, Operation, TypeAccess, request},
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
    /// Does not reconnect.
    pub fn is_connected(&self) -> bool {
        self.with_link(|link| Ok(link.is_connected())) == Ok(true)
    }

    /// Asks the daemon.
    pub fn status(&self) -> Verdict<ClientStatus> {
        self.with_link(|link| link.ask(request::DescribeClient))
    }

    /// Empties the queue, for all who share it.
    pub fn clear_queue(&self) -> Verdict<()> {
        self.with_link(|link| {
            link.call(Operation::ClearQueue)?;
            link.held.remove(&Acknowledgement::Everything);
            Ok(())
        })
    }

    /// How many handles may share the client.
    pub fn share_limit(&self) -> Verdict<Option<u32>> {
        let status = self.status()?;
        Ok(match status.settings.is_shared {
            true => status.share_limit,
            false => Some(1),
        })
    }

    /// The event that is stored with the client, or an empty one.
    pub fn infoset(&self) -> Verdict<Event> {
        match &self.status()?.infoset[..] {
            [] => Ok(Event::new("Broker::Infoset")),
            stored => Event::from_bytes(stored),
        }
    }

    /// Makes all of them, or none.
    pub fn subscribe(&self, wanted: Vec<EventSubscription>) -> Verdict<()> {
        wanted.iter().try_for_each(|one| check_id(one.id))?;
        self.call(Operation::Subscribe(wanted))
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

    /// The types that the client may publish or subscribe to.
    pub fn types(&self) -> Verdict<Vec<TypeAccess>> {
        self.with_link(|link| link.ask(request::ListTypes))
    }

    /// One of them, which is remembered until there is a sign that it may have changed.
    pub fn definition(&self, name: &str) -> Verdict<Arc<TypeDef>> {
        if let Some(known) = lock(&self.types).get(name) {
            return Ok(Arc::clone(known));
        }
        check_type_name(name)?;
        let definition = Arc::new(self.look_up_type(name)?.definition);
        lock(&self.types).insert(name.to_owned(), Arc::clone(&definition));
        Ok(definition)
    }

    /// Whether the client has that right to the type, as of now.
    pub fn may(&self, right: fn(&TypeAccess) -> bool, type_name: &str) -> Verdict<bool> {
        self.forget_types();
        match self.look_up_type(type_name) {
            Err(refusal) if refusal.code == Code::NoPermission => Ok(false),
            access => Ok(right(&access?)),
        }
    }

    pub(super) fn forget_types(&self) {
        lock(&self.types).clear();
    }

    fn look_up_type(&self, name: &str) -> Verdict<TypeAccess> {
        self.with_link(|link| link.ask(|handle| request::DescribeType(handle, name.to_owned())))
    }
}
