//! What the rules give one client.

use std::{fmt, sync::Arc};

use atmiq_proto::model::{Account, ErrorKind, Result};

use super::{Object, Permission, Rule};

#[derive(Debug, PartialEq)]
struct Limited {
    account: Account,
    /// Those that name it.
    rules: Vec<Arc<Rule>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rights(Option<Arc<Limited>>);

impl Rights {
    /// Those of the daemon's own user and root.
    pub const UNLIMITED: Self = Self(None);

    pub(super) fn limited(account: Account, rules: Vec<Arc<Rule>>) -> Self {
        Self(Some(Arc::new(Limited { account, rules })))
    }

    /// The same account, with no permission at all.
    pub fn withdrawn(&self) -> Self {
        Self::limited(self.account().clone(), Vec::new())
    }

    pub fn is_unlimited(&self) -> bool {
        self.0.is_none()
    }

    pub fn account(&self) -> &Account {
        self.0.as_ref().map_or(&Account::Daemon, |own| &own.account)
    }

    pub fn may_attach(&self) -> bool {
        self.any_rule(|_| true)
    }

    pub fn allow(&self, permission: Permission, object: Object) -> bool {
        self.any_rule(|rule| {
            let mut grants = rule.grants.iter();
            grants.any(|(granted, pattern)| granted.includes(permission) && pattern.covers(object))
        })
    }

    pub fn act_for(&self, owner: &Account) -> bool {
        self.account() == owner
            || self.any_rule(|rule| rule.act_for.iter().any(|who| who.names_account(owner)))
    }

    pub fn check_attach(&self) -> Result<()> {
        let lack = format_args!("may not attach: no [[allow]] rule names it");
        self.require(self.may_attach(), lack)
    }

    pub fn check(&self, permission: Permission, object: Object) -> Result<()> {
        self.require(
            self.allow(permission, object),
            format_args!("lacks the permission `{permission}` on {object}"),
        )
    }

    pub fn check_some(&self, permission: Permission) -> Result<()> {
        self.require(
            self.any_rule(|rule| rule.grants.iter().any(|it| it.0 == permission)),
            format_args!("lacks the permission `{permission}` on anything"),
        )
    }

    pub fn check_owner(&self, owner: &Account, thing: impl fmt::Display) -> Result<()> {
        self.require(
            self.act_for(owner),
            format_args!("lacks the permission `act_for` on {owner}, who owns {thing}"),
        )
    }

    fn require(&self, holds: bool, lack: fmt::Arguments) -> Result<()> {
        let refusal = || ErrorKind::PermissionDenied.because(format!("{} {lack}", self.account()));
        holds.then_some(()).ok_or_else(refusal)
    }

    fn any_rule(&self, grants: impl Fn(&Rule) -> bool) -> bool {
        let grants = |rule: &Arc<Rule>| rule.grants_all || grants(rule);
        self.0
            .as_ref()
            .is_none_or(|own| own.rules.iter().any(grants))
    }
}
