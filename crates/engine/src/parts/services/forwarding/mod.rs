//! Automatic queues: the daemon calls a service with each message.
//!
//! A forward is a transaction that the daemon owns. It holds the request, and its end puts
//! the reply or the failure in place in the same commit as the removal.

mod destinations;
mod ending;
mod waits;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use atmiq_proto::{
    model::{Content, ErrorKind, Holding, Serial, TransactionStatus},
    wire::Response,
};

pub(super) use self::waits::Setback;
use self::{destinations::Destinations, waits::Waits};
use super::{
    calls::{Call, Origin},
    servers::{Servers, no_service},
};
use crate::{
    Body, BodySource, QueueId,
    config::{Automation, Ordering},
    core::{Core, Event, Observed, Tick, Timers, cost_of_row, stored_size},
    hash::HashMap,
};

const READ_RETRY: Duration = Duration::from_secs(1);

struct Forward {
    queue: QueueId,
    message: Serial,
    body: Arc<Body>,
    destinations: Destinations,
    /// Whether any server has had it.
    has_begun: bool,
    /// Set if it is failing through no fault of its message.
    setback: Option<Setback>,
}

#[derive(Default)]
pub(super) struct Forwarders {
    /// By their transactions.
    open: HashMap<Serial, Forward>,
    /// The queues of those that have committed, and wait for their resources to follow.
    withheld: HashMap<Serial, QueueId>,
    /// Each queue's forwards of both kinds.
    running: BTreeMap<QueueId, BTreeSet<Serial>>,
    /// Queues that may be able to start a forward.
    pending: BTreeSet<QueueId>,
    /// Where the round of those goes on.
    next_in_round: QueueId,
    /// Queues that had a message when they were last tried. No other has anything to wait for.
    backlogged: BTreeSet<QueueId>,
    /// A full queue, and the queues whose next request waits for room in it.
    blocked: BTreeMap<QueueId, BTreeSet<QueueId>>,
    /// Queues whose next request is being read.
    fetching: BTreeSet<QueueId>,
    waits: Waits,
    is_stopped: bool,
    held_until: Tick,
    /// When to try those with a backlog again.
    pub retries: Timers<()>,
    /// So that each difference from Enduro/X is logged once for each queue.
    noted: BTreeSet<(QueueId, &'static str)>,
}

/// What a service sees of a queued message: its buffer and key, without its control block.
fn buffer_of(content: &Content) -> Content {
    Content {
        app_key: content.app_key,
        annex: content.annex.clone(),
        headers: content.headers.clone(),
        ..Content::new(content.buffer_type, content.data.clone())
    }
}

impl Forwarders {
    pub fn has_work(&self) -> bool {
        !self.pending.is_empty() && !self.is_stopped
    }

    pub fn on(&mut self, core: &Core, event: Event) {
        match event {
            // A request that waited for room may have been holding up those behind it.
            Event::Arrived(id) | Event::Taken(id) => {
                let queue = core.catalog.queues.get(&id);
                if queue.is_some_and(|queue| queue.config.automation != Automation::Manual) {
                    self.pending.insert(id);
                }
            }
            Event::Room(id) => {
                if let Some(waiting) = self.blocked.remove(&id) {
                    self.pending.extend(waiting);
                }
            }
            Event::Released(serial) | Event::Discarded(serial) => {
                if let Some(queue) = self.withheld.remove(&serial) {
                    self.free_worker(queue, serial);
                }
            }
            Event::Fetched => self.pending.append(&mut self.fetching),
            Event::DiskRoom | Event::ReadersResumed => self.wake_all(core),
            _ => {}
        }
    }

    pub fn wake_all(&mut self, core: &Core) {
        core.budget.step(self.backlogged.len() / 8);
        self.pending.extend(&self.backlogged);
    }

    /// What held a queue up may have changed. One that has become automatic has an event of its own.
    pub fn configure(&mut self, core: &Core) {
        self.wake_all(core);
    }

    /// Takes each pending queue in turn.
    pub fn next_pending(&mut self) -> Option<QueueId> {
        let rest = self.pending.range(self.next_in_round..);
        let id = *rest
            .chain(self.pending.first())
            .next()
            .filter(|_| !self.is_stopped)?;
        self.pending.remove(&id);
        self.next_in_round = id + 1;
        Some(id)
    }

    pub fn hold(&mut self, core: &Core, span: Duration) {
        self.held_until = core.now.tick.after(span);
        self.retries.set(self.held_until, ());
    }

    /// Starts no more, and gives the transactions of those that are open.
    pub fn stop(&mut self) -> BTreeSet<Serial> {
        self.is_stopped = true;
        self.open.keys().copied().collect()
    }

    /// Starts a queue's next forward, and gives its call. The queue stays pending unless it can
    /// start nothing until something else happens.
    pub fn start(
        &mut self,
        core: &mut Core,
        servers: &Servers,
        id: QueueId,
        source: &mut dyn BodySource,
    ) -> Option<Call> {
        core.budget.step(1);
        let next = core.catalog.queues.get(&id).and_then(|queue| {
            Some((
                queue,
                queue.config.service(&queue.name)?,
                queue.next_to_deliver()?,
            ))
        });
        let Some((queue, service, message)) = next else {
            self.backlogged.remove(&id);
            return None;
        };
        self.backlogged.insert(id);
        if core.now.tick < self.held_until
            || !self.has_free_worker(core, id)
            || self.must_wait(core, servers, id, message, service)
        {
            return None;
        }
        let service = service.clone();
        let shares_transaction = queue.config.automation == Automation::InTransaction;
        if !queue.config.first_wait.is_zero() {
            let difference =
                "Enduro/X 8 does not apply waitinit; here each message waits that long";
            self.note_difference(core, id, difference);
        }
        if !core.has_bodies(&[message], source) {
            self.fetching.insert(id);
            return None;
        }
        let body = core
            .load_body(message, source)
            .inspect_err(|error| match error.kind() {
                ErrorKind::Damaged => _ = self.pending.insert(id),
                _ => self.retries.set(core.now.tick.after(READ_RETRY), ()),
            });
        let body = body.ok()?;
        let content = &body.content;
        // A reply's size is not known yet. It is taken to be the request's.
        let has_result = content.reply_queue.is_some() || content.failure_queue.is_some();
        let cost =
            u64::from(has_result) * cost_of_row(stored_size(&content.data, &content.headers));
        core.check_disk_room(cost).ok()?;
        let destinations = Destinations::reserve(core, message, content)
            .inspect_err(|&full| _ = self.blocked.entry(full).or_default().insert(id))
            .ok()?;

        let owner = format!("forwarder of {}", core.catalog.describe(id));
        let serial = core.open_own_transaction(owner.into());
        core.transactions.work_mut(serial).cost_to_end = cost;
        core.lock(message, None);
        let (request, sender) = (buffer_of(content), Arc::clone(&body.sender));
        let forward = Forward {
            queue: id,
            message,
            body,
            destinations,
            has_begun: false,
            setback: None,
        };
        self.open.insert(serial, forward);
        self.running.entry(id).or_default().insert(serial);
        self.pending.insert(id);
        if !servers.is_offered(&service) {
            self.fail(core, serial, Response::Error(no_service(&service)));
            return None;
        }
        Some(Call {
            transaction: Some(serial),
            shares_transaction,
            ..Call::new(service, request, sender, Origin::Forward(serial))
        })
    }

    fn has_free_worker(&self, core: &Core, id: QueueId) -> bool {
        let config = &core.catalog.queue(id).config;
        let Some(running) = self.running.get(&id) else {
            return true;
        };
        running.len() < config.workers as usize
            && match config.ordering {
                Ordering::None => true,
                Ordering::Sent => running.iter().all(|&forward| self.has_begun(forward)),
                Ordering::Committed => running.is_empty(),
            }
    }

    /// Counts a forward that has committed as running, until its work is released.
    pub fn await_release(&mut self, queue: QueueId, serial: Serial) {
        self.withheld.insert(serial, queue);
        self.running.entry(queue).or_default().insert(serial);
    }

    fn free_worker(&mut self, queue: QueueId, serial: Serial) {
        self.running.entry(queue).or_default().remove(&serial);
        self.pending.insert(queue);
    }

    pub fn has_begun(&self, serial: Serial) -> bool {
        (self.open.get(&serial)).is_none_or(|forward| forward.has_begun)
    }

    /// A server has taken the call. Its time starts only now, since waiting for a free server is
    /// no fault of the message. Says what must be durable before the server sees it.
    pub fn begin(&mut self, core: &mut Core, serial: Serial) -> Observed {
        let Some(forward) = self.open.get_mut(&serial) else {
            return Observed::Everything;
        };
        let config = &core.catalog.queue(forward.queue).config;
        let observed = match config.ordering {
            Ordering::None | Ordering::Sent => Observed::Message(forward.message),
            Ordering::Committed => Observed::Everything,
        };
        if !std::mem::replace(&mut forward.has_begun, true) {
            let deadline = config.forward_timeout.map(|span| core.now.tick.after(span));
            core.set_deadline(serial, deadline);
            self.pending.insert(forward.queue);
        }
        observed
    }

    fn note_difference(&mut self, core: &Core, id: QueueId, difference: &'static str) {
        if core.catalog.queue(id).config.is_from_qconf && self.noted.insert((id, difference)) {
            let queue = core.catalog.describe(id);
            tracing::warn!(queue, "atmiq differs: {difference}");
        }
    }

    /// The messages that open forwards have locked.
    pub fn requests(&self) -> impl Iterator<Item = Serial> {
        self.open.values().map(|forward| forward.message)
    }

    /// Adds a forward's request to what its transaction holds.
    pub fn describe(&self, core: &Core, status: &mut TransactionStatus) {
        let Some(forward) = self.open.get(&status.id.serial) else {
            return;
        };
        let queue = core.catalog.describe(forward.queue);
        match status.holds.iter_mut().find(|held| held.queue == queue) {
            Some(held) => held.dequeued += 1,
            None => status.holds.push(Holding {
                queue,
                enqueued: 0,
                dequeued: 1,
            }),
        }
    }
}
