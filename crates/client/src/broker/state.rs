//! What the daemon keeps for a client, and the event types that the client sees.

use std::sync::Arc;

use atmiq_proto::{
    format::event::{Code, Event, TypeDef, Verdict, check_type_name},
    wire::{Acknowledgement, ClientStatus, Operation, TypeAccess, request},
};

use super::{Handle, lock};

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

    /// Lowering it disconnects none.
    pub fn set_share_limit(&self, limit: Option<u32>) -> Verdict<()> {
        self.call(Operation::SetShareLimit(limit))
    }

    /// The event that is stored with the client, or an empty one.
    pub fn infoset(&self) -> Verdict<Event> {
        match &self.status()?.infoset[..] {
            [] => Ok(Event::new("Broker::Infoset")),
            stored => Event::from_bytes(stored),
        }
    }

    /// Takes an event's binary form.
    pub fn set_infoset(&self, event: Vec<u8>) -> Verdict<()> {
        self.call(Operation::SetInfoset(event.into()))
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
