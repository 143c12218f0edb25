//! Waits that another thread can end.
//!
//! A watch is a request that waits while the connection is used for other calls, or for none. Its
//! answer only says to look again. So one thread can sleep on many connections.

use std::{os::fd::RawFd, time::Instant};

use atmiq_proto::{
    model::{LARGEST_MESSAGE, Result},
    wire::{CONNECTION, Call, CallId, Reply, ReplyFrame, Request, unexpected_reply},
};

use super::{CallLimits, Connection, ConnectionId, Session};
use crate::transport::Sleeper;

#[derive(Clone, Copy)]
pub(super) struct Watch {
    pub call: CallId,
    looked_at: Instant,
}

impl Connection {
    /// Takes in what has come between calls, and keeps the heartbeat going.
    fn look(&mut self) -> Result<()> {
        self.decoder.make_room(self.link.input_len())?;
        self.link.read(self.decoder.input())?;
        while let Some(frame) = self.decoder.next::<ReplyFrame>(2 * LARGEST_MESSAGE)? {
            match frame {
                (CONNECTION, Ok(Reply::Done)) => {}
                (CONNECTION, Ok(Reply::Recall)) => self.is_recalled = true,
                (call, _) if self.watch.take_if(|watch| watch.call == call).is_some() => {}
                _ => return Err(unexpected_reply()),
            }
            self.note_life();
        }
        if let (Some(watch), Some(heartbeat)) = (&mut self.watch, &mut self.heartbeat) {
            heartbeat.note_wait(std::mem::replace(&mut watch.looked_at, Instant::now()).elapsed());
            if heartbeat.has_stopped() {
                return Err(unexpected_reply());
            } else if heartbeat.take_ping() {
                self.outbox.push(&(CONNECTION, Request::Cancel), None)?;
            }
        }
        if !self.outbox.is_empty() || self.link.has_backlog() {
            self.link.send(&mut self.outbox)?;
        }
        Ok(())
    }
}

impl Session {
    /// If `step` fails, the connection ends, and the next call says so.
    fn with_watch<T>(&mut self, step: impl FnOnce(&mut Connection) -> Result<T>) -> Option<T> {
        let open = (self.connection.as_mut()).filter(|_| self.generation.is_current())?;
        step(open).inspect_err(|_| self.disconnect()).ok()
    }

    /// A call that gives up with `Interrupted` when the sleeper is woken, or at a signal.
    pub(crate) fn ask_asleep<C: Call>(
        &mut self,
        request: C,
        deadline: Option<Instant>,
        sleeper: &Sleeper,
    ) -> Result<C::Reply> {
        let limits = CallLimits {
            interruptible: true,
            ..CallLimits::until(deadline)
        };
        self.connection
            .iter_mut()
            .for_each(|open| open.bell = Some(sleeper.bell.clone()));
        let reply = self.ask_within(request, limits);
        self.connection.iter_mut().for_each(|open| open.bell = None);
        reply
    }

    /// Does nothing if it has a watch.
    pub(crate) fn watch(&mut self, request: impl Call<Reply = ()>) {
        self.with_watch(|open| {
            if open.watch.is_none() {
                open.last_call += 1;
                let (call, looked_at) = (open.last_call, Instant::now());
                open.watch = Some(Watch { call, looked_at });
                open.send_now(call, &request.into())?;
            }
            Ok(())
        });
    }

    /// Whether it has a watch that is unanswered.
    pub(crate) fn is_watching(&mut self) -> bool {
        self.watch_mark().is_some()
            && self.with_watch(Connection::look).is_some()
            && self.watch_mark().is_some()
    }

    /// It changes with anything after which a sleep on the connection must begin anew.
    pub(crate) fn watch_mark(&self) -> Option<(ConnectionId, CallId)> {
        let open = self.connection().filter(|open| open.watch.is_some())?;
        Some((self.last_connection, open.last_call))
    }

    /// What becomes readable with the watch's answer, and when to look again in any case. `None`
    /// if there is reason to look now.
    pub(crate) fn prepare_to_sleep(&mut self) -> Option<(RawFd, Option<Instant>)> {
        self.watch_mark()?;
        self.with_watch(|open| {
            if open.is_closed() {
                return Err(unexpected_reply());
            }
            let step = open
                .heartbeat
                .as_ref()
                .map(|beat| Instant::now() + beat.step());
            Ok(open.link.prepare_to_sleep().map(|socket| (socket, step)))
        })?
    }
}
