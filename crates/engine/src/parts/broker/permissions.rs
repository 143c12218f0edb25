//! The access rules, as they apply to Broker clients. A client's group may allow less.

use atmiq_proto::model::{Name, Result};

use super::{BrokerClient, SPACE};
use crate::{
    config::{Object, Permission},
    core::{Caller, Core},
};

impl BrokerClient {
    pub(super) fn check_owner(&self, caller: &Caller) -> Result<()> {
        let client = format_args!("Broker client {}", self.record.id);
        caller.rights.check_owner(self.rights.account(), client)
    }

    pub(super) fn may_receive(&self, type_name: &str) -> bool {
        self.rights
            .allow(Permission::Subscribe, Object::Named(type_name))
    }
}

impl Core {
    pub(crate) fn revise_client_rights(&mut self) {
        for client in self.broker.clients.values_mut() {
            client.rights = self
                .config
                .access
                .rights_of_maker(client.record.maker.as_ref());
        }
    }

    /// An owner that reconnects may be in other groups than before.
    pub(super) fn renew_maker(&mut self, caller: &Caller, id: &Name) {
        let client = &self.broker.clients[id];
        if client.rights.account() == caller.rights.account()
            && client.record.maker != caller.as_maker()
        {
            self.change_client(id, |client| {
                (client.record.maker, client.rights) = (caller.as_maker(), caller.rights.clone());
            });
        }
    }

    /// A new client empties the queue of its name and then reads it, and that may be another's.
    pub(super) fn check_queue_is_free(&self, caller: &Caller, id: &Name) -> Result<()> {
        let Some(&index) = self.catalog.space_names.get(SPACE) else {
            return Ok(());
        };
        let space = &self.catalog.spaces[index];
        let queue = space.queues.get(id).map(|&queue| self.catalog.queue(queue));
        let is_taken = queue.is_some_and(|queue| queue.usage.messages > 0)
            || space.config.queues.contains_key(id)
            || space.config.is_error_queue(id);
        match is_taken {
            true => caller
                .rights
                .check(Permission::Dequeue, Object::Queue(&space.record.name, id)),
            false => Ok(()),
        }
    }

    /// Disconnects from the clients of those whom the caller may no longer act for.
    pub(crate) fn enforce_on_holds(&mut self, caller: &Caller) {
        for hold in self.holds_of(caller.session) {
            if let Err(refusal) = self.broker.client_of(hold).check_owner(caller) {
                self.note_refusal(&refusal);
                self.detach(hold);
            }
        }
    }
}
