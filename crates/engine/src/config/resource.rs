//! `[resource.NAME]`: another resource manager that transactions include.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use atmiq_proto::{format::text::TextFile, model::Name, xa::Resource};
use serde::Deserialize;

const POSTGRESQL_LIBRARY: &str = "libatmiq-pg.so.1";
const POSTGRESQL_SWITCH: &str = "atmiq_pg_switch";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [resource.ledger]")]
pub(super) struct ResourceTable {
    postgresql: Option<String>,
    library: Option<String>,
    switch: Option<String>,
    open: Option<String>,
    close: Option<String>,
    #[serde(default)]
    environment: BTreeMap<String, String>,
}

impl ResourceTable {
    pub fn to_resource(&self, name: Name, file: &TextFile) -> Result<Resource, &'static str> {
        if name.as_str().contains(',') || ["none", super::OWN_RESOURCE].contains(&name.as_str()) {
            return Err("a resource's name cannot have a comma or be \"none\" or \"atmiq\"");
        }
        let (library, switch, open) = match (&self.postgresql, &self.library, &self.switch) {
            (Some(open), None, None) if self.open.is_none() => {
                (POSTGRESQL_LIBRARY, POSTGRESQL_SWITCH, open.clone())
            }
            (None, Some(library), Some(switch)) => {
                (&**library, &**switch, self.open.clone().unwrap_or_default())
            }
            _ => return Err("give `library`, `switch` and `open`, or `postgresql` alone"),
        };
        Ok(Resource {
            name,
            libraries: places_to_look(library, file),
            switch: switch.to_owned(),
            close: self.close.clone().unwrap_or_else(|| open.clone()),
            open,
            environment: self.environment.clone(),
        })
    }
}

/// A bare name is the dynamic linker's to find, or else stands beside atmiq's own libraries.
fn places_to_look(library: &str, file: &TextFile) -> Vec<PathBuf> {
    if library.contains('/') {
        let path = super::file::resolve(file, Path::new(library));
        return vec![std::path::absolute(&path).unwrap_or(path)];
    }
    let program = std::env::current_exe().unwrap_or_default();
    let beside = program
        .ancestors()
        .nth(2)
        .map(|prefix| prefix.join("lib").join(library));
    [library.into()].into_iter().chain(beside).collect()
}
