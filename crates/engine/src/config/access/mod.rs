//! `[[allow]]`: who may do what, other than the daemon's own user and root.

mod pattern;
mod rights;

use std::{collections::BTreeSet, sync::Arc};

use atmiq_proto::model::Principal;
use nix::unistd::Uid;

use self::pattern::Pattern;
pub use self::{
    pattern::{Glob, Object, Who},
    rights::Rights,
};
use super::{
    entry::{Entry, Result},
    values::{list, plain, text},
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
    fn read(table: &Entry) -> Result<Self> {
        use Permission::*;
        table.expect_table("a table under [[allow]]")?;
        let owner = |text: &str| match Who::parse(text)? {
            Who::Group(_) => Err("a group owns nothing; name its users".to_owned()),
            who => Ok(who),
        };
        let mut rule = Self {
            who: table.get_or("who", list(text(Who::parse)), Vec::new())?,
            grants_all: table.get_or("all", plain, false)?,
            grants: Vec::new(),
            act_for: table.get_or("act_for", list(text(owner)), Vec::new())?,
        };
        let on_queues = [Enqueue, Dequeue, Browse, Administer];
        let on_names = [Publish, Subscribe, Advertise, Call, Coordinate];
        for permission in on_queues.into_iter().chain(on_names) {
            let parse = match on_queues.contains(&permission) {
                true => Pattern::for_queues,
                false => Pattern::for_names,
            };
            let patterns = table.get_or(&permission.to_string(), list(text(parse)), Vec::new())?;
            (rule.grants).extend(patterns.into_iter().map(|pattern| (permission, pattern)));
        }
        table.check_keys()?;
        if rule.who.is_empty() {
            return Err(table.mistake("say whom the rule is for, such as who = [\"user:alice\"]"));
        }
        Ok(rule)
    }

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
    pub(super) fn read(tables: &Entry) -> Result<Self> {
        Ok(Self {
            rules: list(|table| Rule::read(table).map(Arc::new))(tables)?,
            ..Self::default()
        })
    }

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
