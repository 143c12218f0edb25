//! The byte format. Integers are little-endian `u32`s, called words.
//!
//! ```text
//! header   "AUBF", version, capacity, !capacity, used, count
//! values   those that a word cannot hold, in the order of the ids, each padded with zeroes
//! words    for each value that is not wide: the offset of its end, or the value itself
//! ids      for each value; sorted by storage, then id, then occurrence
//! free     from `used` to `capacity`; neither read nor sent
//! ```
//!
//! A look-up is a binary search of the ids, and checks only the value that it finds. No value takes
//! more room than in Enduro/X, whose programs give buffers the sizes that were enough there.
//!
//! Version 1 is still read, as stores hold it. All of its values are [`Storage::Aligned`], and
//! each id is followed by its word.

use super::{Error, ErrorKind, FieldId, FieldType, Result};

pub const MAGIC: [u8; 4] = *b"AUBF";
const VERSION: usize = 2;
pub const HEADER_LEN: usize = 24;
pub(super) const WORD_LEN: usize = 4;
pub(super) const WIDE_LEN: usize = 8;
/// The least that a value takes, with its id.
const LEAST_LEN: usize = 2 * WORD_LEN;
/// C programs hold lengths in an `int`.
pub const MAX_SIZE: usize = i32::MAX as usize;

/// How the values of a type are kept. They lie in this order, so each is aligned as it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Storage {
    /// Eight bytes. Its position says where it is, so it needs no word.
    Wide,
    /// Padded to a multiple of 8.
    Aligned,
    /// Padded to a multiple of 4.
    Packed,
    /// In its word.
    Inline,
}

impl Storage {
    pub fn of(id: FieldId) -> Self {
        Self::of_code(id.code())
    }

    /// The code need not be valid.
    fn of_code(code: u32) -> Self {
        match FieldType::in_id(code) {
            Some(FieldType::Long | FieldType::Double | FieldType::Ptr) => Self::Wide,
            Some(FieldType::Ubf) => Self::Aligned,
            Some(FieldType::Short | FieldType::Char | FieldType::Float) => Self::Inline,
            _ => Self::Packed,
        }
    }

    /// The bytes that a value of this length takes among the values.
    pub fn padded(self, len: usize) -> usize {
        match self {
            Self::Wide | Self::Aligned => len.next_multiple_of(WIDE_LEN),
            Self::Packed => len.next_multiple_of(WORD_LEN),
            Self::Inline => 0,
        }
    }

    /// The bytes that a value takes among the words.
    pub fn word_len(self) -> usize {
        if self == Self::Wide { 0 } else { WORD_LEN }
    }

    /// All the bytes that a value of this length takes.
    pub fn size(self, len: usize) -> usize {
        self.padded(len) + self.word_len() + WORD_LEN
    }
}

/// A size that is enough for `count` values of `total_len` bytes, however those are divided. It
/// has the room to spare that Enduro/X's header has, for programs that count a little short.
pub fn size_for(count: usize, total_len: usize) -> Result<usize> {
    const SPARE: usize = 32;
    let overhead = count.saturating_mul(Storage::Aligned.size(1));
    checked_size((overhead.saturating_add(total_len)).saturating_add(HEADER_LEN + SPARE))
}

pub fn checked_size(size: usize) -> Result<usize> {
    if !(HEADER_LEN..=MAX_SIZE).contains(&size) {
        let problem = format!("a UBF buffer has {HEADER_LEN} to {MAX_SIZE} bytes, not {size}");
        return Err(ErrorKind::InvalidArgument.because(problem));
    }
    Ok(size)
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    version: usize,
    pub capacity: usize,
    pub used: usize,
    /// Of values, counting each occurrence.
    pub count: usize,
}

impl Header {
    pub(super) fn empty(capacity: usize) -> Self {
        Self {
            version: VERSION,
            capacity,
            used: HEADER_LEN,
            count: 0,
        }
    }

    /// Reads the start of a buffer, and checks that its sizes agree with each other.
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let Some([MAGIC, words @ ..]) = bytes.as_chunks().0.first_chunk::<6>().copied() else {
            return Err(ErrorKind::NotFielded.because("this is not a UBF buffer"));
        };
        let [version, capacity, guard, used, count] =
            words.map(|word| u32::from_le_bytes(word) as usize);
        if !(1..=VERSION).contains(&version) {
            let problem = format!("the UBF buffer has format {version}; this is format {VERSION}");
            return Err(ErrorKind::NotFielded.because(problem));
        }
        // C passes a bare pointer, so the capacity is the only bound there is: it is stored twice.
        if guard as u32 != !(capacity as u32) || capacity > MAX_SIZE {
            return Err(Error::damaged("its capacity was overwritten"));
        }
        let empty = Self::empty(capacity);
        Self { version, ..empty }.holding(count, used)
    }

    /// This header with other contents, which must be possible.
    pub(super) fn holding(self, count: usize, used: usize) -> Result<Self> {
        let capacity = self.capacity;
        if !(HEADER_LEN..=capacity).contains(&used)
            || !used.is_multiple_of(WORD_LEN)
            || count > (used - HEADER_LEN) / LEAST_LEN
        {
            let problem = format!("it claims {count} values in {used} of {capacity} bytes");
            return Err(Error::damaged(problem));
        }
        Ok(Self {
            used,
            count,
            ..self
        })
    }

    pub(super) fn write(self, memory: &mut [u8]) {
        memory[..MAGIC.len()].copy_from_slice(&MAGIC);
        let words = [
            self.version,
            self.capacity,
            !self.capacity,
            self.used,
            self.count,
        ];
        for (offset, word) in (MAGIC.len()..).step_by(WORD_LEN).zip(words) {
            write_word(memory, offset, word);
        }
    }

    pub(super) fn is_current(self) -> bool {
        self.version == VERSION
    }

    pub(super) fn storage(self, code: u32) -> Storage {
        match self.is_current() {
            true => Storage::of_code(code),
            false => Storage::Aligned,
        }
    }

    pub(super) fn id_offset(self, position: usize) -> usize {
        let stride = if self.is_current() {
            WORD_LEN
        } else {
            LEAST_LEN
        };
        self.used - (self.count - position) * stride
    }

    /// For a value that has a word.
    pub(super) fn word_offset(self, position: usize) -> usize {
        match self.is_current() {
            true => self.id_offset(position) - self.count * WORD_LEN,
            false => self.id_offset(position) + WORD_LEN,
        }
    }

    /// Where the values end, if `wide_count` of them are wide.
    pub(super) fn values_end(self, wide_count: usize) -> usize {
        self.used - self.count * LEAST_LEN + wide_count * WORD_LEN
    }
}

pub(super) fn read_word(bytes: &[u8], offset: usize) -> usize {
    let word = bytes[offset..].first_chunk();
    u32::from_le_bytes(*word.expect("the header bounds every word")) as usize
}

pub(super) fn write_word(memory: &mut [u8], offset: usize, word: usize) {
    memory[offset..][..WORD_LEN].copy_from_slice(&(word as u32).to_le_bytes());
}

/// Writes a run of values, from this position and offset on, into room that was made for them.
pub(super) fn write_values<'v>(
    memory: &mut [u8],
    header: Header,
    (first, mut offset): (usize, usize),
    values: impl Iterator<Item = (FieldId, &'v [u8])>,
) {
    for (position, (id, bytes)) in (first..).zip(values) {
        let storage = Storage::of(id);
        let padded_len = storage.padded(bytes.len());
        let room = match storage {
            Storage::Inline => &mut memory[header.word_offset(position)..][..WORD_LEN],
            _ => &mut memory[offset..][..padded_len],
        };
        let (value, padding) = room.split_at_mut(bytes.len());
        value.copy_from_slice(bytes);
        padding.fill(0);
        if matches!(storage, Storage::Aligned | Storage::Packed) {
            write_word(memory, header.word_offset(position), offset + bytes.len());
        }
        write_word(memory, header.id_offset(position), id.code() as usize);
        offset += padded_len;
    }
}
