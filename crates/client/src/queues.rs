use std::time::Instant;

use atmiq_proto::{
    model::{Dequeue, Enqueued, Message, NewMessage, QueuePath, Result, TransactionId},
    wire::{Call, FromReply, Reply, Request, Waits, request},
};

use super::{
    CallOptions, Client, Timeout,
    connection::{Patience, VERDICT_PATIENCE},
    unexpected_reply,
};

fn only(mut taken: Vec<Message>) -> Result<Message> {
    taken.pop().ok_or_else(unexpected_reply)
}

impl Client {
    /// Puts a message on a queue. Outside a transaction it is on disk when this returns.
    pub fn enqueue(&mut self, queue: &QueuePath, message: NewMessage) -> Result<Enqueued> {
        self.enqueue_with(queue, message, CallOptions::default())
    }

    /// [`Client::enqueue`] with call options.
    pub fn enqueue_with(
        &mut self,
        queue: &QueuePath,
        message: NewMessage,
        call: CallOptions,
    ) -> Result<Enqueued> {
        let request = |transaction| request::Enqueue {
            transaction,
            queue: queue.clone(),
            message: Box::new(message),
        };
        self.queue_work(&queue.space, request, call)
    }

    /// Takes a message from a queue, or fails with [`NoMessage`](crate::ErrorKind::NoMessage).
    ///
    /// In a transaction the message is locked until commit removes it or rollback returns it.
    /// Outside one it is gone once this returns. If the daemon is lost first, this asks its
    /// successor to put the message back, and tries again.
    pub fn dequeue(&mut self, queue: &QueuePath, options: Dequeue) -> Result<Message> {
        self.dequeue_with(queue, options, CallOptions::default())
    }

    /// [`Client::dequeue`] with call options.
    pub fn dequeue_with(
        &mut self,
        queue: &QueuePath,
        options: Dequeue,
        call: CallOptions,
    ) -> Result<Message> {
        self.take(queue, options, call, only)
    }

    /// Dequeues and converts. A message that cannot be converted is not consumed.
    pub fn dequeue_into<T>(
        &mut self,
        queue: &QueuePath,
        options: Dequeue,
        call: CallOptions,
        convert: impl FnOnce(&Message) -> Result<T>,
    ) -> Result<T> {
        self.take(queue, options, call, |taken| convert(&only(taken)?))
    }

    /// Makes a call to the home daemon that belongs to the current transaction, if there is one.
    pub(super) fn work<C: Call>(
        &mut self,
        request: impl FnOnce(Option<TransactionId>) -> C,
        call: CallOptions,
    ) -> Result<C::Reply> {
        self.forget_parent();
        let request = request(self.joined(call).map(|transaction| transaction.id)).into();
        self.work_at_home(&request, call, self.patience_for(&request, call))
            .inspect_err(|error| self.note_failure(error, call))
            .and_then(C::Reply::from_reply)
    }

    pub(super) fn work_at_home(
        &mut self,
        request: &Request,
        call: CallOptions,
        patience: Patience,
    ) -> Result<Reply> {
        if let Some(transaction) = &mut self.transaction {
            transaction.involves_daemon |= !call.outside_transaction;
        }
        let reply = self.call(request, patience)?;
        if let Some(transaction) = self
            .transaction
            .as_mut()
            .filter(|_| !call.outside_transaction)
        {
            transaction.note_work(request, &reply);
        }
        Ok(reply)
    }

    pub(super) fn patience_for(&self, request: &Request, call: CallOptions) -> Patience {
        let transaction = self.joined(call);
        let is_waiting_dequeue = request.nature().waits == Waits::ForMessage;
        let own_deadline = match call.timeout.or(self.timeout) {
            Timeout::Default if is_waiting_dequeue && transaction.is_some() => None,
            timeout => timeout.deadline(Instant::now()),
        };
        // The daemon ends a call at the transaction's timeout. This is for a daemon that hangs.
        let backstop = transaction.and_then(|transaction| {
            transaction
                .deadline?
                .max(Instant::now())
                .checked_add(VERDICT_PATIENCE)
        });
        Patience {
            deadline: own_deadline.into_iter().chain(backstop).min(),
            no_block: call.no_block,
            interruptible: call.interruptible,
        }
    }
}
