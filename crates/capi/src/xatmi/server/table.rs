//! The services that a server offers.

use std::{cell::RefCell, collections::BTreeMap, ffi::c_char};

use atmiq_proto::model::{Dialect, Name, Result};

use super::TPSVCINFO;
use crate::{
    pointer::{self, invalid},
    xatmi::{
        constants::{TPELIMIT, TPEMATCH, TPENOENT},
        errors::{TpError, TpResult},
    },
};

const LIMIT_VARIABLE: &str = "ATMIQ_MAX_SERVICES";

#[derive(Clone)]
pub(super) struct Function {
    pub entry: unsafe extern "C" fn(*mut TPSVCINFO),
    pub name: String,
    /// Of the source that named it.
    pub dialect: Dialect,
}

impl Function {
    pub unsafe fn new(
        entry: Option<unsafe extern "C" fn(*mut TPSVCINFO)>,
        name: *const c_char,
        dialect: Dialect,
    ) -> Result<Self> {
        Ok(Self {
            entry: entry.ok_or_else(|| invalid("function is NULL"))?,
            // SAFETY: by the contract in `pointer`.
            name: unsafe { pointer::text(name, "function_name") }?.to_owned(),
            dialect,
        })
    }
}

pub(super) struct Table {
    services: RefCell<BTreeMap<Name, Function>>,
    default_limit: usize,
}

impl Table {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            services: RefCell::default(),
            default_limit: dialect.rules().max_services,
        }
    }

    pub fn add(&self, name: &str, function: Function) -> TpResult<()> {
        let name = Name::for_service(name)?;
        let limit = match std::env::var(LIMIT_VARIABLE) {
            Ok(text) => text
                .trim()
                .parse()
                .map_err(|_| invalid(format!("{LIMIT_VARIABLE} is not a number")))?,
            Err(_) => self.default_limit,
        };
        let mut services = self.services.borrow_mut();
        match services.get(&name) {
            Some(other) if std::ptr::fn_addr_eq(other.entry, function.entry) => Ok(()),
            Some(other) => Err(TpError::new(
                TPEMATCH,
                format!("{name} is already the function {}", other.name),
            )),
            None if services.len() >= limit => Err(TpError::new(
                TPELIMIT,
                format!("a server offers {limit} services at most; set {LIMIT_VARIABLE}"),
            )),
            None => {
                services.insert(name, function);
                Ok(())
            }
        }
    }

    pub fn remove(&self, name: &str) -> TpResult<()> {
        let name = Name::for_service(name)?;
        let removed = self.services.borrow_mut().remove(&name);
        removed
            .map(drop)
            .ok_or_else(|| TpError::new(TPENOENT, format!("this server does not offer {name}")))
    }

    pub fn retain(&self, keep: impl Fn(&str) -> bool) {
        (self.services.borrow_mut()).retain(|name, _| keep(name.as_str()));
    }

    pub fn names(&self) -> Vec<Name> {
        self.services.borrow().keys().cloned().collect()
    }

    pub fn find(&self, service: &str) -> Option<Function> {
        self.services.borrow().get(service).cloned()
    }

    pub fn find_function(&self, name: &str) -> Option<Function> {
        let services = self.services.borrow();
        services.values().find(|f| f.name == name).cloned()
    }
}
