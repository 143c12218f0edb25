//! Who a client is, and whose a thing is.

use derive_more::Display;

use super::Name;

/// Who a client has proved to be.
#[derive(Clone, Debug, Display, PartialEq, Eq)]
#[display("{}", self.own_account())]
pub enum Principal {
    /// As the kernel knew it when it connected.
    Local {
        uid: u32,
        gid: u32,
        groups: Vec<u32>,
    },
    /// By certificate or password. It has nothing to do with a local user of that name.
    Network(Name),
}

impl Principal {
    pub fn root() -> Self {
        Self::Local {
            uid: 0,
            gid: 0,
            groups: Vec::new(),
        }
    }

    /// Its account, unless it is the daemon's own user or root.
    pub fn own_account(&self) -> Account {
        match self {
            Self::Local { uid, .. } => Account::User(*uid),
            Self::Network(name) => Account::Network(name.clone()),
        }
    }
}

/// The owner of a transaction, a publisher's name or the like. It is shown as a rule would name it.
#[derive(Clone, Debug, Display, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Account {
    /// The daemon itself, its own user, or root.
    #[default]
    #[display("the daemon's own user")]
    Daemon,
    #[display("user:{_0}")]
    User(u32),
    #[display("net:{_0}")]
    Network(Name),
}

impl Account {
    pub fn is_daemon(&self) -> bool {
        *self == Self::Daemon
    }
}
