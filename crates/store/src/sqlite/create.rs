//! Making a new store. Its database gets its name only when it is whole and on disk, so whatever
//! has that name is never written over, and never needs to be told from an unfinished one.

use std::{io, path::Path, sync::Arc};

use atmiq_engine::Change;
use atmiq_proto::model::StoreId;

use super::{APPLICATION_ID, Connection, Options, PAGE_SIZE, SCHEMA, guard, open, write};
use crate::{
    Result,
    disk::{Disk, Mode, Partial},
    rows::{FORMAT_VERSION, new_meta, random},
};

/// Does nothing unless the database is missing or has no bytes.
pub(super) fn unless_present(database: &Path, options: &Options) -> Result<()> {
    let disk = &options.disk;
    let found = disk.len(database)?;
    if found > Some(0) {
        return Ok(());
    }
    remove_draft(&**disk, database)?;
    // An empty file may be there to give the store its owner and mode, or a link its place.
    let (path, target) = (guard::draft_path(database), guard::beside(database, ""));
    let mode = Mode::Create(found.map(|_| database));
    let draft = Partial::at(Arc::clone(disk), path, target.clone(), mode)?;
    fill(&draft, options.id)?;
    let make_way = |_: &_| found.map_or(Ok(()), |_| disk.remove(&target));
    Ok(draft.publish(make_way)?)
}

/// One that a crash left may be a second name of the database, so it is never used again.
pub(super) fn remove_draft(disk: &dyn Disk, database: &Path) -> io::Result<()> {
    let draft = guard::draft_path(database);
    disk.len(&draft)?.map_or(Ok(()), |_| disk.remove(&draft))
}

fn fill(draft: &Partial, id: Option<StoreId>) -> Result<()> {
    let db = Connection::open_file(Arc::clone(&draft.disk), &draft.path, Mode::Write)?;
    db.execute_batch(&format!(
        "PRAGMA page_size = {PAGE_SIZE}; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
         PRAGMA auto_vacuum = INCREMENTAL; BEGIN; {SCHEMA}
         INSERT INTO meta VALUES (x'', 0, 0, 0);"
    ))?;
    let meta = new_meta(id.unwrap_or(StoreId(random()?)));
    write::apply(&db, &[Change::Meta(meta)])?;
    db.pragma_update(None, "application_id", APPLICATION_ID)?;
    open::set_format(&db, FORMAT_VERSION)?;
    // Here, since the change of mode is a write that goes round the log.
    Ok(db.execute_batch("COMMIT; PRAGMA journal_mode = WAL;")?)
}
