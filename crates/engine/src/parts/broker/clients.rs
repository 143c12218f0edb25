//! The life of a client: creation, attachment and destruction.

use std::collections::BTreeSet;

use atmiq_proto::{
    format::event::{Code, NewClient, Verdict, check_client_id, is_mark},
    model::{Name, Serial},
    wire::{BrokerReply, ClientStatus, TypeAccess},
};
use bytes::Bytes;

use super::{BrokerClient, ClientRecord, Hold, PublishNumber, SPACE, reply};
use crate::{
    config::{Group, Object, Permission},
    core::{Caller, Core, Lookup, SessionId, State},
    record::{Change, QueueId, StateRecord},
};

const MAX_APPLICATION_LEN: usize = 255;
const MAX_HOLDS_PER_SESSION: usize = 1024;

pub(super) fn client_id(text: &str) -> Verdict<Name> {
    check_client_id(text)?;
    Name::try_from(text.to_owned()).map_err(|bad| Code::InvalidClientId.because(bad.to_string()))
}

impl Core {
    pub(super) fn attach_client(
        &mut self,
        caller: &Caller,
        id: Option<String>,
        new: Option<NewClient>,
        may_reconnect: bool,
    ) -> Verdict<BrokerReply> {
        if self.holds_of(caller.session).len() >= MAX_HOLDS_PER_SESSION {
            return Err(Code::BrokerFailure.because("this connection has too many clients"));
        }
        let hold = self.new_serial();
        let attachment = self.transaction_id(hold);
        let id = client_id(&id.unwrap_or_else(|| format!("client-{:x}", hold.0)))?;
        match (self.broker.clients.get(&id), new) {
            (Some(_), _) if !may_reconnect => {
                return Err(Code::ClientExists.because(format!("client {id} exists already")));
            }
            (Some(client), _) => {
                self.check_reconnect(caller, client)?;
                self.renew_maker(caller, &id);
            }
            (None, Some(new)) => self.create_client(caller, &id, new)?,
            (None, None) => {
                return Err(Code::UnknownClientId.because(format!("there is no client {id}")));
            }
        }
        let queue = self.client_queue(&id);
        let client = self.broker.clients.get_mut(&id).expect("found or made");
        client.attachments.insert(hold);
        self.broker.holds.insert(
            hold,
            Hold {
                client: id,
                queue,
                session: caller.session,
                unacknowledged: Vec::new(),
                acknowledging: Vec::new(),
                get: None,
            },
        );
        Ok(BrokerReply::Attached(attachment, self.client_status(hold)))
    }

    fn check_reconnect(&self, caller: &Caller, client: &BrokerClient) -> Verdict<()> {
        let record = &client.record;
        client.check_owner(caller)?;
        // A client whose group is gone can still be drained and destroyed.
        if self.group_of(client).is_ok() {
            self.group_for(caller, &record.settings.group)?;
        }
        let limit = match record.settings.is_shared {
            true => record.share_limit,
            false => Some(1),
        };
        if limit.is_some_and(|limit| client.attachments.len() >= limit as usize) {
            return Err(Code::ClientContention.because(format!("client {} is in use", record.id)));
        }
        Ok(())
    }

    fn create_client(&mut self, caller: &Caller, id: &Name, settings: NewClient) -> Verdict<()> {
        let application = &settings.application;
        if application.len() > MAX_APPLICATION_LEN || application.contains(char::is_control) {
            return Err(Code::InvalidName.because(format!(
                "an application's name has at most {MAX_APPLICATION_LEN} bytes, all printable"
            )));
        }
        let ends_on_disconnect = self
            .group_for(caller, &settings.group)?
            .destroys_on_disconnect;
        let space = self.open_space(SPACE);
        self.check_queue_is_free(caller, id)?;
        let max = self.catalog.spaces[space].config.max_queues;
        if self.broker.clients.len() >= max {
            return Err(
                Code::BrokerFailure.because(format!("the max_queues of space {SPACE} is {max}"))
            );
        }
        // A transaction may have fed the queue of an earlier client of this id since its end.
        self.clear_client_queue(id);
        let record = ClientRecord {
            id: id.clone(),
            maker: caller.as_maker(),
            settings,
            ends_on_disconnect,
            share_limit: None,
            subscriptions: Vec::new(),
            infoset: Bytes::new(),
        };
        let client = BrokerClient {
            record,
            rights: caller.rights.clone(),
            subscribed: Vec::new(),
            attachments: BTreeSet::new(),
        };
        self.broker.clients.insert(id.clone(), client);
        self.change_client(id, |_| {});
        Ok(())
    }

    fn group_named(&self, name: &str) -> Verdict<&Group> {
        let group = self.config.broker.groups.get(name);
        group.ok_or_else(|| Code::UnknownClientGroup.because(format!("there is no group {name:?}")))
    }

    fn group_for(&self, caller: &Caller, name: &str) -> Verdict<&Group> {
        let (group, user) = (self.group_named(name)?, &caller.principal);
        match &group.users {
            Some(users) if !users.iter().any(|who| who.names(user)) => Err(Code::NoPermission
                .because(format!("{user} is not among the `users` of group {name}"))),
            _ => Ok(group),
        }
    }

    pub(super) fn group_of(&self, client: &BrokerClient) -> Verdict<&Group> {
        self.group_named(&client.record.settings.group)
    }

    pub(super) fn visible_type(
        &self,
        caller: &Caller,
        hold: Serial,
        name: &str,
    ) -> Verdict<TypeAccess> {
        let definition = self.event_type(name)?;
        let group = self.group_of(self.broker.client_of(hold))?;
        let (can_publish, can_subscribe) = (group.can_publish(name), group.can_subscribe(name));
        if !(can_publish || can_subscribe) {
            return Err(Code::NoPermission.because(format!(
                "the client's group may neither publish nor subscribe to {name}"
            )));
        }
        let check = |permission| caller.rights.check(permission, Object::Named(name));
        let (publish, subscribe) = (check(Permission::Publish), check(Permission::Subscribe));
        match (
            can_publish && publish.is_ok(),
            can_subscribe && subscribe.is_ok(),
        ) {
            (false, false) if can_publish => publish.clone()?,
            (false, false) => subscribe.clone()?,
            _ => {}
        }
        Ok(TypeAccess {
            definition: definition.clone(),
            can_publish: can_publish && publish.is_ok(),
            can_subscribe: can_subscribe && subscribe.is_ok(),
        })
    }

    pub(super) fn client_status(&self, hold: Serial) -> ClientStatus {
        let record = &self.broker.client_of(hold).record;
        let queue = self.catalog.queue(self.broker.holds[&hold].queue);
        ClientStatus {
            id: record.id.to_string(),
            settings: record.settings.clone(),
            share_limit: record.share_limit,
            queue_length: queue.depth(),
            last_publish_number: self.broker.last_number(&record.id),
            subscriptions: record.subscriptions.clone(),
            infoset: record.infoset.clone(),
        }
    }

    pub(super) fn client_queue(&mut self, id: &Name) -> QueueId {
        let space = self.open_space(SPACE);
        let existing = self.catalog.spaces[space].queues.get(id).copied();
        self.open_queue(
            existing.map_or(Lookup::Creatable(space), Lookup::Existing),
            id,
        )
    }

    /// Spares only what a transaction holds.
    pub(super) fn clear_client_queue(&mut self, id: &Name) {
        let holds = self.broker.clients.get(id).map(|c| c.attachments.clone());
        for hold in holds.into_iter().flatten() {
            self.release_held(hold);
        }
        let queue = self.client_queue(id);
        while let Some(message) = self.catalog.queue(queue).first_ready() {
            self.purge(message);
        }
    }

    pub(super) fn destroy_client(&mut self, id: &Name) {
        self.clear_client_queue(id);
        let Some(client) = self.broker.clients.remove(id) else {
            return;
        };
        for hold in client.attachments {
            self.drop_hold(hold);
        }
        let number = self.broker.numbers.remove(id).map(|number| {
            let client = id.clone();
            StateRecord::PublishNumber(PublishNumber { client, number })
        });
        for record in number
            .into_iter()
            .chain([StateRecord::BrokerClient(client.record)])
        {
            self.batch.push(Change::DeleteState(record.key()));
        }
        let queue = self.client_queue(id);
        self.retire_queue(queue);
    }

    fn retire_queue(&mut self, queue: QueueId) {
        if self.catalog.queue(queue).usage.messages > 0 {
            self.broker.orphans.insert(queue);
        } else {
            self.broker.orphans.remove(&queue);
            self.delete_queue_if_unused(queue);
        }
    }

    /// Drops what transactions have since left in the queues of destroyed clients.
    pub(super) fn clear_orphans(&mut self) {
        while let Some(queue) = self.broker.stirred_orphans.pop_first() {
            let name = self.catalog.queues.get(&queue).map(|queue| &queue.name);
            if name.is_none_or(|name| self.broker.clients.contains_key(name)) {
                self.broker.orphans.remove(&queue);
            } else if self.broker.orphans.contains(&queue) {
                while let Some(message) = self.catalog.queue(queue).first_ready()
                    && is_mark(self.messages[&message].correlation())
                {
                    self.purge(message);
                }
                self.retire_queue(queue);
            }
        }
    }

    /// Finds the queues with no client that hold nothing but what prepared branches do.
    fn find_orphans(&mut self) {
        let Some(&index) = self.catalog.space_names.get(SPACE) else {
            return;
        };
        let space = &self.catalog.spaces[index];
        let is_orphan = |&(name, &id): &(&Name, &QueueId)| {
            let queue = self.catalog.queue(id);
            let in_doubt = queue.count(State::Uncommitted) + queue.count(State::Locked);
            queue.usage.messages == in_doubt
                && !self.broker.clients.contains_key(name)
                && !space.config.queues.contains_key(name)
                && !space.config.is_error_queue(name)
        };
        let orphans = space.queues.iter().filter(is_orphan).map(|(_, &id)| id);
        for queue in orphans.collect::<Vec<_>>() {
            self.retire_queue(queue);
        }
    }

    pub(super) fn detach(&mut self, hold: Serial) {
        self.release_held(hold);
        let id = self.broker.holds[&hold].client.clone();
        self.drop_hold(hold);
        let client = self.broker.clients.get_mut(&id).expect("it had a hold");
        client.attachments.remove(&hold);
        if client.attachments.is_empty() && client.record.ends_on_disconnect {
            self.destroy_client(&id);
        }
    }

    fn drop_hold(&mut self, hold: Serial) {
        if let Some(hold) = self.broker.holds.remove(&hold) {
            self.broker.note_change_in(hold.queue);
            let closed = Code::ConnectionClosed.because("the client was disconnected or destroyed");
            self.answer_parked(hold.get.map(|(to, _)| to), reply(Err(closed)));
        }
    }

    pub(super) fn holds_of(&self, session: SessionId) -> Vec<Serial> {
        let holds = self.broker.holds.iter();
        let own = holds.filter(|(_, hold)| hold.session == session);
        own.map(|(&serial, _)| serial).collect()
    }

    pub(crate) fn leave_broker(&mut self, session: SessionId) {
        for hold in self.holds_of(session) {
            self.detach(hold);
        }
    }

    /// A restart is a disconnection for every client.
    pub(crate) fn destroy_passing_clients(&mut self) {
        let records = self.broker.clients.values().map(|client| &client.record);
        let passing = records.filter(|record| record.ends_on_disconnect);
        for id in passing.map(|record| record.id.clone()).collect::<Vec<_>>() {
            self.destroy_client(&id);
        }
        self.find_orphans();
    }
}
