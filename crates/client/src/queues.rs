//! Putting messages on queues and taking them, one at a time or many for one sync.

use atmiq_proto::{
    model::{Dequeue, Enqueued, Message, NewMessage, QueuePath, Result},
    wire::{request, unexpected_reply},
};

use crate::{CallOptions, Client};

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
        self.coordinator().queue_work(&queue.space, request, call)
    }

    /// Takes a message from a queue, or fails with [`NoMessage`](atmiq_proto::model::ErrorKind::NoMessage).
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
        self.reader().dequeue(queue, options, call, Ok)
    }

    /// Puts all of `messages` on a queue in order, or none of them.
    ///
    /// There may be [`NewMessage::MAX_BATCH`] of them, whose bodies together fit the daemon's
    /// `max_message_size`. Outside a transaction they are on disk when this returns.
    pub fn enqueue_batch(
        &mut self,
        queue: &QueuePath,
        messages: Vec<NewMessage>,
    ) -> Result<Vec<Enqueued>> {
        self.enqueue_batch_with(queue, messages, CallOptions::default())
    }

    /// [`Client::enqueue_batch`] with call options.
    pub fn enqueue_batch_with(
        &mut self,
        queue: &QueuePath,
        messages: Vec<NewMessage>,
        call: CallOptions,
    ) -> Result<Vec<Enqueued>> {
        let count = messages.len();
        NewMessage::check_batch_len(count)?;
        let size = messages.iter().map(|m| m.content.data.len() as u64).sum();
        let coordinator = self.coordinator();
        (coordinator.routing.home.check_batch_size(size, call))
            .inspect_err(|error| coordinator.note_failure(error, call))?;
        let request = |transaction| request::EnqueueBatch {
            transaction,
            queue: queue.clone(),
            messages,
        };
        match coordinator.queue_work(&queue.space, request, call)? {
            all if all.len() == count => Ok(all),
            _ => Err(unexpected_reply()),
        }
    }

    /// Takes the message that [`Client::dequeue`] would, and those that are ready behind it.
    ///
    /// It gives at least one, whatever its size, and stops before it would pass `max_messages`
    /// or `max_bytes` of bodies. It may stop sooner, so a short batch does not mean that the
    /// queue is empty.
    pub fn dequeue_batch(
        &mut self,
        queue: &QueuePath,
        options: Dequeue,
        max_messages: usize,
        max_bytes: u64,
    ) -> Result<Vec<Message>> {
        let call = CallOptions::default();
        self.dequeue_batch_with(queue, options, max_messages, max_bytes, call)
    }

    /// [`Client::dequeue_batch`] with call options.
    pub fn dequeue_batch_with(
        &mut self,
        queue: &QueuePath,
        options: Dequeue,
        max_messages: usize,
        max_bytes: u64,
        call: CallOptions,
    ) -> Result<Vec<Message>> {
        self.reader()
            .dequeue_batch(queue, options.up_to(max_messages, max_bytes), call, Ok)
    }
}
