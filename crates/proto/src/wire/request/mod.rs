//! Every request, in one file for each part of the daemon that answers some.
//!
//! A request's entry in its file's `requests!` is all that the client, the server and the engine's
//! dispatch know of it. To add one, write its entry, and answer it in that family's handler. It
//! does not compile with a line of the entry or the answer left out.

/// Declares one family: a type and a [`Call`] impl for each entry, and an enum of them all.
///
/// ```text
/// struct Name { its fields } -> ItsReply {
///     nature: |request| its Nature,
///     rights: |request, need| asks `need` for each Right,
///     edit: |request, edit| shows `edit` each Field,
/// }
/// ```
macro_rules! requests {
    (
        $(#[$family_doc:meta])* $family:ident in Request::$place:ident;
        $(
            $(#[$doc:meta])*
            $kind:ident $name:ident $({ $($named:tt)* })? $(( $($unnamed:tt)* ))? -> $reply:ty {
                nature: $nature:expr,
                rights: $rights:expr,
                edit: $edit:expr,
            }
        )*
    ) => {
        $(
            public! {
                $(#[$doc])*
                #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
                $kind $name $({ $($named)* })? $(( $($unnamed)* ))?
            }

            impl Call for $name {
                type Reply = $reply;
                const NATURE: fn(&Self) -> Nature<'_> = $nature;
                const RIGHTS: fn(&Self, Guard) -> Result<()> = $rights;
                const EDIT: fn(&mut Self, Edit) = $edit;
            }

            impl From<$name> for Request {
                fn from(request: $name) -> Self {
                    Self::$place($family::$name(request).into())
                }
            }
        )*

        $(#[$family_doc])*
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub enum $family {
            $($name($name)),*
        }

        impl $family {
            pub(super) fn nature(&self) -> Nature<'_> {
                match self { $(Self::$name(request) => $name::NATURE(request)),* }
            }

            pub fn authorize(&self, need: Guard) -> Result<()> {
                match self { $(Self::$name(request) => $name::RIGHTS(request, need)),* }
            }

            pub(super) fn edit(&mut self, edit: Edit) {
                match self { $(Self::$name(request) => $name::EDIT(request, edit)),* }
            }
        }
    };
}

/// Makes a type and all its fields public.
macro_rules! public {
    ($(#[$m:meta])* struct $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty),* $(,)? }) => {
        $(#[$m])* pub struct $name { $($(#[$doc])* pub $field: $type),* }
    };
    ($(#[$m:meta])* struct $name:ident $(($($type:ty),*))?) => {
        $(#[$m])* pub struct $name $(($(pub $type),*))?;
    };
    ($(#[$m:meta])* enum $name:ident $variants:tt) => {
        $(#[$m])* pub enum $name $variants
    };
}

mod admin;
mod broker;
mod coordinator;
mod core;
mod daemon;
mod sequencer;
mod service;
mod topic;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::{
    admin::*, broker::*, coordinator::*, core::*, daemon::*, sequencer::*, service::*, topic::*,
};
use super::{Effect, Field, FromReply, Joins, Load, Nature, Right, Shows, Waits};
use crate::model::{Content, DeliveryId, Name, Permission, QueuePath, Result, TransactionId};

/// Succeeds if the caller has the right.
pub type Guard<'a> = &'a dyn Fn(Right) -> Result<()>;

/// May change the field that it is shown.
pub type Edit<'a> = &'a mut dyn FnMut(Field);

/// A request's description of itself. Nothing here has a default, so that nothing is forgotten.
pub trait Call: Into<Request> {
    type Reply: FromReply;

    const NATURE: fn(&Self) -> Nature<'_>;

    /// Asks for each right that it needs. It runs first, so a refused request leaves no trace.
    const RIGHTS: fn(&Self, Guard) -> Result<()>;

    /// Shows each field that may be rewritten on its way.
    const EDIT: fn(&mut Self, Edit);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// First on every connection; repeated to change the name.
    Hello {
        version: u32,
        name: String,
    },
    /// Ends the waiting request with the same call id. The one reply is that request's.
    Cancel,
    Core(CoreRequest),
    Daemon(DaemonRequest),
    Admin(Box<AdminRequest>),
    Coordinator(CoordinatorRequest),
    Service(Box<ServiceRequest>),
    Topic(Box<TopicRequest>),
    Broker(Box<BrokerRequest>),
    Sequencer(Box<SequencerRequest>),
}

impl Request {
    pub fn nature(&self) -> Nature<'_> {
        match self {
            Self::Hello { .. } | Self::Cancel => Nature::plain(Effect::Settles),
            Self::Core(request) => request.nature(),
            Self::Daemon(request) => request.nature(),
            Self::Admin(request) => request.nature(),
            Self::Coordinator(request) => request.nature(),
            Self::Service(request) => request.nature(),
            Self::Topic(request) => request.nature(),
            Self::Broker(request) => request.nature(),
            Self::Sequencer(request) => request.nature(),
        }
    }

    pub fn authorize(&self, need: Guard) -> Result<()> {
        match self {
            Self::Hello { .. } | Self::Cancel => Ok(()),
            Self::Core(request) => request.authorize(need),
            Self::Daemon(request) => request.authorize(need),
            Self::Admin(request) => request.authorize(need),
            Self::Coordinator(request) => request.authorize(need),
            Self::Service(request) => request.authorize(need),
            Self::Topic(request) => request.authorize(need),
            Self::Broker(request) => request.authorize(need),
            Self::Sequencer(request) => request.authorize(need),
        }
    }

    pub fn edit(&mut self, edit: Edit) {
        match self {
            Self::Hello { .. } | Self::Cancel => {}
            Self::Core(request) => request.edit(edit),
            Self::Daemon(request) => request.edit(edit),
            Self::Admin(request) => request.edit(edit),
            Self::Coordinator(request) => request.edit(edit),
            Self::Service(request) => request.edit(edit),
            Self::Topic(request) => request.edit(edit),
            Self::Broker(request) => request.edit(edit),
            Self::Sequencer(request) => request.edit(edit),
        }
    }

    /// Whether the daemon may hold it unanswered, so that there is something to cancel.
    pub fn can_wait(&self) -> bool {
        match self.nature().waits {
            Waits::Never | Waits::ForRecovery => false,
            Waits::ForMessage | Waits::ForJob | Waits::ForEvent => true,
        }
    }

    /// Whether it may be sent again when its outcome is unknown.
    pub fn may_repeat(&self) -> bool {
        match self.nature().effect {
            Effect::Reads | Effect::Settles => true,
            Effect::Step | Effect::Changes => false,
        }
    }

    /// Whether it is meaningless once the connection that held its transaction has gone.
    pub fn needs_transaction(&self) -> bool {
        self.nature().joins.transaction().is_some()
    }

    /// The transaction of a request whose client cannot tell whether it leads to anything stored.
    pub fn indirect_work(&self) -> Option<TransactionId> {
        match self.nature().joins {
            Joins::Indirectly(transaction) => transaction,
            Joins::Nothing | Joins::Directly(_) => None,
        }
    }

    /// Whether it rests on what this connection has advertised.
    pub fn needs_advertisement(&self) -> bool {
        self.nature().waits == Waits::ForJob
    }

    pub fn content(&self) -> Option<&Content> {
        match self.nature().load {
            Load::Content(content) => Some(content),
            Load::Nothing | Load::Metered | Load::Record(_) | Load::Queue(_) => None,
        }
    }

    /// Whether a reply that is large has it all in its [`content`](super::Reply::content).
    pub fn gets_one_body(&self) -> bool {
        match self {
            Self::Core(CoreRequest::Dequeue(dequeue)) => dequeue.options.batch.is_none(),
            Self::Service(request) => !matches!(**request, ServiceRequest::ListServices(_)),
            _ => false,
        }
    }

    /// The reader's name for a dequeue outside a transaction.
    pub fn delivery(&self) -> Option<DeliveryId> {
        let Self::Core(CoreRequest::Dequeue(dequeue)) = self else {
            return None;
        };
        dequeue.options.delivery
    }

    /// Whether it says what became of an earlier reply, and so is no sign that the reply was read.
    pub fn is_settlement(&self) -> bool {
        matches!(self, Self::Core(CoreRequest::Settle(_)))
    }

    /// Moves a queue call into another transaction, as it goes to another daemon.
    pub fn set_transaction(&mut self, id: Option<TransactionId>) {
        self.edit(&mut |field| match field {
            Field::Transaction(transaction) => *transaction = id,
            Field::Queue(..) => {}
        });
    }
}

/// Shows a queue's name, and those of its messages' reply and failure queues.
fn edit_queue<'a>(
    edit: Edit,
    path: &mut QueuePath,
    contents: impl IntoIterator<Item = &'a mut Content>,
) {
    for content in contents {
        for name in (content.reply_queue.iter_mut()).chain(&mut content.failure_queue) {
            edit(Field::Queue(&path.space, name));
        }
    }
    edit(Field::Queue(&path.space, &mut path.queue));
}
