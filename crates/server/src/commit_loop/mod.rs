//! The engine joined to its store: group commit, and recovery from a failed one.
//! It knows nothing of sockets and reads no clock.

mod backup;
mod fetcher;
mod gathering;
mod loader;
mod recovery;
mod refusals;
mod reload;
mod requests;
mod running;
mod sessions;

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use atmiq_client::transport::overflow_uid;
use atmiq_engine::{Now, Output, Receipt, SessionId, Spent, Tick, config::Config, hash::HashMap};
use atmiq_proto::{
    model::{ErrorKind, Principal, Result},
    wire,
};
use atmiq_store::{Store, StoreError, Wakeup};

pub use self::loader::LoadConfig;
use self::{
    backup::Backups,
    loader::Loader,
    recovery::recover,
    refusals::RefusalLog,
    reload::Reloaded,
    reload::warn_of_mistakes,
    running::{Manner, Running},
    sessions::Session,
};

type Stored<T> = std::result::Result<T, StoreError>;

pub type OpenStore = Box<dyn FnMut() -> Stored<Box<dyn Store>>>;

enum State {
    Running(Box<Running>),
    Failed { cause: String, reopen_at: Tick },
}

pub struct CommitLoop {
    config: Arc<Config>,
    loader: Loader,
    reloaded: Vec<Reloaded>,
    open_store: OpenStore,
    state: State,
    sessions: HashMap<SessionId, Session>,
    /// Replies that depend on nothing stored.
    direct: Vec<Output>,
    /// Receipts of lost replies, kept until there is an engine to take them.
    unclaimed: Vec<Receipt>,
    /// When forwarding was last held, and for how long.
    last_hold: Option<(Tick, Duration)>,
    /// Set once the store is not to be opened again.
    is_ending: bool,
    /// Whether other daemons may name the store too.
    is_shared: bool,
    is_replaced: bool,
    refusals: RefusalLog,
    backups: Backups,
    wakeup: Option<Wakeup>,
    /// Sessions that no rule names since a reload.
    expelled: Vec<SessionId>,
    overflow_uid: Option<u32>,
}

impl CommitLoop {
    pub fn start(
        config: Arc<Config>,
        load_config: LoadConfig,
        mut open_store: OpenStore,
        now: Now,
    ) -> Stored<Self> {
        let running = recover(&config, &mut open_store, now, false)?;
        let is_shared = running.is_shared;
        for space in running.engine.spaces() {
            let (nodeid, srvid) = (space.nodeid, space.srvid);
            tracing::info!(name = %space.name, nodeid, srvid, "queue space");
        }
        warn_of_mistakes(&running.engine);
        Ok(Self {
            config,
            loader: Loader::new(load_config),
            reloaded: Vec::new(),
            open_store,
            state: State::Running(running),
            sessions: HashMap::default(),
            direct: Vec::new(),
            unclaimed: Vec::new(),
            last_hold: None,
            is_ending: false,
            is_shared,
            is_replaced: false,
            refusals: RefusalLog::default(),
            backups: Backups::default(),
            wakeup: None,
            expelled: Vec::new(),
            overflow_uid: overflow_uid(),
        })
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub fn has_store(&self) -> bool {
        matches!(self.state, State::Running(_))
    }

    pub fn has_new_store(&self) -> bool {
        matches!(&self.state, State::Running(running) if running.is_new)
    }

    pub fn max_frame_len(&self) -> u64 {
        self.config.max_message_size + wire::FRAME_OVERHEAD
    }

    /// Whether `principal` may attach. A refusal is logged.
    pub fn admit(&mut self, principal: &Principal) -> Result<()> {
        let rights = self.config.access.rights_of(principal);
        let verdict = match principal {
            Principal::Local { uid, .. } if Some(*uid) == self.overflow_uid => {
                Err(ErrorKind::PermissionDenied.because(format!(
                    "{principal} may not attach: the daemon's user namespace gives that id to \
                     every user that it does not map; map this one, or use the network"
                )))
            }
            _ => rights.check_attach(),
        };
        verdict.inspect_err(|cause| {
            self.refusals
                .note(rights.account(), &principal.to_string(), &cause.to_string());
        })
    }

    /// Whether the socket must be open to other local users. A reload can change it.
    pub fn admits_other_users(&self) -> bool {
        self.config.access.name_local_users()
    }

    /// The sessions to close because of a reload. Meanwhile they have no permission.
    pub fn take_expelled(&mut self) -> Vec<SessionId> {
        std::mem::take(&mut self.expelled)
    }

    /// `identity` is what the transport knows of the client, such as `uid=1000,pid=42`.
    pub fn connect(&mut self, session: SessionId, principal: Principal, identity: String) {
        let new = Session {
            principal,
            identity,
            caller: None,
            heard: None,
            requests: 0,
            habit: Default::default(),
        };
        self.sessions.insert(session, new);
    }

    pub fn disconnect(&mut self, session: SessionId, now: Now) {
        self.sessions.remove(&session);
        let left = ErrorKind::Interrupted.because("its client left");
        self.backups.give_up_for(session, left);
        if let Some(Running { engine, store, .. }) = self.running() {
            engine.disconnect(session, now, &mut **store);
        }
    }

    /// Allows work beside the loop. A ring must lead to calls of [`CommitLoop::finish_reloads`]
    /// and [`CommitLoop::commit`].
    pub fn set_wakeup(&mut self, wakeup: Wakeup) {
        if let Some(running) = self.running() {
            running.set_wakeup(&wakeup);
        }
        self.wakeup = Some(wakeup.clone());
        self.loader.set_wakeup(wakeup.clone());
        self.backups.wake = Some(Arc::new(move || wakeup.ring()));
    }

    pub fn reply_was_read(&mut self, receipt: Receipt) {
        if let Some(running) = self.running() {
            running.engine.reply_was_read(receipt);
        }
    }

    pub fn reply_was_lost(&mut self, receipt: Receipt, now: Now) {
        match self.running() {
            Some(Running { engine, store, .. }) => {
                engine.reply_was_lost(receipt, now, &mut **store)
            }
            None => self.unclaimed.push(receipt),
        }
    }

    /// When [`CommitLoop::commit`] next has work of its own.
    pub fn next_deadline(&self) -> Option<Tick> {
        match &self.state {
            State::Running(running) => {
                let own = [self.refusals.next_deadline(), self.backups.next_deadline()];
                own.into_iter()
                    .flatten()
                    .chain(running.next_deadline())
                    .min()
            }
            State::Failed { reopen_at, .. } => Some(*reopen_at),
        }
    }

    /// Whether another daemon has the store, or may have. This one must then close its clients.
    pub fn is_replaced(&self) -> bool {
        self.is_replaced
    }

    pub fn batch_is_full(&self) -> bool {
        matches!(&self.state, State::Running(running) if running.engine.batch_is_full())
    }

    /// What the last turn did.
    pub fn last_turn(&self) -> Spent {
        match &self.state {
            State::Running(running) => running.engine.last_turn(),
            _ => Spent::default(),
        }
    }

    /// Whether [`CommitLoop::commit`] has replies to give or a batch to write, and need not wait.
    pub fn has_changes(&self) -> bool {
        matches!(&self.state, State::Running(running) if running.can_go_on())
    }

    pub fn is_writing(&self) -> bool {
        matches!(&self.state, State::Running(running) if running.is_writing())
    }

    /// Whether work beside the loop has ended, so that [`CommitLoop::commit`] has something new.
    pub fn is_ready(&mut self) -> bool {
        self.running().is_some_and(Running::is_ready)
    }

    /// Gives the replies that may leave now. Unless a batch is being written, it does what has
    /// fallen due and starts the next, if need be in the next call, so that those replies go first.
    pub fn commit(&mut self, now: Now) -> Vec<Output> {
        self.turn(now, Manner::Serving)
    }

    /// Makes all changes durable, and gives every reply that was waiting for that.
    pub fn drain(&mut self, now: Now) -> Vec<Output> {
        self.turn(now, Manner::Draining)
    }

    fn turn(&mut self, now: Now, manner: Manner) -> Vec<Output> {
        self.reopen_if_due(now);
        self.refusals.advance(now.tick);
        let mut outputs = std::mem::take(&mut self.direct);
        outputs.extend(self.backups.advance(now.tick));
        let State::Running(running) = &mut self.state else {
            self.announce_reloads(&mut outputs);
            return outputs;
        };
        if let Err(cause) = running.turn(now, manner, &mut self.sessions, &mut outputs) {
            match &cause {
                StoreError::Gone(_) => tracing::error!("{cause}"),
                _ if cause.ends_lease() => {}
                _ => tracing::error!("a commit failed, so the store will be reopened: {cause}"),
            }
            running.give_up(&cause, &mut outputs);
            self.state = State::Failed {
                cause: cause.to_string(),
                reopen_at: now.tick,
            };
            self.note_failure(&cause);

            self.reopen_if_due(now);
        }
        self.announce_reloads(&mut outputs);
        outputs
    }

    /// Answers those who wait, ahead of a clean stop.
    pub fn dismiss_waiters(&mut self) {
        // A store that others may take can keep a stop waiting, and needs no tidying.
        self.is_ending |= self.is_shared;
        let stopping = ErrorKind::NoDaemon.because("the daemon is stopping");
        let reloads = self.loader.give_up();
        (self.direct).extend(reloads.map(|to| Output::new(to, Err(stopping.clone()))));
        (self.direct).extend(self.reloaded.drain(..).flat_map(Reloaded::announce));
        self.direct.extend(self.backups.give_up(stopping));
        if let Some(running) = self.running() {
            running.store.hurry();
            running.engine.stop_forwarding();
            let dismissed = running.engine.dismiss_waiters();
            self.direct.extend(dismissed);
        }
    }

    pub fn stop(mut self, now: Now) {
        self.refusals.end_period();
        if let Some(running) = self.running() {
            running.engine.wind_down();
            self.drain(now);
        }
        if let Some(running) = self.running()
            && let Err(cause) = running.close()
        {
            tracing::warn!("the store's log stays to be read at the next start: {cause}");
        }
    }

    fn running(&mut self) -> Option<&mut Running> {
        match &mut self.state {
            State::Running(running) => Some(running),
            State::Failed { .. } => None,
        }
    }
}
