//! Reads the frames that the database lacks, and judges whether any is missing.
//!
//! A frame is written only once the one before it is durable. So a bad frame that is the newest
//! was torn by a crash and never acknowledged, and any other is damage.

use std::{collections::BTreeMap, ops::Range};

use super::{
    FIRST,
    codec::{self, Step},
    frame::{Header, Position},
};
use crate::{
    Result,
    disk::{BLOCK, DurableFile},
};

const READ_AT_ONCE: usize = 1 << 20;

/// What the database says of its journal.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Claim {
    /// It needs none, as after a clean stop. It has all of the one with this id, which may be 0.
    Closed(u64),
    /// It has this journal through this frame.
    Open(Position),
    /// The database is too damaged to say.
    Unknown,
}

#[derive(Default)]
pub(crate) struct Replay {
    /// That of the last sound frame, with the journal's run.
    pub(super) position: Position,
    /// Those that were given, each with its sequence number.
    pub(super) frames: Vec<(u64, Range<u64>)>,
    pub(super) newest: Range<u64>,
    /// The last frame that the database has.
    pub(super) applied: u64,
    /// Whether the last frame is sound, and its large bodies are not.
    pub lacks_bodies: bool,
    pub damage: Option<String>,
}

/// Gives each frame's steps to `visit`, in order, and goes on past damage.
///
/// A last frame that may not be durable first goes to `secure`, with its bytes and their place.
/// That says whether the large bodies that were written together with it are there too.
pub(crate) fn replay(
    file: Option<&DurableFile>,
    claim: Claim,
    mut secure: impl FnMut(&[Step], &[u8], u64) -> Result<bool>,
    mut visit: impl FnMut(&[Step]) -> Result<()>,
) -> Result<Replay> {
    let mut replay = Replay::default();
    let Some(file) = file else {
        let is_needed = matches!(claim, Claim::Open(_));
        replay.damage = is_needed.then(|| "it is missing, and the last stop was not clean".into());
        return Ok(replay);
    };
    let (first_block, len) = (file.read(0, BLOCK)?, file.plain.len()?);
    let (own, ring) = Header::read(&first_block, 0)
        .and_then(|header| Some((header.position, header.steps_in(&first_block)?.as_array()?)))
        .unzip();
    let applied = match (claim, own) {
        (Claim::Open(applied), _) => applied,
        (Claim::Closed(id), Some(own)) if own.id != id => {
            let is_used = !find_frames(file, own)?.is_empty();
            replay.damage = is_used.then(|| {
                "it holds commits to another database, or to a later state of this one; if the \
                 database is the one that you want, remove the journal"
                    .into()
            });
            return Ok(replay);
        }
        (Claim::Unknown, Some(own)) => Position { sequence: 0, ..own },
        _ => return Ok(replay),
    };
    replay.damage = match own {
        None => Some("its first block is empty or damaged, and the last stop was not clean"),
        Some(own) if own.id != applied.id => Some("it is another store's, or an older copy"),
        Some(own) if own.run < applied.run => Some(OLDER),
        Some(_) => None,
    }
    .map(str::to_owned);
    let own = own.filter(|_| replay.damage.is_none()).unwrap_or(applied);

    if ring.is_some_and(|&ring| u64::from_le_bytes(ring) > len) {
        let problem = "it has been cut short, and the last stop was not clean";
        replay.damage.get_or_insert(problem.to_owned());
    }

    let found = find_frames(file, own)?;
    let newest = (found.keys().last()).map_or(own.sequence, |&last| last.max(own.sequence));
    if newest < applied.sequence {
        replay.damage.get_or_insert(OLDER.to_owned());
    }
    let first = match claim {
        // Frames that have been applied do no harm, so long as none after them is left out.
        Claim::Unknown => (1..=newest + 1).rfind(|first| !found.contains_key(&(first - 1))),
        _ => None,
    };
    replay.position = Position {
        sequence: applied.sequence,
        ..own
    };
    replay.applied = applied.sequence;
    let place = |&(header, at): &(Header, u64)| at..at + header.frame_len();
    replay.newest = found.get(&applied.sequence).map_or(0..0, place);

    for sequence in first.unwrap_or(applied.sequence + 1)..=newest {
        let may_be_torn = sequence == newest && sequence > own.sequence;
        let mut sound = None;
        if let Some(frame @ &(header, at)) = found.get(&sequence) {
            let bytes = file.read(at, header.frame_len() as usize)?;
            if let Some(steps) = header.steps_in(&bytes).map(codec::decode).transpose()? {
                replay.lacks_bodies = may_be_torn && !secure(&steps, &bytes, at)?;
                sound = (!replay.lacks_bodies).then_some((steps, place(frame)));
            }
        }
        let Some((steps, range)) = sound else {
            if !may_be_torn {
                replay.damage.get_or_insert_with(|| {
                    let later = newest - sequence;
                    format!(
                        "commit {sequence} is damaged or missing, and {later} more follow it (or \
                         the database is an older copy)"
                    )
                });
            }
            continue;
        };
        visit(&steps)?;
        replay.position.sequence = sequence;
        replay.frames.push((sequence, range.clone()));
        replay.newest = range;
    }
    Ok(replay)
}

const OLDER: &str = "it is an older copy, which lacks the last commits";

/// Each sound header of this journal and where it is, by sequence number.
fn find_frames(file: &DurableFile, own: Position) -> Result<BTreeMap<u64, (Header, u64)>> {
    let (mut found, len) = (BTreeMap::new(), file.plain.len()?);
    for start in (FIRST..len).step_by(READ_AT_ONCE) {
        let blocks = file.read(start, READ_AT_ONCE.min((len - start) as usize))?;
        for (block, at) in blocks.chunks(BLOCK).zip((start..).step_by(BLOCK)) {
            let Some(header) = Header::read(block, at) else {
                continue;
            };
            // A write that failed, or was torn, has been replaced by a later run.
            let Position { id, run, sequence } = header.position;
            if id == own.id && (run >= own.run || sequence <= own.sequence) {
                let known = found.entry(sequence).or_insert((header, at));
                if known.0.position.run < run {
                    *known = (header, at);
                }
            }
        }
    }
    Ok(found)
}
