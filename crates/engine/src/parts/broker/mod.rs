//! Broker clients: each is a set of subscriptions and an ordinary queue.

mod absorb;
mod clients;
mod fan_out;
mod numbers;
mod queues;
mod receive;
mod record;
mod requests;
mod rights;
mod send;
mod subscribers;
mod subscriptions;
mod unacknowledged;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use atmiq_proto::{
    format::event::{Code, Refusal},
    model::{Name, Serial},
    wire::Reply,
};

pub use self::record::{ClientRecord, PreparedNumbers, PublishNumber};
use self::{
    clients::Client,
    numbers::Numbers,
    queues::{Clearings, Orphans},
    send::LongCall,
    subscribers::Subscribers,
    unacknowledged::Unacknowledged,
};
use super::{Part, topics::Topics};
use crate::{
    core::{Caller, Core, Event, ReplyTo, SessionId, Tick},
    hash::HashMap,
    record::QueueId,
};

/// The space of every client's queue. It is made on first use.
pub(crate) const SPACE: &str = "BROKER";

/// A program's handle on a client. It is known by a token and not by its connection, so its work
/// can come through the connection that holds a transaction.
struct Handle {
    client: Name,
    queue: QueueId,
    session: SessionId,
    unacknowledged: Unacknowledged,
    /// Acknowledged in transactions that may yet roll back, if that holds back other sharers.
    acknowledging: Vec<Serial>,
    /// A get that waits, and the most that it takes.
    get: Option<(ReplyTo, u32)>,
    /// Who is to be told when a get would find an event.
    watch: Option<ReplyTo>,
    /// The start of a long list of subscriptions, which its client will send again.
    compiled: subscriptions::Compiled,
}

fn handle_is_gone() -> Refusal {
    Code::ConnectionClosed.because("the client's connection was lost, or the client was destroyed")
}

#[derive(Default)]
pub(crate) struct Broker {
    clients: BTreeMap<Name, Client>,
    handles: BTreeMap<Serial, Handle>,
    by_session: BTreeSet<(SessionId, Serial)>,
    subscribers: Subscribers,
    /// The handles that have had a get or a watch waiting since their queue last changed.
    waiting: HashMap<QueueId, BTreeSet<Serial>>,
    /// Those whose queue has changed since.
    woken: BTreeSet<Serial>,
    /// Gets whose events are being read from the store.
    fetching: Vec<ReplyTo>,
    long_calls: VecDeque<LongCall>,
    numbers: Numbers,
    clearings: Clearings,
    orphans: Orphans,
}

impl Broker {
    /// A message has become ready, or has left and may have been holding others back.
    fn note_change_in(&mut self, queue: QueueId) {
        self.orphans.note_change_in(queue);
        if !self.waiting.is_empty() {
            (self.woken).extend(self.waiting.remove(&queue).into_iter().flatten());
        }
    }

    fn handle_mut(&mut self, handle: Serial) -> &mut Handle {
        self.handles.get_mut(&handle).expect("checked on arrival")
    }

    fn client_of(&self, handle: Serial) -> &Client {
        &self.clients[&self.handles[&handle].client]
    }

    fn handles_of(&self, session: SessionId) -> impl Iterator<Item = Serial> {
        let own = (session, Serial(i64::MIN))..=(session, Serial(i64::MAX));
        self.by_session.range(own).map(|&(_, serial)| serial)
    }

    /// Says whether there is work for it, or for the settling that follows it.
    pub fn run_background(&mut self, core: &mut Core, topics: &mut Topics) -> bool {
        let has_work = self.has_work();
        self.continue_sending(core, topics);
        has_work
    }

    fn has_work(&self) -> bool {
        !(self.long_calls.is_empty() && self.woken.is_empty()) || self.orphans.has_work()
    }
}

impl Part for Broker {
    fn on(&mut self, core: &mut Core, event: Event) {
        match event {
            Event::Arrived(queue) | Event::Room(queue) => {
                self.clearings.note_change_in(core, queue);
                self.note_change_in(queue);
            }
            Event::Disconnected(session) => {
                for handle in Vec::from_iter(self.handles_of(session)) {
                    self.detach(core, handle);
                }
            }
            Event::Fetched => {
                (self.fetching.drain(..)).for_each(|to| core.answer_parked(Some(to), Reply::Again));
            }
            Event::Prepared(transaction) => self.numbers.prepare(core, transaction),
            Event::Committed(transaction) | Event::Withheld(transaction) => {
                let exists = |client: &Name| self.clients.contains_key(client);
                self.numbers.commit(core, transaction, exists);
            }
            Event::RolledBack { transaction, .. } => drop(self.numbers.take(core, transaction)),
            Event::Merged { from, into } => self.numbers.merge(core, from, into),
            _ => {}
        }
    }

    fn configure(&mut self, core: &mut Core, is_start: bool) {
        for client in self.clients.values_mut() {
            client.rights = (core.config.access).rights_of_maker(client.record.maker.as_ref());
        }
        if is_start {
            // A restart is a disconnection for every client.
            let records = self.clients.values().map(|client| &client.record);
            let passing = records.filter(|record| record.ends_on_disconnect);
            for id in passing.map(|record| record.id.clone()).collect::<Vec<_>>() {
                self.destroy(core, &id);
            }
            self.orphans.find(core, &self.clients);
        }
    }

    fn next_deadline(&self, now: Tick) -> Option<Tick> {
        self.has_work().then_some(now)
    }

    /// Disconnects from the clients of those whom the caller may no longer act for.
    fn enforce(&mut self, core: &mut Core, caller: &Caller) {
        for handle in Vec::from_iter(self.handles_of(caller.session)) {
            if let Err(refusal) = self.client_of(handle).check_owner(caller) {
                core.note_refusal(&refusal);
                self.detach(core, handle);
            }
        }
    }

    fn keeps_queue(&self, core: &Core, id: QueueId) -> Option<&'static str> {
        let name = &core.catalog.queue(id).name;
        let is_ours = self.clients.contains_key(name) && queues::find(core, name) == Some(id);
        is_ours.then_some("it is a Broker client's")
    }

    fn check(&self, _: &Core, locked: &mut Vec<Serial>) {
        locked.extend(
            self.handles
                .values()
                .flat_map(|one| one.unacknowledged.iter()),
        );
    }
}
