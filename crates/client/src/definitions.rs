//! An operator's requests about queues themselves.

use atmiq_proto::{
    model::{QueuePath, Result},
    wire::{QueueCall, QueueReply, QueueRequest, Reply, Request},
};

use super::{CallOptions, Client, unexpected_reply};

impl Client {
    pub fn about_queue(&mut self, queue: &QueuePath, call: QueueCall) -> Result<QueueReply> {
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
