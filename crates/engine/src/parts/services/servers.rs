//! Who offers which service, and which of them takes the next call.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use atmiq_proto::{
    model::{Error, ErrorKind, Name, Priority, Serial},
    wire::ServiceEntry,
};

use crate::{
    QueueId,
    admin::PAGE_LEN,
    config::{Object, Permission, Rights},
    core::{Core, ReplyTo, SessionId, Tick},
};

/// How many calls of a service a server looks past, for one that it may take.
const LOOK_AHEAD: usize = 256;

/// Named for each service in a listing. A default queue can forward any number to one.
const MAX_FORWARDERS: usize = 100;

/// Higher priority first, then older.
pub(super) type Turn = (Reverse<Priority>, Serial);

#[derive(Default)]
struct Service {
    servers: BTreeSet<SessionId>,
    line: BTreeSet<Turn>,
}

#[derive(Default)]
pub(super) struct Server {
    pub offers: BTreeSet<Name>,
    /// What it advertised, and the rules have since taken away.
    pub withheld: BTreeSet<Name>,
    /// Its request for a job, and when that came.
    waiting: Option<(u64, ReplyTo)>,
    pub job: Option<Serial>,
    pub has_resources: bool,
    /// The transactions of which it holds unprepared branches, and until when each has it alone.
    pub holds: BTreeMap<Serial, Tick>,
    pub is_local: bool,
    pub lendable_from: Tick,
}

impl Server {
    pub fn advertised(&self) -> impl Iterator<Item = Name> {
        self.offers.union(&self.withheld).cloned()
    }
}

#[derive(Default)]
pub(super) struct Servers {
    services: BTreeMap<Name, Service>,
    servers: BTreeMap<SessionId, Server>,
    /// Services whose last server has left, and until when it is expected back.
    pub awaited: BTreeMap<Name, Tick>,
    /// Services with no server, and until when the calls that want no reply wait for one.
    pub deserted: BTreeMap<Name, Tick>,
    /// Until when, after a restart, a service with no server is expected to get one.
    pub startup_grace: Option<Tick>,
    requests_for_jobs: u64,
}

pub(super) fn no_service(service: &Name) -> Error {
    ErrorKind::NoService.because(format!("no server offers the service {service}"))
}

impl Servers {
    pub fn is_offered(&self, service: &Name) -> bool {
        (self.services.get(service)).is_some_and(|service| !service.servers.is_empty())
    }

    /// Just after a restart, its servers may be on their way back.
    pub fn is_expected(&self, service: &Name) -> bool {
        self.startup_grace.is_some() || self.is_offered(service)
    }

    /// So may one that has only just left.
    pub fn may_return(&self, service: &Name) -> bool {
        self.is_expected(service) || self.awaited.contains_key(service)
    }

    /// Ends the graces that have run out, and gives the services that no server is expected for.
    pub fn overdue(&mut self, now: Tick) -> Vec<Name> {
        self.awaited.retain(|_, until| *until > now);
        self.startup_grace.take_if(|until| *until <= now);
        let overdue = self.services.keys().filter(|name| !self.may_return(name));
        overdue.cloned().collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&SessionId, &Server)> {
        self.servers.iter()
    }

    pub fn offers(&self, session: SessionId, service: &Name) -> bool {
        (self.get(session)).is_some_and(|server| server.offers.contains(service))
    }

    pub fn get_mut(&mut self, session: SessionId) -> Option<&mut Server> {
        self.servers.get_mut(&session)
    }

    pub fn get(&self, session: SessionId) -> Option<&Server> {
        self.servers.get(&session)
    }

    pub fn sessions_offering(&self, service: &Name) -> impl Iterator<Item = SessionId> {
        (self.services.get(service).into_iter()).flat_map(|service| service.servers.iter().copied())
    }

    pub fn offering(&self, service: &Name) -> impl Iterator<Item = &Server> {
        (self.sessions_offering(service)).filter_map(|session| self.get(session))
    }

    /// Replaces what a session offers. Gives the services that now have no server.
    pub fn advertise(
        &mut self,
        session: SessionId,
        offers: BTreeSet<Name>,
        withheld: BTreeSet<Name>,
    ) -> Vec<Name> {
        for name in &offers {
            let service = self.services.entry(name.clone()).or_default();
            service.servers.insert(session);
            self.awaited.remove(name);
            self.deserted.remove(name);
        }
        let server = self.servers.entry(session).or_default();
        server.withheld = withheld;
        let before = std::mem::replace(&mut server.offers, offers);
        let withdrawn = before.difference(&server.offers).filter(|&name| {
            self.services.get_mut(name).is_some_and(|service| {
                service.servers.remove(&session);
                service.servers.is_empty()
            })
        });
        withdrawn.cloned().collect()
    }

    pub fn request_for_job(&self, session: SessionId) -> Option<ReplyTo> {
        Some(self.servers.get(&session)?.waiting?.1)
    }

    /// Gives the server, and the services that now have none.
    pub fn remove(&mut self, session: SessionId) -> Option<(Server, Vec<Name>)> {
        self.get(session)?;
        let orphaned = self.advertise(session, BTreeSet::new(), BTreeSet::new());
        Some((self.servers.remove(&session)?, orphaned))
    }

    pub fn queued_for(&self, service: &Name) -> Vec<Serial> {
        let line = self.services.get(service).into_iter().flat_map(|s| &s.line);
        line.map(|&(_, call)| call).collect()
    }

    /// Every call that is in a line.
    pub fn queued(&self) -> impl Iterator<Item = Serial> {
        (self.services.values().flat_map(|service| &service.line)).map(|&(_, call)| call)
    }

    /// Forgets a service that has no server, unless calls wait for it. Says whether it did.
    pub fn close(&mut self, service: &Name) -> bool {
        let is_empty = (self.services.get(service)).is_none_or(|service| service.line.is_empty());
        if is_empty {
            self.services.remove(service);
            self.deserted.remove(service);
        }
        is_empty
    }

    pub fn push(&mut self, service: &Name, turn: Turn) {
        let service = self.services.entry(service.clone()).or_default();
        service.line.insert(turn);
    }

    pub fn withdraw(&mut self, service: &Name, turn: Turn) {
        if let Some(service) = self.services.get_mut(service) {
            service.line.remove(&turn);
        }
    }

    pub fn wait(&mut self, to: ReplyTo) {
        self.requests_for_jobs += 1;
        self.servers.entry(to.session).or_default().waiting = Some((self.requests_for_jobs, to));
    }

    /// The server of `service` that has been idle longest, so that copies share the load.
    /// One that holds branches comes last.
    pub fn idlest(&self, service: &Name, is_fit: impl Fn(ReplyTo) -> bool) -> Option<ReplyTo> {
        let waiting = (self.offering(service))
            .filter_map(|server| Some((!server.holds.is_empty(), server.waiting?)));
        let fit = waiting.filter(|&(_, (_, to))| is_fit(to));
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
            let line = self.services.get(name)?.line.iter();
            line.take(LOOK_AHEAD).find(|&&(_, call)| suits(call))
        });
        heads.min().map(|&(_, call)| call)
    }

    /// What `atmiq services` shows. That includes the services that a queue forwards to and nobody
    /// offers, since that is why the queue is stuck.
    pub fn page(&self, core: &Core, rights: &Rights, after: Option<Name>) -> Vec<ServiceEntry> {
        let mut forwarders = BTreeMap::<&Name, Vec<QueueId>>::new();
        forwarders.extend(self.services.keys().map(|name| (name, Vec::new())));
        for (&id, queue) in &core.catalog.queues {
            if let Some(service) = queue.config.service(&queue.name) {
                forwarders.entry(service).or_default().push(id);
            }
        }
        let is_admin = rights.allow(Permission::Administer, Object::Daemon);
        let is_shown = |name: &Name| {
            let may = |permission| rights.allow(permission, Object::Named(name.as_str()));
            Some(name) > after.as_ref()
                && (is_admin || may(Permission::Call) || may(Permission::Advertise))
        };
        let page = forwarders.into_iter().filter(|(name, _)| is_shown(name));
        let entry = |(name, mut queues): (&Name, Vec<QueueId>)| {
            queues.sort_unstable();
            queues.truncate(if is_admin { MAX_FORWARDERS } else { 0 });
            let count = |is: fn(&&Server) -> bool| self.offering(name).filter(is).count() as u64;
            ServiceEntry {
                queues: queues.iter().map(|&id| core.catalog.describe(id)).collect(),
                service: name.clone(),
                servers: count(|_| true),
                held: count(|server| !server.holds.is_empty()),
                busy: count(|server| server.job.is_some()),
                queued: self.services.get(name).map_or(0, |s| s.line.len() as u64),
            }
        };
        page.take(PAGE_LEN).map(entry).collect()
    }
}
