//! What is known of each client, and the listings that need it.

use atmiq_engine::{Caller, Engine, SessionId, Tick, hash::HashMap};
use atmiq_proto::{
    model::Principal,
    wire::{ClientEntry, OverviewReply, OverviewRequest},
};

const PAGE_LEN: usize = 1000;

pub(super) struct Session {
    pub principal: Principal,
    pub identity: String,
    /// Set by the client's greeting.
    pub caller: Option<Caller>,
    /// The times of its first request and its last.
    heard: Option<(Tick, Tick)>,
    requests: u64,
}

impl Session {
    pub fn new(principal: Principal, identity: String) -> Self {
        Self {
            principal,
            identity,
            caller: None,
            heard: None,
            requests: 0,
        }
    }

    pub fn note_request(&mut self, now: Tick) {
        self.heard.get_or_insert((now, now)).1 = now;
        self.requests += 1;
    }
}

/// Gives `None` for a request that the engine can answer alone.
pub(super) fn overview(
    sessions: &HashMap<SessionId, Session>,
    engine: &Engine,
    request: &OverviewRequest,
    now: Tick,
) -> Option<OverviewReply> {
    let after = match *request {
        OverviewRequest::Summary => {
            return Some(OverviewReply::Summary(
                engine.summary(sessions.len() as u64),
            ));
        }
        OverviewRequest::Clients { after } => after,
        _ => return None,
    };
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
    Some(OverviewReply::Clients(page.collect()))
}
