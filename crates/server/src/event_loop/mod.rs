//! Each turn gathers all the work that is waiting, commits once, and replies.

mod admission;
mod budget;
mod connection;
mod introduction;
mod path_watch;
mod serving;
mod upkeep;
mod waiting;

use std::{
    collections::{BTreeMap, VecDeque},
    path::PathBuf,
    sync::Arc,
    time::Instant,
};

use atmiq_client::transport::{Listener, Peer, Poller};
use atmiq_engine::{Now, Output, Receipt, SessionId, Tick, config::Config};
use atmiq_proto::{
    model::{Result, Timestamp},
    wire::{POSTED, Reply},
};
use atmiq_store::Wakeup;
use foldhash::{HashMap, HashSet};
use nix::sys::{
    epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags},
    signalfd::SignalFd,
};

use self::{budget::Budget, connection::Connection, upkeep::Upkeep};
use crate::{commit_loop::CommitLoop, network::Network, resolvers::Resolvers};

// Epoll keys. All others are session ids.
const SIGNALS: u64 = 0;
const LISTENER: u64 = 1;
const NOTICES: u64 = 2;
const NETWORK: u64 = u64::MAX;
const STORE: u64 = u64::MAX - 1;
const FILES: u64 = u64::MAX - 2;

const BY_EDGE: EpollFlags = EpollFlags::EPOLLIN.union(EpollFlags::EPOLLET);

const EVENTS_PER_POLL: usize = 256;

/// How often a turn looks again for work that came while it was busy, before it syncs.
const EXTRA_LOOKS: usize = 4;

pub(super) struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now(&self) -> Now {
        Now {
            tick: Tick::default().after(self.0.elapsed()),
            wall: Timestamp::now(),
        }
    }
}

/// By edge, so that an accept that keeps failing does not spin.
fn listen_to(epoll: &Epoll, listener: &Listener) -> nix::Result<()> {
    epoll.add(listener.file.listener(), EpollEvent::new(BY_EDGE, LISTENER))
}

pub(super) struct EventLoop {
    commit_loop: CommitLoop,
    /// The one that the listener and the network go by.
    config: Arc<Config>,
    listener: Listener,
    upkeep: Upkeep,
    network: Option<Network>,
    resolvers: Resolvers,
    signals: SignalFd,
    clock: Clock,
    epoll: Epoll,
    max_clients: usize,
    connections: HashMap<SessionId, Connection>,
    last_session: SessionId,
    /// Connections that may have work, first come first.
    runnable: VecDeque<SessionId>,
    /// Connections that wait for a turn with room to close them, and whether each client has left.
    closing: BTreeMap<SessionId, bool>,
    /// Clients that will send no notice.
    expected: Vec<SessionId>,
    poller: Poller,
    /// When the loop last looked for work.
    looked_at: Instant,
    /// When it last asked the kernel for events.
    asked_at: Instant,
    /// Clients that have not greeted, and since when.
    ungreeted: BTreeMap<SessionId, Instant>,
    /// For requests that have arrived in part.
    requests: Budget,
    /// For replies that have not been read.
    replies: Budget,
    more_to_accept: bool,
    awaiting_reads: HashSet<SessionId>,
    stopping: bool,
}

impl EventLoop {
    /// A change to one of `files` wakes it.
    pub fn new(
        mut commit_loop: CommitLoop,
        mut listener: Listener,
        resolvers: Resolvers,
        signals: SignalFd,
        clock: Clock,
        max_clients: usize,
        files: Vec<PathBuf>,
    ) -> nix::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(&signals, EpollEvent::new(EpollFlags::EPOLLIN, SIGNALS))?;
        listen_to(&epoll, &listener)?;
        if let Some(queue) = listener.notice_queue() {
            epoll.add(queue, EpollEvent::new(EpollFlags::EPOLLIN, NOTICES))?;
        }
        let wakeup = Wakeup::new()?;
        epoll.add(&wakeup, EpollEvent::new(BY_EDGE, STORE))?;
        commit_loop.set_wakeup(wakeup);
        let (requests, replies) = serving::budgets(commit_loop.max_frame_len());
        listener.file.set_shared(commit_loop.admits_other_users());
        Ok(Self {
            config: Arc::clone(commit_loop.config()),
            commit_loop,
            listener,
            upkeep: Upkeep::new(files, &epoll),
            network: None,
            resolvers,
            signals,
            clock,
            epoll,
            max_clients,
            connections: HashMap::default(),
            last_session: NOTICES,
            runnable: VecDeque::new(),
            closing: BTreeMap::new(),
            expected: Vec::new(),
            poller: Poller::default(),
            looked_at: Instant::now(),
            asked_at: Instant::now(),
            ungreeted: BTreeMap::new(),
            requests,
            replies,
            more_to_accept: false,
            awaiting_reads: HashSet::default(),
            stopping: false,
        })
    }

    /// Says whether a signal asked for the stop. It keeps `in_force` up to date.
    pub fn run(
        mut self,
        in_force: &mut Arc<Config>,
        on_upkeep: &dyn Fn() -> bool,
    ) -> nix::Result<bool> {
        let mut events = [EpollEvent::empty(); EVENTS_PER_POLL];
        while !self.stopping && !self.commit_loop.is_replaced() {
            self.resolvers.start_due();
            self.await_work(&mut events)?;
            self.serve_runnable();
            for _ in 0..EXTRA_LOOKS {
                if !self.commit_loop.has_changes()
                    || self.commit_loop.batch_is_full()
                    || !self.look(&mut events)?
                {
                    break;
                }
                self.serve_runnable();
            }
            self.close_some();
            self.cut_off_stalled();
            self.follow_reload();
            self.commit_and_reply();
            if self.expel() {
                self.commit_and_reply();
            }
            self.sweep_receipts();
            self.release_waiting();
            if !Arc::ptr_eq(in_force, self.commit_loop.config()) {
                *in_force = Arc::clone(self.commit_loop.config());
            }
            self.keep_socket(on_upkeep)?;
        }
        let was_asked = self.stopping;
        self.stop();
        Ok(was_asked)
    }

    fn take_signals(&mut self) -> nix::Result<()> {
        while let Some(signal) = self.signals.read_signal()? {
            match signal.ssi_signo as i32 {
                libc::SIGHUP => self.commit_loop.reload(),
                libc::SIGCHLD => self.resolvers.reap(),
                _ => self.stopping = true,
            }
        }
        Ok(())
    }

    fn commit_and_reply(&mut self) {
        // Closing a connection can add to the next batch, which must not wait for an event.
        loop {
            let open = self.connections.len();
            let mut lost = false;
            for output in self.commit_loop.commit(self.clock.now()) {
                lost |= !self.reply(output);
            }
            if !lost && self.connections.len() == open && !self.commit_loop.has_changes() {
                return;
            }
        }
    }

    /// Says whether the client was still there.
    fn reply(&mut self, output: Output) -> bool {
        let session = output.to.session;
        if let Ok(Reply::Loan(loan)) = &output.result {
            self.introduce(session, loan);
        }
        // A message that has gone to the network cannot be taken back, so look once more.
        let takes_messages = !matches!(output.receipt, None | Some(Receipt::Outcome(_)));
        let peer = self.connections.get(&session).map(|it| &it.peer);
        if takes_messages && peer.is_some_and(|peer| !peer.is_local() && peer.has_left()) {
            self.close(session, true);
        }
        let Some(connection) = self.connections.get_mut(&session) else {
            if let Some(receipt) = output.receipt {
                self.commit_loop.reply_was_lost(receipt, self.clock.now());
            }
            return false;
        };
        if takes_messages && connection.peer.is_local() {
            self.awaiting_reads.insert(session);
        }
        connection.queue_reply(output);
        // Before the reply can be read, so that the next request comes with no notice.
        self.expect(session);
        let flushed = self.flush(session);
        self.cut_off_on_error(session, flushed);
        true
    }

    fn sweep_receipts(&mut self) {
        self.awaiting_reads.retain(|session| {
            self.connections.get_mut(session).is_some_and(|connection| {
                connection.report_reads(&mut self.commit_loop);
                connection.has_receipts()
            })
        });
    }

    fn cut_off_on_error(&mut self, session: SessionId, result: Result<()>) {
        if let Err(cause) = result {
            self.cut_off(session, &cause.to_string());
        }
    }

    fn cut_off(&mut self, session: SessionId, cause: &str) {
        self.warn_of_cutting_off(session, cause);
        self.close(session, false);
    }

    fn warn_of_cutting_off(&self, session: SessionId, cause: &str) {
        if let Some(connection) = self.connections.get(&session) {
            tracing::warn!(client = %connection.peer, "cut off a client: {cause}");
        }
    }

    /// A crowd may go at once, and each has its locks to give back. Those that do not fit in this
    /// turn get what requests leave of the next ones.
    fn close_soon(&mut self, session: SessionId, client_left: bool) {
        if self.closing.is_empty() && !self.commit_loop.batch_is_full() {
            self.close(session, client_left);
        } else if let Some(connection) = self.connections.get(&session) {
            // Or every look would find it again.
            _ = self.epoll.delete(connection.peer.socket());
            self.closing.insert(session, client_left);
        }
    }

    /// At least one, however busy the loop is.
    fn close_some(&mut self) {
        while let Some((session, client_left)) = self.closing.pop_first() {
            self.close(session, client_left);
            if self.commit_loop.batch_is_full() {
                return;
            }
        }
    }

    fn close(&mut self, session: SessionId, client_left: bool) {
        let Some(mut connection) = self.connections.remove(&session) else {
            return;
        };
        let now = self.clock.now();
        for request in connection.read_remaining(client_left) {
            self.commit_loop.handle(session, POSTED, request, now);
        }
        match &connection.peer {
            peer @ Peer::Network(remote) if remote.has_vanished() => {
                tracing::warn!(client = %peer, "lost a client: its machine stopped answering");
            }
            _ => tracing::debug!(session, "a client left"),
        }
        if !client_left {
            connection.send_last_frame(Ok(Reply::Retry));
        }
        self.ungreeted.remove(&session);
        self.requests.forget(session);
        self.replies.forget(session);
        self.commit_loop.disconnect(session, now);
        connection.report_reads(&mut self.commit_loop);
        for receipt in connection.close(client_left) {
            self.commit_loop.reply_was_lost(receipt, now);
        }
    }

    fn stop(mut self) {
        self.network = None;
        self.commit_loop.dismiss_waiters();
        for output in self.commit_loop.drain(self.clock.now()) {
            self.reply(output);
        }
        self.commit_and_reply();
        let sessions = self.connections.iter();
        let sessions: Vec<_> = sessions.map(|(&id, c)| (id, c.peer.has_left())).collect();
        for (session, client_left) in sessions {
            // Each client that goes leaves room for the last replies of the next.
            if let Some(connection) = self.connections.get_mut(&session) {
                let _ = connection.flush(atmiq_proto::wire::KEPT_CAPACITY);
            }
            self.close(session, client_left);
        }
        drop(self.listener);
        self.commit_loop.stop(self.clock.now());
        self.resolvers.await_exit();
    }
}
