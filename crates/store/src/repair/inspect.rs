//! Goes through all of a store's files without changing them.

use std::path::Path;

use rusqlite::config::DbConfig;

use super::inventory::Inventory;
use crate::{
    Result, StoreError,
    disk::{Disk, DurableFile, Mode, RealDisk},
    rows::{Row, Table},
    sqlite::{
        self, Wal, guard,
        journal::Claim,
        large::{self, Stored},
        links::{self, Extents},
        open_read_only,
        pages::{Pages, RawRow},
    },
};

const MAX_COMPLAINTS: usize = 20;

/// No daemon may be using the store.
pub(super) fn inspect<'a>(path: &Path, mut inventory: Inventory<'a>) -> Result<Inventory<'a>> {
    let wal = Wal::read(&RealDisk, &guard::wal_path(path))?;
    if let Some(damage) = wal.as_ref().and_then(|wal| wal.damage.as_ref()) {
        inventory.note("write-ahead log", format!(
            "{damage}; a salvage replays them all, but what that frame held may be lost or come back"
        ));
    }
    match guard::loss_of(&RealDisk, path)? {
        Some(loss) => inventory.note("database", loss),
        None if RealDisk.len(path)?.is_none() => {
            return Err(std::io::Error::other("there is no store").into());
        }
        None => match ask_sqlite(path) {
            Ok(complaints) => (complaints.into_iter()).for_each(|c| inventory.note("database", c)),
            Err(StoreError::Damaged(cause)) => inventory.note("database", cause),
            Err(too_new @ StoreError::TooNew(_)) => return Err(too_new),
            Err(StoreError::Sqlite(cause))
                if cause.sqlite_error_code() == Some(rusqlite::ErrorCode::CannotOpen) =>
            {
                return Err(cause.into());
            }
            Err(cause) => inventory.note("database", cause.to_string()),
        },
    }
    let file = RealDisk
        .len(path)?
        .map(|_| RealDisk.open(path, Mode::Read))
        .transpose()?;
    read_rows(path, &mut Pages::new(file.as_deref(), wal)?, &mut inventory)?;
    Ok(inventory)
}

/// `unclaimed` is what it means if the database has no table for its journal.
fn read_links(
    pages: &mut Pages,
    root_of: impl Fn(&'static str) -> Option<u32>,
    unclaimed: Claim,
    inventory: &mut Inventory,
) -> Result<(Claim, Extents)> {
    let (mut claim, mut extents) = (unclaimed, Extents::new());
    for table in [links::JOURNAL, links::EXTENT] {
        let Some(root) = root_of(table) else { continue };
        if table == links::JOURNAL {
            claim = Claim::Unknown;
        }
        let unreadable = pages.walk(root, &mut |row| {
            let decoded = match table {
                links::JOURNAL => links::decode_claim(row).map(|found| claim = found),
                _ => links::decode_extent(row).map(|found| extents.extend([found])),
            };
            decoded.or_else(|error| {
                let what = format!("{table} {}", row.key());
                error.into_damage().map(|cause| inventory.note(what, cause))
            })
        })?;
        if !unreadable.is_empty() || claim == Claim::Unknown {
            inventory.note(format!("table {table}"), "some of it cannot be read");
        }
    }
    Ok((claim, extents))
}

/// One that the disk cannot give, or that is no row, is then found missing.
fn read_large_bodies(
    file: &DurableFile,
    extents: &Extents,
    inventory: &mut Inventory,
) -> Result<()> {
    for (&serial, extent) in extents {
        if let Ok(stored) = Stored::read(file, extent)
            && let Ok(row) = stored.row()
            && row.serial(0).ok() == Some(serial)
        {
            inventory.add(Table::Body, &row)?;
        }
    }
    Ok(())
}

/// SQLite's own view of the file's structure and indexes.
fn ask_sqlite(path: &Path) -> Result<Vec<String>> {
    // Either way SQLite makes no file: with a log it keeps the log's index in memory.
    let options = match RealDisk.len(&guard::wal_path(path))? {
        Some(_) => "vfs=unix-none",
        None => "immutable=1",
    };
    let db = open_read_only(path, options)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    db.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    sqlite::check_format(&db)?;
    sqlite::verify_schema(&db)?;
    let mut statement = db.prepare(&format!("PRAGMA integrity_check({MAX_COMPLAINTS})"))?;
    let verdicts = statement.query_map([], |row| row.get(0))?;
    let verdicts: Vec<String> = verdicts.collect::<rusqlite::Result<_>>()?;
    let lines = verdicts.iter().flat_map(|verdict| verdict.lines());
    let complaints = lines.filter(|line| *line != "ok" && !line.starts_with("***"));
    Ok(complaints.map(str::to_owned).collect())
}

fn read_rows(path: &Path, pages: &mut Pages, inventory: &mut Inventory) -> Result<()> {
    let mut roots = Vec::new();
    let mut note_root = |row: &RawRow| {
        let name = row.text(1).map(str::to_owned);
        roots.extend(name.ok().zip(row.number::<u32>(3).ok()));
        Ok(())
    };
    let mut is_whole = pages.walk(1, &mut note_root)?.is_empty();
    let root_of = |table| Some(roots.iter().find(|(name, _)| name == table)?.1);
    let unclaimed = if is_whole {
        Claim::Closed(0)
    } else {
        Claim::Unknown
    };
    let (claim, mut extents) = read_links(pages, root_of, unclaimed, inventory)?;
    let found = sqlite::recover((&RealDisk, path, Mode::Read), claim, &mut extents)?;
    if let Some((what, problem)) = found.damage {
        let advice = "a salvage replays what it can, but commits may be lost or undone";
        inventory.note(what, format!("{problem}; {advice}"));
    }
    inventory.journal = found.backlog.layer;

    // Topics are in `state`, and must be known before their entries.
    let mut tables = Table::ALL;
    tables[Table::Message as usize..].rotate_right(1);
    for table in tables {
        inventory.add_from_journal(table)?;
        if let Some(file) = found.bodies.as_ref().filter(|_| table == Table::Body) {
            read_large_bodies(file, &extents, inventory)?;
        }
        let Some(root) = root_of(table.name()) else {
            inventory.note(format!("table {table}"), "its definition is lost");
            is_whole = false;
            continue;
        };
        let unreadable = pages.walk(
            root,
            &mut |row| match large::replaces(&extents, table, row) {
                true => Ok(()),
                false => inventory.add(table, row),
            },
        )?;
        if let Some(first) = unreadable.first() {
            let count = unreadable.len();
            let problem = format!("{count} of its pages cannot be read, from page {first} on");
            inventory.note(format!("table {table}"), problem);
            is_whole = false;
        }
    }

    if is_whole && !inventory.may_lack_rows() {
        return Ok(());
    }
    let mut strays = Extents::new();
    let knows_free_pages = pages.sweep(&mut |row| {
        strays.extend(links::decode_extent(row));
        inventory.add_stray(row)
    })?;
    if let Some(file) = &found.bodies {
        strays.retain(|serial, _| !extents.contains_key(serial));
        read_large_bodies(file, &strays, inventory)?;
    }
    if !knows_free_pages {
        inventory.note(
            "database",
            "the list of free pages is lost, so a salvage may bring back what was deleted",
        );
    }
    Ok(())
}
