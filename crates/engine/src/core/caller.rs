//! Who is asking, and where the reply goes.

use std::sync::Arc;

use atmiq_proto::{model::Principal, wire::CallId};

use crate::config::Rights;

/// One client connection, for as long as the daemon runs.
pub type SessionId = u64;

/// Where a reply goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReplyTo {
    pub session: SessionId,
    pub call: CallId,
}

impl ReplyTo {
    pub(crate) fn all_of(session: SessionId) -> std::ops::RangeInclusive<Self> {
        Self { session, call: 0 }..=Self {
            session,
            call: CallId::MAX,
        }
    }
}

/// Who is asking, as the transport vouches for it.
#[derive(Clone, Debug)]
pub struct Caller {
    pub session: SessionId,
    pub principal: Principal,
    pub rights: Rights,
    pub label: Arc<str>,
}

impl Caller {
    pub(crate) fn unlimited(session: SessionId, label: Arc<str>) -> Self {
        Self {
            session,
            principal: Principal::root(),
            rights: Rights::UNLIMITED,
            label,
        }
    }

    /// What to store with a thing that goes on using this caller's rights after it has left.
    pub(crate) fn as_maker(&self) -> Option<Principal> {
        (!self.rights.is_unlimited()).then(|| self.principal.clone())
    }
}
