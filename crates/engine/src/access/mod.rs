//! Access control: what each request needs, and what a change of the rules takes away.
//!
//! None of it runs for the daemon's own user.

mod listings;

mod queues;
mod requests;
mod transactions;

use std::sync::Arc;

use atmiq_proto::model::{Error, ErrorKind, Principal};

pub(crate) use self::listings::first_visible_page;
pub use self::requests::check_right;
use super::{BodySource, Engine, SessionId};
use crate::config::{Permission, Rights};

/// Who is asking, as the transport vouches for it.
#[derive(Clone, Debug)]
pub struct Caller {
    pub session: SessionId,
    pub principal: Principal,
    pub rights: Rights,
    pub label: Arc<str>,
}

impl Caller {
    pub(super) fn unlimited(session: SessionId, label: Arc<str>) -> Self {
        Self {
            session,
            principal: Principal::root(),
            rights: Rights::UNLIMITED,
            label,
        }
    }

    /// What to store with a thing that goes on using this caller's rights after it has left.
    pub(super) fn as_maker(&self) -> Option<Principal> {
        (!self.rights.is_unlimited()).then(|| self.principal.clone())
    }
}

impl Engine {
    /// Why the caller of the last [`Engine::handle`] or [`Engine::enforce`] was refused.
    pub fn take_refusals(&mut self) -> Vec<String> {
        std::mem::take(&mut self.refusals)
    }

    pub(super) fn note_refusal(&mut self, error: &Error) {
        if error.kind() == ErrorKind::PermissionDenied {
            self.refusals.push(error.to_string());
        }
    }

    /// Ends what a client is waiting for or following that its new rights do not allow.
    pub fn enforce(&mut self, caller: &Caller, bodies: &mut dyn BodySource) {
        let rights = &caller.rights;
        let dequeues = self.waiters.of(caller.session).filter_map(|(to, waiter)| {
            let verdict = self.check_queue_by_id(rights, Permission::Dequeue, waiter.queue);
            Some((to, verdict.err()?))
        });
        for (to, refusal) in dequeues.collect::<Vec<_>>() {
            self.waiters.remove(to);
            self.note_refusal(&refusal);
            self.answer(to, Err(refusal));
        }
        self.enforce_on_stream(caller);
        self.enforce_on_server(caller);
        self.enforce_on_resolver(caller);
        self.enforce_on_holds(caller);
        self.settle(bodies);
    }

    /// Holds what clients have left behind to the present rules.
    pub(super) fn configure_access(&mut self) {
        self.revise_feed_rights();
        self.revise_client_rights();
    }
}
