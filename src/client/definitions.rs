//! An operator's requests about queues themselves.

use super::{CallOptions, Client, unexpected_reply};
use crate::{
    model::{QueuePath, Result},
    wire::{QueueCall, QueueReply, QueueRequest, Reply, Request},
};

impl Client {
    pub(crate) fn about_queue(&mut self, queue: &QueuePath, call: QueueCall) -> Result<QueueReply> {
        let request = QueueRequest {
            queue: queue.clone(),
            call,
        };
        let request = |_| Request::Queue(Box::new(request));
        match self.queue_work(&queue.space, request, CallOptions::default())? {
            Reply::Queue(reply) => Ok(*reply),
            _ => Err(unexpected_reply()),
        }
    }
}
