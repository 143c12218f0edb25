use std::time::Instant;

use super::{
    CallOptions, Client, Timeout,
    connection::{Patience, VERDICT_PATIENCE},
    unexpected_reply,
};
use crate::{
    model::{Dequeue, Enqueued, Error, Message, NewMessage, QueuePath, Result, TransactionId},
    wire::{Reply, Request},
};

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
        let request = |transaction| Request::Enqueue {
            transaction,
            queue: queue.clone(),
            message: Box::new(message),
        };
        match self.queue_work(&queue.space, request, call)? {
            Reply::Enqueued(enqueued) => Ok(enqueued),
            _ => Err(unexpected_reply()),
        }
    }

    /// Takes a message from a queue, or fails with [`NoMessage`](crate::ErrorKind::NoMessage).
    ///
    /// In a transaction the message is locked until commit removes it or rollback returns it.
    /// Outside one it is removed at once, so a crash of the reader can lose it.
    pub fn dequeue(&mut self, queue: &QueuePath, options: Dequeue) -> Result<Message> {
        self.dequeue_with(queue, options, CallOptions::default())
    }

    /// [`Client::dequeue`] with call options.
    pub fn dequeue_with(
        &mut self,
        queue: &QueuePath,
        options: Dequeue,
        mut call: CallOptions,
    ) -> Result<Message> {
        call.outside_transaction |= options.peek;
        let request = |transaction| Request::Dequeue {
            transaction,
            queue: queue.clone(),
            options,
        };
        match self.queue_work(&queue.space, request, call)? {
            Reply::Message(message) => Ok(*message),
            _ => Err(unexpected_reply()),
        }
    }

    /// Dequeues and converts. A message that cannot be converted must not be committed away.
    pub(crate) fn dequeue_into<T>(
        &mut self,
        queue: &QueuePath,
        options: Dequeue,
        call: CallOptions,
        convert: impl FnOnce(&Message) -> Result<T>,
    ) -> Result<T> {
        let message = self.dequeue_with(queue, options, call)?;
        convert(&message).map_err(|cause| match options.peek {
            true => cause,
            false => self.note_undelivered(&[message], cause, call),
        })
    }

    /// Dooms the transaction that took messages which cannot reach the caller, or names the loss.
    pub(crate) fn note_undelivered(
        &mut self,
        taken: &[Message],
        cause: Error,
        call: CallOptions,
    ) -> Error {
        if let Some(transaction) = &mut self.transaction
            && !call.outside_transaction
        {
            transaction.doom(&cause);
            return cause;
        }
        let ids: Vec<_> = taken.iter().map(|message| message.id.to_string()).collect();
        cause.kind().because(match &ids[..] {
            [id] => format!("message {id} was taken and is lost: {cause}"),
            _ => format!(
                "{cause}; these messages were taken and are lost: {}",
                ids.join(" ")
            ),
        })
    }

    /// Makes a call to the home daemon that belongs to the current transaction, if there is one.
    pub(super) fn work(
        &mut self,
        request: impl FnOnce(Option<TransactionId>) -> Request,
        call: CallOptions,
    ) -> Result<Reply> {
        self.forget_parent();
        let request = request(self.joined(call).map(|transaction| transaction.id));
        self.work_at_home(&request, call, self.patience_for(&request, call))
            .inspect_err(|error| self.note_failure(error, call))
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
        self.call(request, patience)
    }

    pub(super) fn patience_for(&self, request: &Request, call: CallOptions) -> Patience {
        let transaction = self.joined(call);
        let is_waiting_dequeue =
            matches!(request, Request::Dequeue { options, .. } if options.wait);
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
