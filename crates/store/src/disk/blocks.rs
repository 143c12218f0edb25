//! Memory that a direct read or write can use.

use std::{
    io,
    ops::{Deref, DerefMut},
};

use bytes::Bytes;

use super::BLOCK;

/// A buffer that has grown past this is not kept for the next use.
const KEPT_CAPACITY: usize = 4 << 20;

/// It grows like a vector. After [`Blocks::pad`] it is whole blocks, at a block's address.
#[derive(Default)]
pub struct Blocks {
    bytes: Vec<u8>,
    start: usize,
}

impl Blocks {
    pub(crate) fn zeroed(len: usize) -> Self {
        let len = len.next_multiple_of(BLOCK);
        let mut this = Self {
            bytes: vec![0; len + BLOCK],
            start: 0,
        };
        this.start = this.aligned_start();
        this.bytes.truncate(this.start + len);
        this
    }

    /// Empties it, with room for `len` bytes.
    pub(crate) fn reset(&mut self, len: usize) {
        if self.bytes.capacity() > KEPT_CAPACITY.max(2 * len) {
            self.bytes = Vec::new();
        }
        self.bytes.clear();
        self.bytes.reserve(len + 3 * BLOCK);
        self.start = self.aligned_start();
        self.bytes.resize(self.start, 0);
    }

    /// Fills the last block with zeros.
    pub(crate) fn pad(&mut self) {
        let (old, len) = (self.start, self.len().next_multiple_of(BLOCK));
        self.bytes.resize(old + len, 0);
        if self.aligned_start() != old {
            self.bytes.resize(BLOCK + len, 0);
            self.start = self.aligned_start();
            self.bytes.copy_within(old..old + len, self.start);
            self.bytes.truncate(self.start + len);
        }
    }

    pub(crate) fn into_bytes(self) -> Bytes {
        Bytes::from(self.bytes).slice(self.start..)
    }

    fn aligned_start(&self) -> usize {
        self.bytes.as_ptr().addr().wrapping_neg() % BLOCK
    }
}

impl io::Write for Blocks {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(bytes)
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.bytes.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Deref for Blocks {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

impl DerefMut for Blocks {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..]
    }
}
