//! A stream of bytes through shared memory. Each end keeps its own position and checks the
//! other's, so nothing that the other side writes can send a copy out of bounds.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use atmiq_proto::model::{ErrorKind, Result};

use super::memory::{Direction, Memory, RingControl};

const CLAIMED: u64 = 1;

struct End {
    memory: Arc<Memory>,
    direction: Direction,
    position: u64,
}

impl End {
    fn new(memory: &Arc<Memory>, direction: Direction) -> Self {
        Self {
            memory: Arc::clone(memory),
            direction,
            position: 0,
        }
    }

    fn control(&self) -> &RingControl {
        self.memory.ring(self.direction)
    }

    fn distance(&self, from: u64, to: u64) -> Result<usize> {
        match to.checked_sub(from) {
            Some(len) if len <= self.memory.capacity() as u64 => Ok(len as usize),
            _ => Err(ErrorKind::Protocol.because("the connection's shared memory is corrupt")),
        }
    }
}

pub(super) struct Writer(End);

impl Writer {
    pub fn new(memory: &Arc<Memory>, direction: Direction) -> Self {
        Self(End::new(memory, direction))
    }

    /// Bytes written so far.
    pub fn position(&self) -> u64 {
        self.0.position
    }

    /// Bytes that the reader has taken so far, by its own account.
    pub fn taken(&self) -> u64 {
        self.0.control().read.load(SeqCst)
    }

    fn room(&self) -> Result<usize> {
        Ok(self.0.memory.capacity() - self.0.distance(self.taken(), self.0.position)?)
    }

    /// A ring that is corrupt has room, so that a write finds the fault.
    pub fn has_room(&self) -> bool {
        self.room() != Ok(0)
    }

    /// Writes what fits, and says how much that was. The reader sees it all at once.
    pub fn write(&mut self, parts: &[&[u8]]) -> Result<usize> {
        if parts.iter().all(|part| part.is_empty()) {
            return Ok(0);
        }
        let room = self.room()?;
        let (end, mut len) = (&mut self.0, 0);
        for part in parts {
            let mut rest = &part[..part.len().min(room - len)];
            let position = end.position + len as u64;
            len += rest.len();
            for (start, span_len) in end.memory.spans(end.direction, position, rest.len()) {
                // SAFETY: the span lies within the mapping, and `rest` is at least as long.
                unsafe { start.copy_from_nonoverlapping(rest.as_ptr(), span_len) };
                rest = &rest[span_len..];
            }
        }
        if len == 0 {
            return Ok(0);
        }
        end.position += len as u64;
        end.control().written.store(end.position << 1, SeqCst);
        Ok(len)
    }

    /// Takes back `len` bytes, from the end of the last write, unless the reader has claimed them.
    pub fn withdraw(&mut self, len: usize) -> bool {
        let (now, before) = (self.0.position, self.0.position - len as u64);
        let written = &self.0.control().written;
        let withdrawn = written.compare_exchange(now << 1, before << 1, SeqCst, SeqCst);
        if withdrawn.is_ok() {
            self.0.position = before;
        }
        withdrawn.is_ok()
    }

    /// Asks to be told of room. Look at [`Writer::has_room`] afterwards, as it may have just come.
    pub fn ask_for_room(&self) {
        self.0.control().writer_waits.store(1, SeqCst);
    }
}

pub(super) struct Reader(End);

impl Reader {
    pub fn new(memory: &Arc<Memory>, direction: Direction) -> Self {
        Self(End::new(memory, direction))
    }

    pub fn has_input(&self) -> bool {
        self.0.control().written.load(SeqCst) >> 1 != self.0.position
    }

    /// How much there is to read, by the writer's account but no more than the ring holds.
    pub fn input_len(&self) -> usize {
        let written = self.0.control().written.load(SeqCst) >> 1;
        let len = self.0.distance(self.0.position, written);
        len.unwrap_or(self.0.memory.capacity())
    }

    /// Appends all that is there to `out`. Says whether the writer must be told of the room.
    /// Unless `all`, the writer sees the last byte as unread until [`Reader::admit`].
    pub fn read(&mut self, out: &mut Vec<u8>, all: bool) -> Result<bool> {
        if !self.has_input() {
            return Ok(false);
        }
        let end = &mut self.0;
        let written = end.control().written.fetch_or(CLAIMED, SeqCst) >> 1;
        let len = end.distance(end.position, written)?;
        atmiq_proto::wire::reserve(out, len)?;
        for (start, span_len) in end.memory.spans(end.direction, end.position, len) {
            // SAFETY: the span lies within the mapping, and `out` has the room. If the other
            // side writes meanwhile, the copy holds wrong bytes, which are checked afterwards.
            unsafe {
                start.copy_to_nonoverlapping(out.as_mut_ptr().add(out.len()), span_len);
                out.set_len(out.len() + span_len);
            }
        }
        end.position = written;
        let admitted = written.saturating_sub((!all).into());
        end.control().read.store(admitted, SeqCst);
        Ok(end.control().writer_waits.swap(0, SeqCst) != 0)
    }

    pub fn admit(&self) {
        self.0.control().read.store(self.0.position, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ring() -> (Writer, Reader) {
        let (memory, _) = Memory::create(8).unwrap();
        (
            Writer::new(&memory, Direction::Requests),
            Reader::new(&memory, Direction::Requests),
        )
    }

    #[test]
    fn a_stream_longer_than_the_ring_arrives_in_order() {
        let (mut writer, mut reader) = ring();
        let sent: Vec<u8> = (0..=255).collect();
        let mut received = Vec::new();
        for mut chunk in sent.chunks(11) {
            while !chunk.is_empty() {
                chunk = &chunk[writer.write(&[chunk]).unwrap()..];
                reader.read(&mut received, true).unwrap();
            }
        }
        assert_eq!(received, sent);
    }

    #[test]
    fn a_write_can_be_withdrawn_only_until_it_is_read() {
        let (mut writer, mut reader) = ring();
        let mut received = Vec::new();
        writer.write(&[b"no"]).unwrap();
        assert!(writer.withdraw(2));
        writer.write(&[b"y", b"", b"es"]).unwrap();
        reader.read(&mut received, true).unwrap();
        assert!(!writer.withdraw(3));
        assert_eq!(received, b"yes");
    }

    #[test]
    fn a_scribbled_index_is_an_error() {
        for scribble in [18, 1 << 40, u64::MAX] {
            let (mut writer, mut reader) = ring();
            writer.0.control().written.store(scribble, SeqCst);
            writer.0.control().read.store(scribble, SeqCst);
            assert!(reader.read(&mut Vec::new(), true).is_err());
            assert!(writer.write(&[b"x"]).is_err());
        }
    }
}
