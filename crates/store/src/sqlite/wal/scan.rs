//! Reads the log without SQLite, to see whether it is damaged.
//!
//! SQLite takes the first bad frame for the end of the log, which is right after a power cut
//! and loses commits after damage. The two can be told apart when a commit at or after the bad
//! frame is continued by a sound frame: that one was written only once the commit was synced.

use std::{collections::BTreeMap, io, path::Path};

use super::{FRAME_HEADER_LEN, FRAME_LEN, HEADER_LEN, SALT, word};
use crate::disk::{CHUNK, Disk, File, Mode};

const MAGIC: u32 = 0x377f_0682;
/// The least that a disk writes whole.
const SECTOR: u64 = 512;

type Sum = [u32; 2];

fn pair(bytes: &[u8], at: usize) -> Sum {
    [word(bytes, at), word(bytes, at + 4)]
}

fn add_up([mut a, mut b]: Sum, bytes: &[u8], is_big_endian: bool) -> Sum {
    for &[p, q, r, s, t, u, v, w] in bytes.as_chunks().0 {
        let mut words = [
            u32::from_le_bytes([p, q, r, s]),
            u32::from_le_bytes([t, u, v, w]),
        ];
        if is_big_endian {
            words = words.map(u32::swap_bytes);
        }
        a = a.wrapping_add(words[0]).wrapping_add(b);
        b = b.wrapping_add(words[1]).wrapping_add(a);
    }
    [a, b]
}

struct Frame {
    offset: u64,
    page: u32,
    /// The database's size in pages if this frame ends a commit, or else 0.
    ends_at: u32,
    /// Its checksum follows from the one that the frame before it shows.
    is_chained: bool,
    is_salted: bool,
    /// It is a copy of the frame before, which SQLite writes to fill a sector.
    is_padding: bool,
}

impl Frame {
    fn is_sound(&self) -> bool {
        self.is_chained && self.is_salted
    }

    /// A header that a sector's edge divides may be half old and half new.
    fn surely_commits(&self) -> bool {
        let is_undivided = self.offset % SECTOR + FRAME_HEADER_LEN as u64 <= SECTOR;
        self.ends_at != 0 && (self.is_chained || (self.is_salted && is_undivided))
    }
}

pub(crate) struct Wal {
    file: Box<dyn File>,
    /// Through the last commit, with any damaged frames before it.
    frames: Vec<Frame>,
    pub damage: Option<String>,
}

impl Wal {
    pub fn read(disk: &dyn Disk, path: &Path) -> io::Result<Option<Self>> {
        let file = match disk.open(path, Mode::Read) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        if file.len()? < HEADER_LEN + FRAME_LEN {
            return Ok(None);
        }
        let mut header = [0; HEADER_LEN as usize];
        file.read_exact_at(&mut header, 0)?;
        let magic = word(&header, 0);
        let header_is_sound = magic & !1 == MAGIC
            && add_up([0; 2], &header[..24], magic & 1 == 1) == pair(&header, 24);
        let (salt, is_big_endian) = match header_is_sound {
            true => (pair(&header, SALT.start), magic & 1 == 1),
            false => (first_salt(&*file)?, cfg!(target_endian = "big")),
        };
        let frames = read_frames(&*file, salt, pair(&header, 24), is_big_endian)?;
        let mut wal = Self {
            file,
            frames,
            damage: None,
        };
        wal.judge(header_is_sound);
        Ok(Some(wal))
    }

    fn judge(&mut self, header_is_sound: bool) {
        let frames = &self.frames;
        let sound = frames.iter().take_while(|frame| frame.is_sound()).count();
        let commits = |frame: &Frame| frame.is_sound() && frame.ends_at != 0;
        let is_continued =
            |pair: &[Frame]| pair[0].surely_commits() && pair[1].is_sound() && !pair[1].is_padding;
        let synced = frames[sound..].windows(2).rposition(is_continued);
        let whole = synced.map_or(0, |index| sound + index + 1);
        let tail = frames[whole..].iter().take_while(|frame| frame.is_sound());
        let tail = frames[whole..whole + tail.count()]
            .iter()
            .rposition(commits);
        let mut end = whole + tail.map_or(0, |index| index + 1);
        if !header_is_sound && let Some(last) = frames.iter().rposition(commits) {
            // The first frame's checksum follows from the header's, so it may only seem bad.
            end = if end == 0 { last + 1 } else { end };
            self.damage = Some("its header is damaged, and commits follow it".to_owned());
        } else if synced.is_some() {
            let later = frames[sound..end].iter().filter(|frame| frame.ends_at != 0);
            self.damage = Some(format!(
                "frame {} is damaged, and {} commits depend on it",
                sound + 1,
                later.count()
            ));
        }
        self.frames.truncate(end);
    }

    /// The database's size in pages at the last commit.
    pub fn page_count(&self) -> Option<u32> {
        let last = self.frames.last().filter(|frame| frame.is_sound());
        last.map(|frame| frame.ends_at)
    }

    /// Where the newest copy of each page is. A damaged frame counts if it is of this log,
    /// since most of its rows are likely to be sound.
    pub fn into_pages(self) -> (Box<dyn File>, BTreeMap<u32, u64>) {
        let frames = self
            .frames
            .iter()
            .filter(|frame| frame.is_salted || frame.is_chained);
        let pages = frames.map(|frame| (frame.page, frame.offset + FRAME_HEADER_LEN as u64));
        (self.file, pages.collect())
    }
}

/// The salt that marks this log's frames, from the first frame that has not been wiped.
fn first_salt(file: &dyn File) -> io::Result<Sum> {
    let mut salt = [0; 2];
    for_each_frame(file, |_, header, _| {
        if salt == [0; 2] {
            salt = pair(header, 8);
        }
    })?;
    Ok(salt)
}

/// Gives the offset, header and page of each.
fn for_each_frame(file: &dyn File, mut visit: impl FnMut(u64, &[u8], &[u8])) -> io::Result<()> {
    let (mut buffer, mut offset) = (vec![0; CHUNK], HEADER_LEN);
    while let len = file.read_at(&mut buffer, offset)?
        && len >= FRAME_LEN as usize
    {
        for frame in buffer[..len].chunks_exact(FRAME_LEN as usize) {
            let (header, page) = frame.split_at(FRAME_HEADER_LEN);
            visit(offset, header, page);
            offset += FRAME_LEN;
        }
    }
    Ok(())
}

fn read_frames(
    file: &dyn File,
    salt: Sum,
    mut sum: Sum,
    is_big_endian: bool,
) -> io::Result<Vec<Frame>> {
    let mut frames: Vec<Frame> = Vec::new();
    let mut last_fingerprint = None;
    for_each_frame(file, |offset, header, content| {
        let mut frame = Frame {
            offset,
            page: word(header, 0),
            ends_at: word(header, 4),
            is_chained: false,
            is_salted: salt != [0; 2] && pair(header, 8) == salt,
            is_padding: false,
        };
        let before = std::mem::replace(&mut sum, pair(header, 16));
        // Most of a reused log is left from earlier rounds, and is not worth summing.
        if frame.page != 0 && (frame.is_salted || frames.last().is_none_or(|last| last.is_salted)) {
            let fits = |page: u32| {
                let start = [page.to_be_bytes(), frame.ends_at.to_be_bytes()];
                let start = add_up(before, start.as_flattened(), is_big_endian);
                add_up(start, content, is_big_endian) == sum
            };
            frame.is_chained = fits(frame.page);
            if frame.is_salted && !frame.is_chained {
                // Under a wrong number it would displace a sound page.
                let mut near = (0..32).map(|bit| frame.page ^ (1 << bit));
                frame.page = near.find(|&page| fits(page)).unwrap_or(frame.page);
            }
            let fingerprint = Some((frame.page, frame.ends_at, crc32fast::hash(content)));
            frame.is_padding = std::mem::replace(&mut last_fingerprint, fingerprint) == fingerprint;
        }
        frames.push(frame);
    })?;
    Ok(frames)
}

#[cfg(test)]
mod tests;
