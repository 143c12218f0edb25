//! Each resource's resolver, and what it is asked for besides orders: scans, evictions, and the
//! vetting of clients.

use std::{collections::BTreeMap, time::Duration};

use atmiq_proto::{
    model::{ErrorKind, Name, Result, Serial, invalid},
    wire::{Orders, Reply, request},
};

use crate::{
    config::{Object, Permission},
    core::{Caller, Core, ReplyTo, SessionId, Tick},
};

const MAX_IDENTITY_LEN: usize = 1024;

/// A resolver that is attached and stalled shows no mistake in the set-up, so its clients are let
/// in after this long. Their messages still wait for it.
const VETTING_LASTS: Duration = Duration::from_secs(3);

/// For a resolver that is away. Older ones have mostly ended by themselves.
const MAX_EVICTIONS: usize = 1000;

#[derive(Default)]
struct Resolver {
    /// Its last request for orders, while it is attached.
    request: Option<ReplyTo>,
    wants_scan: bool,
    evictions: Vec<(Serial, Serial)>,
    /// Clients that wait to be vetted, and the identities that it has yet to be given.
    applicants: BTreeMap<SessionId, (ReplyTo, Option<String>)>,
}

#[derive(Default)]
pub(super) struct Resolvers(BTreeMap<Name, Resolver>);

impl Resolvers {
    fn of(&mut self, resource: &Name) -> &mut Resolver {
        self.0.entry(resource.clone()).or_default()
    }

    pub fn attach(&mut self, core: &Core, resource: &Name, to: ReplyTo) {
        let resolver = self.of(resource);
        // The transactions of earlier starts have ended, whatever their clients think.
        if resolver.request.replace(to).is_none() && core.meta.epoch > 1 {
            let last = Serial(Serial::first_of(core.meta.epoch).0 - 1);
            resolver.evictions.push((Serial(0), last));
        }
    }

    pub fn detach(&mut self, session: SessionId) {
        for resolver in self.0.values_mut() {
            resolver.request.take_if(|to| to.session == session);
        }
    }

    pub fn waiting(&self, core: &Core) -> Vec<(Name, ReplyTo)> {
        let all = self.0.iter().filter_map(|(name, resolver)| {
            let to = resolver.request.filter(|&to| core.parked.contains(to))?;
            Some((name.clone(), to))
        });
        all.collect()
    }

    /// Ends the wait of a resolver that may no longer finish everyone's branches.
    pub fn enforce(&self, core: &mut Core, caller: &Caller) {
        let rights = &caller.rights;
        for (resource, to) in self.waiting(core) {
            let verdict = (rights.check(Permission::Coordinate, Object::Named(resource.as_str())))
                .and_then(|()| rights.check(Permission::Administer, Object::Daemon));
            if to.session == caller.session
                && let Err(refusal) = verdict
            {
                core.parked.remove(to);
                core.note_refusal(&refusal);
                core.answer(to, Err(refusal));
            }
        }
    }

    pub fn take_tasks(&mut self, core: &Core, resource: &Name) -> Orders {
        let resolver = self.of(resource);
        let ids = |(first, last)| (core.transaction_id(first), core.transaction_id(last));
        Orders {
            orders: Vec::new(),
            scan: std::mem::take(&mut resolver.wants_scan),
            evictions: resolver.evictions.drain(..).map(ids).collect(),
            applicants: (resolver.applicants.iter_mut())
                .filter_map(|(&session, (_, identity))| Some((session, identity.take()?)))
                .collect(),
        }
    }

    pub fn want_scans(&mut self) {
        (self.0.values_mut()).for_each(|resolver| resolver.wants_scan = true);
    }

    /// Has the resolvers end the branches of a transaction that ended over its clients' heads.
    pub fn evict(&mut self, core: &Core, serial: Serial) {
        for resource in &core.config.resources {
            let resolver = self.of(&resource.name);
            // For those that are prepared, and that the daemon has yet to be told of.
            resolver.wants_scan = true;
            if resolver.evictions.len() >= MAX_EVICTIONS {
                resolver.evictions.remove(0);
            }
            resolver.evictions.push((serial, serial));
        }
    }

    /// Has a client wait to be vetted, and says until when.
    pub fn add_applicant(
        &mut self,
        core: &mut Core,
        to: ReplyTo,
        vet: request::Vet,
    ) -> Result<Tick> {
        let request::Vet { resource, identity } = vet;
        if identity.len() > MAX_IDENTITY_LEN {
            return Err(invalid("the identity is too long"));
        }
        if (core.config.resources.iter()).all(|known| known.name != resource) {
            return Err(invalid(format!("there is no resource {resource}")));
        }
        core.parked.add(to)?;
        let applicants = &mut self.of(&resource).applicants;
        applicants.retain(|_, (other, _)| core.parked.contains(*other));
        applicants.insert(to.session, (to, Some(identity)));
        Ok(core.now.tick.after(VETTING_LASTS))
    }

    pub fn stop_vetting(&mut self, core: &mut Core, applicant: SessionId) {
        let stalled = (self.0.iter()).find(|(_, resolver)| {
            resolver.request.is_some() && resolver.applicants.contains_key(&applicant)
        });
        if let Some(name) = stalled.map(|(name, _)| name.clone()) {
            let resource = name.as_str();
            tracing::warn!(
                resource,
                "a client goes unchecked, as the resolver is not answering"
            );
            self.finish_vetting(core, &name, applicant, None);
        }
    }

    pub fn finish_vetting(
        &mut self,
        core: &mut Core,
        name: &Name,
        applicant: SessionId,
        refusal: Option<String>,
    ) {
        let resolver = self.0.get_mut(name);
        if let Some((to, _)) = resolver.and_then(|resolver| resolver.applicants.remove(&applicant))
            && core.parked.remove(to)
        {
            let result = refusal.map_or(Ok(Reply::Done.into()), |cause| {
                tracing::warn!(resource = name.as_str(), "a client was refused: {cause}");
                Err(ErrorKind::Resource.because(cause))
            });
            core.answer(to, result);
        }
    }
}
