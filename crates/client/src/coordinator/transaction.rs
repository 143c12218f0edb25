//! What a client knows of a transaction that it is or has been in.

use std::time::{Duration, Instant};

use atmiq_proto::{
    model::{Durability, Error, Name, TransactionId},
    wire::{Fault, Order, Reply, Request, RollbackCause},
    xa::{
        Code, Participant, Xid,
        abi::{XA_RBCOMMFAIL, XA_RBOTHER, XAER_RMFAIL},
    },
};

use crate::{Session, session::ConnectionId};

/// Who ends a transaction.
#[derive(Clone, PartialEq)]
pub(super) enum Owner {
    Client,
    /// Another coordinator, which knows it by this XID.
    Foreign(Xid),
    /// Whoever called the service that this client is running.
    Caller,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    Active,
    Suspended,
    Idle,
    /// Or perhaps so: its resource failed during the prepare.
    Prepared,
}

/// In another resource, or on a node.
pub(super) struct Branch {
    pub participant: Participant,
    pub xid: Xid,
    pub progress: Progress,
}

impl Branch {
    /// It has no association with the thread yet.
    pub fn new(transaction: TransactionId, resource: &Name, home: &mut Session) -> Self {
        let participant = Participant::new(resource.clone(), home.unique_number());
        Self {
            xid: participant.xid(transaction),
            participant,
            progress: Progress::Idle,
        }
    }

    pub fn resource(&self) -> &Name {
        &self.participant.resource
    }

    pub fn order(&self, transaction: TransactionId, commit: bool) -> Order {
        Order {
            transaction,
            participant: self.participant.clone(),
            commit,
            may_be_done: false,
        }
    }
}

pub(super) struct Transaction {
    pub id: TransactionId,
    pub owner: Owner,
    pub deadline: Option<Instant>,
    /// The one to the home that it ends with.
    pub connection: ConnectionId,
    /// Why it can only be rolled back.
    pub abort_only: Option<String>,
    pub fault: Fault,
    /// Whether it ends when this server's job returns, as a forward's does.
    pub ends_with_job: bool,
    /// The most durable of its work at the home daemon.
    pub durability: Option<Durability>,
    /// Whether the daemon may hold work of it, which rules out committing in one phase.
    pub involves_daemon: bool,
    /// This client's.
    pub branches: Vec<Branch>,
}

impl Transaction {
    pub fn new(
        id: TransactionId,
        owner: Owner,
        time_left: Option<Duration>,
        connection: ConnectionId,
    ) -> Self {
        Self {
            id,
            owner,
            deadline: time_left.and_then(|span| Instant::now().checked_add(span)),
            connection,
            abort_only: None,
            fault: Fault::Work,
            ends_with_job: false,
            durability: None,
            involves_daemon: false,
            branches: Vec::new(),
        }
    }

    pub fn has_timed_out(&self) -> bool {
        self.deadline.is_some_and(|end| end <= Instant::now())
    }

    /// Its branch in a resource, which is made if it has none. Says too whether it is new.
    pub fn branch_in(&mut self, resource: &Name, home: &mut Session) -> (&mut Branch, bool) {
        let known = self.branches.iter().position(|b| b.resource() == resource);
        let index = known.unwrap_or_else(|| {
            self.branches.push(Branch::new(self.id, resource, home));
            self.branches.len() - 1
        });
        (&mut self.branches[index], known.is_none())
    }

    pub fn doom(&mut self, cause: &Error) {
        self.abort_only.get_or_insert_with(|| cause.to_string());
    }

    /// For an XA call that failed with `code`.
    pub fn doom_by_resource(&mut self, cause: &Error, code: Code) {
        let fault = match code.0 {
            XA_RBCOMMFAIL | XAER_RMFAIL => Fault::ResourceLost,
            XA_RBOTHER => Fault::ResourceDown,
            _ => Fault::Work,
        };
        if fault != Fault::Work && self.fault == Fault::Work {
            (self.abort_only, self.fault) = (None, fault);
        }
        self.doom(cause);
    }

    pub fn take_doom(&mut self) -> Option<RollbackCause> {
        let fault = self.fault;
        self.abort_only
            .take()
            .map(|cause| RollbackCause { cause, fault })
    }

    /// Follows whether the daemon will store the outcome, as it does unless all work is volatile.
    pub fn note_work(&mut self, request: &Request, reply: &Reply) {
        let mut note = |durability| {
            if self.durability != Some(Durability::Persistent) {
                self.durability = Some(durability);
            }
        };
        match reply {
            Reply::Enqueued(one) => note(one.durability),
            Reply::EnqueuedBatch(all) => all.iter().for_each(|one| note(one.durability)),
            Reply::Message(one) => note(one.durability),
            Reply::Messages(all) => all.iter().for_each(|one| note(one.durability)),
            _ if request.indirect_work().is_some() => note(Durability::Persistent),
            _ => {}
        }
    }
}
