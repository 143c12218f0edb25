//! Who may name whom. Within one crate, the compiler cannot hold that.

use std::{
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

/// Each part that is handed another, and that other.
const NEIGHBOURS: [(&str, &str); 3] = [
    ("broker", "topics"),
    ("topics", "services"),
    ("services", "coordinator"),
];

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(path)
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    (fs::read_dir(folder).unwrap()).map(|entry| entry.unwrap().path())
}

fn assert_absent(path: &Path, pattern: &Regex) {
    if path.is_dir() {
        return children(path).for_each(|child| assert_absent(&child, pattern));
    }
    let text = fs::read_to_string(path).unwrap();
    let found = pattern.find(&text).map(|found| found.as_str());
    assert_eq!(found, None, "in {}", path.display());
}

#[test]
fn the_core_names_nothing_that_stands_around_it() {
    let pattern = r"(?i)\b(parts|admin|access|engine)::|topic|broker|sequencer|\bservices\b|(service|coordinator)request";
    assert_absent(&source("core"), &Regex::new(pattern).unwrap());
}

#[test]
fn operators_and_rights_leave_sequencers_to_the_configuration() {
    let pattern = Regex::new("(?i)sequencer").unwrap();
    for folder in ["admin", "access"] {
        assert_absent(&source(folder), &pattern);
    }
}

#[test]
fn a_part_names_no_other_but_its_neighbour_and_never_the_engine() {
    let name_of = |path: &Path| path.file_stem().unwrap().to_str().unwrap().to_owned();
    let parts = || children(&source("parts")).filter(|path| name_of(path) != "mod");
    for part in parts() {
        let own = name_of(&part);
        let others: Vec<_> = (parts().map(|other| name_of(&other)))
            .filter(|other| *other != own && !NEIGHBOURS.contains(&(&own, other)))
            .collect();
        let others = others.join("|");
        let pattern = format!(r"\bEngine\b|\b(parts|super)::(\{{[^;]*\b)?({others})::");
        assert_absent(&part, &Regex::new(&pattern).unwrap());
    }
}
