//! The journal: a commit is durable once its frame is here, and reaches SQLite later.
//!
//! Frames go round a file that was written out once, since syncing an overwrite is cheapest.
//! Their order is in their sequence numbers, so one may go wherever there is room. Its room is
//! used again only when the database has it, synced.

pub(super) mod codec;
mod frame;
mod scan;

use std::{collections::VecDeque, io, ops::Range, sync::Arc};

use self::frame::{HEADER_LEN, Header};
pub(crate) use self::{
    codec::Step,
    frame::{Frame, Position},
    scan::{Claim, Replay, replay},
};
use crate::{
    Result,
    disk::{BLOCK, Blocks, DurableFile, File, Write},
    rows::random,
};

/// Where frames start.
const FIRST: u64 = BLOCK as u64;

pub(super) struct Journal {
    file: Arc<DurableFile>,
    /// That of the newest frame. Its id is 0 if the last run stopped cleanly.
    position: Position,
    /// What the first block holds, from this run's first commit until a clean stop.
    header: Option<Position>,
    /// Runs of frames that the database lacks, oldest first, each with its last sequence number.
    live: VecDeque<(u64, Range<u64>)>,
    /// The last frame that the database has.
    applied: u64,
    /// The last frame that may be released with those before it.
    cut: u64,
    /// It stays even once it is applied, to show that this file is no older than the database.
    newest: Range<u64>,
    /// Of the file. The part beyond `ring` is for large batches, and is slower.
    pub len: u64,
    pub ring: u64,
}

impl Journal {
    pub fn new(file: Arc<DurableFile>, replay: &Replay) -> Self {
        Self {
            file,
            position: replay.position,
            header: None,
            live: replay.frames.iter().cloned().collect(),
            applied: replay.applied,
            cut: 0,
            newest: replay.newest.clone(),
            len: 0,
            ring: 0,
        }
    }

    pub fn file(&self) -> &(dyn File + 'static) {
        &*self.file.plain
    }

    pub fn position(&self) -> Position {
        self.position
    }

    pub fn is_running(&self) -> bool {
        self.header.is_some()
    }

    /// Call it before the first frame. Gives what the database must be told, also before that.
    pub fn begin_run(&mut self) -> Result<Position> {
        if self.position.id == 0 {
            self.position.id = u64::from_ne_bytes(random()?) >> 1 | 1;
        }
        self.position.run += 1;
        // The first block vouches for the file's length.
        self.file().sync()?;
        self.confirm()?;
        Ok(Position {
            sequence: self.applied,
            ..self.position
        })
    }

    /// Notes in the first block that the frames so far are durable.
    pub fn confirm(&mut self) -> Result<()> {
        let header = Frame::first(self.ring)?.finish(self.position, 0);
        self.file.write(&header, 0)?;
        (self.header, self.newest) = (Some(self.position), 0..0);
        Ok(())
    }

    /// The database must have all of it, and have noted that.
    pub fn close(&mut self) -> io::Result<()> {
        (self.header, self.position, self.newest) = (None, Position::default(), 0..0);
        (self.applied, self.cut) = (0, 0);
        self.file.write(&Blocks::zeroed(BLOCK), 0)
    }

    /// Whether the file is still the one that was written.
    pub fn is_whole(&self) -> io::Result<bool> {
        let found = self.file().read_array::<HEADER_LEN>(0)?;
        let found = found.and_then(|block| Some(Header::read(&block, 0)?.position));
        Ok(self.header.is_none() || (found == self.header && self.file().len()? >= self.len))
    }

    pub fn in_use(&self) -> u64 {
        self.live.iter().map(|(_, run)| run.end - run.start).sum()
    }

    /// Of the frames that the database lacks.
    pub fn end(&self) -> u64 {
        (self.live.iter().map(|(_, run)| run.end)).fold(FIRST, u64::max)
    }

    /// Where a frame of this length could go.
    pub fn place(&self, len: u64) -> Option<u64> {
        let taken = || self.live.iter().map(|(_, run)| run).chain([&self.newest]);
        let is_free = |at: u64| taken().all(|run| run.end <= at || at + len <= run.start);
        [self.ring, self.len].into_iter().find_map(|limit| {
            let starts = [self.newest.end, FIRST].into_iter();
            (starts.chain(taken().map(|run| run.end)))
                .find(|&at| at >= FIRST && at + len <= limit && is_free(at))
        })
    }

    /// Gives the write that makes it the next frame. No other may be under way.
    pub fn append(&mut self, frame: Frame, at: u64) -> Write {
        self.position.sequence += 1;
        let sequence = self.position.sequence;
        self.newest = at..at + frame.len();
        match self.live.back_mut() {
            Some((last, run)) if run.end == at && *last > self.cut => {
                (*last, run.end) = (sequence, self.newest.end);
            }
            _ => self.live.push_back((sequence, self.newest.clone())),
        }
        Write {
            file: Arc::clone(&self.file),
            blocks: frame.finish(self.position, at),
            at,
        }
    }

    /// Sets the frames so far apart from later ones, so that they can be released.
    pub fn cut(&mut self) -> Position {
        self.cut = self.position.sequence;
        self.position
    }

    /// Call it once the database has synced the frames through this one.
    pub fn release(&mut self, sequence: u64) {
        self.applied = sequence;
        self.live.retain(|&(last, _)| last > sequence);
    }
}
