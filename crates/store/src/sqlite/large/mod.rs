//! Large bodies, in a file beside the database. Each is written once, together with its frame,
//! where the journal, SQLite's log and the database would write it three times.
//!
//! An extent holds the row that the table `body` would, with its checksum. The file only saves
//! time: when it cannot grow, a body takes the usual way, on which its room has been secured.

mod ranges;

use std::{borrow::Cow, collections::BTreeMap, io, ops::Range, slice, sync::Arc};

use atmiq_engine::{Body, Change};
use atmiq_proto::model::Serial;
use bytes::Bytes;
use parking_lot::RwLock;

use self::ranges::Ranges;
use super::{
    files::Files,
    journal::{
        Step,
        codec::{self, Fields},
    },
    links::{Extent, Extents},
    reserve::Sizes,
};
use crate::{
    Result,
    disk::{BLOCK, Blocks, DurableFile, Write},
    rows::{self, Edit, Row, Table, damaged, decode},
};

/// Giving room back takes time by its length.
const STEPS_PER_CUT: u64 = 8;

/// The file, and where each body is. Any thread may read it.
pub(crate) struct Shelf {
    pub file: Arc<DurableFile>,
    pub extents: RwLock<Extents>,
}

/// The column of `body` that has its checksum.
const CHECKSUM: usize = 9;

/// The bytes of an extent.
pub(crate) struct Stored {
    bytes: Bytes,
    checksum: i64,
}

impl Stored {
    pub fn read(file: &DurableFile, Extent { range, checksum }: &Extent) -> io::Result<Self> {
        let blocks = file.read(range.start, (range.end - range.start) as usize)?;
        let (bytes, checksum) = (blocks.into_bytes(), *checksum);
        Ok(Self { bytes, checksum })
    }

    /// It has yet to pass its checksum.
    pub fn row(&self) -> Result<Fields<'_>> {
        let row: Fields = codec::take(&mut &self.bytes[..])?;
        match row.number::<i64>(CHECKSUM)? == self.checksum {
            true => Ok(row),
            false => Err(damaged("another is in its place")),
        }
    }

    /// Its checksum covers its serial.
    pub fn body(&self) -> Result<Body> {
        decode::body_with(&self.row()?, |data| self.bytes.slice_ref(data)).map(|(_, body)| body)
    }
}

impl Shelf {
    /// `None` if the message has no body here.
    pub fn body(&self, serial: Serial) -> Option<Result<Body>> {
        let extent = self.extents.read().get(&serial)?.clone();
        let read = || Stored::read(&self.file, &extent)?.body();
        Some(read().map_err(|error| error.within("its body")))
    }
}

/// Whether a row of the database is the body of a message that left, and came back with it here.
pub(crate) fn replaces(extents: &Extents, table: Table, row: &impl Row) -> bool {
    table == Table::Body && row.serial(0).is_ok_and(|it| extents.contains_key(&it))
}

/// The extents that these steps add and do not take away again.
fn added<'a>(steps: &'a [Step]) -> impl Iterator<Item = &'a Extent> {
    let last: BTreeMap<_, _> = (steps.iter())
        .filter_map(|step| match step {
            Step::Extent(serial, extent) => Some((*serial, extent.as_ref())),
            Step::Change(_) => None,
        })
        .collect();
    last.into_values().flatten()
}

/// Whether the bodies of a frame that a crash may have torn are sound. `keep` is given each.
pub(crate) fn are_whole(
    file: Option<&DurableFile>,
    steps: &[Step],
    mut keep: impl FnMut(&[u8], u64) -> io::Result<()>,
) -> Result<bool> {
    for extent in added(steps) {
        match file.map(|file| Stored::read(file, extent)).transpose()? {
            Some(stored) if stored.body().is_ok() => keep(&stored.bytes, extent.range.start)?,
            _ => return Ok(false),
        }
    }
    Ok(true)
}

pub(super) struct LargeBodies {
    pub shelf: Arc<Shelf>,
    files: Arc<Files>,
    sizes: Sizes,
    len: u64,
    /// Unused, with room on the disk.
    free: Ranges,
    /// Unused, perhaps with none. The last has no end.
    holes: Ranges,
    /// Whether those that were found at the start have been made holes indeed.
    is_swept: bool,
    /// Of bodies whose deletion may not be durable yet, or that a backup may be about to read.
    freed: Vec<Range<u64>>,
    /// How much has been written since the last look for idle space.
    turnover: u64,
    /// The newest, which a reader that keeps up is about to ask for, and their size.
    recent: (BTreeMap<Serial, Arc<Body>>, u64),
}

fn size_of(body: &Body) -> u64 {
    body.content.data.len() as u64
}

impl LargeBodies {
    pub fn new(shelf: Shelf, files: &Arc<Files>, sizes: Sizes) -> io::Result<Self> {
        let mut used: Vec<_> = (shelf.extents.read().values())
            .map(|it| it.range.clone())
            .collect();
        used.sort_by_key(|range| range.start);
        let (mut holes, mut end) = (Ranges::default(), 0);
        for range in used.into_iter().chain(Some(u64::MAX..u64::MAX)) {
            holes.insert(end..range.start.max(end));
            end = end.max(range.end);
        }
        Ok(Self {
            len: shelf.file.plain.len()?,
            shelf: Arc::new(shelf),
            files: Arc::clone(files),
            sizes,
            free: Ranges::default(),
            holes,
            is_swept: false,
            freed: Vec::new(),
            turnover: 0,
            recent: Default::default(),
        })
    }

    /// Whether no other program has cut the file.
    pub fn is_whole(&self) -> io::Result<bool> {
        Ok(self.len == 0 || self.shelf.file.plain.len()? >= self.len)
    }

    pub fn recent(&self, serial: Serial) -> Option<Body> {
        self.recent.0.get(&serial).map(|body| Body::clone(body))
    }

    pub fn has(&self, serial: Serial) -> bool {
        self.shelf.extents.read().contains_key(&serial)
    }

    pub fn forget_recent(&mut self) {
        self.recent = Default::default();
    }

    /// Call it when no write is under way and no backup is reading.
    pub fn reuse_freed(&mut self) {
        for range in self.freed.drain(..) {
            self.free.insert(range);
        }
    }

    /// The steps of a batch, and the write of the bodies that they leave out, which uses `buffer`.
    pub fn divert<'a>(
        &mut self,
        changes: &'a [Change],
        buffer: &mut Blocks,
    ) -> Result<(Vec<Step<'a>>, Option<Write>)> {
        while self.recent.1 > self.sizes.batch
            && let Some((_, body)) = self.recent.0.pop_first()
        {
            self.recent.1 -= size_of(&body);
        }
        let laid_out = self.lay_out(changes, buffer)?;
        let (at, mut laid_out) = (
            laid_out.first().map(|it| it.range.start),
            laid_out.into_iter(),
        );
        let (mut steps, mut extents) = (Vec::new(), self.shelf.extents.write());
        steps.reserve(changes.len());
        for change in changes {
            if let Change::InsertMessage(header, body) = change
                && size_of(body) >= self.sizes.large_body
                && let Some(extent) = laid_out.next()
            {
                let serial = header.serial;
                extents.insert(serial, extent.clone());
                self.recent.0.insert(serial, Arc::clone(body));
                self.recent.1 += size_of(body);
                steps.push(Step::Change(Cow::Owned(Change::UpdateMessage(
                    header.clone(),
                ))));
                steps.push(Step::Extent(serial, Some(extent)));
                continue;
            }
            if let Change::DeleteMessage(serial) = change
                && let Some(extent) = extents.remove(serial)
            {
                self.freed.push(extent.range);
                self.recent.1 -= self.recent.0.remove(serial).map_or(0, |it| size_of(&it));
                steps.push(Step::Extent(*serial, None));
            }
            steps.push(Step::Change(Cow::Borrowed(change)));
        }
        let write = at.map(|at| Write {
            file: Arc::clone(&self.shelf.file),
            blocks: std::mem::take(buffer),
            at,
        });
        Ok((steps, write))
    }

    /// Puts the large bodies in `buffer`. Gives where each goes, unless there is no room.
    fn lay_out(&mut self, changes: &[Change], buffer: &mut Blocks) -> Result<Vec<Extent>> {
        let least = self.sizes.large_body;
        let large = changes.iter().filter_map(|change| match change {
            Change::InsertMessage(_, body) if size_of(body) >= least => Some((change, body)),
            _ => None,
        });
        let room = large.clone().map(|(_, it)| size_of(it) as usize + BLOCK);
        match room.sum() {
            0 => return Ok(Vec::new()),
            room => buffer.reset(room),
        }
        let mut rows = Vec::new();
        for (change, _) in large {
            rows::encode(slice::from_ref(change), |edit| {
                if let Edit::Put(Table::Body, row) = edit {
                    let start = buffer.len() as u64;
                    codec::put_row(buffer, row)?;
                    buffer.pad();
                    rows.push((start, buffer.len() as u64, (&*row).number(CHECKSUM)?));
                }
                Ok(())
            })?;
        }
        let Some(at) = self.allocate(buffer.len() as u64)? else {
            return Ok(Vec::new());
        };
        let place = |(start, end, checksum)| Extent {
            range: at + start..at + end,
            checksum,
        };
        Ok(rows.into_iter().map(place).collect())
    }

    fn allocate(&mut self, len: u64) -> io::Result<Option<u64>> {
        self.turnover += len;
        if let Some(range) = self.free.take(len, len) {
            return Ok(Some(range.start));
        }
        let wanted = len + 4 * self.sizes.step;
        let Files { disk, path, .. } = &*self.files;
        let is_roomy = |free| free >= wanted + self.sizes.roomy_disk;
        let hole = disk.free_space(path).is_ok_and(is_roomy);
        let Some(hole) = hole.then(|| self.holes.take(len, wanted)).flatten() else {
            return Ok(None);
        };
        let file = &self.shelf.file.plain;
        match file.allocate(hole.clone()) {
            Ok(()) => self.free.insert(hole),
            Err(_) => {
                self.is_swept = false;
                self.holes.insert(hole)
            }
        };
        self.len = file.len()?;
        Ok(self.free.take(len, len).map(|range| range.start))
    }

    /// Whether it holds room that no body uses.
    pub fn has_spare_room(&self) -> bool {
        self.free.len() > 0 || !self.freed.is_empty() || (!self.is_swept && self.len > 0)
    }

    /// Gives back a part of the room that has been idle since [`Self::start_period`], and says
    /// whether there was any.
    pub fn shrink(&mut self) -> io::Result<bool> {
        if !std::mem::replace(&mut self.is_swept, true) {
            let holes: Vec<_> = self.holes.iter().collect();
            return (holes.into_iter().try_for_each(|it| self.give_back(it))).map(|()| true);
        }
        let idle = self.free.len().saturating_sub(self.turnover);
        let most = idle.min(STEPS_PER_CUT * self.sizes.step);
        let Some(range) = (most > 0).then(|| self.free.take_last(most)).flatten() else {
            return Ok(false);
        };
        let hole = self.holes.insert(range.clone());
        self.give_back(if hole.end == u64::MAX { hole } else { range })?;
        Ok(true)
    }

    pub fn start_period(&mut self) {
        self.turnover = 0;
    }

    fn give_back(&mut self, range: Range<u64>) -> io::Result<()> {
        let file = &self.shelf.file.plain;
        if range.end < u64::MAX {
            file.punch(range);
        } else if range.start < self.len {
            self.len = range.start;
            file.truncate(range.start)?;
        }
        Ok(())
    }
}
