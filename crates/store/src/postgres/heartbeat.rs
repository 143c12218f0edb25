//! Shows standbys that this daemon lives, and learns when it has been replaced.
//!
//! A beat changes the session's name in `pg_stat_activity`. It has a thread and a connection of
//! its own and writes nothing, so no load, large commit or slow disk holds it up.

use std::{
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use atmiq_engine::config::StoreUrl;

use super::{
    Result,
    schema::only,
    session::{Interrupt, Session},
};
use crate::{StoreError, rows::Row};

const BEATS_PER_LEASE: u32 = 6;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct LeaseState {
    is_replaced: AtomicBool,
    is_cut_off: AtomicBool,
    is_over: AtomicBool,
}

impl LeaseState {
    pub fn check(&self) -> Result<()> {
        if self.is_replaced.load(SeqCst) {
            Err(StoreError::Replaced)
        } else if self.is_cut_off.load(SeqCst) {
            Err(StoreError::LeaseExpired)
        } else {
            Ok(())
        }
    }
}

pub(super) struct Heartbeat {
    pub lease_state: Arc<LeaseState>,
    thread: Option<JoinHandle<()>>,
}

/// How the names of all of a daemon's sessions begin.
pub(super) fn session_name(daemon: &str) -> String {
    format!("atmiq {daemon}")
}

impl Heartbeat {
    pub fn start(url: &StoreUrl, daemon: &str) -> Result<Self> {
        let lease_state = Arc::<LeaseState>::default();
        let (url, daemon, shared) = (url.clone(), daemon.to_owned(), Arc::clone(&lease_state));
        let thread = thread::Builder::new().name("heartbeat".to_owned());
        let thread = Some(thread.spawn(move || run(&url, &daemon, &shared))?);
        Ok(Self {
            lease_state,
            thread,
        })
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        self.lease_state.is_over.store(true, SeqCst);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

fn run(url: &StoreUrl, daemon: &str, lease_state: &Arc<LeaseState>) {
    let shared = Arc::clone(lease_state);
    let interrupt: Interrupt = Rc::new(move |_| match shared.is_over.load(SeqCst) {
        true => Err(StoreError::Stopped),
        false => Ok(()),
    });
    // The name is all that it sets, so it need not look out for a pooler.
    let sql = format!(
        "SELECT daemon, set_config('application_name', $1, false) FROM \"{}\".holder",
        url.schema
    );
    let (mut kept, mut failing_since) = (None, None);
    for count in (0_u64..).take_while(|_| !lease_state.is_over.load(SeqCst)) {
        let began = Instant::now();
        let name = format!("{} {count}", session_name(daemon));
        let beat = (kept.take())
            .map_or_else(|| open(url, &name, &interrupt), Ok)
            .and_then(|mut session: Session| {
                let found = session.query_once_with(&sql, &[&url.session_name(&name)])?;
                kept = Some(session);
                Ok(only(&found)?.text(0)? == daemon)
            });
        match beat {
            Ok(true) => {
                failing_since = None;
                thread::park_timeout(url.lease / BEATS_PER_LEASE);
            }
            Ok(false) => return lease_state.is_replaced.store(true, SeqCst),
            Err(_) if failing_since.get_or_insert(began).elapsed() >= url.lease => {
                return lease_state.is_cut_off.store(true, SeqCst);
            }
            Err(_) => thread::park_timeout(RETRY_PAUSE),
        }
    }
}

fn open(url: &StoreUrl, name: &str, interrupt: &Interrupt) -> Result<Session> {
    let mut session = Session::open(url, name, Rc::clone(interrupt))?;
    session.timeout = url.lease;
    Ok(session)
}
