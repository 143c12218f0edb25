//! Changing a buffer where it lies. A change that fails leaves it as it was.

use std::{iter, ops::Range};

use super::{
    Error, ErrorKind, FieldId, Result, Ubf, Value,
    index::out_of_order,
    layout::{
        HEADER_LEN, Header, Storage, WORD_LEN, checked_size, read_word, write_values, write_word,
    },
};

pub struct UbfMut<'a> {
    header: Header,
    /// All of the capacity.
    memory: &'a mut [u8],
}

/// New occurrences of one field: some empty ones, then a given one.
#[derive(Clone, Copy)]
struct Insertion<'a> {
    empty: &'a [u8],
    empty_count: usize,
    last: &'a [u8],
}

impl<'a> UbfMut<'a> {
    /// Makes an empty buffer of all of `memory`.
    pub fn init(memory: &'a mut [u8]) -> Result<Self> {
        let header = Header::empty(checked_size(memory.len())?);
        header.write(memory);
        Ok(Self { header, memory })
    }

    /// Opens the buffer at the start of `memory`, and makes that its capacity, whatever it was.
    pub fn open(memory: &'a mut [u8]) -> Result<Self> {
        let mut header = Ubf::open(memory)?.header;
        header.capacity = checked_size(memory.len())?;
        header.write(memory);
        let mut buffer = Self { header, memory };
        if !header.is_current() {
            let upgraded = buffer.view().upgraded()?;
            buffer.assign(Ubf::open(&upgraded)?)?;
        }
        Ok(buffer)
    }

    pub fn view(&self) -> Ubf<'_> {
        Ubf {
            header: self.header,
            bytes: &self.memory[..self.header.used],
        }
    }

    pub fn add(&mut self, id: FieldId, value: &Value) -> Result<()> {
        self.set(id, self.view().occurrences(id), value)
    }

    /// Occurrences that are missing before this one are added as zero or empty.
    pub fn set(&mut self, id: FieldId, occurrence: usize, value: &Value) -> Result<()> {
        value.check_for(id)?;
        let present = self.view().positions(id);
        let replaced = match present.clone().nth(occurrence) {
            Some(position) => position..position + 1,
            None => present.end..present.end,
        };
        let empty = Value::empty(id.field_type())?;
        let insertion = Insertion {
            empty: empty.bytes(),
            empty_count: occurrence.saturating_sub(present.len()),
            last: value.bytes(),
        };
        self.splice(id, replaced, Some(insertion))
    }

    pub fn remove(&mut self, id: FieldId, occurrence: usize) -> Result<()> {
        let position = self.view().position(id, occurrence)?;
        self.splice(id, position..position + 1, None)
    }

    pub fn remove_all(&mut self, id: FieldId) -> Result<()> {
        self.view().position(id, 0)?;
        self.splice(id, self.view().positions(id), None)
    }

    /// Takes the fields of `source`, and keeps its own capacity.
    pub fn assign(&mut self, source: Ubf) -> Result<()> {
        if !source.header.is_current() {
            return self.assign(Ubf::open(&source.upgraded()?)?);
        }
        let header = self.resized(source.header.used, source.header.count)?;
        self.memory[..header.used].copy_from_slice(source.bytes);
        self.commit(header);
        Ok(())
    }

    fn resized(&self, used: usize, count: usize) -> Result<Header> {
        let capacity = self.header.capacity;
        if used > capacity {
            let problem = format!("the buffer has {capacity} bytes, and would need {used}");
            return Err(ErrorKind::NoSpace.because(problem));
        }
        Header::empty(capacity).holding(count, used)
    }

    /// Wipes what was freed: in a nested buffer, the free part travels with the message.
    fn commit(&mut self, header: Header) {
        if header.used < self.header.used {
            self.memory[header.used..self.header.used].fill(0);
        }
        header.write(self.memory);
        self.header = header;
    }

    /// Replaces the values of `id` at these positions.
    fn splice(
        &mut self,
        id: FieldId,
        replaced: Range<usize>,
        insertion: Option<Insertion>,
    ) -> Result<()> {
        let (old, storage, varying) = (self.header, Storage::of(id), self.view().varying());
        let holes = self.holes(storage, &replaced, &varying)?;
        let (added, values_len) = insertion.map_or((0, 0), |new| new.count_and_len(storage));
        let [words_len, ids_len] =
            [storage.word_len(), WORD_LEN].map(|len| added.saturating_mul(len));
        let fillings = [values_len, words_len, ids_len];
        let kept = old.used - holes.iter().map(Range::len).sum::<usize>();
        let used = fillings.into_iter().fold(kept, usize::saturating_add);
        let new = self.resized(used, (old.count - replaced.len()).saturating_add(added))?;

        if values_len != holes[0].len() {
            for later in varying.start.max(replaced.end)..varying.end {
                let word = old.word_offset(later);
                let end = (read_word(self.memory, word) + values_len).wrapping_sub(holes[0].len());
                write_word(self.memory, word, end);
            }
        }
        // What follows each hole moves. The block in front of the movement goes first.
        let mut reached = holes[0].start;
        let mut moves = [0, 1, 2].map(|at| {
            let block = holes[at].end..holes.get(at + 1).map_or(old.used, |next| next.start);
            let destination = reached + fillings[at];
            reached = destination + block.len();
            (block, destination)
        });
        if new.used > old.used {
            moves.reverse();
        }
        for (block, destination) in moves {
            if block.start != destination {
                self.memory.copy_within(block, destination);
            }
        }
        if let Some(insertion) = insertion {
            let values = iter::repeat_n(insertion.empty, insertion.empty_count);
            let values = values.chain([insertion.last]).map(|bytes| (id, bytes));
            write_values(self.memory, new, (replaced.start, holes[0].start), values);
        }
        self.commit(new);
        Ok(())
    }

    /// The bytes that these positions take among the values, the words and the ids.
    fn holes(
        &self,
        storage: Storage,
        positions: &Range<usize>,
        varying: &Range<usize>,
    ) -> Result<[Range<usize>; 3]> {
        let (buffer, header) = (self.view(), self.header);
        let values_end = header.values_end(varying.start);
        let between =
            |offset: &dyn Fn(usize) -> usize| offset(positions.start)..offset(positions.end);
        let values = match storage {
            Storage::Inline => values_end..values_end,
            _ => between(&|at| buffer.value_offset(at)),
        };
        let words = match storage {
            Storage::Wide => values_end..values_end,
            _ => between(&|at| header.word_offset(at)),
        };
        if words.start < values_end {
            return Err(out_of_order());
        }
        if ![HEADER_LEN, values.start, values.end, values_end].is_sorted() {
            return Err(Error::damaged("a field lies outside the values"));
        }
        Ok([values, words, between(&|at| header.id_offset(at))])
    }
}

impl Insertion<'_> {
    /// How many values there are, and the bytes that they take among the values.
    fn count_and_len(self, storage: Storage) -> (usize, usize) {
        let empty_len = (self.empty_count).saturating_mul(storage.padded(self.empty.len()));
        (
            self.empty_count.saturating_add(1),
            empty_len.saturating_add(storage.padded(self.last.len())),
        )
    }
}
