//! What the engine has for each resource's resolver, and handing it over when that asks.

use std::{collections::BTreeMap, time::Duration};

use atmiq_proto::{
    model::{ErrorKind, Name, Result, Serial, invalid},
    wire::{Orders, Reply},
};

use crate::{
    core::{Core, ReplyTo, SessionId},
    parts::unmoved::Timer,
};

const MAX_IDENTITY_LEN: usize = 1024;

/// A resolver that is attached and stalled shows no mistake in the set-up, so its clients are let
/// in after this long. Their messages still wait for it.
const VETTING_LASTS: Duration = Duration::from_secs(3);

/// For a resolver that is away. Older ones have mostly ended by themselves.
const MAX_EVICTIONS: usize = 1000;

#[derive(Default)]
struct Resolver {
    waiting: Option<ReplyTo>,
    /// Set while it is attached.
    session: Option<SessionId>,
    wants_scan: bool,
    evictions: Vec<(Serial, Serial)>,
    /// Clients that wait to be vetted, and the identities that it has yet to be given.
    applicants: BTreeMap<SessionId, (ReplyTo, Option<String>)>,
}

#[derive(Default)]
pub(crate) struct Resolvers(BTreeMap<Name, Resolver>);

impl Resolvers {
    pub fn note_departure(&mut self, session: SessionId) {
        for resolver in self.0.values_mut() {
            resolver.session.take_if(|own| *own == session);
        }
    }

    pub fn waiting(&self) -> Vec<(Name, ReplyTo)> {
        let all = self.0.iter();
        all.filter_map(|(name, resolver)| Some((name.clone(), resolver.waiting?)))
            .collect()
    }
}

impl Core {
    /// Gives `None` if the resolver is to wait.
    pub(crate) fn next_orders(&mut self, to: ReplyTo, name: &Name, repeat: bool) -> Option<Reply> {
        let resolver = self.resolvers.0.entry(name.clone()).or_default();
        // The transactions of earlier starts have ended, whatever their clients think.
        if resolver.session.replace(to.session).is_none() && self.meta.epoch > 1 {
            let last = Serial(Serial::first_of(self.meta.epoch).0 - 1);
            resolver.evictions.push((Serial(0), last));
        }
        resolver.waiting = Some(to);
        self.take_orders(name, repeat)
    }

    fn take_orders(&mut self, name: &Name, repeat: bool) -> Option<Reply> {
        let orders = self.orders(name, repeat);
        let resolver = self.resolvers.0.get_mut(name)?;
        let scan = std::mem::take(&mut resolver.wants_scan);
        let applicants = (resolver.applicants.iter_mut())
            .filter_map(|(&session, (_, identity))| Some((session, identity.take()?)))
            .collect();
        let evictions = std::mem::take(&mut resolver.evictions).into_iter();
        let ids = |(first, last)| (self.transaction_id(first), self.transaction_id(last));
        let all = Orders {
            orders,
            scan,
            evictions: evictions.map(ids).collect(),
            applicants,
        };
        (repeat || all != Orders::default()).then(|| Reply::Orders(Box::new(all)))
    }

    pub(crate) fn wake_resolvers(&mut self) {
        for (resource, to) in self.resolvers.waiting() {
            if self.is_parked(to)
                && let Some(reply) = self.take_orders(&resource, false)
            {
                self.answer_parked(Some(to), reply);
            }
        }
    }

    /// Has the resolvers look for branches in doubt, and give standing orders again.
    pub(crate) fn ask_for_scans(&mut self) {
        (self.resolvers.0.values_mut()).for_each(|resolver| resolver.wants_scan = true);
        self.wake_resolvers();
    }

    /// Has the resolvers end the branches of a transaction that ends over its
    /// clients' heads, since those may be stalled or blocked.
    pub(crate) fn evict(&mut self, serial: Serial) {
        if self.transactions[&serial].branch.is_some() {
            return;
        }
        for resource in &self.config.resources {
            let resolver = self.resolvers.0.entry(resource.name.clone()).or_default();
            // For those that are prepared, and that the daemon has yet to be told of.
            resolver.wants_scan = true;
            if resolver.evictions.len() >= MAX_EVICTIONS {
                resolver.evictions.remove(0);
            }
            resolver.evictions.push((serial, serial));
        }
        self.wake_resolvers();
    }

    pub(crate) fn vet_client(&mut self, to: ReplyTo, name: &Name, identity: String) -> Result<()> {
        if identity.len() > MAX_IDENTITY_LEN {
            return Err(invalid("the identity is too long"));
        }
        if self
            .config
            .resources
            .iter()
            .all(|known| known.name != *name)
        {
            return Err(invalid(format!("there is no resource {name}")));
        }
        self.park(to)?;
        let mut resolver = self.resolvers.0.remove(name).unwrap_or_default();
        resolver
            .applicants
            .retain(|_, (other, _)| self.is_parked(*other));
        resolver.applicants.insert(to.session, (to, Some(identity)));
        self.resolvers.0.insert(name.clone(), resolver);
        let until = self.now.tick.after(VETTING_LASTS);
        self.old_timers.insert((until, Timer::Vetting(to.session)));
        self.wake_resolvers();
        Ok(())
    }

    pub(crate) fn stop_vetting(&mut self, applicant: SessionId) {
        let stalled = (self.resolvers.0.iter()).find(|(_, resolver)| {
            resolver.session.is_some() && resolver.applicants.contains_key(&applicant)
        });
        if let Some(name) = stalled.map(|(name, _)| name.clone()) {
            let resource = name.as_str();
            tracing::warn!(
                resource,
                "a client goes unchecked, as the resolver is not answering"
            );
            self.finish_vetting(&name, applicant, None);
        }
    }

    pub(crate) fn finish_vetting(
        &mut self,
        name: &Name,
        applicant: SessionId,
        refusal: Option<String>,
    ) -> Reply {
        let resolver = self.resolvers.0.get_mut(name);
        if let Some((to, _)) = resolver.and_then(|resolver| resolver.applicants.remove(&applicant))
            && self.unpark(to)
        {
            let result = refusal.map_or(Ok(Reply::Done.into()), |cause| {
                tracing::warn!(resource = name.as_str(), "a client was refused: {cause}");
                Err(ErrorKind::Resource.because(cause))
            });
            self.answer(to, result);
        }
        Reply::Done
    }
}
