//! What a client may do, by the access rules and by its group, which may allow less.

use atmiq_proto::{
    format::event::{Code, TypeDef, Verdict, check_type_name},
    model::Result,
    wire::TypeAccess,
};

use super::Client;
use crate::{
    config::{Config, Group, Object, Permission},
    core::Caller,
};

pub(super) fn event_type<'a>(config: &'a Config, name: &str) -> Verdict<&'a TypeDef> {
    check_type_name(name)?;
    let unknown = || Code::UnknownEventType.because(format!("event type {name} is not defined"));
    config.broker.types.get(name).ok_or_else(unknown)
}

fn group_named<'a>(config: &'a Config, name: &str) -> Verdict<&'a Group> {
    let group = config.broker.groups.get(name);
    group.ok_or_else(|| Code::UnknownClientGroup.because(format!("there is no group {name:?}")))
}

/// The group, if the caller may use it.
pub(super) fn group_for<'a>(config: &'a Config, caller: &Caller, name: &str) -> Verdict<&'a Group> {
    let (group, user) = (group_named(config, name)?, &caller.principal);
    match &group.users {
        Some(users) if !users.iter().any(|who| who.names(user)) => {
            Err(Code::NoPermission
                .because(format!("{user} is not among the `users` of group {name}")))
        }
        _ => Ok(group),
    }
}

impl Client {
    pub fn group<'a>(&self, config: &'a Config) -> Verdict<&'a Group> {
        group_named(config, &self.record.settings.group)
    }

    pub fn check_owner(&self, caller: &Caller) -> Result<()> {
        let client = format_args!("Broker client {}", self.record.id);
        caller.rights.check_owner(self.rights.account(), client)
    }

    /// One whose group is gone still may, so that a publish fails and does not pass it over.
    pub fn may_receive(&self, config: &Config, name: &str) -> bool {
        let group = self.group(config).ok();
        (self.rights).allow(Permission::Subscribe, Object::Named(name))
            && group.is_none_or(|group| group.can_subscribe(name))
    }

    /// Fails unless the caller may publish the type through this client, or subscribe to it.
    pub fn type_access(&self, config: &Config, caller: &Caller, name: &str) -> Verdict<TypeAccess> {
        let (definition, group) = (event_type(config, name)?, self.group(config)?);
        let check = |permission| caller.rights.check(permission, Object::Named(name));
        let publish = group.can_publish(name).then(|| check(Permission::Publish));
        let subscribe = (group.can_subscribe(name)).then(|| check(Permission::Subscribe));
        let (can_publish, can_subscribe) = (publish == Some(Ok(())), subscribe == Some(Ok(())));
        if !(can_publish || can_subscribe) {
            publish.or(subscribe).transpose()?;
            return Err(Code::NoPermission.because(format!(
                "the client's group may neither publish nor subscribe to {name}"
            )));
        }
        Ok(TypeAccess {
            definition: definition.clone(),
            can_publish,
            can_subscribe,
        })
    }
}
