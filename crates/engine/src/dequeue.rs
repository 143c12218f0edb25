use std::{collections::BTreeSet, sync::Arc};

use atmiq_proto::model::{
    DeliveryId, Dequeue, ErrorKind, Message, MessageId, Principal, QueuePath, Result, Selector,
    Serial, TransactionId,
};

use super::{
    Answer, Body, BodySource, Caller, Engine, Header, QueueId, ReplyTo, lifecycle::State,
    waiters::Waiter,
};

impl Engine {
    /// Gives `None` if the request waits.
    pub(super) fn dequeue(
        &mut self,
        caller: &Caller,
        to: ReplyTo,
        transaction: Option<TransactionId>,
        path: &QueuePath,
        options: Dequeue,
        bodies: &mut dyn BodySource,
    ) -> Result<Option<Answer>> {
        let lookup = self.catalog.look_up(path)?;
        let transaction = self.joined(to.session, transaction)?;
        let queue = self.open_queue(lookup, &path.queue);
        let waiter = Waiter {
            queue,
            transaction,
            options,
            is_remote: matches!(caller.principal, Principal::Network(_)),
        };
        if let Some(serial) = self.select(waiter) {
            return self.serve_reader(to, serial, waiter, bodies).map(Some);
        }
        if options.wait {
            return self.waiters.add(to, waiter).map(|()| None);
        }
        if self.catalog.queue(queue).definition.is_paused && !options.peek {
            let queue = self.catalog.describe(queue);
            return Err(ErrorKind::NoMessage.because(format!("queue {queue} is paused")));
        }
        let which = match options.selector {
            Selector::Next => "",
            Selector::Correlation(_) => " with that correlation id",
            Selector::Id(_) => " with that id",
        };
        let queue = self.catalog.describe(queue);
        Err(ErrorKind::NoMessage.because(format!("no message{which} is available in {queue}")))
    }

    /// Serves the dequeues that were waiting for what this step made available, oldest first.
    pub(super) fn wake_waiters(&mut self, bodies: &mut dyn BodySource) {
        let mut candidates = BTreeSet::new();
        for serial in std::mem::take(&mut self.stirred) {
            let Some(slot) = self.messages.get(&serial) else {
                continue;
            };
            let selectors = [Selector::Next, Selector::Id(self.message_id(serial))];
            let selectors = selectors
                .into_iter()
                .chain(slot.correlation().map(Selector::Correlation));
            candidates.extend(selectors.filter_map(|s| self.waiters.first_in_line(slot.queue, s)));
        }
        for queue in std::mem::take(&mut self.resumed) {
            candidates.extend(self.waiters.heads_of_lines(queue));
        }
        while let Some((_, to)) = candidates.pop_first() {
            let waiter = self.waiters.get(to);
            let (queue, selector) = (waiter.queue, waiter.options.selector);
            if let Some(serial) = self.select(waiter) {
                self.waiters.remove(to);
                let result = match waiter.is_remote && waiter.takes_at_once() {
                    true => Ok(self.offer(to, serial)),
                    false => self.serve_reader(to, serial, waiter, bodies),
                };
                self.answer(to, result);
                candidates.extend(self.waiters.first_in_line(queue, selector));
            }
        }
    }

    pub(super) fn find_by_id(&self, queue: QueueId, id: MessageId) -> Option<Serial> {
        let serial = id.serial_in(self.meta.store)?;
        (self.messages.get(&serial)?.queue == queue).then_some(serial)
    }

    pub(super) fn select(&self, Waiter { queue, options, .. }: Waiter) -> Option<Serial> {
        match options.selector {
            _ if self.catalog.queue(queue).definition.is_paused && !options.peek => None,
            Selector::Next => self.catalog.queue(queue).first_ready(),
            Selector::Correlation(id) => self
                .catalog
                .queue(queue)
                .ready_like(id)
                .find(|serial| self.messages[serial].correlation() == Some(id)),
            Selector::Id(id) => self
                .find_by_id(queue, id)
                .filter(|serial| self.messages[serial].state.is_available()),
        }
    }

    pub(super) fn hand_over(
        &mut self,
        serial: Serial,
        reader: Waiter,
        delivery: DeliveryId,
        bodies: &mut dyn BodySource,
    ) -> Result<Message> {
        let body = self.load_body(serial, bodies)?;
        let found = body.content.buffer_type;
        if let Some(required) = reader.options.require_type.filter(|&type_| type_ != found) {
            return Err(ErrorKind::WrongType.because(format!(
                "the message is {}, not {}; it stays queued",
                found.name(),
                required.name()
            )));
        }
        let header = self.messages[&serial].header(serial);
        let mut message = self.message(&header, &body);
        if reader.options.short_names {
            self.shorten_names(&mut message.content);
        }
        match reader.transaction {
            _ if reader.options.peek => {}
            Some(transaction) => {
                self.set_state(serial, State::Locked);
                self.transaction_mut(transaction).work.dequeued.push(serial);
            }
            None => self.send_to_reader(delivery, header),
        }
        Ok(message)
    }

    /// Sets the message aside if its body is lost, so that it blocks nobody.
    pub(super) fn load_body(
        &mut self,
        serial: Serial,
        bodies: &mut dyn BodySource,
    ) -> Result<Arc<Body>> {
        if let Some(body) = self.resident.get(&serial) {
            return Ok(Arc::clone(body));
        }
        bodies.body(serial).map(Arc::new).map_err(|cause| {
            let id = self.message_id(serial);
            let queue = self.catalog.describe(self.messages[&serial].queue);
            tracing::error!(%id, queue, "cannot read a message: {cause}");
            if cause.kind() != ErrorKind::Damaged {
                return cause;
            }
            self.set_state(serial, State::Damaged);
            ErrorKind::Damaged.because(format!(
                "message {id} in {queue} is damaged and was set aside: {cause}"
            ))
        })
    }

    pub(super) fn message(&self, header: &Header, body: &Body) -> Message {
        Message {
            id: self.message_id(header.serial),
            content: body.content.clone(),
            sender: body.sender.to_string(),
            correlation: header.correlation,
            priority: header.priority,
            durability: header.durability,
            enqueued_at: header.enqueued_at,
            not_before: header.not_before,
            expires_at: header.expires_at,
            failures: header
                .history
                .as_ref()
                .map_or(0, |history| history.attempts),
            failure_reason: header
                .history
                .as_ref()
                .map(|history| history.reason.clone()),
            failed_in: header
                .history
                .as_ref()
                .and_then(|history| history.origin.clone()),
        }
    }
}
