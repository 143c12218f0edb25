//! How the loop finds its work: it looks, polls for a moment if that pays, and then sleeps.
//!
//! A client that has just moved some bytes often moves more at once. Until the loop sleeps it
//! looks at that client's rings itself, which spares both sides the system calls of a notice.

use std::{
    os::fd::AsFd,
    time::{Duration, Instant},
};

use atmiq_client::transport::Peer;
use atmiq_engine::SessionId;
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, ppoll},
    sys::epoll::{EpollEvent, EpollTimeout},
};

use super::{EventLoop, FILES, LISTENER, NETWORK, NOTICES, SIGNALS, STORE, budget::LOOK_INTERVAL};

/// How long a loop that does not sleep keeps looking at a client that is still.
const EXPECTED_FOR: Duration = Duration::from_millis(5);

/// Among more, those that wait for a reply are not looked at, since each look would meet them all.
const FEW_EXPECTED: usize = 16;

/// How long clients that give notice may be kept waiting by those that need not.
const EVENTS_INTERVAL: Duration = Duration::from_micros(15);

const NOTICES_PER_POLL: usize = 64;

/// So that a dequeue is known to have arrived without waiting for its client's next call.
const RECEIPT_SWEEP: Duration = Duration::from_millis(100);

impl EventLoop {
    /// Call it only for a client that has got somewhere, or one that is stuck would be served
    /// again and again.
    pub(super) fn expect(&mut self, session: SessionId) {
        let until = self.looked_at + EXPECTED_FOR;
        if let Some(connection) = self.connections.get_mut(&session)
            && let Peer::Local(peer) = &connection.peer
            && connection.expected_until.replace(until).is_none()
        {
            peer.set_expected(true);
            self.expected.push(session);
        }
    }

    /// Returns once there may be something to do.
    pub(super) fn await_work(&mut self, events: &mut [EpollEvent]) -> nix::Result<()> {
        if self.look(events)? {
            return Ok(());
        }
        let deadline = self
            .timeout()
            .and_then(|span| self.looked_at.checked_add(span));
        let (mut poller, mut found) = (self.poller, Ok(false));
        poller.poll(deadline, || {
            found = self.look(events);
            found != Ok(false)
        });
        self.poller = poller;
        let began = Instant::now();
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(began));
        if found? || timeout == Some(Duration::ZERO) || self.look_at_expected(false) {
            return Ok(());
        }
        self.take_events(events, timeout)?;
        self.looked_at = Instant::now();
        self.poller.note_sleep(self.looked_at - began);
        Ok(())
    }

    /// Finds out who has work, and says whether there is any. It never waits.
    pub(super) fn look(&mut self, events: &mut [EpollEvent]) -> nix::Result<bool> {
        self.looked_at = Instant::now();
        let mut found = self.look_at_expected(true) | self.commit_loop.is_ready();
        if (!found && self.expected.is_empty()) || self.looked_at >= self.asked_at + EVENTS_INTERVAL
        {
            self.asked_at = self.looked_at;
            found |= self.take_events(events, Some(Duration::ZERO))?;
        }
        Ok(found)
    }

    /// Says whether any has news. Unless the loop `stays_awake`, all must give notice from now on.
    fn look_at_expected(&mut self, stays_awake: bool) -> bool {
        let (now, mut found) = (self.looked_at, false);
        let is_crowd = self.expected.len() > FEW_EXPECTED;
        self.expected.retain(|session| {
            let Some(connection) = self.connections.get_mut(session) else {
                return false;
            };
            let Peer::Local(peer) = &connection.peer else {
                return false;
            };
            let is_dropped = !stays_awake || (is_crowd && connection.awaits_reply());
            let until = &mut connection.expected_until;
            if until.take_if(|until| is_dropped || *until <= now).is_some() {
                peer.set_expected(false);
            }
            if !connection.is_runnable && peer.has_news() {
                connection.is_runnable = true;
                self.runnable.push_back(*session);
                // It is expected again only if its visit gets somewhere.
                *until = until.and(Some(now));
                found = true;
            }
            until.is_some()
        });
        found
    }

    /// How long the loop may wait.
    fn timeout(&self) -> Option<Duration> {
        let awaits_write = self.commit_loop.batch_is_full() && self.commit_loop.is_writing();
        let has_work = !self.runnable.is_empty() || !self.closing.is_empty();
        if self.more_to_accept || (has_work && !awaits_write) {
            return Some(Duration::ZERO);
        }
        let deadline = self.commit_loop.next_deadline();
        let is_pressed = self.requests.is_spent() || self.replies.is_spent();
        let spans = [
            deadline.map(|tick| tick.since(self.clock.now().tick)),
            (!self.awaiting_reads.is_empty()).then_some(RECEIPT_SWEEP),
            is_pressed.then_some(LOOK_INTERVAL),
            self.resolvers.timeout(),
            self.upkeep.timeout(),
        ];
        spans.into_iter().flatten().min()
    }

    /// Takes in what the kernel has to tell. Says whether there was anything.
    fn take_events(
        &mut self,
        events: &mut [EpollEvent],
        timeout: Option<Duration>,
    ) -> nix::Result<bool> {
        let count = match self.await_events(events, timeout) {
            Err(Errno::EINTR) => 0,
            count => count?,
        };
        for event in &events[..count] {
            match event.data() {
                SIGNALS => self.take_signals()?,
                LISTENER => self.more_to_accept = true,
                NETWORK => self.accept_from_network(),
                // The turn's commit finds what has ended.
                STORE => {}
                FILES => self.upkeep.note_change(),
                NOTICES => {
                    for _ in 0..NOTICES_PER_POLL {
                        let Some(session) = self.listener.next_notice() else {
                            break;
                        };
                        self.make_runnable(session);
                    }
                }
                session => match self.connections.get(&session) {
                    Some(connection) if connection.peer.has_left() => {
                        self.close_soon(session, true)
                    }
                    _ => self.make_runnable(session),
                },
            }
        }
        if self.more_to_accept {
            self.accept();
        }
        Ok(count > 0)
    }

    fn await_events(
        &self,
        events: &mut [EpollEvent],
        timeout: Option<Duration>,
    ) -> nix::Result<usize> {
        let millis = match timeout {
            None => EpollTimeout::NONE,
            Some(Duration::ZERO) => EpollTimeout::ZERO,
            // Epoll counts in whole milliseconds.
            Some(span) if span.as_millis() == 0 => {
                let epoll = PollFd::new(self.epoll.0.as_fd(), PollFlags::POLLIN);
                ppoll(&mut [epoll], Some(span.into()), None)?;
                EpollTimeout::ZERO
            }
            Some(span) => (span.as_micros().div_ceil(1000).try_into()).unwrap_or(EpollTimeout::MAX),
        };
        self.epoll.wait(events, millis)
    }
}
