//! Who offers which service, and which of them takes the next call.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use atmiq_proto::{
    model::{Name, Priority, Serial},
    wire::ServiceEntry,
};

use crate::core::{ReplyTo, SessionId, Tick};

/// How many calls of a service a server looks past, for one that it may take.
const LOOK_AHEAD: usize = 256;

/// Higher priority first, then older.
pub(crate) type Turn = (Reverse<Priority>, Serial);

#[derive(Default)]
struct Service {
    servers: BTreeSet<SessionId>,
    queue: BTreeSet<Turn>,
}

#[derive(Default)]
pub(crate) struct Server {
    offers: BTreeSet<Name>,
    /// What it advertised, and the rules have since taken away.
    withheld: BTreeSet<Name>,
    /// Its request for a job, and when that came.
    waiting: Option<(u64, ReplyTo)>,
    pub job: Option<Serial>,
    pub has_resources: bool,
    /// The transactions of which it holds unprepared branches, and until when each has it alone.
    pub holds: BTreeMap<Serial, Tick>,
}

impl Server {
    pub fn offers(&self, service: &Name) -> bool {
        self.offers.contains(service)
    }
}

#[derive(Default)]
pub(crate) struct Servers {
    services: BTreeMap<Name, Service>,
    servers: BTreeMap<SessionId, Server>,
    /// Services whose last server has left, and until when it is expected back.
    pub awaited: BTreeMap<Name, Tick>,
    /// Services with no server, and until when the calls that want no reply wait for one.
    pub deserted: BTreeMap<Name, Tick>,
    last_ticket: u64,
}

impl Servers {
    pub fn is_offered(&self, service: &Name) -> bool {
        self.services
            .get(service)
            .is_some_and(|service| !service.servers.is_empty())
    }

    pub fn server(&mut self, session: SessionId) -> Option<&mut Server> {
        self.servers.get_mut(&session)
    }

    pub fn get(&self, session: SessionId) -> Option<&Server> {
        self.servers.get(&session)
    }

    pub fn sessions(&self) -> Vec<SessionId> {
        self.servers.keys().copied().collect()
    }

    pub fn offering(&self, service: &Name) -> impl Iterator<Item = &Server> {
        let sessions = self.services.get(service).into_iter();
        (sessions.flat_map(|service| &service.servers)).filter_map(|&session| self.get(session))
    }

    /// Replaces what a session offers. Gives the services that now have no server.
    pub fn advertise(&mut self, session: SessionId, offers: BTreeSet<Name>) -> Vec<Name> {
        for name in &offers {
            self.services
                .entry(name.clone())
                .or_default()
                .servers
                .insert(session);
            self.awaited.remove(name);
            self.deserted.remove(name);
        }
        let server = self.servers.entry(session).or_default();
        let before = std::mem::replace(&mut server.offers, offers);
        let withdrawn = before.difference(&server.offers).filter(|&name| {
            self.services.get_mut(name).is_some_and(|service| {
                service.servers.remove(&session);
                service.servers.is_empty()
            })
        });
        withdrawn.cloned().collect()
    }

    pub fn withholds(&self, session: SessionId, service: &Name) -> bool {
        self.servers
            .get(&session)
            .is_some_and(|server| server.withheld.contains(service))
    }

    /// All that a session has advertised, if it is a server.
    pub fn advertised_by(&self, session: SessionId) -> Option<Vec<Name>> {
        let server = self.servers.get(&session)?;
        Some(server.offers.union(&server.withheld).cloned().collect())
    }

    pub fn withhold(&mut self, session: SessionId, services: BTreeSet<Name>) {
        self.servers.entry(session).or_default().withheld = services;
    }

    pub fn request_for_job(&self, session: SessionId) -> Option<ReplyTo> {
        Some(self.servers.get(&session)?.waiting?.1)
    }

    /// Gives the server's job, and the services that now have no server.
    pub fn remove(&mut self, session: SessionId) -> (Option<Serial>, Vec<Name>) {
        if !self.servers.contains_key(&session) {
            return (None, Vec::new());
        }
        let orphaned = self.advertise(session, BTreeSet::new());
        (
            self.servers.remove(&session).and_then(|server| server.job),
            orphaned,
        )
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.services.keys()
    }

    pub fn offered_by(&self, session: SessionId) -> u64 {
        self.servers
            .get(&session)
            .map_or(0, |server| server.offers.len() as u64)
    }

    pub fn describe(&self, name: &Name) -> ServiceEntry {
        let unknown = Service::default();
        let service = self.services.get(name).unwrap_or(&unknown);
        let servers = service.servers.iter().filter_map(|id| self.servers.get(id));
        ServiceEntry {
            service: name.clone(),
            servers: service.servers.len() as u64,
            held: (servers.clone().filter(|server| !server.holds.is_empty())).count() as u64,
            busy: servers.filter(|server| server.job.is_some()).count() as u64,
            queued: service.queue.len() as u64,
            queues: Vec::new(),
        }
    }

    pub fn unserved(&self) -> Vec<Name> {
        let unserved = self
            .services
            .iter()
            .filter(|(_, service)| service.servers.is_empty());
        unserved.map(|(name, _)| name.clone()).collect()
    }

    pub fn queued_for(&self, service: &Name) -> Vec<Serial> {
        let queue = self
            .services
            .get(service)
            .into_iter()
            .flat_map(|s| &s.queue);
        queue.map(|&(_, call)| call).collect()
    }

    /// Forgets a service that has no server, unless calls wait for it. Says whether it did.
    pub fn close(&mut self, service: &Name) -> bool {
        let is_empty = (self.services.get(service)).is_none_or(|service| service.queue.is_empty());
        if is_empty {
            self.services.remove(service);
            self.deserted.remove(service);
        }
        is_empty
    }

    pub fn push(&mut self, service: &Name, turn: Turn) {
        self.services
            .entry(service.clone())
            .or_default()
            .queue
            .insert(turn);
    }

    pub fn withdraw(&mut self, service: &Name, turn: Turn) {
        if let Some(service) = self.services.get_mut(service) {
            service.queue.remove(&turn);
        }
    }

    pub fn wait(&mut self, to: ReplyTo) {
        self.last_ticket += 1;
        self.servers.entry(to.session).or_default().waiting = Some((self.last_ticket, to));
    }

    /// The server of `service` that has been idle longest, so that copies share the load.
    /// One that holds branches comes last.
    pub fn idlest(&self, service: &Name, is_fit: impl Fn(&ReplyTo) -> bool) -> Option<ReplyTo> {
        let waiting = (self.offering(service))
            .filter_map(|server| Some((!server.holds.is_empty(), server.waiting?)));
        let fit = waiting.filter(|(_, (_, to))| is_fit(to));
        fit.min().map(|(_, (_, to))| to)
    }

    /// The first call that suits this server, of those near the head of any of its services' lines.
    pub fn first_call_for(
        &self,
        session: SessionId,
        suits: impl Fn(Serial) -> bool,
    ) -> Option<Serial> {
        let offers = self.servers.get(&session)?.offers.iter();
        let heads = offers.filter_map(|name| {
            let line = self.services.get(name)?.queue.iter();
            line.take(LOOK_AHEAD).find(|&&(_, call)| suits(call))
        });
        heads.min().map(|&(_, call)| call)
    }
}
