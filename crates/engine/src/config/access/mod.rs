//! `[[allow]]`: who may do what, other than the daemon's own user and root.

mod pattern;
mod rights;
mod table;

use std::{collections::BTreeSet, sync::Arc};

use atmiq_proto::model::Principal;
use nix::unistd::Uid;

use self::pattern::Pattern;
pub(super) use self::table::{RuleTable, read_rules};
pub use self::{
    pattern::{Glob, Object, Who},
    rights::Rights,
};
pub use atmiq_proto::model::{OWN_RESOURCE, Permission};

#[derive(Debug, PartialEq)]
struct Rule {
    who: Vec<Who>,
    grants_all: bool,
    grants: Vec<(Permission, Pattern)>,
    act_for: Vec<Who>,
}

impl Rule {
    fn names(&self, principal: &Principal) -> bool {
        self.who.iter().any(|who| who.names(principal))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    own_user: u32,
    rules: Vec<Arc<Rule>>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            own_user: Uid::effective().as_raw(),
            rules: Vec::new(),
        }
    }
}

impl Rules {
    pub fn rights_of(&self, principal: &Principal) -> Rights {
        if matches!(principal, Principal::Local { uid, .. } if [0, self.own_user].contains(uid)) {
            return Rights::UNLIMITED;
        }
        let own = self.rules.iter().filter(|rule| rule.names(principal));
        Rights::limited(principal.own_account(), own.cloned().collect())
    }

    /// The rights of a stored thing's maker, who is not recorded if it was the daemon's own user.
    pub fn rights_of_maker(&self, maker: Option<&Principal>) -> Rights {
        maker.map_or(Rights::UNLIMITED, |maker| self.rights_of(maker))
    }

    /// A warning for each pattern whose space is none of `spaces`.
    pub fn grants_outside(&self, spaces: &[&str]) -> Vec<String> {
        let grants = self.rules.iter().flat_map(|rule| &rule.grants);
        let warnings = grants.filter_map(|(permission, pattern)| match pattern {
            Pattern::Queue(space, queue) if !spaces.iter().any(|name| space.matches(name)) => {
                Some(format!(
                    "an [[allow]] rule grants `{permission}` on {space}/{queue}, but this daemon \
                     has no space {space}"
                ))
            }
            _ => None,
        });
        Vec::from_iter(warnings.collect::<BTreeSet<_>>())
    }

    pub fn name_local_users(&self) -> bool {
        let mut named = self.rules.iter().flat_map(|rule| &rule.who);
        named.any(|who| !matches!(who, Who::Network(_)))
    }
}
