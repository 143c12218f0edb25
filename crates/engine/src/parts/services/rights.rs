//! What each request needs.

use atmiq_proto::{
    model::{Name, Result},
    wire::Ending,
    xa::Resource,
};

use crate::{
    config::{
        Object,
        Permission::{self, *},
        Rights,
    },
    core::{Caller, Core},
};

fn named(name: &Name) -> Object<'_> {
    Object::Named(name.as_str())
}

/// A resolver finishes everyone's branches.
fn check_resolver(rights: &Rights, resource: &Name) -> Result<()> {
    rights.check(Permission::Coordinate, Object::Named(resource.as_str()))?;
    rights.check(Permission::Administer, Object::Daemon)
}

impl Core {
    pub(crate) fn check_ending(&self, rights: &Rights, ending: &Ending) -> Result<()> {
        match ending {
            Ending::Return(_) => Ok(()),
            Ending::Forward(service, ..) => rights.check(Call, named(service)),
        }
    }

    pub(crate) fn enforce_on_resolver(&mut self, caller: &Caller) {
        for (resource, to) in self.resolvers.waiting() {
            if to.session == caller.session
                && let Err(refusal) = check_resolver(&caller.rights, &resource)
                && self.unpark(to)
            {
                self.note_refusal(&refusal);
                self.answer(to, Err(refusal));
            }
        }
    }

    /// Their open strings hold secrets.
    pub(crate) fn visible_resources(&self, rights: &Rights) -> Vec<Resource> {
        let resources = self.config.resources.iter();
        let may_use =
            |resource: &&Resource| rights.allow(Coordinate, Object::Named(resource.name.as_str()));
        resources.filter(may_use).cloned().collect()
    }
}
