//! `[resource.NAME]`: another resource manager that transactions include.

use std::path::PathBuf;

use atmiq_proto::{format::text::TextFile, model::Name, xa::Resource};

use super::{
    entry::{Entry, Result},
    values::{absolute, environment, plain},
};

const POSTGRESQL_LIBRARY: &str = "libatmiq-pg.so.1";
const POSTGRESQL_SWITCH: &str = "atmiq_pg_switch";

pub(super) fn read(name: &Name, table: &Entry) -> Result<Resource> {
    table.expect_table("a table such as [resource.ledger]")?;
    if name.as_str().contains(',') || ["none", super::OWN_RESOURCE].contains(&name.as_str()) {
        let problem = "a resource's name cannot have a comma or be \"none\" or \"atmiq\"";
        return Err(table.mistake(problem));
    }
    let keys = ["postgresql", "library", "switch", "open", "close"];
    let [postgresql, library, switch, open, close] =
        keys.map(|key| table.get(key, plain::<String>));
    let environment = table.ask("environment").read(environment)?;
    table.check_keys()?;
    let (library, switch, open) = match (postgresql?, library?, switch?, open?) {
        (Some(open), None, None, None) => {
            (POSTGRESQL_LIBRARY.into(), POSTGRESQL_SWITCH.into(), open)
        }
        (None, Some(library), Some(switch), open) => (library, switch, open.unwrap_or_default()),
        _ => {
            return Err(table.mistake("give `library`, `switch` and `open`, or `postgresql` alone"));
        }
    };
    Ok(Resource {
        name: name.clone(),
        libraries: places_to_look(&library, table.file),
        switch,
        close: close?.unwrap_or_else(|| open.clone()),
        open,
        environment,
    })
}

/// A bare name is the dynamic linker's to find, or else stands beside atmiq's own libraries.
fn places_to_look(library: &str, file: &TextFile) -> Vec<PathBuf> {
    if library.contains('/') {
        return vec![absolute(file, library)];
    }
    let program = std::env::current_exe().unwrap_or_default();
    let prefix = program.ancestors().nth(2);
    let beside = prefix.map(|prefix| prefix.join("lib").join(library));
    [library.into()].into_iter().chain(beside).collect()
}
