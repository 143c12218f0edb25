//! The services that a server offers. `E` is how a service's function is called.

use std::{cell::RefCell, collections::BTreeMap};

use atmiq_proto::model::{Dialect, ErrorKind, Name, Result, invalid};

use super::{Options, complain, options::Alias};

const LIMIT_VARIABLE: &str = "ATMIQ_MAX_SERVICES";

#[derive(Clone)]
pub struct Function<E> {
    pub entry: E,
    pub name: String,
    /// Of the source that named it.
    pub dialect: Dialect,
}

/// The services that `buildserver` was given. One may have no name.
type BuiltIn<'a, E> = &'a [(&'a str, Function<E>)];

pub struct Table<E> {
    services: RefCell<BTreeMap<Name, Function<E>>>,
    dialect: Dialect,
}

impl<E: Clone + PartialEq> Table<E> {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            services: RefCell::default(),
            dialect,
        }
    }

    pub fn add(&self, name: &str, function: Function<E>) -> Result<()> {
        let name = Name::for_service(name)?;
        let limit = match std::env::var(LIMIT_VARIABLE) {
            Ok(text) => (text.trim().parse())
                .map_err(|_| invalid(format!("{LIMIT_VARIABLE} is not a number")))?,
            Err(_) => self.dialect.rules().max_services,
        };
        let mut services = self.services.borrow_mut();
        match services.get(&name) {
            Some(other) if other.entry == function.entry => Ok(()),
            Some(other) => Err(ErrorKind::Conflict
                .because(format!("{name} is already the function {}", other.name))),
            None if services.len() >= limit => Err(ErrorKind::Full.because(format!(
                "a server offers {limit} services at most; set {LIMIT_VARIABLE}"
            ))),
            None => {
                services.insert(name, function);
                Ok(())
            }
        }
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let name = Name::for_service(name)?;
        let unknown = || ErrorKind::NoService.because(format!("this server does not offer {name}"));
        (self.services.borrow_mut().remove(&name))
            .map(drop)
            .ok_or_else(unknown)
    }

    pub fn names(&self) -> Vec<Name> {
        self.services.borrow().keys().cloned().collect()
    }

    pub fn find(&self, service: &str) -> Option<Function<E>> {
        self.services.borrow().get(service).cloned()
    }

    /// The function of that name, whether it is offered or only built in.
    fn function(&self, name: &str, built_in: BuiltIn<E>) -> Option<Function<E>> {
        let services = self.services.borrow();
        let mut all = services.values().chain(built_in.iter().map(|row| &row.1));
        all.find(|function| function.name == name).cloned()
    }

    /// Likewise, that of a service.
    fn service(&self, name: &str, built_in: BuiltIn<E>) -> Option<Function<E>> {
        let row = built_in.iter().find(|row| row.0 == name);
        self.find(name).or(row.map(|row| row.1.clone()))
    }

    fn resolve(&self, alias: &Alias, built_in: BuiltIn<E>) -> Option<Function<E>> {
        let service = self.service(&alias.target, built_in);
        let function = self.function(&alias.target, built_in);
        match alias.prefers_function {
            true => function.or(service),
            false => service.or(function),
        }
    }

    /// Gives the aliases that must wait for what `tpsvrinit` advertises.
    pub fn offer_before_init<'a>(
        &self,
        options: &'a Options,
        built_in: BuiltIn<E>,
    ) -> Result<Vec<&'a Alias>> {
        for (service, function) in built_in {
            if !service.is_empty() && !options.omits_built_in {
                self.add(service, function.clone())?;
            }
        }
        let (is_early, mut pending) = (self.dialect.rules().aliases_precede_init, Vec::new());
        for alias in &options.aliases {
            match self.resolve(alias, built_in).filter(|_| is_early) {
                Some(function) => self.add(&alias.service, function)?,
                None => pending.push(alias),
            }
        }
        Ok(pending)
    }

    pub fn offer_after_init(
        &self,
        options: &Options,
        built_in: BuiltIn<E>,
        aliases: &[&Alias],
    ) -> Result<()> {
        for alias in aliases {
            let unknown = || invalid(format!("-s: there is no function {}", alias.target));
            let function = self.resolve(alias, built_in).ok_or_else(unknown)?;
            self.add(&alias.service, function)?;
        }
        // Not refused: a service may advertise them later.
        for (name, _) in &options.conversions {
            if self.function(name, built_in).is_none() {
                complain(format_args!("-x: there is no function {name}"));
            }
        }
        for name in &options.omitted {
            if self.service(name, built_in).is_none() {
                complain(format_args!("-n: there is no service {name}"));
            }
        }
        self.services.borrow_mut().retain(|service, _| {
            let service = service.as_str();
            let is_named = options.aliases.iter().any(|alias| alias.service == service);
            (is_named || !options.offers_only_aliases)
                && options.omitted.iter().all(|o| o != service)
        });
        if self.services.borrow().is_empty() && !built_in.is_empty() {
            complain("its options leave it no service to offer; see -A and -s");
        }
        Ok(())
    }
}
