//! The engine joined to its store: group commit, and recovery from a failed one.
//! It knows nothing of sockets and reads no clock.

use std::{sync::Arc, time::Duration};

use atmiq_client::transport::overflow_uid;
use atmiq_engine::{
    Caller, Engine, Now, Output, Receipt, ReplyTo, Restorer, SessionId, Tick, check_right,
    config::Config, hash::HashMap,
};
use atmiq_proto::{
    format::text::FileError,
    model::{Error, ErrorKind, Principal, Result},
    wire::{self, CallId, DaemonRequest, Reply, Request, request},
};
use atmiq_store::{Store, StoreError, Tidying, Wake};

use super::{
    backup::Backups,
    fencing::Fence,
    refusals::RefusalLog,
    sessions::{self, Session},
};

/// Disk space goes back once it has been idle this long, a step at a time.
const TIDY_INTERVAL: Duration = Duration::from_secs(5);
const TIDY_PAUSE: Duration = Duration::from_millis(10);

const REOPEN_PAUSE: Duration = Duration::from_millis(500);

/// After a failed commit, since a forward whose result caused it would otherwise call its
/// service again at once, and for ever. It doubles while failures keep coming.
const FIRST_FORWARDING_HOLD: Duration = Duration::from_secs(1);
const LONGEST_FORWARDING_HOLD: Duration = Duration::from_secs(60);

/// A sender's label fits XATMI's CLIENTID, with its terminator.
const MAX_LABEL_LEN: usize = 95;

pub type OpenStore = Box<dyn FnMut() -> std::result::Result<Box<dyn Store>, StoreError>>;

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
    fn commit(
        &mut self,
        now: Now,
        outputs: &mut Vec<Output>,
    ) -> std::result::Result<(), StoreError> {
        let Self {
            engine,
            store,
            tidy_at,
            watch_at,
            fence,
            ..
        } = self;
        *watch_at = store.watch_interval().map(|span| now.tick.after(span));
        engine.advance(now, &mut **store);
        engine.run_background(&mut **store);
        let mut had_changes = false;
        let committed = engine.take_batch().commit(|changes| {
            had_changes = !changes.is_empty();
            if had_changes {
                tidy_at.get_or_insert(now.tick.after(TIDY_INTERVAL));
            }
            store.commit(changes)
        });
        match committed {
            Ok(mut replies) => {
                let fenced = fence.pass(&mut **store, had_changes, &mut replies);
                outputs.extend(replies);
                fenced?;
            }
            Err((cause, unknown)) => {
                outputs.extend(unknown);
                return Err(cause);
            }
        }
        if tidy_at.is_some_and(|at| at <= now.tick) {
            *tidy_at = match store.tidy(engine.yield_room())? {
                Tidying::Done => None,
                Tidying::Later => Some(now.tick.after(TIDY_INTERVAL)),
                Tidying::Underway => Some(now.tick.after(TIDY_PAUSE)),
            };
        }
        Ok(())
    }
}

enum Condition {
    Running(Box<Running>),
    Failed { cause: String, reopen_at: Tick },
}

pub struct Core {
    config: Arc<Config>,
    load_config: LoadConfig,
    open_store: OpenStore,
    condition: Condition,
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

fn unusable(cause: &str) -> Error {
    ErrorKind::Storage.because(format!("the daemon cannot use its store: {cause}"))
}

impl Core {
    pub fn start(
        config: Arc<Config>,
        load_config: LoadConfig,
        mut open_store: OpenStore,
        now: Now,
    ) -> std::result::Result<Self, StoreError> {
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
            condition: Condition::Running(running),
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
        matches!(self.condition, Condition::Running(_))
    }

    pub fn has_new_store(&self) -> bool {
        matches!(&self.condition, Condition::Running(running) if running.is_new)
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
        self.sessions
            .insert(session, Session::new(principal, identity));
    }

    pub fn disconnect(&mut self, session: SessionId, now: Now) {
        self.sessions.remove(&session);
        let left = ErrorKind::Interrupted.because("its client left");
        self.backups.give_up_for(session, left);
        if let Some(Running { engine, store, .. }) = self.running() {
            engine.disconnect(session, now, &mut **store);
        }
    }

    pub fn handle(&mut self, session: SessionId, call: CallId, request: Request, now: Now) {
        if let Some(session) = self.sessions.get_mut(&session) {
            session.note_request(now.tick);
        }
        let caller = self.sessions.get(&session).and_then(|s| s.caller.as_ref());
        let result = match (request, caller, &mut self.condition) {
            (Request::Hello { version, name }, ..) => self.greet(session, version, &name),
            (_, None, _) => Err(ErrorKind::Protocol.because("a client must greet first")),
            (Request::Daemon(request), Some(caller), _) => {
                let caller = caller.clone();
                match self.daemon_request(&caller, call, request, now).transpose() {
                    Some(result) => result,
                    None => return,
                }
            }
            (request, Some(caller), Condition::Running(running)) => {
                running.fence.note(ReplyTo { session, call }, &request);
                let Running { engine, store, .. } = &mut **running;
                engine.handle(caller, call, request, now, &mut **store);
                for cause in engine.take_refusals() {
                    self.refusals
                        .note(caller.rights.account(), &caller.label, &cause);
                }
                return;
            }
            (Request::Cancel, ..) => return,
            (_, _, Condition::Failed { cause, .. }) => Err(unusable(cause)),
        };
        self.direct
            .push(Output::new(ReplyTo { session, call }, result));
    }

    /// Gives `None` if the reply comes with a commit.
    fn daemon_request(
        &mut self,
        caller: &Caller,
        call: CallId,
        request: DaemonRequest,
        now: Now,
    ) -> Result<Option<Reply>> {
        let session = caller.session;
        if let Err(refusal) = request.authorize(&|right| check_right(None, caller, right)) {
            (self.refusals).note(caller.rights.account(), &caller.label, &refusal.to_string());
            // A reload may have taken the permission away in the middle of a backup.
            self.direct
                .extend(self.backups.give_up_for(session, refusal.clone()));
            return Err(refusal);
        }
        let to = ReplyTo { session, call };
        match request {
            DaemonRequest::Reload(_) => {
                return Ok(Some(Reply::Reloaded(self.reload_by(&caller.label)?)));
            }
            DaemonRequest::Backup(step) => self.back_up_for(caller, call, step, now)?,
            DaemonRequest::Summarize(_) => self.observe(to, now, |engine, sessions| {
                Reply::Summary(Box::new(engine.summary(sessions.len() as u64)))
            })?,
            DaemonRequest::ListClients(r) => self.observe(to, now, |engine, sessions| {
                Reply::Clients(sessions::list_clients(sessions, engine, r.after, now.tick))
            })?,
        }
        Ok(None)
    }

    /// Answers through the batch, so that nothing is shown before it is durable.
    fn observe(
        &mut self,
        to: ReplyTo,
        now: Now,
        look: impl FnOnce(&Engine, &HashMap<SessionId, Session>) -> Reply,
    ) -> Result<()> {
        let Running { engine, store, .. } = match &mut self.condition {
            Condition::Running(running) => &mut **running,
            Condition::Failed { cause, .. } => return Err(unusable(cause)),
        };
        engine.advance(now, &mut **store);
        engine.send(to, look(engine, &self.sessions));
        Ok(())
    }

    /// Allows backups. `wake` must lead to a call of [`Core::commit`].
    pub fn set_wake(&mut self, wake: Wake) {
        self.backups.wake = Some(wake);
    }

    fn back_up_for(
        &mut self,
        caller: &Caller,
        call: CallId,
        request: request::Backup,
        now: Now,
    ) -> Result<()> {
        if let (request::Backup::Begin, Some(running)) = (&request, self.running()) {
            // The snapshot must have what was waiting for a later commit to ride with.
            running.engine.write_deferred();
            self.direct = self.commit(now);
        }
        let start = |wake| match &mut self.condition {
            Condition::Running(running) => running.store.back_up(wake),
            Condition::Failed { cause, .. } => Err(StoreError::Unreachable(cause.clone())),
        };
        self.backups.handle(caller, call, request, now.tick, start)
    }

    /// Reads the configuration again. On a mistake the old one stays in force.
    pub fn reload(&mut self) -> Result<()> {
        self.reload_by("SIGHUP").map(drop)
    }

    /// Gives the warnings.
    fn reload_by(&mut self, by: &str) -> Result<Vec<String>> {
        let loaded = (self.load_config)().map_err(|mistake| mistake.to_string());
        let checked = loaded.and_then(|config| match self.config.needs_restart_for(&config) {
            Some(key) => Err(format!("a change to `{key}` needs a restart")),
            None => Ok(Arc::new(config)),
        });
        let checked = checked.and_then(|config| match self.running() {
            Some(running) => running.engine.check_definitions(&config).map(|()| config),
            None => Ok(config),
        });
        let config = checked.map_err(|cause| {
            tracing::error!(by, "the configuration was not reloaded: {cause}");
            ErrorKind::InvalidArgument
                .because(format!("{cause}; the old configuration stays in force"))
        })?;
        self.config = Arc::clone(&config);
        if let Some(running) = self.running() {
            running.engine.reconfigure(config);
        }
        self.revise_rights();
        tracing::info!(by, "reloaded the configuration");
        Ok((self.running()).map_or_else(Vec::new, |running| warn_of_mistakes(&running.engine)))
    }

    /// Holds the clients that are attached to the present rules.
    fn revise_rights(&mut self) {
        for (&id, session) in &mut self.sessions {
            let rights = self.config.access.rights_of(&session.principal);
            self.expelled.extend((!rights.may_attach()).then_some(id));
            if let Some(caller) = session.caller.as_mut().filter(|_| !rights.is_unlimited()) {
                caller.rights = rights;
                if let Condition::Running(running) = &mut self.condition {
                    running.engine.enforce(caller, &mut *running.store);
                    for cause in running.engine.take_refusals() {
                        self.refusals
                            .note(caller.rights.account(), &caller.label, &cause);
                    }
                }
            }
        }
    }

    fn greet(&mut self, id: SessionId, version: u32, name: &str) -> Result<Reply> {
        if version != wire::VERSION {
            return Err(wire::unsupported("client", version));
        }
        if let Some(session) = self.sessions.get_mut(&id) {
            let mut label = format!("{},name=", session.identity);
            for character in name.chars().filter(|c| !c.is_control()) {
                if label.len() + character.len_utf8() > MAX_LABEL_LEN {
                    break;
                }
                label.push(character);
            }
            session.caller = Some(Caller {
                session: id,
                principal: session.principal.clone(),
                rights: self.config.access.rights_of(&session.principal),
                label: label.into(),
            });
        }
        Ok(Reply::Welcome {
            version,
            session: id,
            max_message_size: self.config.max_message_size,
        })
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

    /// When [`Core::commit`] next has work of its own.
    pub fn next_deadline(&self) -> Option<Tick> {
        match &self.condition {
            Condition::Running(running) => running
                .engine
                .next_deadline()
                .into_iter()
                .chain(running.tidy_at)
                .chain(running.watch_at)
                .chain(self.refusals.next_deadline())
                .chain(self.backups.next_deadline())
                .min(),
            Condition::Failed { reopen_at, .. } => Some(*reopen_at),
        }
    }

    /// Whether another daemon has the store, or may have. This one must then close its clients.
    pub fn is_replaced(&self) -> bool {
        self.is_replaced
    }

    pub fn batch_is_full(&self) -> bool {
        matches!(&self.condition, Condition::Running(running) if running.engine.batch_is_full())
    }

    pub fn has_changes(&self) -> bool {
        matches!(&self.condition, Condition::Running(running) if running.engine.has_changes())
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
            self.condition = Condition::Failed {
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
        if let Some(Err(cause)) = self
            .running()
            .map(|running| running.store.close(running.engine.yield_room()))
        {
            tracing::warn!("the store's log stays to be read at the next start: {cause}");
        }
    }

    fn running(&mut self) -> Option<&mut Running> {
        match &mut self.condition {
            Condition::Running(running) => Some(running),
            Condition::Failed { .. } => None,
        }
    }

    fn note_failure(&mut self, cause: &StoreError) {
        self.is_ending |= cause.ends_lease();
        if matches!(cause, StoreError::Replaced | StoreError::LeaseExpired) {
            tracing::error!("giving up the store: {cause}");
            self.is_replaced = true;
        }
    }

    fn reopen_if_due(&mut self, now: Now) {
        let Condition::Failed { cause, reopen_at } = &mut self.condition else {
            return;
        };
        if *reopen_at > now.tick || self.is_ending {
            return;
        }
        match recover(&self.config, &mut self.open_store, now, true) {
            Ok(mut running) => {
                let recent = self
                    .last_hold
                    .filter(|&(at, _)| now.tick.since(at) < 2 * LONGEST_FORWARDING_HOLD);
                let hold = recent.map_or(FIRST_FORWARDING_HOLD, |(_, hold)| {
                    (2 * hold).min(LONGEST_FORWARDING_HOLD)
                });
                self.last_hold = Some((now.tick, hold));
                running.engine.hold_forwarding(hold);
                tracing::info!("the store is open again; forwarding resumes in {hold:?}");
                self.condition = Condition::Running(running);
                for receipt in std::mem::take(&mut self.unclaimed) {
                    self.reply_was_lost(receipt, now);
                }
            }
            Err(failure) if failure.ends_lease() => self.note_failure(&failure),
            Err(failure) => {
                let failure = failure.to_string();
                if failure != *cause {
                    tracing::error!("cannot reopen the store, and will keep trying: {failure}");
                }
                (*cause, *reopen_at) = (failure, now.tick.after(REOPEN_PAUSE));
            }
        }
    }
}

/// Logs and gives what is allowed in the configuration, but is unlikely to be meant.
fn warn_of_mistakes(engine: &Engine) -> Vec<String> {
    let warnings = engine.grants_on_unknown_spaces();
    warnings
        .iter()
        .for_each(|warning| tracing::warn!("{warning}"));
    warnings
}

fn recover(
    config: &Arc<Config>,
    open_store: &mut OpenStore,
    now: Now,
    is_reopening: bool,
) -> std::result::Result<Box<Running>, StoreError> {
    let mut store = open_store()?;
    let meta = store.meta()?;
    let is_new = meta.epoch == 0;
    let mut restorer = Restorer::new(Arc::clone(config), meta, now);
    store.load(&mut |record| restorer.add(record))?;
    let mut engine = restorer.finish(is_reopening);
    engine.use_room(store.room());
    let committed = engine.take_batch().commit(|changes| store.commit(changes));
    committed.map_err(|(cause, _)| cause)?;
    let tidy_at = Some(now.tick.after(TIDY_INTERVAL));
    let watch_at = store.watch_interval().map(|span| now.tick.after(span));
    Ok(Box::new(Running {
        engine,
        store,
        tidy_at,
        watch_at,
        fence: Fence::default(),
        is_new,
    }))
}
