//! The patterns of a rule: for clients, and for the names of what they use.

use atmiq_proto::model::{Account, Name, Principal};
use derive_more::Display;
use nix::unistd::{Group, User};
use wildmatch::WildMatchPattern;

/// Text in which each `*` stands for any run of characters. No name has the NUL that stands
/// for one character, so a `?` is only itself.
#[derive(Clone, Debug, Display, PartialEq)]
pub struct Glob(WildMatchPattern<'*', '\0'>);

impl Glob {
    pub fn parse(text: &str) -> Result<Self, String> {
        let name = text.parse::<Name>().map_err(|cause| cause.to_string())?;
        Ok(Self(WildMatchPattern::new(name.as_str())))
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.matches(text)
    }
}

/// What a permission is needed on.
#[derive(Clone, Copy, Display)]
pub enum Object<'a> {
    /// By its space and its name.
    #[display("{_0}/{_1}")]
    Queue(&'a Name, &'a Name),
    /// A topic, an event type, a service or a resource.
    Named(&'a str),
    #[display("\"*\", the whole daemon")]
    Daemon,
}

#[derive(Debug, PartialEq)]
pub(super) enum Pattern {
    Everything,
    /// The two are matched apart, since a queue's name may have a slash.
    Queue(Glob, Glob),
    Named(Glob),
}

impl Pattern {
    pub fn for_queues(text: &str) -> Result<Self, String> {
        match text.split_once('/') {
            None if text == "*" => Ok(Self::Everything),
            None => Err(format!(
                "write {text:?} as SPACE/QUEUE, such as \"BANK/PAYMENTS\" or \"BANK/*\""
            )),
            Some((space, queue)) => Ok(Self::Queue(Glob::parse(space)?, Glob::parse(queue)?)),
        }
    }

    pub fn for_names(text: &str) -> Result<Self, String> {
        Glob::parse(text).map(Self::Named)
    }

    pub fn covers(&self, object: Object) -> bool {
        match (self, object) {
            (Self::Everything, _) => true,
            (Self::Queue(spaces, queues), Object::Queue(space, queue)) => {
                spaces.matches(space.as_str()) && queues.matches(queue.as_str())
            }
            (Self::Named(names), Object::Named(name)) => names.matches(name),
            _ => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Who {
    User(u32),
    AnyUser,
    Group(u32),
    Network(Glob),
}

impl Who {
    /// Looks local names up now, since the commit loop must never wait for a directory.
    pub fn parse(text: &str) -> Result<Self, String> {
        let unknown = |kind, name| format!("this machine has no {kind} {name:?}");
        match text.split_once(':') {
            Some(("user", "*")) => Ok(Self::AnyUser),
            Some(("user", name)) => (name.parse().ok())
                .or_else(|| Some(User::from_name(name).ok()??.uid.as_raw()))
                .map(Self::User)
                .ok_or_else(|| unknown("user", name)),
            Some(("group", name)) => (name.parse().ok())
                .or_else(|| Some(Group::from_name(name).ok()??.gid.as_raw()))
                .map(Self::Group)
                .ok_or_else(|| unknown("group", name)),
            Some(("net", name)) => Glob::parse(name).map(Self::Network),
            _ => Err(format!(
                "write {text:?} as \"user:NAME\", \"group:NAME\" or \"net:NAME\""
            )),
        }
    }

    pub fn names(&self, principal: &Principal) -> bool {
        match (self, principal) {
            (Self::Group(id), Principal::Local { gid, groups, .. }) => {
                id == gid || groups.contains(id)
            }
            _ => self.names_account(&principal.own_account()),
        }
    }

    pub(super) fn names_account(&self, account: &Account) -> bool {
        match (self, account) {
            (Self::User(id), Account::User(uid)) => id == uid,
            (Self::AnyUser, Account::User(_)) => true,
            (Self::Network(names), Account::Network(name)) => names.matches(name.as_str()),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_glob_agrees_with_a_regular_expression(glob in "[aé?*]{1,6}", text in "[aé?]{0,5}") {
            let source = format!("^{}$", glob.replace('?', "[?]").replace('*', ".*"));
            let expression = regex::Regex::new(&source).unwrap();
            prop_assert_eq!(Glob::parse(&glob).unwrap().matches(&text), expression.is_match(&text));
        }
    }

    #[test]
    fn a_network_name_is_never_a_local_user() {
        let remote = |name: &str| Principal::Network(name.parse().unwrap());
        for who in ["user:root", "user:0", "user:*", "group:0"] {
            let who = Who::parse(who).unwrap();
            assert!(who.names(&Principal::root()));
            for name in ["root", "0", "user:0"] {
                assert!(!who.names(&remote(name)));
            }
        }
        assert!(!Who::parse("net:*").unwrap().names(&Principal::root()));
    }
}
