//! Who a client is, and whose a thing is.

use std::fmt;

use super::Name;

/// Who a client has proved to be.
#[derive(Clone, Debug, PartialEq, Eq)]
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

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.own_account().fmt(f)
    }
}

/// The owner of a transaction, a publisher's name or the like.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Account {
    /// The daemon itself, its own user, or root.
    #[default]
    Daemon,
    User(u32),
    Network(Name),
}

impl Account {
    pub fn is_daemon(&self) -> bool {
        *self == Self::Daemon
    }
}

/// As a rule would name it.
impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Daemon => f.write_str("the daemon's own user"),
            Self::User(uid) => write!(f, "user:{uid}"),
            Self::Network(name) => write!(f, "net:{name}"),
        }
    }
}
