//! Opening a store: the database as SQLite recovers it, and the journal's frames on top of that.
//! Nothing is applied yet, so a start needs no room in the database.

use std::{io, path::Path, sync::Arc};

use super::{
    Backlog, Options, State,
    applier::Applier,
    guard,
    journal::{self, Claim, Frame, Journal, Replay},
    large::{self, LargeBodies, Shelf},
    links::{self, Extents},
    open, read,
    reader::Reader,
    write::Writer,
    writes::Writes,
};
use crate::{
    Result,
    disk::{Blocks, Disk, DurableFile, Mode},
    rows::damaged,
};

/// What the journal adds to a database.
pub(crate) struct Recovered {
    pub backlog: Backlog,
    replay: Replay,
    /// Which file, and what is wrong with it.
    pub damage: Option<(&'static str, String)>,
    journal: Option<DurableFile>,
    pub bodies: Option<DurableFile>,
}

/// Brings `extents` up to date. Unless `mode` is `Read`, all that it finds is durable afterwards:
/// the last write may have failed, or not have ended when the daemon died.
pub(crate) fn recover(
    (disk, database, mode): (&dyn Disk, &Path, Mode),
    claim: Claim,
    extents: &mut Extents,
) -> Result<Recovered> {
    let open = |path: &Path| match disk.open(path, mode) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        file if mode == Mode::Read => file.map(|file| Some(file.into())),
        file => file.map(|file| Some(DurableFile::new(disk, path, file))),
    };
    let journal: Option<DurableFile> = open(&guard::journal_path(database))?;
    let bodies = open(&guard::bodies_path(database))?;
    let write_again = |file: &Option<DurableFile>, blocks: &[u8], at| match file {
        Some(file) if mode != Mode::Read => file.write(blocks, at),
        _ => Ok(()),
    };
    let mut backlog = Backlog::default();
    let replay = journal::replay(
        journal.as_ref(),
        claim,
        |steps, frame, at| {
            let keep = |blocks: &[u8], at| write_again(&bodies, blocks, at);
            let is_whole = large::are_whole(bodies.as_ref(), steps, keep)?;
            Ok(is_whole && write_again(&journal, frame, at).map(|()| true)?)
        },
        |steps| {
            let frame = Frame::new(steps, Blocks::default())?;
            backlog.add_again(steps, frame.len(), frame.cost);
            Ok(())
        },
    );
    let mut replay = replay.map_err(|error| error.within("the journal"))?;
    for (&serial, extent) in &backlog.extents {
        match extent {
            Some(extent) => extents.insert(serial, extent.clone()),
            None => extents.remove(&serial),
        };
    }
    let is_needed = replay.lacks_bodies || !extents.is_empty();
    let missing = (bodies.is_none() && is_needed).then(|| "it is missing".to_owned());
    let damage = (replay.damage.take().map(|problem| ("journal", problem)))
        .or(missing.map(|problem| ("file of large bodies", problem)));
    Ok(Recovered {
        backlog,
        replay,
        damage,
        journal,
        bodies,
    })
}

impl State {
    pub(super) fn open(path: &Path, options: &Options) -> Result<Self> {
        let db = open::open(path, options)?;
        let files = Arc::clone(db.files());
        let (disk, path) = (&*files.disk, &files.path);
        let sizes = options.sizes.for_disk(disk.free_space(path)?);
        read::verify_schema(&db)?;
        let (claim, mut extents) = links::read(&db)?;
        let found = recover((disk, path, Mode::Write), claim, &mut extents)?;
        if let Some((file, problem)) = found.damage {
            return Err(damaged(format!("the {file}: {problem}")));
        }
        let or_create = |file, path: &Path| -> io::Result<_> {
            Ok(Arc::new(match file {
                Some(file) => file,
                None => DurableFile::new(disk, path, files.create(path)?),
            }))
        };
        let journal = or_create(found.journal, &guard::journal_path(path))?;
        let shelf = Shelf {
            file: or_create(found.bodies, &guard::bodies_path(path))?,
            extents: extents.into(),
        };
        let mut state = Self {
            writes: Writes::new(Arc::clone(&files.disk)),
            applier: Applier::new(Writer::new(db, sizes)?)?,
            reader: Reader::open(&files, sizes.cached_pages)?,
            journal: Journal::new(journal, &found.replay),
            large: LargeBodies::new(shelf, &files, sizes)?,
            applying: None,
            fresh: found.backlog,
            spent: Box::new(std::iter::empty()),
            shortfall: Default::default(),
            reserve: Default::default(),
            backup: None,
            failure: None,
            sizes,
            files,
            watch: None,
        };
        state.take_room()?;
        Ok(state)
    }
}
