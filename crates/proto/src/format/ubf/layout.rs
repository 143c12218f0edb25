//! The byte format. Integers are little-endian `u32`s, called words.
//!
//! ```text
//! header   "AUBF", form, capacity, !capacity, used, count
//! values   those that a word cannot hold, in the order of the ids, each padded with zeroes
//! words    for each value that is not wide: the offset of its end, or the value itself
//! ids      for each value; sorted by storage, then id, then occurrence
//! free     from `used` to `capacity`; neither read nor sent
//! ```
//!
//! A look-up is a binary search of the ids, and checks only the value that it finds. No value takes
//! more room than in Enduro/X, whose programs give buffers the sizes that were enough there.
//!
//! Values, words and ids make a run. The form is the version, and in a large buffer that is being
//! filled, the size of a second run: see `tail`.
//!
//! Version 1 is still read, as stores hold it. All of its values are [`Storage::Aligned`], and
//! each id is followed by its word.

use super::{Error, ErrorKind, FieldId, FieldType, Result, tail::TailSize};

pub const MAGIC: [u8; 4] = *b"AUBF";
const VERSION: usize = 2;
const VERSION_BITS: u32 = 4;
pub const HEADER_LEN: usize = 24;
pub(super) const WORD_LEN: usize = 4;
pub(super) const WIDE_LEN: usize = 8;
/// The least that a value takes, with its id.
pub(super) const LEAST_LEN: usize = 2 * WORD_LEN;
/// C programs hold lengths in an `int`.
pub const MAX_SIZE: usize = i32::MAX as usize;

/// How the values of a type are kept. They lie in this order, so each is aligned as it needs.
/// The number is what it adds to an id's code to give its rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u64)]
pub(super) enum Storage {
    /// Eight bytes. Its position says where it is, so it needs no word.
    Wide = 0,
    /// Padded to a multiple of 8.
    Aligned = 1 << 32,
    /// Padded to a multiple of 4.
    Packed = 2 << 32,
    /// In its word.
    Inline = 3 << 32,
}

impl Storage {
    /// For whatever the bits of a type may hold.
    const BY_TYPE: [Self; 1 << (u32::BITS - FieldId::NUMBER_BITS)] = {
        let mut table = [Self::Packed; _];
        table[FieldType::Long as usize] = Self::Wide;
        table[FieldType::Double as usize] = Self::Wide;
        table[FieldType::Ptr as usize] = Self::Wide;
        table[FieldType::Ubf as usize] = Self::Aligned;
        table[FieldType::Short as usize] = Self::Inline;
        table[FieldType::Char as usize] = Self::Inline;
        table[FieldType::Float as usize] = Self::Inline;
        table
    };

    #[inline]
    pub fn of(id: FieldId) -> Self {
        Self::of_code(id.code())
    }

    /// The code need not be valid.
    #[inline]
    pub fn of_code(code: u32) -> Self {
        Self::BY_TYPE[(code >> FieldId::NUMBER_BITS) as usize]
    }

    /// The bytes that a value of this length takes among the values.
    #[inline(always)]
    pub fn padded(self, len: usize) -> usize {
        let padded_to = |unit: usize| (len + unit - 1) & !(unit - 1);
        match self {
            Self::Wide | Self::Aligned => padded_to(WIDE_LEN),
            Self::Packed => padded_to(WORD_LEN),
            Self::Inline => 0,
        }
    }

    /// The bytes that a value takes among the words.
    #[inline]
    pub fn word_len(self) -> usize {
        if self == Self::Wide { 0 } else { WORD_LEN }
    }

    /// All the bytes that a value of this length takes.
    #[inline]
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

#[inline]
pub fn checked_size(size: usize) -> Result<usize> {
    match size {
        HEADER_LEN..=MAX_SIZE => Ok(size),
        _ => Err(ErrorKind::InvalidArgument.rarely(move || {
            format!("a UBF buffer has {HEADER_LEN} to {MAX_SIZE} bytes, not {size}")
        })),
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    form: usize,
    pub capacity: usize,
    pub used: usize,
    /// Of values, counting each occurrence.
    pub count: usize,
}

impl Header {
    /// Of a buffer that is one run.
    #[inline]
    pub(super) fn new(capacity: usize, used: usize, count: usize) -> Self {
        Self {
            form: VERSION,
            capacity,
            used,
            count,
        }
    }

    /// Reads the start of a buffer, and checks that its sizes agree with each other.
    #[inline(always)]
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let words = bytes.first_chunk::<HEADER_LEN>();
        let Some(words) = words.filter(|words| words.starts_with(&MAGIC)) else {
            return Err(ErrorKind::NotFielded.rarely(|| "this is not a UBF buffer".into()));
        };
        let word = |index| read_word(words, index * WORD_LEN);
        let (form, capacity, guard, used, count) = (word(1), word(2), word(3), word(4), word(5));
        let header = Self {
            form,
            ..Self::new(capacity, used, count)
        };
        if !(header.is_one_run() || header.is_old() || header.has_possible_tail()) {
            return Err(ErrorKind::NotFielded.rarely(move || {
                format!("the UBF buffer has format {form}; this is format {VERSION}")
            }));
        }
        // C passes a bare pointer, so the capacity is the only bound there is: it is stored twice.
        if guard as u32 != !(capacity as u32) || capacity > MAX_SIZE {
            return Err(Error::damaged("its capacity was overwritten"));
        }
        header.checked()
    }

    #[inline(never)]
    fn has_possible_tail(self) -> bool {
        let tail = self.tail();
        self.form % (1 << VERSION_BITS) == VERSION
            && (1..=self.count.min(tail.len / LEAST_LEN)).contains(&tail.count)
            && HEADER_LEN + (self.count - tail.count) * LEAST_LEN + tail.len <= self.used
    }

    #[inline(always)]
    pub(super) fn checked(self) -> Result<Self> {
        let (capacity, used, count) = (self.capacity, self.used, self.count);
        let fits = used <= capacity && HEADER_LEN + count * LEAST_LEN <= used;
        match fits && used.is_multiple_of(WORD_LEN) {
            true => Ok(self),
            false => Err(Error::damaged(std::fmt::from_fn(move |f| {
                write!(f, "it claims {count} values in {used} of {capacity} bytes")
            }))),
        }
    }

    #[inline]
    pub(super) fn write(self, memory: &mut [u8]) {
        memory[..MAGIC.len()].copy_from_slice(&MAGIC);
        write_word(memory, 2 * WORD_LEN, self.capacity);
        write_word(memory, 3 * WORD_LEN, !self.capacity);
        self.write_contents(memory);
    }

    /// The words that an edit changes.
    #[inline]
    pub(super) fn write_contents(self, memory: &mut [u8]) {
        let memory = &mut memory[..HEADER_LEN];
        write_word(memory, 5 * WORD_LEN, self.count);
        write_word(memory, 4 * WORD_LEN, self.used);
        write_word(memory, WORD_LEN, self.form);
    }

    /// Whether it has the present version, and no tail.
    #[inline]
    pub(super) fn is_one_run(self) -> bool {
        self.form == VERSION
    }

    #[inline]
    pub(super) fn is_old(self) -> bool {
        self.form == 1
    }

    #[inline]
    pub(super) fn tail(self) -> TailSize {
        TailSize::from_bits(self.form >> VERSION_BITS)
    }

    pub(super) fn with_tail(self, tail: TailSize) -> Self {
        let form = tail.to_bits() << VERSION_BITS | VERSION;
        Self { form, ..self }
    }

    #[inline]
    pub(super) fn id_offset(self, position: usize) -> usize {
        self.used - (self.count - position) * WORD_LEN
    }

    /// For a value that has a word.
    #[inline]
    pub(super) fn word_offset(self, position: usize) -> usize {
        self.id_offset(position) - self.count * WORD_LEN
    }
}

#[inline]
pub(super) fn read_word(bytes: &[u8], offset: usize) -> usize {
    let word = bytes[offset..offset + WORD_LEN].try_into();
    u32::from_le_bytes(word.expect("it has that length")) as usize
}

#[inline]
pub(super) fn write_word(memory: &mut [u8], offset: usize, word: usize) {
    memory[offset..offset + WORD_LEN].copy_from_slice(&(word as u32).to_le_bytes());
}

/// Writes a value into room that was made for it, and gives the offset for the next.
#[inline(always)]
pub(super) fn write_value(
    memory: &mut [u8],
    header: Header,
    (position, offset): (usize, usize),
    (id, storage, bytes): (FieldId, Storage, &[u8]),
) -> usize {
    let end = offset + storage.padded(bytes.len());
    match storage {
        Storage::Wide => memory[offset..offset + WIDE_LEN].copy_from_slice(bytes),
        Storage::Inline => {
            let word = (bytes.iter().rev()).fold(0, |word, &byte| word << 8 | usize::from(byte));
            write_word(memory, header.word_offset(position), word);
        }
        Storage::Aligned | Storage::Packed => {
            match storage {
                Storage::Packed if end > offset => write_word(memory, end - WORD_LEN, 0),
                _ => memory[offset + bytes.len()..end].fill(0),
            }
            memory[offset..offset + bytes.len()].copy_from_slice(bytes);
            write_word(memory, header.word_offset(position), offset + bytes.len());
        }
    }
    write_word(memory, header.id_offset(position), id.code() as usize);
    end
}

/// Adds to the offsets in the words at these positions, and leaves inline values alone.
#[inline(always)]
pub(super) fn shift_offsets(
    memory: &mut [u8],
    header: Header,
    positions: std::ops::Range<usize>,
    wrapping_step: usize,
) {
    let (front, ids) = memory.split_at_mut(header.id_offset(0));
    let ids = &ids.as_chunks().0[positions.clone()];
    let words = &mut front[header.word_offset(positions.start)..]
        .as_chunks_mut()
        .0[..ids.len()];
    let storage = |id: &[u8; WORD_LEN]| Storage::of_code(u32::from_le_bytes(*id));
    for (word, id) in words.iter_mut().zip(ids).rev() {
        match storage(id) {
            Storage::Wide => break,
            Storage::Inline => {}
            _ => {
                *word = (u32::from_le_bytes(*word).wrapping_add(wrapping_step as u32)).to_le_bytes()
            }
        }
    }
}
