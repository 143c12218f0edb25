//! What is known of each client, and the listings that need it.

use atmiq_engine::{Caller, Engine, SessionId, Tick, hash::HashMap};
use atmiq_proto::{model::Principal, wire::ClientEntry};

use super::gathering::Habit;

const PAGE_LEN: usize = 1000;

pub(super) struct Session {
    pub principal: Principal,
    pub identity: String,
    /// Set by the client's greeting.
    pub caller: Option<Caller>,
    /// The times of its first request and its last.
    pub heard: Option<(Tick, Tick)>,
    pub requests: u64,
    pub habit: Habit,
}

impl Session {
    pub fn note_request(&mut self, now: Tick) {
        self.heard.get_or_insert((now, now)).1 = now;
        self.requests += 1;
    }
}

pub(super) fn list_clients(
    sessions: &HashMap<SessionId, Session>,
    engine: &Engine,
    after: Option<u64>,
    now: Tick,
) -> Vec<ClientEntry> {
    let mut later: Vec<_> = (sessions.iter().filter(|&(&id, _)| Some(id) > after)).collect();
    later.sort_unstable_by_key(|&(&id, _)| id);
    let page = later.into_iter().take(PAGE_LEN).map(|(&id, session)| {
        let (first, last) = session.heard.unwrap_or((now, now));
        let label = session.caller.as_ref().map(|caller| &*caller.label);
        let mut entry = ClientEntry {
            id,
            client: label.unwrap_or(&session.identity).to_owned(),
            connected_seconds: now.since(first).as_secs(),
            idle_seconds: now.since(last).as_secs(),
            requests: session.requests,
            transactions: 0,
            waits_on: Vec::new(),
            services: 0,
            subscriptions: 0,
        };
        engine.describe_client(id, &mut entry);
        entry
    });
    page.collect()
}
