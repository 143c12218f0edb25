//! Standing by, and taking over.
//!
//! Time only decides when to try. What keeps two daemons apart is the epoch in `holder`: a
//! takeover raises it, and every batch checks and locks it.

use std::{rc::Rc, sync::Arc, time::Duration};

use atmiq_engine::config::StoreUrl;

use super::{
    Lease, Result,
    heartbeat::session_name,
    schema::{self, only},
    session::{Interrupt, Session},
};
use crate::{
    StoreError,
    rows::{FORMAT_VERSION, Row, random},
};

/// A holder's silence is counted in looks, so time in which we could not see it does not count.
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

/// How long a wait for the database goes on once a stop has been asked for.
pub(super) const STOP_TIMEOUT: Duration = Duration::from_secs(1);

const LOOK: &str = "
    SELECT epoch, daemon, label, lease_ms, seal,
        (server_started = pg_postmaster_start_time())::int::bigint,
        (SELECT string_agg(application_name, ',' ORDER BY application_name) FROM pg_stat_activity
         WHERE starts_with(application_name, 'atmiq ' || daemon))
    FROM holder";

/// Only its maker takes a sealed store.
const CLAIM: &str = "
    UPDATE holder SET epoch = epoch + 1, claimed = epoch + 1, daemon = $1, label = $3,
        lease_ms = $4, server_started = pg_postmaster_start_time()
    WHERE (daemon = $1 OR epoch = $2) AND (seal IS NULL OR daemon = '') RETURNING epoch";

/// Ends a batch that has the row locked. A rival's claim is given a lease's time to finish.
const EVICT: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid), holder
    WHERE (daemon = $1 OR epoch = $2) AND pid <> pg_backend_pid() AND granted
        AND relation = 'holder'::regclass AND datname = current_database()
        AND (mode = 'RowShareLock' OR mode = 'RowExclusiveLock'
            AND xact_start < clock_timestamp() - $3::bigint * interval '1 ms')";

/// What a store is wanted for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Makes it if need be, and waits for as long as it takes.
    Serve,
    /// It must be there, and have no daemon.
    CopyFrom,
    /// It must not be there. It is made with this seal.
    CopyTo(&'static str),
}

/// Why a candidate does not have the store yet.
pub enum Wait<'a> {
    ForHolder(&'a str),
    ForDatabase(&'a StoreError),
}

/// One process that wants a store.
#[derive(Clone)]
pub struct Candidate {
    pub(super) url: Rc<StoreUrl>,
    pub(super) id: String,
    pub(super) is_stopping: Arc<dyn Fn() -> bool + Send + Sync>,
    purpose: Purpose,
    report: fn(Wait),
    /// From then on a refusal is an outage, and a missing store is not made anew.
    has_met_store: bool,
}

/// What a look shows of whoever holds the store.
#[derive(PartialEq)]
struct Holder {
    epoch: i64,
    label: String,
    /// Changes with each beat.
    sessions: Option<String>,
    /// How long it may stay the same.
    grace: Duration,
}

impl Candidate {
    /// `is_stopping` ends any wait.
    pub fn new(
        url: StoreUrl,
        purpose: Purpose,
        is_stopping: Arc<dyn Fn() -> bool + Send + Sync>,
    ) -> Result<Self> {
        Ok(Self {
            url: Rc::new(url),
            id: hex::encode(random::<16>()?),
            is_stopping,
            purpose,
            report: |_| {},
            has_met_store: false,
        })
    }

    /// Has `report` called whenever the reason for waiting changes.
    pub fn reporting(self, report: fn(Wait)) -> Self {
        Self { report, ..self }
    }

    /// Returns once the store is this process's, or fails with `Stopped`.
    pub fn await_turn(&mut self) -> Result<Lease> {
        let mut logged = String::new();
        loop {
            if self.has_met_store || !logged.is_empty() {
                self.pause()?;
            }
            let cause = match self.stand_by() {
                Ok(lease) => return Ok(lease),
                Err(cause) => cause,
            };
            let may_pass =
                cause.may_pass() || (self.has_met_store && matches!(cause, StoreError::Refused(_)));
            if !may_pass || self.purpose != Purpose::Serve {
                return Err(cause);
            }
            if logged != cause.to_string() {
                logged = cause.to_string();
                tracing::warn!("cannot use the store, and will keep trying: {cause}");
                (self.report)(Wait::ForDatabase(&cause));
            }
        }
    }

    fn pause(&self) -> Result<()> {
        std::thread::sleep(LOOK_INTERVAL);
        match (self.is_stopping)() {
            true => Err(StoreError::Stopped),
            false => Ok(()),
        }
    }

    pub(super) fn interrupt(&self) -> Interrupt {
        let is_stopping = Arc::clone(&self.is_stopping);
        Arc::new(
            move |waited| match waited >= STOP_TIMEOUT && is_stopping() {
                true => Err(StoreError::Stopped),
                false => Ok(()),
            },
        )
    }

    pub(super) fn connect(&self, interrupt: Interrupt) -> Result<Session> {
        let mut session = Session::open(&self.url, &session_name(&self.id), interrupt)?;
        schema::configure(&mut session, &self.url)?;
        if self.purpose != Purpose::CopyFrom {
            schema::vet_server(&mut session)?;
        }
        Ok(session)
    }

    fn find_store(&mut self, session: &mut Session) -> Result<()> {
        let refuse = |cause: &str| Err(StoreError::Refused(cause.to_owned()));
        match (self.purpose, schema::exists(session, &self.url)?) {
            (Purpose::CopyTo(seal), exists) => {
                if exists || !schema::create(session, &self.url, Some(seal))? {
                    return refuse("it holds a store already; name another schema, or drop it");
                }
            }
            (_, true) => {}
            (Purpose::Serve, false) if !self.has_met_store => {
                schema::create(session, &self.url, None)?;
            }
            (_, false) => return refuse("there is no store in that schema"),
        }
        self.has_met_store = true;
        Ok(())
    }

    fn stand_by(&mut self) -> Result<Lease> {
        let mut session = self.connect(self.interrupt())?;
        self.find_store(&mut session)?;
        let (mut last, mut silence) = (None::<Holder>, Duration::ZERO);
        loop {
            session.timeout = self.url.lease;
            let holder = self.look(&mut session)?;
            session.timeout = self.url.timeout;
            match &last {
                Some(last) if *last == holder => silence += LOOK_INTERVAL,
                Some(_) if self.purpose != Purpose::Serve && holder.sessions.is_some() => {
                    return Err(StoreError::Refused(format!(
                        "a daemon is using it ({}); stop that and its standbys first",
                        holder.label
                    )));
                }
                _ => silence = Duration::ZERO,
            }
            if silence >= holder.grace {
                match self.claim(&mut session, Some(holder.epoch)) {
                    Ok(epoch) => {
                        schema::warn_of_risks(&mut session, &self.url)?;
                        tracing::info!(epoch, after = holder.label, "took the store");
                        return Lease::begin(self.clone(), session, epoch);
                    }
                    Err(StoreError::Replaced | StoreError::Busy) => {}
                    Err(cause) => return Err(cause),
                }
            } else if holder.sessions.is_some()
                && last.is_none_or(|last| last.sessions.is_none() || last.label != holder.label)
            {
                tracing::info!(holder = holder.label, "standing by");
                (self.report)(Wait::ForHolder(&holder.label));
            }
            last = Some(holder);
            self.pause()?;
        }
    }

    fn look(&self, session: &mut Session) -> Result<Holder> {
        let found = session.query(LOOK, &[])?;
        let row = only(&found)?;
        if let Some(seal) = row.optional_text(4)?
            && !matches!(self.purpose, Purpose::CopyTo(_))
        {
            return Err(StoreError::Sealed {
                reason: seal.to_owned(),
                remedy: format!("run UPDATE {}.holder SET seal = NULL", self.url.schema),
            });
        }
        let (daemon, sessions) = (row.text(1)?, row.optional_text(6)?);
        // After a restart or promotion of the database, a holder that lives has yet to come back.
        let has_left = sessions.is_none() && row.optional_number::<i64>(5)? == Some(1);
        Ok(Holder {
            epoch: row.number(0)?,
            label: row.text(2)?.to_owned(),
            sessions: sessions.map(str::to_owned),
            grace: match has_left {
                _ if daemon.is_empty() || daemon == self.id => Duration::ZERO,
                true => LOOK_INTERVAL,
                false => Duration::from_millis(row.number(3)?),
            },
        })
    }

    /// Raises the epoch if the store is ours already, or still at the epoch `seen`.
    ///
    /// An older store is upgraded in the same transaction, so never under a daemon that serves it.
    ///
    /// This commit follows all earlier ones in the log. Once the synchronous standby has it,
    /// it has all that we go on to read, even a commit whose own wait was cancelled.
    pub(super) fn claim(&self, session: &mut Session, seen: Option<i64>) -> Result<i64> {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let label = format!("pid {} on {}", std::process::id(), host.trim());
        let (id, lease) = (self.id.as_str(), self.url.lease.as_millis() as i64);
        let values = [id.into(), seen.into(), label.into(), lease.into()];
        let is_old = schema::version(session, &self.url)? < FORMAT_VERSION;
        for _ in 0..2 {
            session.execute("BEGIN READ WRITE; SET LOCAL lock_timeout = '250ms'")?;
            let ready = match is_old {
                true => schema::upgrade(session, &self.url),
                false => Ok(()),
            };
            match ready.and_then(|()| session.query(CLAIM, &values)) {
                Err(StoreError::Busy) => {
                    session.execute("ROLLBACK")?;
                    session.query(EVICT, &[id.into(), seen.into(), lease.into()])?;
                }
                claimed => {
                    let Some(claimed) = claimed?.pop() else {
                        return session.execute("ROLLBACK").and(Err(StoreError::Replaced));
                    };
                    session.execute("COMMIT")?;
                    if is_old {
                        tracing::info!("upgraded the store to format {FORMAT_VERSION}");
                    }
                    return claimed.number(0);
                }
            }
        }
        Err(match is_old {
            true => StoreError::Unreachable(format!(
                "its upgrade to format {FORMAT_VERSION} waits for a session that has its tables \
                 open, such as a backup's"
            )),
            false => StoreError::Busy,
        })
    }
}
