//! Finding values by their positions in a buffer. Nothing here trusts the bytes.

use std::ops::Range;

use super::{
    Error, FieldId, Result, Ubf, Value,
    layout::{HEADER_LEN, Storage, WIDE_LEN, read_word},
};

impl<'a> Ubf<'a> {
    pub(super) fn code_at(self, position: usize) -> u32 {
        read_word(self.bytes, self.header.id_offset(position)) as u32
    }

    /// What the ids are sorted by.
    fn rank(self, code: u32) -> (Storage, u32) {
        (self.header.storage(code), code)
    }

    /// The first position, from `low` on, whose id does not pass the test.
    fn partition_point(self, mut low: usize, is_before: impl Fn(u32) -> bool) -> usize {
        let mut high = self.header.count;
        while low < high {
            let middle = low.midpoint(high);
            match is_before(self.code_at(middle)) {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        low
    }

    /// Where this id, which need not be valid, has its first occurrence, or would have.
    pub(super) fn first_position(self, code: u32) -> usize {
        let wanted = self.rank(code);
        self.partition_point(0, |code| self.rank(code) < wanted)
    }

    /// Where the field's occurrences are, or where they would go.
    pub(super) fn positions(self, id: FieldId) -> Range<usize> {
        let start = self.first_position(id.code());
        start..self.partition_point(start, |code| code == id.code())
    }

    /// The positions whose words hold offsets. Wide values come before, and inline ones after.
    pub(super) fn varying(self) -> Range<usize> {
        let past =
            |from, last| self.partition_point(from, |code| self.header.storage(code) <= last);
        let start = past(0, Storage::Wide);
        start..past(start, Storage::Packed)
    }

    /// Where the values before this position end, with their padding. None of them is inline.
    pub(super) fn value_offset(self, position: usize) -> usize {
        let Some(before) = position.checked_sub(1) else {
            return HEADER_LEN;
        };
        match self.header.storage(self.code_at(before)) {
            Storage::Wide => HEADER_LEN + position * WIDE_LEN,
            storage => storage.padded(read_word(self.bytes, self.header.word_offset(before))),
        }
    }

    /// The id and the bytes of a value.
    pub(super) fn bytes_at(self, position: usize) -> Result<(FieldId, &'a [u8])> {
        let id = FieldId::from_code(self.code_at(position).into()).map_err(Error::damaged)?;
        let (word, fixed_len) = (
            self.header.word_offset(position),
            id.field_type().fixed_len(),
        );
        let from = |start: usize| start..start + fixed_len.unwrap_or(0);
        let place = match self.header.storage(id.code()) {
            Storage::Wide => from(HEADER_LEN + position * WIDE_LEN),
            Storage::Inline => from(word),
            _ => self.value_offset(position)..read_word(self.bytes, word),
        };
        let is_inside = place.start >= HEADER_LEN;
        let bytes = (self.bytes[..self.header.id_offset(0)].get(place)).filter(|_| is_inside);
        let outside = || Error::damaged(format!("{id} lies outside the values"));
        Ok((id, bytes.ok_or_else(outside)?))
    }

    pub(super) fn at(self, position: usize) -> Result<(FieldId, Value<'a>)> {
        let (id, bytes) = self.bytes_at(position)?;
        let value = Value::stored(id.field_type(), bytes);
        Ok((id, value.map_err(|error| error.at(id))?))
    }

    /// Checks that the ids are in order, and that the values fill their part of the buffer.
    pub(super) fn check_index(self) -> Result<()> {
        if !(0..self.header.count).is_sorted_by_key(|at| self.rank(self.code_at(at))) {
            return Err(out_of_order());
        }
        let varying = self.varying();
        if self.value_offset(varying.end) != self.header.values_end(varying.start) {
            return Err(Error::damaged("its index does not follow its last value"));
        }
        Ok(())
    }
}

pub(super) fn out_of_order() -> Error {
    Error::damaged("its index is out of order")
}
