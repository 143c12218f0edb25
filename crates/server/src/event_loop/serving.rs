//! Whose requests are taken, in what order, and who must wait or go when memory is short.

use std::time::Instant;

use atmiq_engine::{Output, ReplyTo, SessionId};
use atmiq_proto::{
    model::Result,
    wire::{CONNECTION, Reply, Request},
};

use super::{EventLoop, budget::Budget};

/// The library sends one request at a time, perhaps after a posted one or with its cancellation.
const REQUESTS_PER_VISIT: usize = 4;

const FRAMES_PER_BUDGET: usize = 4;
const LEAST_BUDGET: usize = 64 << 20;

/// Only a ring of a request arrives in each turn, and a turn may include a sync.
const LEAST_REQUEST_PROGRESS: usize = 512 << 10;
/// Everyone waits for replies to be read, and the daemon has little else to do.
const LEAST_REPLY_PROGRESS: usize = 8 << 20;

/// For requests, and for replies.
pub(super) fn budgets(max_frame_len: u64) -> (Budget, Budget) {
    let limit = (FRAMES_PER_BUDGET * max_frame_len as usize).max(LEAST_BUDGET);
    (
        Budget::new(limit, LEAST_REQUEST_PROGRESS),
        Budget::new(limit, LEAST_REPLY_PROGRESS),
    )
}

impl EventLoop {
    pub(super) fn make_runnable(&mut self, session: SessionId) {
        if let Some(connection) = self.connections.get_mut(&session)
            && !std::mem::replace(&mut connection.is_runnable, true)
        {
            self.runnable.push_back(session);
        }
    }

    /// Visits each once. One that fills the batch goes behind those that it kept out.
    pub(super) fn serve_runnable(&mut self) {
        for _ in 0..self.runnable.len() {
            let has_room = !self.commit_loop.batch_is_full();
            let Some(session) = self.runnable.pop_front_if(|_| has_room) else {
                return;
            };
            let served = self.serve(session);
            self.cut_off_on_error(session, served);
        }
    }

    fn serve(&mut self, session: SessionId) -> Result<()> {
        self.flush(session)?;
        let Some(connection) = self.connections.get_mut(&session) else {
            return Ok(());
        };
        connection.is_runnable = false;
        connection.report_reads(&mut self.commit_loop);
        // A client that does not read is not listened to. It gives notice when it has read.
        if connection.held_for_replies() > 0 {
            return Ok(());
        }
        // Any request may have a large reply.
        if self.replies.is_spent() {
            self.replies.make_wait(session);
            return Ok(());
        }
        let (now, max_len) = (self.clock.now(), self.commit_loop.max_frame_len());
        let (mut received, mut taken) = (None, 0);
        let has_more = loop {
            if taken == REQUESTS_PER_VISIT || self.commit_loop.batch_is_full() {
                break true;
            }
            match connection.next_request(max_len)? {
                // A ping, whose answer waits for no batch.
                Some((call @ CONNECTION, Ok(Request::Cancel))) => {
                    connection.queue_reply(Output::new(ReplyTo { session, call }, Ok(Reply::Done)));
                    break true;
                }
                Some((call, Ok(request))) => {
                    if matches!(request, Request::Hello { .. }) {
                        self.ungreeted.remove(&session);
                    }
                    self.commit_loop.handle(session, call, request, now);
                    taken += 1;
                }
                Some((call, Err(refusal))) => {
                    connection.queue_reply(Output::new(ReplyTo { session, call }, Err(refusal)));
                    break true;
                }
                None if received.is_some() => break connection.peer.has_unread_input(),
                // A request that fits in a ring is never kept waiting by those that do not.
                None if connection.held_for_requests() > 0
                    && self.requests.is_spent()
                    && self.requests.largest_holder() != Some(session) =>
                {
                    if connection.peer.input_len() > 0 {
                        self.requests.make_wait(session);
                    }
                    break false;
                }
                None => received = Some(connection.receive()?),
            }
        };
        let (held, received) = (connection.held_for_requests(), received.unwrap_or(0));
        self.requests.note(session, held, received);
        if received > 0 {
            self.expect(session);
        }
        if has_more {
            self.make_runnable(session);
        }
        Ok(())
    }

    pub(super) fn flush(&mut self, session: SessionId) -> Result<()> {
        while let Some(connection) = self.connections.get_mut(&session) {
            let sent = connection.flush(self.replies.room())?;
            let held = connection.held_for_replies();
            let has_more = connection.has_unencoded_replies();
            self.replies.note(session, held, sent);
            if sent > 0 {
                self.expect(session);
            }
            if held > 0 || !has_more {
                break;
            }
            if self.replies.is_spent() {
                self.replies.make_wait(session);
                break;
            }
        }
        Ok(())
    }

    pub(super) fn cut_off_stalled(&mut self) {
        let now = Instant::now();
        if self.replies.is_spent() {
            self.requests.call_off_trial();
        }
        for (stalled, fault) in [
            (self.replies.stalled(now), "it does not read its replies"),
            (self.requests.stalled(now), "it does not finish its request"),
        ] {
            for session in stalled {
                // One that is in line is waiting for the daemon.
                let connection = self.connections.get(&session);
                if connection.is_some_and(|c| !c.is_runnable) {
                    self.cut_off(session, &format!("{fault}, and others need the memory"));
                }
            }
        }
    }

    pub(super) fn release_waiting(&mut self) {
        let released = self.replies.release_waiting().into_iter();
        for session in released.chain(self.requests.release_waiting()) {
            self.make_runnable(session);
        }
    }
}
