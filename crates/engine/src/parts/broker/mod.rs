//! Broker clients: each is a set of subscriptions and an ordinary queue.

mod clients;
mod listing;
pub(crate) mod part;
mod permissions;
mod receive;
mod send;
mod subscriptions;
mod together;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use atmiq_proto::{
    format::event::{Code, Event, EventSubscription, NewClient, Verdict},
    model::{Name, Principal, Result, Serial, TransactionId},
    wire::{Attachment, BrokerReply, BrokerRequest, Operation, Reply, request},
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use self::subscriptions::Subscribed;
use crate::{
    config::Rights,
    core::{Answer, Caller, Core, ReplyTo, SessionId},
    hash::HashMap,
    record::{BodySource, Change, QueueId, StateRecord},
};

/// The space of every client's queue. It is made on first use.
pub(crate) const SPACE: &str = "BROKER";

const MAX_INFOSET_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClientRecord {
    pub id: Name,
    /// Its owner, as last seen, unless that is the daemon's own user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    maker: Option<Principal>,
    settings: NewClient,
    ends_on_disconnect: bool,
    share_limit: Option<u32>,
    subscriptions: Vec<EventSubscription>,
    infoset: Bytes,
}

/// A client's highest publish number. It changes often, so it is stored apart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublishNumber {
    pub client: Name,
    number: i64,
}

struct BrokerClient {
    record: ClientRecord,
    /// Its owner's, which decide what it is sent.
    rights: Rights,
    subscribed: Vec<Subscribed>,
    attachments: BTreeSet<Serial>,
}

/// One handle's hold on a client.
struct Hold {
    client: Name,
    queue: QueueId,
    session: SessionId,
    /// Locked messages, in the order they were given.
    unacknowledged: Vec<Serial>,
    /// Acknowledged in transactions that may yet roll back.
    acknowledging: Vec<Serial>,
    /// A get that waits, and the most that it takes.
    get: Option<(ReplyTo, u32)>,
}

#[derive(Default)]
pub(crate) struct Broker {
    clients: BTreeMap<Name, BrokerClient>,
    numbers: HashMap<Name, i64>,
    holds: BTreeMap<Serial, Hold>,
    /// The holds that have had a get waiting since their queue last changed.
    waiting: HashMap<QueueId, BTreeSet<Serial>>,
    stirred: BTreeSet<Serial>,
    /// The queues of destroyed clients, in which a transaction still has messages.
    orphans: BTreeSet<QueueId>,
    stirred_orphans: BTreeSet<QueueId>,
}

impl Broker {
    pub fn unacknowledged(&self) -> impl Iterator<Item = Serial> {
        (self.holds.values()).flat_map(|hold| hold.unacknowledged.iter().copied())
    }

    /// A message has become ready, or has left and may have been holding others back.
    pub fn note_change_in(&mut self, queue: QueueId) {
        self.stirred_orphans.extend(self.orphans.get(&queue));
        if !self.waiting.is_empty() {
            self.stirred
                .extend(self.waiting.remove(&queue).into_iter().flatten());
        }
    }

    pub fn restore_client(&mut self, record: ClientRecord) -> Result<()> {
        let subscribed = record.subscriptions.iter().map(Subscribed::compile);
        let subscribed = subscribed.collect::<Verdict<_>>().map_err(|cause| {
            let problem = format!("a subscription of Broker client {}: {cause}", record.id);
            atmiq_proto::model::ErrorKind::Damaged.because(problem)
        })?;
        let client = BrokerClient {
            record,
            // Until `revise_client_rights` has looked at the rules.
            rights: Rights::UNLIMITED.withdrawn(),
            subscribed,
            attachments: BTreeSet::new(),
        };
        self.clients.insert(client.record.id.clone(), client);
        Ok(())
    }

    pub fn restore_number(&mut self, record: PublishNumber) {
        self.numbers.insert(record.client, record.number);
    }

    fn last_number(&self, client: &Name) -> i64 {
        self.numbers.get(client).copied().unwrap_or(0)
    }

    fn hold_mut(&mut self, hold: Serial) -> &mut Hold {
        self.holds.get_mut(&hold).expect("checked on arrival")
    }

    fn client_of(&self, hold: Serial) -> &BrokerClient {
        &self.clients[&self.holds[&hold].client]
    }
}

fn reply(verdict: Verdict<BrokerReply>) -> Reply {
    Reply::Broker(Box::new(verdict.unwrap_or_else(BrokerReply::Refused)))
}

impl Core {
    pub(crate) fn broker_request(
        &mut self,
        caller: &Caller,
        to: ReplyTo,
        request: BrokerRequest,
        source: &mut dyn BodySource,
    ) -> Result<Option<Answer>> {
        let verdict = match request {
            BrokerRequest::Attach(r) => {
                (self.attach_client(caller, r.id, r.new, r.may_reconnect)).map(Some)
            }
            BrokerRequest::Operate(request::Operate {
                attachment,
                transaction,
                operation,
            }) => {
                self.joined(caller.session, transaction)?;
                self.find_hold(caller, attachment)
                    .and_then(|hold| self.operate(caller, to, hold, transaction, operation, source))
            }
        };
        if let Err(refusal) = &verdict
            && refusal.code == Code::NoPermission
        {
            self.refusals.push(refusal.message.clone());
        }
        Ok(verdict.transpose().map(|verdict| reply(verdict).into()))
    }

    /// A transaction may live on another connection than the handle, so only the owner must match.
    fn find_hold(&self, caller: &Caller, attachment: Attachment) -> Verdict<Serial> {
        let hold = attachment.serial;
        let is_held = attachment.store == self.meta.store && self.broker.holds.contains_key(&hold);
        if !is_held {
            return Err(Code::ConnectionClosed
                .because("the client's connection was lost, or the client was destroyed"));
        }
        self.broker.client_of(hold).check_owner(caller)?;
        Ok(hold)
    }

    /// Gives `None` if the request waits.
    fn operate(
        &mut self,
        caller: &Caller,
        to: ReplyTo,
        hold: Serial,
        transaction: Option<TransactionId>,
        operation: Operation,
        source: &mut dyn BodySource,
    ) -> Verdict<Option<BrokerReply>> {
        let transaction = transaction.map(|id| id.serial);
        let id = self.broker.holds[&hold].client.clone();
        match operation {
            Operation::Disconnect => self.detach(hold),
            Operation::Destroy => self.destroy_client(&id),
            Operation::Status => return Ok(Some(BrokerReply::Status(self.client_status(hold)))),
            Operation::ClearQueue => self.clear_client_queue(&id),
            Operation::SetShareLimit(_)
                if !self.broker.client_of(hold).record.settings.is_shared =>
            {
                return Err(Code::NoPermission.because("the client's state is not shared"));
            }
            Operation::SetShareLimit(limit) => {
                self.change_client(&id, |client| client.record.share_limit = limit);
            }
            Operation::SetInfoset(event) if event.len() > MAX_INFOSET_BYTES => {
                return Err(Code::OutOfRange
                    .because(format!("an infoset has at most {MAX_INFOSET_BYTES} bytes")));
            }
            Operation::SetInfoset(event) => {
                Event::from_bytes(&event)?;
                self.change_client(&id, |client| client.record.infoset = event);
            }
            Operation::Type(name) => {
                return Ok(Some(BrokerReply::Type(
                    self.visible_type(caller, hold, &name)?,
                )));
            }
            Operation::Types => {
                let names = self.config.broker.types.keys();
                let types = names.filter_map(|name| self.visible_type(caller, hold, name).ok());
                return Ok(Some(BrokerReply::Types(types.collect())));
            }
            Operation::Subscribe(wanted) => self.add_subscriptions(caller, hold, wanted)?,
            Operation::Unsubscribe(unwanted) => self.cancel_subscriptions(hold, &unwanted)?,
            Operation::Send {
                to,
                events,
                acknowledge,
            } => {
                let acknowledged = self.choose_acknowledged(hold, transaction, &acknowledge)?;
                self.send_events(caller, hold, transaction, to.as_deref(), events)?;
                self.acknowledge_events(hold, transaction, acknowledged);
            }
            Operation::Get {
                acknowledge,
                max,
                wait,
            } => {
                let acknowledged = self.choose_acknowledged(hold, transaction, &acknowledge)?;
                self.acknowledge_events(hold, transaction, acknowledged);
                return self.get_events(hold, max, wait.then_some(to), source);
            }
            Operation::Resend(receipts) => return self.resend(hold, receipts, source).map(Some),
            Operation::Release => self.release_held(hold),
            Operation::Absorb(others) => self.absorb_transactions(caller, transaction, others)?,
        }
        Ok(Some(BrokerReply::Done))
    }

    fn change_client(&mut self, id: &Name, change: impl FnOnce(&mut BrokerClient)) {
        let client = self.broker.clients.get_mut(id).expect("it has a hold");
        change(client);
        let record = StateRecord::BrokerClient(client.record.clone());
        self.batch.push(Change::PutState(Arc::new(record)));
    }
}
