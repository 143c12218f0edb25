//! The life of a client: creation, attachment and destruction.

use std::collections::BTreeSet;

use atmiq_proto::{
    format::event::{Code, NewClient, Verdict, check_client_id},
    model::{ErrorKind, Name, Result, Serial},
    wire::{BrokerReply, Reply, request::Attach},
};
use bytes::Bytes;

use super::{
    Broker, ClientRecord, Handle, SPACE,
    queues::{self, Sequel},
    requests::reply,
    rights::group_for,
    subscriptions::{Filter, compile},
};
use crate::{
    config::{Config, Rights},
    core::{Caller, Core, ReplyTo, holds},
    record::{Change, QueueId, StateRecord},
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

fn store(core: &mut Core, record: &ClientRecord) -> Result<()> {
    let change = Change::PutState(StateRecord::BrokerClient(record.clone()).into());
    core.secure(std::slice::from_ref(&change))?;
    core.batch.push(change);
    Ok(())
}

impl Client {
    /// Changes its record, here and in the store, unless the disk has no room for that.
    pub fn change(&mut self, core: &mut Core, edit: impl FnOnce(&mut ClientRecord)) -> Verdict<()> {
        let mut record = self.record.clone();
        edit(&mut record);
        if record != self.record {
            store(core, &record)?;
            self.record = record;
        }
        Ok(())
    }

    /// Whether each publisher's events go to one sharer at a time.
    pub fn orders_sharers(&self) -> bool {
        self.record.settings.is_shared && self.record.settings.keeps_publisher_order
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
            self.rights = caller.rights.clone();
            // It must be let in to drain a full disk. Its next reconnection stores them.
            _ = self.change(core, |record| record.maker = maker);
        }
    }
}

impl Broker {
    pub fn restore_client(&mut self, core: &Core, record: ClientRecord) -> Result<()> {
        let id = record.id.clone();
        // Until `configure` has looked at the rules.
        let added = self.add(core, record, Rights::UNLIMITED.withdrawn());
        added.map_err(|cause| {
            ErrorKind::Damaged.because(format!("a subscription of Broker client {id}: {cause}"))
        })
    }

    fn add(&mut self, core: &Core, record: ClientRecord, rights: Rights) -> Verdict<()> {
        let filters = record.subscriptions.iter().map(|it| compile(core, it));
        let client = Client {
            filters: filters.collect::<Verdict<_>>()?,
            record,
            rights,
            handles: BTreeSet::new(),
        };
        self.subscribers.add(&client.record);
        self.clients.insert(client.record.id.clone(), client);
        Ok(())
    }

    pub(super) fn attach(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        to: ReplyTo,
        request: Attach,
    ) -> Verdict<Option<Reply>> {
        if self.handles_of(caller.session).count() >= MAX_HANDLES_PER_SESSION {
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
            (None, Some(new)) => {
                let record = self.new_record(core, caller, &id, new)?;
                // A transaction may have fed the queue of an earlier client of this id since its end.
                if let Some(queue) = queues::find(core, &id) {
                    holds::clear(core, queue);
                    if self
                        .clearings
                        .answer(core, queue, to, Reply::Again)?
                        .is_none()
                    {
                        return Ok(None);
                    }
                }
                store(core, &record)?;
                self.add(core, record, caller.rights.clone())?;
            }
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
            unacknowledged: Default::default(),
            acknowledging: Vec::new(),
            get: None,
            watch: None,
            compiled: Vec::new(),
        };
        self.handles.insert(serial, handle);
        self.by_session.insert((caller.session, serial));
        let status = self.status(core, serial);
        let attached = BrokerReply::Attached(core.transaction_id(serial), status);
        Ok(Some(reply(Ok(attached))))
    }

    fn new_record(
        &self,
        core: &mut Core,
        caller: &Caller,
        id: &Name,
        settings: NewClient,
    ) -> Verdict<ClientRecord> {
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
        Ok(ClientRecord {
            id: id.clone(),
            maker: caller.as_maker(),
            settings,
            ends_on_disconnect,
            share_limit: None,
            subscriptions: Vec::new(),
            infoset: Bytes::new(),
        })
    }

    /// Spares only what a transaction holds.
    pub(super) fn clear_queue(&mut self, core: &mut Core, id: &Name) -> QueueId {
        let handles = self.clients.get(id).map(|client| client.handles.clone());
        for handle in handles.into_iter().flatten() {
            self.handle_mut(handle).release(core);
        }
        let queue = queues::open(core, id);
        holds::clear(core, queue);
        queue
    }

    pub(super) fn destroy(&mut self, core: &mut Core, id: &Name) {
        let queue = self.clear_queue(core, id);
        let Some(client) = self.clients.remove(id) else {
            return;
        };
        for handle in client.handles {
            self.close(core, handle);
        }
        self.subscribers.remove(&client.record);
        self.numbers.forget(core, id);
        let key = client.record.key();
        if core.catalog.queue(queue).is_held() {
            core.put_state(StateRecord::BrokerClient(ClientRecord {
                ends_on_disconnect: true,
                subscriptions: Vec::new(),
                infoset: Bytes::new(),
                ..client.record
            }));
            self.clearings.add(queue, Sequel::Delete(key));
        } else {
            core.delete_state(key);
        }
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
        self.by_session.remove(&(handle.session, serial));
        handle.release(core);
        self.note_change_in(handle.queue);
        let closed = Code::ConnectionClosed.because("the client was disconnected or destroyed");
        core.answer_parked(handle.get.map(|(to, _)| to), reply(Err(closed)));
        core.answer_parked(handle.watch, Reply::Done);
        handle.client
    }
}
