//! Frames that have yet to be sent. A large body waits where it is, and is not copied.

use std::collections::VecDeque;

use bytes::Bytes;
use postcard::ser_flavors::Flavor;
use serde::Serialize;

use super::{KEPT_CAPACITY, PREFIX_LEN, encoded_len, reserve};
use crate::model::{Content, Result};

/// The next bytes to send, in order. Any of them may be empty.
pub type Parts<'a> = [&'a [u8]; 3];

#[derive(Default)]
pub struct Outbox {
    /// Large bodies, each after the bytes that came before it.
    chunks: VecDeque<Bytes>,
    tail: Vec<u8>,
    /// How much has been sent of the first chunk, or else of the tail.
    sent: usize,
}

impl Outbox {
    /// How much is left to send.
    pub fn len(&self) -> usize {
        self.chunks_len() + self.tail.len() - self.sent
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty() && self.tail.is_empty()
    }

    /// The memory that it keeps from being freed.
    pub fn held(&self) -> usize {
        match self.is_empty() {
            true => 0,
            false => self.chunks_len() + self.tail.capacity(),
        }
    }

    /// Appends `value` as one frame. `content` is the one in it, if it has just one.
    pub fn push(&mut self, value: &impl Serialize, content: Option<&Content>) -> Result<()> {
        let body = content.map(|content| &content.data);
        let body = body.filter(|body| body.len() > KEPT_CAPACITY);
        let len = encoded_len(value);
        let copied = PREFIX_LEN + len.saturating_sub(body.map_or(0, Bytes::len));
        reserve(&mut self.tail, copied)?;
        let prefix = u32::try_from(len).expect("sizes were checked");
        self.tail.extend(prefix.to_le_bytes());
        postcard::serialize_with_flavor(value, Appending { outbox: self, body })
            .expect("wire types serialize");
        Ok(())
    }

    /// Offers what is left to `write`, which says how much it took, until it takes less than all.
    /// Says how much was sent.
    pub fn send(&mut self, mut write: impl FnMut(Parts) -> Result<usize>) -> Result<usize> {
        let mut total = 0;
        loop {
            let parts = self.next_parts();
            let offered: usize = parts.iter().map(|part| part.len()).sum();
            let len = write(parts)?;
            total += len;
            self.sent += len;
            while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.len() <= self.sent) {
                self.sent -= chunk.len();
            }
            self.reset_if_sent();
            if len < offered || self.is_empty() {
                return Ok(total);
            }
        }
    }

    /// Keeps only the next `len` bytes.
    pub fn truncate(&mut self, len: usize) {
        let mut kept = self.sent + len;
        self.chunks.retain_mut(|chunk| {
            chunk.truncate(kept);
            kept -= chunk.len();
            !chunk.is_empty()
        });
        self.tail.truncate(kept);
        self.reset_if_sent();
    }

    fn next_parts(&self) -> Parts<'_> {
        let mut all = (self.chunks.iter().map(|chunk| &chunk[..])).chain([&self.tail[..]]);
        let mut next = || all.next().unwrap_or_default();
        [&next()[self.sent..], next(), next()]
    }

    fn chunks_len(&self) -> usize {
        self.chunks.iter().map(Bytes::len).sum()
    }

    fn reset_if_sent(&mut self) {
        if self.sent == self.chunks_len() + self.tail.len() {
            self.chunks.clear();
            self.tail.clear();
            self.tail.shrink_to(KEPT_CAPACITY);
            self.sent = 0;
        }
    }
}

struct Appending<'a> {
    outbox: &'a mut Outbox,
    body: Option<&'a Bytes>,
}

impl Flavor for Appending<'_> {
    type Output = ();

    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.outbox.tail.push(byte);
        Ok(())
    }

    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        let Outbox { chunks, tail, .. } = self.outbox;
        match self.body.filter(|body| std::ptr::eq(&body[..], bytes)) {
            Some(body) => chunks.extend([std::mem::take(tail).into(), body.clone()]),
            None => tail.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::BufferType, wire::encode};

    /// With small and large bodies, and the same as plain frames.
    fn filled() -> (Outbox, Vec<u8>) {
        let (mut outbox, mut frames) = (Outbox::default(), Vec::new());
        for len in [3, 40_000, 50_000, 0, 33_000] {
            let body: Vec<_> = (0..len).map(|index: u32| (index % 251) as u8).collect();
            let content = Content::new(BufferType::Carray, body);
            outbox.push(&(len, &content), Some(&content)).unwrap();
            encode(&(len, &content), &mut frames);
        }
        (outbox, frames)
    }

    fn send(outbox: &mut Outbox, mut room: usize, out: &mut Vec<u8>) {
        let write = |parts: Parts| {
            let taken = parts.into_iter().flatten().take(room);
            let before = out.len();
            out.extend(taken);
            room -= out.len() - before;
            Ok(out.len() - before)
        };
        outbox.send(write).unwrap();
    }

    #[test]
    fn the_same_bytes_leave_however_much_is_taken_at_a_time() {
        for room in [7, 4096, 40_000, usize::MAX] {
            let ((mut outbox, frames), mut sent) = (filled(), Vec::new());
            while !outbox.is_empty() {
                assert_eq!(outbox.len(), frames.len() - sent.len());
                assert!(outbox.held() >= outbox.len());
                send(&mut outbox, room, &mut sent);
            }
            assert!(sent == frames);
        }
    }

    #[test]
    fn what_is_cut_off_is_never_sent() {
        for (gone, kept) in [(0, 0), (5, 0), (5, 10), (30_000, 0), (30_000, 50_000)] {
            let ((mut outbox, frames), mut sent) = (filled(), Vec::new());
            send(&mut outbox, gone, &mut sent);
            outbox.truncate(kept);
            send(&mut outbox, usize::MAX, &mut sent);
            assert!(outbox.is_empty() && sent == frames[..gone + kept]);
        }
    }

    #[test]
    fn a_large_body_is_sent_from_where_it_is() {
        let content = Content::new(BufferType::Carray, vec![1; 1 << 20]);
        let mut outbox = Outbox::default();
        outbox.push(&content, Some(&content)).unwrap();
        let write = |[_, body, _]: Parts| {
            assert!(std::ptr::eq(body, &content.data[..]));
            Ok(0)
        };
        assert_eq!(outbox.send(write), Ok(0));
    }
}
