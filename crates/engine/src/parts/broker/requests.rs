//! The requests of Broker clients, and an operator's view of them.

use atmiq_proto::{
    format::event::{Code, Event, Verdict},
    model::{Name, Result, Serial},
    wire::{
        Attachment, BrokerReply, BrokerRequest, ClientStatus, Operation, Reply, SubscriptionEntry,
        SubscriptionKey, request::Operate,
    },
};

use super::{Broker, SPACE, absorb::absorb, clients::client_id, queues, send::Sending};
use crate::{
    admin::queues::lag_of_queue,
    core::{Answer, Caller, Core, ReplyTo},
    parts::topics::Topics,
    record::BodySource,
};

const MAX_INFOSET_BYTES: usize = 256 << 10;
const TYPES_SHOWN: usize = 20;

pub(super) fn reply(verdict: Verdict<BrokerReply>) -> Reply {
    Reply::Broker(Box::new(verdict.unwrap_or_else(BrokerReply::Refused)))
}

impl Broker {
    /// Gives `None` if the request waits.
    pub fn handle(
        &mut self,
        core: &mut Core,
        topics: &mut Topics,
        caller: &Caller,
        to: ReplyTo,
        request: BrokerRequest,
        source: &mut dyn BodySource,
    ) -> Result<Option<Answer>> {
        if let BrokerRequest::Operate(request) = &request {
            core.transactions
                .joined(caller.session, request.transaction)?;
        }
        let verdict = self.answer(core, topics, caller, to, request, source);
        if let Err(refusal) = &verdict
            && refusal.code == Code::NoPermission
        {
            core.refusals.push(refusal.message.clone());
        }
        Ok(verdict.transpose().map(|verdict| reply(verdict).into()))
    }

    fn answer(
        &mut self,
        core: &mut Core,
        topics: &mut Topics,
        caller: &Caller,
        to: ReplyTo,
        request: BrokerRequest,
        source: &mut dyn BodySource,
    ) -> Verdict<Option<BrokerReply>> {
        let find = |attachment| self.find_handle(core, caller, attachment);
        Ok(Some(match request {
            BrokerRequest::Attach(request) => self.attach(core, caller, request)?,
            BrokerRequest::Operate(request) => {
                self.operate(core, topics, caller, request)?;
                BrokerReply::Done
            }
            BrokerRequest::GetEvents(r) => {
                let serial = find(r.attachment)?;
                return self.get(core, serial, r.max, r.wait.then_some(to), source);
            }
            BrokerRequest::ResendEvents(r) => {
                let serial = find(r.0)?;
                self.handles[&serial].resend(core, r.1, source)?
            }
            BrokerRequest::DescribeClient(r) => BrokerReply::Status(self.status(core, find(r.0)?)),
            BrokerRequest::DescribeType(r) => {
                let client = self.client_of(find(r.0)?);
                BrokerReply::Type(client.type_access(&core.config, caller, &r.1)?)
            }
            BrokerRequest::ListTypes(r) => {
                let (client, names) = (self.client_of(find(r.0)?), core.config.broker.types.keys());
                let types = names.flat_map(|name| client.type_access(&core.config, caller, name));
                BrokerReply::Types(types.collect())
            }
        }))
    }

    /// A transaction may live on another connection than the handle, so only the owner must match.
    fn find_handle(&self, core: &Core, caller: &Caller, attachment: Attachment) -> Verdict<Serial> {
        let serial = attachment.serial;
        if attachment.store != core.meta.store || !self.handles.contains_key(&serial) {
            let problem = "the client's connection was lost, or the client was destroyed";
            return Err(Code::ConnectionClosed.because(problem));
        }
        self.client_of(serial).check_owner(caller)?;
        Ok(serial)
    }

    fn operate(
        &mut self,
        core: &mut Core,
        topics: &mut Topics,
        caller: &Caller,
        request: Operate,
    ) -> Verdict<()> {
        let serial = self.find_handle(core, caller, request.attachment)?;
        let handle = self.handles.get_mut(&serial).expect("it was just found");
        let id = handle.client.clone();
        let client = self.clients.get_mut(&id).expect("it has a handle");
        let transaction = request.transaction.map(|id| id.serial);
        match request.operation {
            Operation::Disconnect => self.detach(core, serial),
            Operation::Destroy => self.destroy(core, &id),
            Operation::ClearQueue => self.clear_queue(core, &id),
            Operation::SetShareLimit(_) if !client.record.settings.is_shared => {
                return Err(Code::NoPermission.because("the client's state is not shared"));
            }
            Operation::SetShareLimit(limit) => {
                client.record.share_limit = limit;
                client.store(core);
            }
            Operation::SetInfoset(event) if event.len() > MAX_INFOSET_BYTES => {
                let problem = format!("an infoset has at most {MAX_INFOSET_BYTES} bytes");
                return Err(Code::OutOfRange.because(problem));
            }
            Operation::SetInfoset(event) => {
                Event::from_bytes(&event)?;
                client.record.infoset = event;
                client.store(core);
            }
            Operation::Subscribe(wanted) => client.subscribe(core, caller, wanted)?,
            Operation::Unsubscribe(unwanted) => client.unsubscribe(core, &unwanted)?,
            Operation::Send {
                to,
                events,
                acknowledge,
            } => {
                let acknowledged = handle.choose(core, transaction, &acknowledge)?;
                let sending = Sending {
                    caller,
                    client: &id,
                    transaction,
                    to: to.as_deref().map(client_id).transpose()?,
                };
                self.send(core, topics, sending, events)?;
                (self.handle_mut(serial)).acknowledge(core, transaction, acknowledged);
            }
            Operation::Release => handle.release(core),
            Operation::Absorb(others) => absorb(core, caller, transaction, others)?,
        }
        Ok(())
    }

    pub(super) fn status(&self, core: &Core, handle: Serial) -> ClientStatus {
        let record = &self.client_of(handle).record;
        ClientStatus {
            id: record.id.to_string(),
            settings: record.settings.clone(),
            share_limit: record.share_limit,
            queue_length: core.catalog.queue(self.handles[&handle].queue).depth(),
            last_publish_number: self.numbers.last(&record.id),
            subscriptions: record.subscriptions.clone(),
            infoset: record.infoset.clone(),
        }
    }

    pub fn subscription_keys(&self) -> impl Iterator<Item = SubscriptionKey> {
        self.clients.keys().cloned().map(SubscriptionKey::Broker)
    }

    pub fn describe(&self, core: &Core, id: Name) -> SubscriptionEntry {
        let shown = (self.clients[&id].record.subscriptions.iter()).take(TYPES_SHOWN);
        let types: Vec<_> = shown.map(|one| &*one.type_name).collect();
        let lag = queues::find(core, &id).map(|queue| lag_of_queue(core, queue));
        SubscriptionEntry {
            name: id.to_string(),
            source: types.join(", "),
            target: format!("{SPACE}/{id}"),
            lag: lag.unwrap_or_default(),
            key: SubscriptionKey::Broker(id),
        }
    }
}
