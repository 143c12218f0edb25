//! Which of the daemon's resources this process opens, as its environment says.

use std::{env, ffi::c_int, path::Path};

use atmiq_proto::{
    model::{ErrorKind, Result},
    xa::Resource,
};

use super::switch::DRIVER_ENTRY;

const VARIABLE: &str = "ATMIQ_RESOURCES";

/// Enduro/X's drivers for its own queues and for no resource. atmiq needs neither.
const BUILT_IN_DRIVERS: [&str; 2] = ["libndrxxaqdisk", "libndrxxanull"];

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// Those that `ATMIQ_RESOURCES` names; else the one that `NDRX_XA_*` describes; else all.
/// Gives each with its rmid.
pub(crate) fn select(
    configured: Vec<Resource>,
    daemon_is_trusted: bool,
) -> Result<Vec<(c_int, Resource)>> {
    let numbered: Vec<_> = (1..).zip(configured).collect();
    if let Some(names) = variable(VARIABLE) {
        return named(numbered, &names);
    }
    if let Some(driver) = variable("NDRX_XA_DRIVERLIB") {
        return described(numbered, &driver);
    }
    if !numbered.is_empty() && !daemon_is_trusted {
        return Err(ErrorKind::Resource.because(format!(
            "the daemon runs as another user; to load the libraries that it names, \
             list its resources in {VARIABLE}, or set that to \"none\""
        )));
    }
    Ok(numbered)
}

/// Whether `NDRX_XA_FLAGS` says that a branch cannot be joined again once it has ended.
pub(crate) fn forbids_joining() -> bool {
    variable("NDRX_XA_FLAGS")
        .is_some_and(|flags| flags.split(';').any(|flag| flag.trim() == "NOJOIN"))
}

fn named(mut resources: Vec<(c_int, Resource)>, names: &str) -> Result<Vec<(c_int, Resource)>> {
    let names: Vec<_> = names
        .split(',')
        .map(str::trim)
        .filter(|name| !["", "none"].contains(name))
        .collect();
    resources.retain(|(_, resource)| names.contains(&resource.name.as_str()));
    match names
        .iter()
        .find(|&name| resources.iter().all(|(_, r)| r.name.as_str() != *name))
    {
        Some(unknown) => Err(ErrorKind::Resource.because(format!(
            "{VARIABLE} names {unknown:?}, which the daemon's configuration does not have, \
             or on which this user lacks the permission `coordinate`"
        ))),
        None => Ok(resources),
    }
}

/// The daemon must have it too, or nothing would finish its branches after a crash.
fn described(resources: Vec<(c_int, Resource)>, driver: &str) -> Result<Vec<(c_int, Resource)>> {
    let file = Path::new(driver)
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    if BUILT_IN_DRIVERS
        .iter()
        .any(|built_in| file.starts_with(built_in))
    {
        return Ok(Vec::new());
    }
    let open = variable("NDRX_XA_OPEN_STR").unwrap_or_default();
    let (place, mut resource) = resources
        .into_iter()
        .find(|(_, r)| r.open == open)
        .ok_or_else(|| {
            ErrorKind::Resource.because(format!(
                "the daemon has no [resource.NAME] whose `open` is NDRX_XA_OPEN_STR; add one with \
             library = {driver:?} and switch = {DRIVER_ENTRY:?}, or with the vendor's own switch"
            ))
        })?;
    // Where the daemon names the vendor's own switch, the driver is not needed.
    if resource.switch == DRIVER_ENTRY {
        resource.libraries = vec![driver.into()];
    }
    resource.close = variable("NDRX_XA_CLOSE_STR").unwrap_or(open);
    let rmid = variable("NDRX_XA_RES_ID").map_or(Ok(place), |text| text.trim().parse());
    let rmid = rmid.map_err(|_| ErrorKind::Resource.because("NDRX_XA_RES_ID is not a number"))?;
    Ok(vec![(rmid, resource)])
}
