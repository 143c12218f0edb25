//! The engine joined to its store: group commit, and recovery from a failed one.
//! It knows nothing of sockets and reads no clock.

mod backup;
mod fencing;
mod recovery;
mod refusals;
mod reload;
mod requests;
mod sessions;

use std::{sync::Arc, time::Duration};

use atmiq_client::transport::overflow_uid;
use atmiq_engine::{Engine, Now, Output, Receipt, SessionId, Tick, config::Config, hash::HashMap};
use atmiq_proto::{
    format::text::FileError,
    model::{ErrorKind, Principal, Result},
    wire,
};
use atmiq_store::{Store, StoreError, Tidying, Wakeup};

use self::{
    backup::Backups, fencing::Fence, recovery::recover, refusals::RefusalLog,
    reload::warn_of_mistakes, sessions::Session,
};

/// Disk space goes back once it has been idle this long, a step at a time.
const TIDY_INTERVAL: Duration = Duration::from_secs(5);
const TIDY_PAUSE: Duration = Duration::from_millis(10);

type Stored<T> = std::result::Result<T, StoreError>;

pub type OpenStore = Box<dyn FnMut() -> Stored<Box<dyn Store>>>;

pub type LoadConfig = Box<dyn Fn() -> std::result::Result<Config, FileError>>;

struct Running {
    engine: Engine,
    store: Box<dyn Store>,
    /// When the store next looks for disk space to give back.
    tidy_at: Option<Tick>,
    /// When the store is next asked whether it is still ours.
    watch_at: Option<Tick>,
    fence: Fence,
    /// Whether no daemon has served the store before.
    is_new: bool,
}

impl Running {
    fn commit(&mut self, now: Now, outputs: &mut Vec<Output>) -> Stored<()> {
        let (engine, store) = (&mut self.engine, &mut *self.store);
        self.watch_at = store.watch_interval().map(|span| now.tick.after(span));
        engine.advance(now, store);
        engine.run_background(store);
        let mut had_changes = false;
        let committed = engine.take_batch().commit(|changes| {
            had_changes = !changes.is_empty();
            if had_changes {
                self.tidy_at.get_or_insert(now.tick.after(TIDY_INTERVAL));
            }
            store.commit(changes)
        });
        match committed {
            Ok(mut replies) => {
                let fenced = self.fence.pass(store, had_changes, &mut replies);
                outputs.extend(replies);
                fenced?;
            }
            Err((cause, unknown)) => {
                outputs.extend(unknown);
                return Err(cause);
            }
        }
        if self.tidy_at.is_some_and(|at| at <= now.tick) {
            self.tidy_at = match store.tidy(engine.yield_room())? {
                Tidying::Done => None,
                Tidying::Later => Some(now.tick.after(TIDY_INTERVAL)),
                Tidying::Underway => Some(now.tick.after(TIDY_PAUSE)),
            };
        }
        Ok(())
    }
}

enum State {
    Running(Box<Running>),
    Failed { cause: String, reopen_at: Tick },
}

pub struct CommitLoop {
    config: Arc<Config>,
    load_config: LoadConfig,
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
        let is_shared = running.watch_at.is_some();
        for space in running.engine.spaces() {
            let (nodeid, srvid) = (space.nodeid, space.srvid);
            tracing::info!(name = %space.name, nodeid, srvid, "queue space");
        }
        warn_of_mistakes(&running.engine);
        Ok(Self {
            config,
            load_config,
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

    /// Allows work beside the loop. A ring must lead to a call of [`CommitLoop::commit`].
    pub fn set_wakeup(&mut self, wakeup: Wakeup) {
        self.backups.wake = Some(Arc::new(move || wakeup.ring()));
    }

    pub fn is_writing(&self) -> bool {
        false
    }

    /// Whether work beside the loop has ended, so that [`CommitLoop::commit`] has something new.
    pub fn is_ready(&mut self) -> bool {
        false
    }

    /// As [`CommitLoop::commit`], but leaves nothing under way or unwritten.
    pub fn drain(&mut self, now: Now) -> Vec<Output> {
        self.commit(now)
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
                let stored = [
                    running.engine.next_deadline(),
                    running.tidy_at,
                    running.watch_at,
                ];
                let own = [self.refusals.next_deadline(), self.backups.next_deadline()];
                stored.into_iter().chain(own).flatten().min()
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

    pub fn has_changes(&self) -> bool {
        matches!(&self.state, State::Running(running) if running.engine.has_changes())
    }

    /// Does what has fallen due, makes all changes durable in one commit, and gives the
    /// replies that were waiting for it.
    pub fn commit(&mut self, now: Now) -> Vec<Output> {
        self.reopen_if_due(now);
        self.refusals.advance(now.tick);
        let mut outputs = std::mem::take(&mut self.direct);
        outputs.extend(self.backups.advance(now.tick));
        let Some(running) = self.running() else {
            return outputs;
        };
        if let Err(cause) = running.commit(now, &mut outputs) {
            match &cause {
                StoreError::Gone(_) => tracing::error!("{cause}"),
                _ if cause.ends_lease() => {}
                _ => tracing::error!("a commit failed, so the store will be reopened: {cause}"),
            }
            outputs.extend(running.engine.dismiss_waiters());
            self.state = State::Failed {
                cause: cause.to_string(),
                reopen_at: now.tick,
            };
            self.note_failure(&cause);

            self.reopen_if_due(now);
        }
        outputs
    }

    /// Answers those who wait, ahead of a clean stop.
    pub fn dismiss_waiters(&mut self) {
        // A store that others may take can keep a stop waiting, and needs no tidying.
        self.is_ending |= self.is_shared;
        let stopping = ErrorKind::NoDaemon.because("the daemon is stopping");
        self.direct.extend(self.backups.give_up(stopping));
        if let Some(running) = self.running() {
            running.engine.stop_forwarding();
            let dismissed = running.engine.dismiss_waiters();
            self.direct.extend(dismissed);
        }
    }

    pub fn stop(mut self, now: Now) {
        self.refusals.end_period();
        if let Some(running) = self.running() {
            running.engine.wind_down();
            self.commit(now);
        }
        if let Some(running) = self.running()
            && let Err(cause) = running.store.close(running.engine.yield_room())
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
