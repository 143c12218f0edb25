//! A frame is one batch: a header, its steps, and zeros to the end of a block.
//! The file's first block has the ring's length in place of steps, or zeros after a clean stop.

use std::io::Write;

use super::codec::{self, Step};
use crate::{
    Result,
    disk::{BLOCK, Blocks},
};

pub(super) const HEADER_LEN: usize = 40;

/// A place in the history of a journal.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Position {
    /// Random, and new after each clean stop. So no message can pass for a frame.
    pub id: u64,
    /// Raised at each opening, since a write that failed may yet turn up.
    pub run: u64,
    /// Of a frame. They count from 1, with no gaps.
    pub sequence: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub position: Position,
    /// Of the steps.
    pub len: u64,
    checksum: u32,
}

/// It covers where the frame is, so that a copy of it in a message is not taken for it.
fn sum_of_header(header: &[u8], at: u64) -> [u8; 4] {
    let mut sum = crc32fast::Hasher::new();
    sum.update(&header[..HEADER_LEN - 4]);
    sum.update(&at.to_le_bytes());
    sum.finalize().to_le_bytes()
}

impl Header {
    /// `None` unless `block`, which was found `at`, starts with a sound one.
    pub fn read(block: &[u8], at: u64) -> Option<Self> {
        let (&[id, run, sequence, len, sums], _) = block.get(..HEADER_LEN)?.as_chunks::<8>() else {
            return None;
        };
        let [id, run, sequence, len] = [id, run, sequence, len].map(u64::from_le_bytes);
        (id != 0 && sums[4..] == sum_of_header(block, at)).then(|| Self {
            position: Position { id, run, sequence },
            len,
            checksum: u64::from_le_bytes(sums) as u32,
        })
    }

    /// With its header and padding.
    pub fn frame_len(&self) -> u64 {
        (HEADER_LEN as u64 + self.len).next_multiple_of(BLOCK as u64)
    }

    /// The steps' bytes, if they are as they were written.
    pub fn steps_in<'a>(&self, frame: &'a [u8]) -> Option<&'a [u8]> {
        let steps = frame.get(HEADER_LEN..)?.get(..self.len as usize)?;
        (crc32fast::hash(steps) == self.checksum).then_some(steps)
    }
}

/// One that has yet to be given its place.
pub(crate) struct Frame {
    blocks: Blocks,
    len: usize,
    /// The most by which its steps make the database grow.
    pub cost: u64,
}

impl Frame {
    pub fn new(steps: &[Step], blocks: Blocks) -> Result<Self> {
        Self::filled(blocks, |blocks| codec::encode(steps, blocks))
    }

    pub(super) fn first(ring: u64) -> Result<Self> {
        Self::filled(Blocks::default(), |blocks| {
            Ok(blocks.write_all(&ring.to_le_bytes()).map(|()| 0)?)
        })
    }

    fn filled(mut blocks: Blocks, fill: impl FnOnce(&mut Blocks) -> Result<u64>) -> Result<Self> {
        blocks.reset(0);
        blocks.write_all(&[0; HEADER_LEN])?;
        let cost = fill(&mut blocks)?;
        let len = blocks.len() - HEADER_LEN;
        blocks.pad();
        Ok(Self { blocks, len, cost })
    }

    pub fn len(&self) -> u64 {
        self.blocks.len() as u64
    }

    pub(super) fn finish(mut self, Position { id, run, sequence }: Position, at: u64) -> Blocks {
        let (header, steps) = self.blocks.split_at_mut(HEADER_LEN);
        let checksum = crc32fast::hash(&steps[..self.len]);
        let numbers = [id, run, sequence, self.len as u64, checksum.into()];
        header.copy_from_slice(numbers.map(u64::to_le_bytes).as_flattened());
        let sum = sum_of_header(header, at);
        header[HEADER_LEN - 4..].copy_from_slice(&sum);
        self.blocks
    }
}
