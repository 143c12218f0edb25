//! Shows standbys that this daemon lives, and learns when it has been replaced.
//!
//! A beat changes the session's name in `pg_stat_activity`. It has a thread and a connection of
//! its own and writes nothing, so no load, large commit or slow disk holds it up.

use std::{
    sync::{
        Arc, Mutex, OnceLock,
        mpsc::{Receiver, TryRecvError},
    },
    time::{Duration, Instant},
};

use atmiq_engine::config::StoreUrl;

use super::{
    Result,
    schema::only,
    session::{Interrupt, Session},
};
use crate::{StoreError, disk::Background, rows::Row};

const BEATS_PER_LEASE: u32 = 6;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// How the lease ended, once it has.
#[derive(Default)]
pub(super) struct LeaseState(OnceLock<fn() -> StoreError>);

impl LeaseState {
    pub fn check(&self) -> Result<()> {
        self.0.get().map_or(Ok(()), |ending| Err(ending()))
    }
}

/// How the names of all of a daemon's sessions begin.
pub(super) fn session_name(daemon: &str) -> String {
    format!("atmiq {daemon}")
}

pub(super) fn start(url: &StoreUrl, daemon: &str, state: &Arc<LeaseState>) -> Result<Background> {
    let (url, daemon, state) = (url.clone(), daemon.to_owned(), Arc::clone(state));
    let run = move |stop| run(&url, &daemon, &state, stop);
    Ok(Background::spawn("heartbeat", run)?)
}

fn run(url: &StoreUrl, daemon: &str, state: &LeaseState, stop: Receiver<()>) {
    let stop = Arc::new(Mutex::new(stop));
    let pause = |span| _ = stop.lock().expect("no thread shares it").recv_timeout(span);
    let stopped = Arc::clone(&stop);
    let interrupt: Interrupt =
        Arc::new(
            move |_| match stopped.lock().expect("no thread shares it").try_recv() {
                Err(TryRecvError::Disconnected) => Err(StoreError::Stopped),
                _ => Ok(()),
            },
        );
    // The name is all that it sets, so it need not look out for a pooler.
    let sql = format!(
        "SELECT daemon, set_config('application_name', $1, false) FROM \"{}\".holder",
        url.schema
    );
    let (mut kept, mut failing_since) = (None, None);
    for count in (0_u64..).take_while(|_| interrupt(Duration::ZERO).is_ok()) {
        let began = Instant::now();
        let name = format!("{} {count}", session_name(daemon));
        let beat = (kept.take())
            .map_or_else(|| open(url, &name, &interrupt), Ok)
            .and_then(|mut session: Session| {
                let found = session.query_once(&sql, &[&url.session_name(&name)])?;
                kept = Some(session);
                Ok(only(&found)?.text(0)? == daemon)
            });
        match beat {
            Ok(true) => {
                failing_since = None;
                pause(url.lease / BEATS_PER_LEASE);
            }
            Ok(false) => return state.0.set(|| StoreError::Replaced).unwrap_or(()),
            Err(_) if failing_since.get_or_insert(began).elapsed() >= url.lease => {
                return state.0.set(|| StoreError::LeaseExpired).unwrap_or(());
            }
            Err(_) => pause(RETRY_PAUSE),
        }
    }
}

fn open(url: &StoreUrl, name: &str, interrupt: &Interrupt) -> Result<Session> {
    let mut session = Session::open(url, name, Arc::clone(interrupt))?;
    session.timeout = url.lease;
    Ok(session)
}
