//! Finding values by their positions in one sorted run. Nothing here trusts the bytes.

use std::ops::Range;

use super::{
    Error, FieldId, Result, Value,
    layout::{HEADER_LEN, Header, LEAST_LEN, Storage, WIDE_LEN, WORD_LEN, read_word},
    value::check_value,
};

/// The bytes that some positions take among the values, the words and the ids.
pub(super) type Parts = [Range<usize>; 3];

#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    /// From where its offsets count, up to its ids.
    front: &'a [u8],
    /// In version 1, each is followed by its word.
    ids: &'a [[u8; WORD_LEN]],
    /// The last id, if `ids` is one short.
    displaced: Option<u32>,
    pub count: usize,
    is_old: bool,
}

impl<'a> Run<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8], header: Header) -> Self {
        let (front, ids) = bytes.split_at(header.id_offset(0));
        Self {
            front,
            ids: ids.as_chunks().0,
            displaced: None,
            count: header.count,
            is_old: false,
        }
    }

    pub fn old(bytes: &'a [u8], count: usize) -> Self {
        let run = Self::new(bytes, Header::new(0, bytes.len(), 2 * count));
        Self {
            count,
            is_old: true,
            ..run
        }
    }

    #[inline]
    pub fn with_last_id(self, displaced: Option<u32>) -> Self {
        Self { displaced, ..self }
    }

    /// Its bytes, with every id in its place.
    pub fn to_vec(self) -> Vec<u8> {
        let last = self.displaced.map(u32::to_le_bytes);
        let last = last.as_slice().as_flattened();
        [self.front, self.ids.as_flattened(), last].concat()
    }

    #[inline(always)]
    pub fn code_at(self, position: usize) -> u32 {
        let id = self.ids.get(position << u8::from(self.is_old));
        id.map_or(self.displaced.unwrap_or(0), |&id| u32::from_le_bytes(id))
    }

    /// For a value that has a word.
    #[inline(always)]
    fn word_offset(self, position: usize) -> usize {
        self.front.len() - (self.count - position) * WORD_LEN
    }

    #[inline(always)]
    fn word_at(self, position: usize) -> usize {
        match self.is_old {
            true => read_word(&self.ids[2 * position + 1], 0),
            false => read_word(self.front, self.word_offset(position)),
        }
    }

    #[inline(always)]
    fn storage(self, code: u32) -> Storage {
        match self.is_old {
            true => Storage::Aligned,
            false => Storage::of_code(code),
        }
    }

    /// What the ids are sorted by.
    #[inline(always)]
    pub fn rank(self, code: u32) -> u64 {
        self.storage(code) as u64 + u64::from(code)
    }

    /// The first position, from `low` on, whose id does not pass the test.
    #[inline(always)]
    fn partition_point(self, low: usize, is_before: impl Fn(u32) -> bool) -> usize {
        if self.is_old {
            return search(self.ids.as_chunks::<2>().0, low, |&[id, _]| {
                is_before(u32::from_le_bytes(id))
            });
        }
        match search(self.ids, low, |&id| is_before(u32::from_le_bytes(id))) {
            at if self.displaced.is_some_and(is_before) && at == self.ids.len() => at + 1,
            at => at,
        }
    }

    /// Where this id, which need not be valid, has its first occurrence, or would have.
    #[inline(always)]
    pub fn first_position(self, code: u32) -> usize {
        let wanted = self.rank(code);
        self.partition_point(0, |code| self.rank(code) < wanted)
    }

    /// Where the field's next occurrence would go.
    #[inline(always)]
    pub fn end_position(self, id: FieldId) -> usize {
        let wanted = self.rank(id.code());
        self.partition_point(0, |code| self.rank(code) <= wanted)
    }

    #[inline(always)]
    pub fn has_at(self, position: usize, code: u32) -> bool {
        position < self.count && self.code_at(position) == code
    }

    /// The positions from `start` on that have this id.
    #[inline(always)]
    pub fn positions_from(self, start: usize, code: u32) -> Range<usize> {
        // Most fields occur once, or not at all.
        start..match start {
            _ if !self.has_at(start, code) => start,
            _ if !self.has_at(start + 1, code) => start + 1,
            _ => self.partition_point(start + 2, |other| other == code),
        }
    }

    /// Where the field's occurrences are, or where they would go.
    #[inline(always)]
    pub fn positions(self, id: FieldId) -> Range<usize> {
        self.positions_from(self.first_position(id.code()), id.code())
    }

    /// Where an occurrence is, or else how many the run has.
    #[inline(always)]
    pub fn locate(self, id: FieldId, occurrence: usize) -> std::result::Result<usize, usize> {
        let start = self.first_position(id.code());
        match start.saturating_add(occurrence) {
            position if self.has_at(position, id.code()) => Ok(position),
            _ => Err(self.positions_from(start, id.code()).len()),
        }
    }

    /// The position of the least id that the run has, of those whose codes are at least `least`.
    #[inline(always)]
    pub fn least_from(self, least: u32) -> Option<usize> {
        // Ids are in order only among those of one storage.
        let mut found = None::<(u32, usize)>;
        let mut position = 0;
        for storage in [
            Storage::Wide,
            Storage::Aligned,
            Storage::Packed,
            Storage::Inline,
        ] {
            let wanted = storage as u64 + u64::from(least);
            if position < self.count && self.rank(self.code_at(position)) < wanted {
                position = self.partition_point(position, |code| self.rank(code) < wanted);
            }
            let code = self.code_at(position);
            if position < self.count && code >= least && found.is_none_or(|(best, _)| code < best) {
                found = Some((code, position));
            }
        }
        found.map(|(_, position)| position)
    }

    /// The position of the value that follows this one in order of id. Ids only rise, so a walk
    /// over a damaged run still ends.
    #[inline(always)]
    pub fn successor(self, position: usize) -> Option<usize> {
        let (code, next) = (self.code_at(position), position + 1);
        let last_of_type = code | ((1 << FieldId::NUMBER_BITS) - 1);
        match next < self.count && (code..=last_of_type).contains(&self.code_at(next)) {
            true => Some(next),
            false => self.least_from(last_of_type.checked_add(1)?),
        }
    }

    /// Where the values before this position end, with their padding. None of them is inline.
    #[inline(always)]
    fn value_offset(self, position: usize) -> usize {
        let Some(before) = position.checked_sub(1) else {
            return HEADER_LEN;
        };
        match self.storage(self.code_at(before)) {
            Storage::Wide => HEADER_LEN + position * WIDE_LEN,
            Storage::Aligned => Storage::Aligned.padded(self.word_at(before)),
            _ => Storage::Packed.padded(self.word_at(before)),
        }
    }

    /// For positions of one storage, in the present version. The parts are in order.
    #[inline(always)]
    pub fn parts(self, storage: Storage, positions: &Range<usize>) -> Result<Parts> {
        let (start, end) = (positions.start, positions.end);
        let ids = self.front.len() + start * WORD_LEN..self.front.len() + end * WORD_LEN;
        let words = match storage {
            Storage::Wide => ids.start..ids.start,
            _ => self.word_offset(start)..self.word_offset(end),
        };
        let values = match storage {
            Storage::Inline => words.start..words.start,
            Storage::Wide => HEADER_LEN + start * WIDE_LEN..HEADER_LEN + end * WIDE_LEN,
            _ => self.value_offset(start)..self.value_offset(end),
        };
        let limit = words.start.min(self.front.len());
        match HEADER_LEN <= values.start && values.start <= values.end && values.end <= limit {
            true => Ok([values, words, ids]),
            false => Err(Error::damaged("a field lies outside the values")),
        }
    }

    #[inline(always)]
    pub fn id_at(self, position: usize) -> Result<FieldId> {
        FieldId::from_code(self.code_at(position).into()).map_err(Error::damaged)
    }

    /// The bytes of the value at a position, which has this id. They are a value of its type.
    #[inline(always)]
    pub fn bytes_at(self, position: usize, id: FieldId) -> Result<&'a [u8]> {
        let from = |start: usize, len: usize| start..start + len;
        let storage = self.storage(id.code());
        let place = match storage {
            Storage::Wide => from(HEADER_LEN + position * WIDE_LEN, WIDE_LEN),
            Storage::Inline => from(
                self.word_offset(position),
                id.field_type().fixed_len().unwrap_or(0),
            ),
            _ => self.value_offset(position)..self.word_at(position),
        };
        let is_inside = place.start >= HEADER_LEN;
        let bytes = self.front.get(place).filter(|_| is_inside);
        let bytes = bytes.ok_or_else(|| Error::damaged("it lies outside the values").at(id))?;
        // The place of a number has given it its length.
        if !matches!(storage, Storage::Wide | Storage::Inline) {
            check_value(id.field_type(), bytes).map_err(|error| error.at(id))?;
        }
        Ok(bytes)
    }

    #[inline(always)]
    pub fn at(self, position: usize) -> Result<(FieldId, Value<'a>)> {
        let id = self.id_at(position)?;
        Ok((id, Value::of_field(id, self.bytes_at(position, id)?)))
    }

    /// Checks that the ids are in order, and that the values fill their part of the run.
    #[inline(always)]
    pub fn check_index(self) -> Result<()> {
        if !(0..self.count).is_sorted_by_key(|at| self.rank(self.code_at(at))) {
            return Err(out_of_order());
        }
        let past = |last| self.partition_point(0, |code| self.storage(code) <= last);
        let index_len = self.count * LEAST_LEN - past(Storage::Wide) * WORD_LEN;
        let len = self.front.len() + self.ids.len().max(self.count) * WORD_LEN;
        if self.value_offset(past(Storage::Packed)) + index_len != len {
            return Err(Error::damaged("its index does not follow its last value"));
        }
        Ok(())
    }
}

/// As `partition_point` of a slice, from `low` on. Programs repeat their look-ups, so branches are
/// predicted, and are faster than its conditional moves.
#[inline(always)]
fn search<T>(items: &[T], mut low: usize, is_before: impl Fn(&T) -> bool) -> usize {
    let mut rest = items.get(low..).unwrap_or_default();
    while let (front, [middle, back @ ..]) = rest.split_at(rest.len() / 2) {
        if is_before(middle) {
            std::hint::cold_path();
            (low, rest) = (low + front.len() + 1, back);
        } else {
            rest = front;
        }
    }
    low
}

pub(super) fn out_of_order() -> Error {
    Error::damaged("its index is out of order")
}
