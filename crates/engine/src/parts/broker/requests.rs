//! The requests of Broker clients, and an operator's view of them.

use atmiq_proto::{
    format::event::{Code, Event, Verdict},
    model::{Name, Result, Serial},
    wire::{
        Acknowledgement, Attachment, BrokerReply, BrokerRequest, ClientStatus, Operation, Reply,
        SubscriptionEntry, SubscriptionKey,
        request::{GetEvents, Operate},
    },
};

use super::{
    Broker, SPACE,
    absorb::absorb,
    clients::client_id,
    handle_is_gone, queues,
    send::{ACKNOWLEDGED_AT_ONCE, Sender},
    subscriptions::compile_some,
};
use crate::{
    admin::queues::lag_of_queue,
    core::{Answer, Caller, Core, Observed, ReplyTo, holds},
    parts::topics::Topics,
    record::{BodySource, QueueId},
};

const MAX_INFOSET_BYTES: usize = 256 << 10;
const TYPES_SHOWN: usize = 20;

pub(super) fn reply(verdict: Verdict<BrokerReply>) -> Reply {
    Reply::Broker(Box::new(verdict.unwrap_or_else(BrokerReply::Refused)))
}

impl Broker {
    /// Gives `None` if the request waits, or has been answered.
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
        if let Some(queue) = self.queue_seen_by(core, &request) {
            holds::require_settled(core, queue)?;
        }
        let verdict = self.answer(core, topics, caller, to, request, source);
        if let Err(refusal) = &verdict
            && refusal.code == Code::NoPermission
        {
            core.refusals.push(refusal.message.clone());
        }
        let answer = verdict.unwrap_or_else(|refusal| Some(reply(Err(refusal))));
        Ok(answer.map(Answer::from))
    }

    /// The queue that it must find with no change under way.
    fn queue_seen_by(&self, core: &Core, request: &BrokerRequest) -> Option<QueueId> {
        let attachment = match request {
            BrokerRequest::Attach(r) => return queues::find(core, &r.id.as_ref()?.parse().ok()?),
            BrokerRequest::GetEvents(r) => r.attachment,
            BrokerRequest::DescribeClient(r) => r.0,
            BrokerRequest::Operate(r) if r.operation == Operation::ClearQueue => r.attachment,
            _ => return None,
        };
        Some(self.handles.get(&attachment.serial)?.queue)
    }

    fn answer(
        &mut self,
        core: &mut Core,
        topics: &mut Topics,
        caller: &Caller,
        to: ReplyTo,
        request: BrokerRequest,
        source: &mut dyn BodySource,
    ) -> Verdict<Option<Reply>> {
        let find = |attachment| self.find_handle(core, caller, attachment);
        let answer = match request {
            BrokerRequest::Attach(request) => return self.attach(core, caller, to, request),
            BrokerRequest::Operate(r) => return self.operate(core, topics, caller, to, r),
            BrokerRequest::GetEvents(r) => {
                return self.acknowledge_and_get((core, topics), caller, to, r, source);
            }
            BrokerRequest::AwaitEvents(r) => {
                let serial = find(r.0)?;
                return self.watch(core, serial, to).map(|()| None);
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
        };
        Ok(Some(reply(Ok(answer))))
    }

    fn acknowledge_and_get(
        &mut self,
        (core, topics): (&mut Core, &mut Topics),
        caller: &Caller,
        to: ReplyTo,
        request: GetEvents,
        source: &mut dyn BodySource,
    ) -> Verdict<Option<Reply>> {
        let serial = self.find_handle(core, caller, request.attachment)?;
        let which = match request.acknowledges {
            true => Acknowledgement::Everything,
            false => Acknowledgement::Nothing,
        };
        let held = self.handles[&serial]
            .unacknowledged
            .choose(core, None, &which)?;
        if held.len() > ACKNOWLEDGED_AT_ONCE {
            let from = self.sender(caller, serial, None, None);
            return self.send((core, topics), from, (Vec::new(), held), (to, Reply::Again));
        }
        let observed = (!held.is_empty()).then_some(Observed::Everything);
        self.acknowledge(core, serial, None, held.into_iter());
        self.get(
            core,
            serial,
            (to, request.max, request.wait),
            observed,
            source,
        )?;
        Ok(None)
    }

    fn sender(
        &self,
        caller: &Caller,
        handle: Serial,
        transaction: Option<Serial>,
        destination: Option<Name>,
    ) -> Sender {
        Sender {
            caller: caller.clone(),
            handle,
            client: self.handles[&handle].client.clone(),
            transaction,
            destination,
        }
    }

    /// A transaction may live on another connection than the handle, so only the owner must match.
    fn find_handle(&self, core: &Core, caller: &Caller, attachment: Attachment) -> Verdict<Serial> {
        let serial = attachment.serial;
        if attachment.store != core.meta.store || !self.handles.contains_key(&serial) {
            return Err(handle_is_gone());
        }
        self.client_of(serial).check_owner(caller)?;
        Ok(serial)
    }

    fn operate(
        &mut self,
        core: &mut Core,
        topics: &mut Topics,
        caller: &Caller,
        to: ReplyTo,
        request: Operate,
    ) -> Verdict<Option<Reply>> {
        let done = reply(Ok(BrokerReply::Done));
        let serial = self.find_handle(core, caller, request.attachment)?;
        let handle = self.handles.get_mut(&serial).expect("it was just found");
        let id = handle.client.clone();
        let client = self.clients.get_mut(&id).expect("it has a handle");
        let transaction = request.transaction.map(|id| id.serial);
        match request.operation {
            Operation::Disconnect => self.detach(core, serial),
            Operation::Destroy => self.destroy(core, &id),
            Operation::ClearQueue => {
                let queue = self.clear_queue(core, &id);
                return Ok(self.clearings.answer(core, queue, to, done)?);
            }
            Operation::SetShareLimit(_) if !client.record.settings.is_shared => {
                return Err(Code::NoPermission.because("the client's state is not shared"));
            }
            Operation::SetShareLimit(limit) => client.change(core, |it| it.share_limit = limit)?,
            Operation::SetInfoset(event) if event.len() > MAX_INFOSET_BYTES => {
                let problem = format!("an infoset has at most {MAX_INFOSET_BYTES} bytes");
                return Err(Code::OutOfRange.because(problem));
            }
            Operation::SetInfoset(event) => {
                Event::from_bytes(&event)?;
                client.change(core, |record| record.infoset = event)?;
            }
            Operation::Subscribe(wanted) => {
                let mut compiled = std::mem::take(&mut handle.compiled);
                if !compile_some(core, &wanted, &mut compiled)? {
                    handle.compiled = compiled;
                    return Ok(Some(Reply::Again));
                }
                let all = client.subscriptions_with(&core.config, caller, &compiled)?;
                client.resubscribe(core, &mut self.subscribers, all)?;
            }
            Operation::Unsubscribe(unwanted) => {
                let all = client.subscriptions_without(&unwanted)?;
                client.resubscribe(core, &mut self.subscribers, all)?;
            }
            Operation::Send {
                to: destination,
                events,
                acknowledge,
            } => {
                let acknowledged =
                    (handle.unacknowledged).choose(core, transaction, &acknowledge)?;
                let destination = destination.as_deref().map(client_id).transpose()?;
                let from = self.sender(caller, serial, transaction, destination);
                return self.send((core, topics), from, (events, acknowledged), (to, done));
            }
            Operation::Release => handle.release(core),
            Operation::Absorb(others) => absorb(core, caller, transaction, others)?,
        }
        Ok(Some(done))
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

    /// In order. They may begin with `after`.
    pub fn subscription_keys(
        &self,
        after: Option<&SubscriptionKey>,
    ) -> impl Iterator<Item = SubscriptionKey> {
        let clients = match after {
            Some(SubscriptionKey::Broker(id)) => self.clients.range::<Name, _>(id..),
            _ => self.clients.range::<Name, _>(..),
        };
        clients.map(|(id, _)| SubscriptionKey::Broker(id.clone()))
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
