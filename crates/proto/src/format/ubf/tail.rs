//! The tail: a short second run, which takes what is added to a large buffer.
//!
//! An insertion moves all that follows it, so a table that is filled row by row would be moved for
//! every value. The tail is merged into the main run only when it has grown long, and in every copy
//! that is sent or nested. Its occurrences follow those of the main run.
//!
//! It takes no room but that of its values. Its offsets count from a header's length before it. If
//! the main run ends between multiples of 8, the tail's last id fills the gap, so that it is aligned.

use super::{
    Result, Ubf,
    combine::Plan,
    layout::{HEADER_LEN, Header, WIDE_LEN, WORD_LEN, read_word, write_word},
    run::Run,
};

/// Up to this, it is faster to move the buffer than to have two runs to search.
pub(super) const SMALL_BUFFER_LEN: usize = 4096;

#[derive(Clone, Copy, Default)]
pub(super) struct TailSize {
    pub count: usize,
    pub len: usize,
}

impl TailSize {
    const COUNT_BITS: u32 = 12;
    const MAX_LEN: usize = u16::MAX as usize * WORD_LEN;

    #[inline]
    pub fn from_bits(bits: usize) -> Self {
        Self {
            count: bits % (1 << Self::COUNT_BITS),
            len: (bits >> Self::COUNT_BITS) * WORD_LEN,
        }
    }

    pub fn to_bits(self) -> usize {
        (self.len / WORD_LEN) << Self::COUNT_BITS | self.count
    }

    /// Whether the header can describe it, and filling it has moved less than a few merges would.
    pub fn suits(self, main_len: usize) -> bool {
        self.count < 1 << Self::COUNT_BITS
            && self.len <= Self::MAX_LEN
            && self.count * self.len <= 4 * main_len
    }
}

/// Where the two runs of a buffer lie.
pub(super) struct Split {
    pub main: Header,
    /// As if it were a buffer that starts at `origin`.
    pub tail: Header,
    origin: usize,
    is_displaced: bool,
}

impl Split {
    #[inline]
    pub fn of(header: Header) -> Self {
        let size = header.tail();
        let main_len = header.used - size.len;
        Self {
            main: Header::new(header.capacity, main_len, header.count - size.count),
            tail: Header::new(header.capacity, HEADER_LEN + size.len, size.count),
            origin: main_len.next_multiple_of(WIDE_LEN) - HEADER_LEN,
            is_displaced: !main_len.is_multiple_of(WIDE_LEN),
        }
    }

    #[inline(always)]
    pub fn runs<'a>(&self, bytes: &'a [u8]) -> [Run<'a>; 2] {
        let main = Run::new(&bytes[..self.main.used], self.main);
        let tail = match self.tail.count {
            0 => Run::new(&bytes[..HEADER_LEN], self.tail),
            _ => Run::new(&bytes[self.origin..], self.tail)
                .with_last_id((self.is_displaced).then(|| read_word(bytes, self.main.used) as u32)),
        };
        [main, tail]
    }

    /// Has `edit` change the tail as if it were a buffer, but for its header. That needs one free
    /// word, besides what it adds. Gives the header of the whole.
    pub fn edit_tail(
        &self,
        memory: &mut [u8],
        edit: impl FnOnce(&mut [u8], Header) -> Result<Header>,
    ) -> Result<Header> {
        let (gap, last_id) = (self.main.used, |tail: Header| {
            self.origin + tail.used - WORD_LEN
        });
        if self.is_displaced && self.tail.count > 0 {
            write_word(memory, last_id(self.tail), read_word(memory, gap));
        }
        let tail = edit(&mut memory[self.origin..], self.tail)?;
        if self.is_displaced {
            write_word(memory, gap, read_word(memory, last_id(tail)));
            write_word(memory, last_id(tail), 0);
        }
        let (count, len) = (tail.count, tail.used - HEADER_LEN);
        let whole = Header::new(self.main.capacity, gap + len, self.main.count + count);
        Ok(whole.with_tail(TailSize { count, len }))
    }
}

/// Makes the buffer in `memory` one run, and gives the header that it then needs.
pub(super) fn merge_tail(memory: &mut [u8], header: Header) -> Result<Header> {
    if header.tail().count == 0 {
        return Ok(header);
    }
    let bytes = &memory[..header.used];
    let [main, tail] = Ubf { header, bytes }.runs();
    let (plan, tail) = (Plan::concatenation([main, tail])?, tail.to_vec());
    let merged = Header::new(header.capacity, header.used, header.count);
    plan.check_fills(merged)?;
    plan.write(memory, [None, Some(&tail)]);
    Ok(merged)
}
