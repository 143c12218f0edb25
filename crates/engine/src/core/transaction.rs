//! One transaction, whoever decides how it ends.

use std::sync::Arc;

use atmiq_proto::model::{Account, Serial, Timestamp};

use super::{Branch, SessionId, Tick, Work};

/// How a session stands to a transaction.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Its work belongs to the transaction.
    Active,
    /// Its work belongs to the transaction, which it was called into and cannot end.
    Guest,
    /// It alone may resume.
    Suspended,
    /// Any session may resume in its place.
    Migrating,
    /// It has finished its work.
    Ended,
}

impl Role {
    pub fn suspended(may_migrate: bool) -> Self {
        match may_migrate {
            true => Self::Migrating,
            false => Self::Suspended,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Member {
    /// `None` once the session has gone.
    pub session: Option<SessionId>,
    pub role: Role,
}

pub(crate) struct Transaction {
    /// The label of the client that began it.
    pub owner: Arc<str>,
    pub account: Account,
    pub began_at: Timestamp,
    pub members: Vec<Member>,
    pub work: Work,
    pub abort_only: bool,
    /// The end of the time that its client asked for.
    pub deadline: Option<Tick>,
    /// When it is rolled back: the deadline, or sooner if it is left alone.
    pub(super) timer: Option<Tick>,
    /// Set if another coordinator decides how it ends.
    pub branch: Option<Branch>,
    /// Set for a trial that is to join this transaction.
    pub(super) outer: Option<Serial>,
    /// Whether a part does, and so it needs no client.
    pub is_own: bool,
    /// Work that a part has begun in it and not finished. It cannot commit until then.
    pub unfinished: usize,
    /// Whether its client cannot tell if all its work is volatile.
    pub has_indirect_work: bool,
}

impl Transaction {
    pub fn new(owner: Arc<str>, began_at: Timestamp, branch: Option<Branch>) -> Self {
        Self {
            owner,
            account: Account::Daemon,
            began_at,
            members: Vec::new(),
            work: Work::default(),
            abort_only: false,
            deadline: None,
            timer: None,
            branch,
            outer: None,
            is_own: false,
            unfinished: 0,
            has_indirect_work: false,
        }
    }

    pub fn can_commit(&self) -> bool {
        !self.abort_only && self.unfinished == 0
    }

    pub fn role_of(&self, session: SessionId) -> Option<Role> {
        let member = self.members.iter().find(|m| m.session == Some(session));
        member.map(|member| member.role)
    }

    pub fn has(&self, role: Role) -> bool {
        self.members.iter().any(|member| member.role == role)
    }

    pub fn sessions(&self) -> impl Iterator<Item = SessionId> {
        self.members.iter().filter_map(|member| member.session)
    }

    /// Whether it is a branch that is rolled back, and stays only to say so.
    pub fn is_doomed(&self) -> bool {
        self.branch.as_ref().is_some_and(Branch::is_rolled_back)
    }

    pub fn is_stored(&self) -> bool {
        self.branch.as_ref().is_some_and(Branch::is_stored)
    }
}
