//! How a forward ends: with a reply, with a failed try, or taken back at no cost.

use std::sync::Arc;

use atmiq_proto::{
    model::{BufferType, Content, Durability, ErrorKind, Fate, Rejection, Result, Serial},
    wire::Response,
};

use super::{Forward, Forwarders, buffer_of};
use crate::{
    Body, Header, QueueId,
    core::{Cause, Core, cost_of_row, disk, retry, stored_size},
    parts::coordinator::Coordinator,
};

const SPOILT: &str = "the service left the transaction unable to commit";

impl Forward {
    /// Secures the disk room by which a result is larger than its request.
    fn secure(&self, core: &mut Core, result: &Content) -> Result<()> {
        let Content { data, headers, .. } = &self.body.content;
        let secured = cost_of_row(stored_size(data, headers));
        // It may get the request's headers.
        let size = stored_size(&result.data, &result.headers) + stored_size(&[], headers);
        core.check_disk_room(cost_of_row(size).saturating_sub(secured))
    }

    /// Admits what the request led to, under its correlation id and priority.
    fn follow_up(
        &self,
        core: &mut Core,
        queue: QueueId,
        durability: Option<Durability>,
        body: Body,
    ) -> Serial {
        let request = core.messages[&self.message].header(self.message);
        let defaults = core.new_header(queue, &body.content, request.correlation);
        let header = Header {
            priority: request.priority,
            durability: durability.unwrap_or(defaults.durability),
            ..defaults
        };
        core.admit(header, Some(Arc::new(body)))
    }
}

impl Forwarders {
    /// Commits the removal of the request, with the reply and the service's own work.
    pub fn succeed(
        &mut self,
        core: &mut Core,
        coordinator: &mut Coordinator,
        serial: Serial,
        reply: &Content,
        server: &Arc<str>,
    ) {
        let forward = &self.open[&serial];
        self.waits.clear(core, forward);
        let room = (forward.destinations.reply).map_or(Ok(()), |_| forward.secure(core, reply));
        let will_wait = coordinator.has_enlisted(serial);
        if room.is_err() {
            return self.wait_for_disk(core, serial);
        }
        let forward = self.close(core, serial);
        (core.transactions.work_mut(serial).dequeued).push(forward.message);
        if let Some(queue) = forward.destinations.reply {
            let has_own = !reply.headers.is_empty();
            let content = Content {
                user_code: reply.user_code,
                headers: (if has_own {
                    reply
                } else {
                    &forward.body.content
                })
                .headers
                .clone(),
                ..buffer_of(reply)
            };
            let (durability, sender) = (forward.body.content.reply_durability, Arc::clone(server));
            let reply = forward.follow_up(core, queue, durability, Body { content, sender });
            core.transactions.work_mut(serial).enqueued.push(reply);
        }
        coordinator.commit_own(core, serial, forward.queue);
        if will_wait {
            self.await_release(forward.queue, serial);
        }
    }

    /// How often the request of an open forward has failed, and why it last did.
    pub fn failures_of(&self, core: &Core, serial: Serial) -> Option<Box<(u32, String)>> {
        let (count, reason) = core.messages[&self.open.get(&serial)?.message].failures();
        reason.map(|reason| Box::new((count, reason.to_owned())))
    }

    /// Counts a failed try, unless a setback was to blame. After the last, the request goes to
    /// its error queue.
    pub fn fail(&mut self, core: &mut Core, serial: Serial, response: Response) {
        if self.postpone_for_setback(core, serial) {
            return self.recall(core, serial);
        }
        let (reason, reply) = match response {
            Response::Success(_) => (SPOILT.into(), None),
            Response::Failure(reply) | Response::SoftError(_, reply) => {
                let reason = format!("the service failed with code {}", reply.user_code);
                (reason, Some(reply))
            }
            Response::Error(error) => (error.to_string(), None),
        };
        self.reject(core, serial, Rejection::new(Fate::Retry, reason), reply);
    }

    /// Counts a failed try, whatever was to blame.
    pub fn reject(
        &mut self,
        core: &mut Core,
        serial: Serial,
        Rejection { reason, fate }: Rejection,
        reply: Option<Content>,
    ) {
        let forward = &self.open[&serial];
        self.waits.clear(core, forward);
        let destinations = match (forward.destinations, fate) {
            (held, Fate::Park) => held.of_last_try(core, forward.message, &forward.body.content),
            (held, _) => held,
        };
        let config = &core.catalog.queue(forward.queue).config;
        let has_own_error_queue = config.error_queue.is_some();
        let is_wanted = destinations.failure.is_some() && !config.failure_gets_request;
        let reply = reply.filter(|reply| is_wanted && reply.buffer_type != BufferType::Null);
        if (reply.as_ref()).is_some_and(|reply| forward.secure(core, reply).is_err()) {
            return self.wait_for_disk(core, serial);
        }
        let forward = self.roll_back(core, serial);
        let Some(error_queue) = destinations.error else {
            return retry::retry_later(core, forward.message, &reason, fate.due());
        };
        if let Some(queue) = destinations.failure {
            let mut body = Body::clone(&forward.body);
            if let Some(reply) = reply {
                (body.content.buffer_type, body.content.data) = (reply.buffer_type, reply.data);
            }
            let durability = Some(core.messages[&forward.message].durability);
            let failure = forward.follow_up(core, queue, durability, body);
            core.publish(failure);
        }
        if !has_own_error_queue {
            let difference = "with no errorq, Enduro/X drops a request whose tries are spent; \
                              here it goes to the space's error queue";
            self.note_difference(core, forward.queue, difference);
        }
        retry::give_up_on(core, forward.message, error_queue, reason);
    }

    /// Ends the forward, if any, of a transaction that was rolled back over its service's head.
    pub fn abort(&mut self, core: &mut Core, serial: Serial, cause: &str) {
        match self.open.get(&serial).map(|forward| forward.has_begun) {
            Some(true) => {
                let error = ErrorKind::ServiceError.because(cause);
                self.fail(core, serial, Response::Error(error));
            }
            Some(false) => self.recall(core, serial),
            None => {}
        }
    }

    /// Takes back a forward that has failed through no fault of its message. It costs no try.
    pub fn recall(&mut self, core: &mut Core, serial: Serial) {
        let forward = self.roll_back(core, serial);
        core.release(forward.message);
    }

    fn wait_for_disk(&mut self, core: &mut Core, serial: Serial) {
        self.hold(core, disk::RETRY);
        self.recall(core, serial);
    }

    /// Leaves the request locked.
    fn roll_back(&mut self, core: &mut Core, serial: Serial) -> Forward {
        if core.transactions.contains_key(&serial) {
            core.abort(serial, Cause::Refused);
        }
        self.close(core, serial)
    }

    fn close(&mut self, core: &mut Core, serial: Serial) -> Forward {
        let forward = self.open.remove(&serial).expect("a forward ends once");
        forward.destinations.free(core);
        self.free_worker(forward.queue, serial);
        forward
    }
}
