//! Automatic queues: the daemon calls a service with each message.
//!
//! A forward is a transaction that the engine owns. It holds the request, and its end puts
//! the reply or the failure in place in the same commit as the removal.

mod waits;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use atmiq_proto::{
    model::{Content, Durability, ErrorKind, Name, Priority, Result, Serial},
    wire::Response,
};

use self::waits::Waits;
use super::calls::{Call, Conclusion, Origin, buffer_of, has_buffer, no_service};
use crate::{
    config::{Automation, Ordering},
    core::{Cause, Core, Tick, cost_of_row, disk},
    parts::unmoved::Timer,
    record::{Body, BodySource, Header, QueueId},
};

pub(crate) use self::waits::Setback;

/// So that a backlog that fails at once cannot keep one step to itself.
const MAX_STARTS_PER_STEP: usize = 1000;

const READ_RETRY: Duration = Duration::from_secs(1);

/// Where a forward's results go, each with room held for them.
#[derive(Clone, Copy, Default)]
struct Destinations {
    reply: Option<QueueId>,
    /// These two are set only for the last try.
    failure: Option<QueueId>,
    error: Option<QueueId>,
}

impl Destinations {
    fn all(self) -> BTreeSet<QueueId> {
        [self.reply, self.failure, self.error]
            .into_iter()
            .flatten()
            .collect()
    }
}

pub(crate) struct Forward {
    queue: QueueId,
    pub message: Serial,
    body: Arc<Body>,
    destinations: Destinations,
    /// Whether any server has had it.
    has_begun: bool,
    /// Set if it is failing through no fault of its message.
    pub setback: Option<Setback>,
}

#[derive(Default)]
pub(crate) struct Forwarders {
    pub is_stopped: bool,
    held_until: Tick,
    /// Queues that may be able to start a forward.
    stirred: BTreeSet<QueueId>,
    /// Each queue's forwards, as their transactions.
    running: BTreeMap<QueueId, BTreeSet<Serial>>,
    /// A full queue, and the queues whose next request waits for room in it.
    blocked: BTreeMap<QueueId, BTreeSet<QueueId>>,
    waits: Waits,
}

impl Forwarders {
    pub fn stir(&mut self, queue: QueueId) {
        self.stirred.insert(queue);
    }

    pub fn has_work(&self) -> bool {
        !self.stirred.is_empty() && !self.is_stopped
    }

    pub fn occupy_worker(&mut self, queue: QueueId, transaction: Serial) {
        self.running.entry(queue).or_default().insert(transaction);
    }

    pub fn free_worker(&mut self, queue: QueueId, transaction: Serial) {
        self.running.entry(queue).or_default().remove(&transaction);
        self.stir(queue);
    }

    pub fn note_room_in(&mut self, queue: QueueId) {
        self.stirred
            .extend(self.blocked.remove(&queue).unwrap_or_default());
    }
}

impl Core {
    pub(crate) fn stir_all_forwarders(&mut self) {
        let queues = self.catalog.queues.iter();
        let automatic = queues.filter(|(_, queue)| queue.config.automation != Automation::Manual);
        self.forwarders.stirred.extend(automatic.map(|(&id, _)| id));
    }

    /// Starts no forward for a while.
    pub fn hold_forwarding(&mut self, span: Duration) {
        self.forwarders.held_until = self.now.tick.after(span);
        self.old_timers
            .insert((self.forwarders.held_until, Timer::Forwarding));
    }

    pub(crate) fn run_forwarders(&mut self, bodies: &mut dyn BodySource) {
        let mut starts = 0;
        while starts < MAX_STARTS_PER_STEP && self.forwarders.has_work() && !self.batch.is_full() {
            // One from each queue in turn.
            for queue in std::mem::take(&mut self.forwarders.stirred) {
                if self.start_forward(queue, bodies).is_some() {
                    self.forwarders.stir(queue);
                    starts += 1;
                }
            }
        }
    }

    /// Gives `None` if the queue can start nothing until something else happens.
    fn start_forward(&mut self, id: QueueId, bodies: &mut dyn BodySource) -> Option<()> {
        let queue = self
            .catalog
            .queues
            .get(&id)
            .filter(|_| self.forwarders.held_until <= self.now.tick)?;
        let (config, service) = (
            queue.config.clone(),
            queue.config.service(&queue.name)?.clone(),
        );
        let message = queue
            .next_to_deliver()
            .filter(|_| self.has_free_worker(id))?;
        if self.must_wait(id, message, &service) {
            return None;
        }
        let body = match self.load_body(message, bodies) {
            Ok(body) => body,
            Err(error) if error.kind() == ErrorKind::Damaged => return Some(()),
            Err(_) => {
                self.old_timers
                    .insert((self.now.tick.after(READ_RETRY), Timer::Forwarding));
                return None;
            }
        };
        // A reply's size is not known yet. It is taken to be the request's.
        let has_result = body.content.reply_queue.is_some() || body.content.failure_queue.is_some();
        let cost = if has_result {
            cost_of_row(body.content.data.len())
        } else {
            0
        };
        self.check_disk_room(cost).ok()?;
        let destinations = self.reserve_destinations(message, &body.content)?;

        let owner = format!("forwarder of {}", self.catalog.describe(id));
        let (serial, call) = (self.open_own_transaction(owner.into()), self.new_serial());
        let transaction = self.transaction_mut(serial);
        transaction.work.cost_to_end = cost;
        transaction.forward = Some(Forward {
            queue: id,
            message,
            body: Arc::clone(&body),
            destinations,
            has_begun: false,
            setback: None,
        });

        self.lock(message, None);
        self.forwarders.occupy_worker(id, serial);
        if !self.servers.is_offered(&service) {
            self.finish_forward(serial, Response::Error(no_service(&service)), &body.sender);
            return Some(());
        }
        self.place_call(
            call,
            Call {
                service,
                request: Some(buffer_of(&body.content)),
                sender: Arc::clone(&body.sender),
                priority: Priority::default(),
                transaction: Some(serial),
                shares_transaction: config.automation == Automation::InTransaction,
                no_abort: false,
                origin: Origin::Forward(serial),
                callers: Vec::new(),
            },
        );
        Some(())
    }

    fn has_free_worker(&self, id: QueueId) -> bool {
        let config = &self.catalog.queue(id).config;
        let Some(running) = self.forwarders.running.get(&id) else {
            return true;
        };
        running.len() < config.workers as usize
            && match config.ordering {
                Ordering::None => true,
                Ordering::Sent => running.iter().all(|&forward| self.has_begun(forward)),
                Ordering::Committed => running.is_empty(),
            }
    }

    /// Gives `None`, and arranges to look again, if one of them is full.
    fn reserve_destinations(&mut self, message: Serial, content: &Content) -> Option<Destinations> {
        let slot = &self.messages[&message];
        let (origin, size, was_moved) = (slot.queue, slot.size, slot.was_moved());
        let is_last_try =
            slot.attempts().saturating_add(1) >= self.catalog.queue(origin).config.tries;
        let mut destinations = Destinations::default();
        if let Some(name) = &content.reply_queue {
            let named = self.sibling_queue(origin, name);
            destinations.reply = Some(named.unwrap_or_else(|| self.space_error_queue(origin)));
        }
        if is_last_try {
            let failure = content
                .failure_queue
                .as_ref()
                .and_then(|name| self.sibling_queue(origin, name));
            // A request fails once, and its failure, which has the same control block, never.
            destinations.failure = failure.filter(|&queue| queue != origin && !was_moved);
            destinations.error = Some(self.error_queue(message));
        }
        for id in destinations.all() {
            let queue = self.catalog.queue(id);
            // The size of a reply is not known yet, and the request's own place will come free.
            let size = if Some(id) == destinations.error {
                size
            } else {
                1
            };
            // Waiting cannot make an empty queue any roomier.
            let is_in_use = queue.usage.messages + queue.usage.reserved > 0;
            if id != origin
                && is_in_use
                && queue.usage.obstacle(queue.config.limits, size).is_some()
            {
                tracing::debug!(
                    queue = self.catalog.describe(origin),
                    full = self.catalog.describe(id),
                    "forwarding waits for room"
                );
                self.forwarders
                    .blocked
                    .entry(id)
                    .or_default()
                    .insert(origin);
                return None;
            }
        }
        for id in destinations.all() {
            self.reserve_place(id);
        }
        Some(destinations)
    }

    /// One that is no longer open waits for its resources to commit.
    pub(crate) fn has_begun(&self, transaction: Serial) -> bool {
        let open = self.transactions.get(&transaction);
        open.is_none_or(|open| (open.forward.as_ref()).is_some_and(|forward| forward.has_begun))
    }

    pub(crate) fn forward_was_sent(&mut self, transaction: Serial) {
        let forward = self.transaction_mut(transaction).forward.as_mut();
        let Some(forward) = forward.filter(|forward| !forward.has_begun) else {
            return;
        };
        forward.has_begun = true;
        let queue = forward.queue;
        // Its time starts only now: waiting for a free server is no fault of the message.
        let timeout = self.catalog.queue(queue).config.forward_timeout;
        self.transaction_mut(transaction).deadline = timeout.map(|span| self.now.tick.after(span));
        self.change_members(transaction, |_| {});
        self.forwarders.stir(queue);
    }

    /// Takes back a forward that has failed through no fault of its message. It costs no try.
    pub(crate) fn recall_forward(&mut self, serial: Serial) {
        let forward = self.close_forward(serial);
        self.roll_back(serial, Cause::Refused);
        self.release(forward.message);
    }

    /// Rolls back a forward from outside, as a failure that has no reply.
    pub(crate) fn abort_forward(&mut self, serial: Serial, cause: &str) {
        if !self.has_begun(serial) {
            return self.recall_forward(serial);
        }
        let owner = Arc::clone(&self.transactions[&serial].owner);
        self.finish_forward(
            serial,
            Response::Error(ErrorKind::ServiceError.because(cause)),
            &owner,
        );
    }

    pub(crate) fn finish_forward(&mut self, serial: Serial, response: Response, server: &Arc<str>) {
        let transaction = &self.transactions[&serial];
        let succeeds = matches!(response, Response::Success(_)) && transaction.can_commit();
        if succeeds && transaction.holders.any() {
            return self.call_vote(serial, Conclusion::Forward(response, Arc::clone(server)));
        }
        if self.postpone_for_setback(serial, succeeds) {
            return self.recall_forward(serial);
        }
        if self.secure_result(serial, &response).is_err() {
            self.hold_forwarding(disk::RETRY);
            return self.recall_forward(serial);
        }
        let forward = self.close_forward(serial);
        let request = self.messages[&forward.message].header(forward.message);
        let (reason, reply) = match response {
            Response::Success(reply) if succeeds => {
                self.work_mut(serial).dequeued.push(forward.message);
                if let Some(queue) = forward.destinations.reply {
                    let content = Content {
                        user_code: reply.user_code,
                        ..buffer_of(&reply)
                    };
                    let durability = forward.body.content.reply_durability;
                    let reply = self.follow_up(&request, queue, durability, content, server);
                    self.work_mut(serial).enqueued.push(reply);
                }
                return self.commit_forward(serial, forward.queue);
            }
            Response::Success(_) => (
                "the service left the transaction unable to commit".into(),
                None,
            ),
            Response::Failure(reply) | Response::SoftError(_, reply) => (
                format!("the service failed with code {}", reply.user_code),
                Some(reply),
            ),
            Response::Error(error) => (error.to_string(), None),
        };
        self.roll_back(serial, Cause::Refused);
        let Some(error_queue) = forward.destinations.error else {
            return self.retry_later(forward.message, &reason);
        };
        if let Some(queue) = forward.destinations.failure {
            let wants_reply = !self
                .catalog
                .queue(forward.queue)
                .config
                .failure_gets_request;
            let mut content = forward.body.content.clone();
            if let Some(reply) = reply.filter(|reply| wants_reply && has_buffer(reply)) {
                (content.buffer_type, content.data) = (reply.buffer_type, reply.data);
            }
            let (durability, sender) = (Some(request.durability), &forward.body.sender);
            let failure = self.follow_up(&request, queue, durability, content, sender);
            self.publish(failure);
        }
        self.give_up_on(forward.message, error_queue, reason);
    }

    /// Secures the disk room by which a result is larger than its request.
    fn secure_result(&mut self, serial: Serial, response: &Response) -> Result<()> {
        let Some(forward) = &self.transactions[&serial].forward else {
            return Ok(());
        };
        let Destinations { reply, failure, .. } = forward.destinations;
        let size = match response {
            Response::Success(result) if reply.is_some() => result.data.len(),
            Response::Failure(result) | Response::SoftError(_, result) if failure.is_some() => {
                result.data.len()
            }
            _ => 0,
        };
        let secured = cost_of_row(forward.body.content.data.len());
        self.check_disk_room(cost_of_row(size).saturating_sub(secured))?;
        let will_wait = !self.transactions[&serial].enlisted.is_empty();
        self.secure_commit(serial, will_wait)
    }

    fn close_forward(&mut self, serial: Serial) -> Forward {
        let forward = self
            .transaction_mut(serial)
            .forward
            .take()
            .expect("it is a forward's transaction");
        for id in forward.destinations.all() {
            self.free_place(id);
        }
        self.forwarders.free_worker(forward.queue, serial);
        forward
    }

    /// Admits what a request led to, under its correlation id and priority.
    fn follow_up(
        &mut self,
        request: &Header,
        queue: QueueId,
        durability: Option<Durability>,
        content: Content,
        sender: &Arc<str>,
    ) -> Serial {
        let config = &self.catalog.queue(queue).config;
        let now = self.now.wall;
        let due = config.first_due(None, now);
        let header = Header {
            queue,
            size: content.data.len() as u32,
            priority: request.priority,
            durability: durability.unwrap_or(config.durability),
            enqueued_at: now,
            correlation: request.correlation,
            not_before: due,
            expires_at: config.default_expiry(due, now),
            place: None,
            history: None,
            serial: self.new_serial(),
        };
        let sender = Arc::clone(sender);
        self.admit(header, Some(Arc::new(Body { content, sender })))
    }

    /// The queue of that name in `origin`'s space, made if the space allows it.
    fn sibling_queue(&mut self, origin: QueueId, name: &Name) -> Option<QueueId> {
        let lookup = self
            .catalog
            .look_up_in(self.catalog.queue(origin).space, name)
            .ok()?;
        Some(self.open_queue(lookup, name))
    }

    /// Takes back every forward without counting a try, and starts no more, ahead of a clean stop.
    pub fn stop_forwarding(&mut self) {
        self.forwarders.is_stopped = true;
        let forwards = self
            .transactions
            .iter()
            .filter(|(_, t)| t.forward.is_some());
        for serial in forwards.map(|(&serial, _)| serial).collect::<Vec<_>>() {
            self.recall_forward(serial);
        }
    }
}
