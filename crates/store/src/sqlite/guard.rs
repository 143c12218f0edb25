//! Refuses files from which SQLite would silently drop commits, or make a new store.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::{PAGE_SIZE, wal::Wal};
use crate::{
    Result,
    disk::{Disk, Mode},
    rows::damaged,
};

const MARKER_TEXT: &str = "A store was made in this folder. While this file is here, atmiq will \
    not take a missing or empty database for a new one.\n";

pub(crate) fn wal_path(database: &Path) -> PathBuf {
    beside(database, "-wal")
}

/// Not `-journal`, which SQLite would take for its own.
pub(crate) fn journal_path(database: &Path) -> PathBuf {
    beside(database, "-redo")
}

pub(crate) fn bodies_path(database: &Path) -> PathBuf {
    beside(database, "-bodies")
}

/// Of a new database, until it is whole.
pub(super) fn draft_path(database: &Path) -> PathBuf {
    beside(database, "-new")
}

/// Those that hold commits.
pub(super) fn data_paths(database: &Path) -> [PathBuf; 4] {
    [wal_path, journal_path, Path::to_path_buf, bodies_path].map(|path| path(database))
}

/// SQLite keeps its other files beside the one that a link leads to.
pub(super) fn beside(database: &Path, suffix: &str) -> PathBuf {
    let real = database.canonicalize();
    with_suffix(real.as_deref().unwrap_or(database), suffix)
}

fn marker_path(database: &Path) -> PathBuf {
    with_suffix(database, "-made")
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// Says what has become of the database, if there was one and nothing is left of it.
pub(crate) fn loss_of(disk: &dyn Disk, database: &Path) -> io::Result<Option<String>> {
    let state = match disk.len(database)? {
        None => "is missing".to_owned(),
        Some(length) if length < PAGE_SIZE => format!("has only {length} bytes"),
        Some(_) => return Ok(None),
    };
    for witness in [
        wal_path(database),
        journal_path(database),
        marker_path(database),
    ] {
        if disk.len(&witness)?.is_some_and(|length| length > 0) {
            let witness = witness.file_name().unwrap_or_default().display();
            return Ok(Some(format!(
                "the database {state}, but {witness} shows that there was one"
            )));
        }
    }
    Ok(None)
}

pub(super) fn before_opening(disk: &dyn Disk, database: &Path) -> Result<()> {
    if let Some(loss) = loss_of(disk, database)? {
        let cause = format!("{loss} (a new store needs an empty folder)");
        return Err(damaged(cause));
    }
    match Wal::read(disk, &wal_path(database))?.and_then(|wal| wal.damage) {
        Some(damage) => Err(damaged(format!("the write-ahead log: {damage}"))),
        None => Ok(()),
    }
}

pub(super) fn after_opening(disk: &dyn Disk, database: &Path) {
    let marker = marker_path(database);
    let mark = || -> io::Result<()> {
        if disk.len(&marker)?.is_none_or(|length| length == 0) {
            let file = disk.open(&marker, Mode::Create(None))?;
            file.write_at(MARKER_TEXT.as_bytes(), 0)?;
        }
        Ok(())
    };
    // It only adds a safeguard, so a full disk must not stop the start here.
    if let Err(cause) = mark() {
        tracing::warn!("cannot write {}: {cause}", marker.display());
    }
}
