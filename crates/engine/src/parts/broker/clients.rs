//! The life of a client: creation, attachment and destruction.

use std::collections::BTreeSet;

use atmiq_proto::{
    format::event::{Code, NewClient, Verdict, check_client_id},
    model::{ErrorKind, Name, Result, Serial},
    wire::{BrokerReply, request::Attach},
};
use bytes::Bytes;

use super::{
    Broker, ClientRecord, Handle, SPACE, queues,
    requests::reply,
    rights::group_for,
    subscriptions::{Filter, compile},
};
use crate::{
    config::{Config, Rights},
    core::{Caller, Core},
    record::StateRecord,
};

const MAX_APPLICATION_LEN: usize = 255;
const MAX_HANDLES_PER_SESSION: usize = 1024;

pub(super) fn client_id(text: &str) -> Verdict<Name> {
    check_client_id(text)?;
    Name::try_from(text.to_owned()).map_err(|bad| Code::InvalidClientId.because(bad.to_string()))
}

pub(super) struct Client {
    pub record: ClientRecord,
    /// Its owner's, which decide what it is sent.
    pub rights: Rights,
    /// Of the subscriptions in the record, in the same order.
    pub filters: Vec<Filter>,
    pub handles: BTreeSet<Serial>,
}

impl Client {
    pub fn store(&self, core: &mut Core) {
        core.put_state(StateRecord::BrokerClient(self.record.clone()));
    }

    fn check_reconnect(&self, config: &Config, caller: &Caller) -> Verdict<()> {
        let record = &self.record;
        self.check_owner(caller)?;
        // A client whose group is gone can still be drained and destroyed.
        if self.group(config).is_ok() {
            group_for(config, caller, &record.settings.group)?;
        }
        let limit = match record.settings.is_shared {
            true => record.share_limit,
            false => Some(1),
        };
        if limit.is_some_and(|limit| self.handles.len() >= limit as usize) {
            return Err(Code::ClientContention.because(format!("client {} is in use", record.id)));
        }
        Ok(())
    }

    /// An owner that reconnects may be in other groups than before.
    fn renew_owner(&mut self, core: &mut Core, caller: &Caller) {
        let maker = caller.as_maker();
        if self.rights.account() == caller.rights.account() && self.record.maker != maker {
            (self.record.maker, self.rights) = (maker, caller.rights.clone());
            self.store(core);
        }
    }
}

impl Broker {
    pub fn restore_client(&mut self, record: ClientRecord) -> Result<()> {
        let id = record.id.clone();
        // Until `configure` has looked at the rules.
        let added = self.add(record, Rights::UNLIMITED.withdrawn());
        added.map_err(|cause| {
            ErrorKind::Damaged.because(format!("a subscription of Broker client {id}: {cause}"))
        })
    }

    fn add(&mut self, record: ClientRecord, rights: Rights) -> Verdict<()> {
        let filters = record.subscriptions.iter().map(compile);
        let client = Client {
            filters: filters.collect::<Verdict<_>>()?,
            record,
            rights,
            handles: BTreeSet::new(),
        };
        self.clients.insert(client.record.id.clone(), client);
        Ok(())
    }

    pub(super) fn attach(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        request: Attach,
    ) -> Verdict<BrokerReply> {
        if self.handles_of(caller.session).len() >= MAX_HANDLES_PER_SESSION {
            return Err(Code::BrokerFailure.because("this connection has too many clients"));
        }
        let serial = core.new_serial();
        let id = client_id(&(request.id).unwrap_or_else(|| format!("client-{:x}", serial.0)))?;
        match (self.clients.get_mut(&id), request.new) {
            (Some(_), _) if !request.may_reconnect => {
                return Err(Code::ClientExists.because(format!("client {id} exists already")));
            }
            (Some(client), _) => {
                client.check_reconnect(&core.config, caller)?;
                client.renew_owner(core, caller);
            }
            (None, Some(new)) => self.create(core, caller, &id, new)?,
            (None, None) => {
                return Err(Code::UnknownClientId.because(format!("there is no client {id}")));
            }
        }
        let client = self.clients.get_mut(&id).expect("found or made");
        client.handles.insert(serial);
        let handle = Handle {
            queue: queues::open(core, &id),
            client: id,
            session: caller.session,
            unacknowledged: Vec::new(),
            acknowledging: Vec::new(),
            get: None,
        };
        self.handles.insert(serial, handle);
        let status = self.status(core, serial);
        Ok(BrokerReply::Attached(core.transaction_id(serial), status))
    }

    fn create(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        id: &Name,
        settings: NewClient,
    ) -> Verdict<()> {
        let application = &settings.application;
        if application.len() > MAX_APPLICATION_LEN || application.contains(char::is_control) {
            return Err(Code::InvalidName.because(format!(
                "an application's name has at most {MAX_APPLICATION_LEN} bytes, all printable"
            )));
        }
        let group = group_for(&core.config, caller, &settings.group)?;
        let ends_on_disconnect = group.destroys_on_disconnect;
        let space = core.open_space(SPACE);
        queues::check_free(core, caller, id)?;
        let max = core.catalog.spaces[space].config.max_queues;
        if self.clients.len() >= max {
            let problem = format!("the max_queues of space {SPACE} is {max}");
            return Err(Code::BrokerFailure.because(problem));
        }
        // A transaction may have fed the queue of an earlier client of this id since its end.
        self.clear_queue(core, id);
        let record = ClientRecord {
            id: id.clone(),
            maker: caller.as_maker(),
            settings,
            ends_on_disconnect,
            share_limit: None,
            subscriptions: Vec::new(),
            infoset: Bytes::new(),
        };
        core.put_state(StateRecord::BrokerClient(record.clone()));
        self.add(record, caller.rights.clone())
    }

    /// Spares only what a transaction holds.
    pub(super) fn clear_queue(&mut self, core: &mut Core, id: &Name) {
        let handles = self.clients.get(id).map(|client| client.handles.clone());
        for handle in handles.into_iter().flatten() {
            self.handle_mut(handle).release(core);
        }
        let queue = queues::open(core, id);
        while let Some(message) = core.catalog.queue(queue).first_ready() {
            core.purge(message);
        }
    }

    pub(super) fn destroy(&mut self, core: &mut Core, id: &Name) {
        self.clear_queue(core, id);
        let Some(client) = self.clients.remove(id) else {
            return;
        };
        for handle in client.handles {
            self.close(core, handle);
        }
        self.numbers.forget(core, id);
        core.delete_state(client.record.key());
        let queue = queues::open(core, id);
        self.orphans.retire(core, queue);
    }

    pub(super) fn detach(&mut self, core: &mut Core, handle: Serial) {
        let id = self.close(core, handle);
        let client = self.clients.get_mut(&id).expect("it had a handle");
        client.handles.remove(&handle);
        if client.handles.is_empty() && client.record.ends_on_disconnect {
            self.destroy(core, &id);
        }
    }

    /// Gives the id of the handle's client.
    fn close(&mut self, core: &mut Core, serial: Serial) -> Name {
        let mut handle = self.handles.remove(&serial).expect("its client lists it");
        handle.release(core);
        self.note_change_in(handle.queue);
        let closed = Code::ConnectionClosed.because("the client was disconnected or destroyed");
        core.answer_parked(handle.get.map(|(to, _)| to), reply(Err(closed)));
        handle.client
    }
}
