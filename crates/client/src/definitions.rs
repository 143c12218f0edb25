//! An operator's requests about queues themselves.

use atmiq_proto::{
    model::{QueuePath, Result},
    wire::{QueueCall, QueueReply, request},
};

use super::{CallOptions, Client};

impl Client {
    pub fn about_queue(&mut self, queue: &QueuePath, call: QueueCall) -> Result<QueueReply> {
        let request = request::AboutQueue {
            queue: queue.clone(),
            call,
        };
        self.queue_work(&queue.space, |_| request, CallOptions::default())
    }
}
