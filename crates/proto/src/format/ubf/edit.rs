//! Changing a buffer where it lies. A change that fails leaves it as it was.

use std::ops::Range;

use super::{
    ErrorKind, FieldId, Result, Ubf, Value,
    buffer::absent,
    layout::{HEADER_LEN, Header, Storage, WORD_LEN, checked_size, shift_offsets, write_value},
    run::Run,
    tail::{SMALL_BUFFER_LEN, Split, TailSize, merge_tail},
    value::check_whole_value,
};

pub struct UbfMut<'a> {
    header: Header,
    /// All of the capacity.
    memory: &'a mut [u8],
}

/// What takes the place of some occurrences of a field: some empty ones, then a given one.
#[derive(Clone, Copy)]
struct Splice<'a> {
    id: FieldId,
    storage: Storage,
    empty: &'a [u8],
    empty_count: usize,
    last: Option<&'a [u8]>,
}

impl<'a> UbfMut<'a> {
    /// Makes an empty buffer of all of `memory`.
    pub fn init(memory: &'a mut [u8]) -> Result<Self> {
        let header = Header::new(checked_size(memory.len())?, HEADER_LEN, 0);
        header.write(memory);
        Ok(Self { header, memory })
    }

    /// Opens the buffer at the start of `memory`, and makes that its capacity, whatever it was.
    #[inline(always)]
    pub fn open(memory: &'a mut [u8]) -> Result<Self> {
        Self::open_with(Header::read(memory)?, memory)
    }

    /// [`Self::open`] for a caller who has read the header in this memory already.
    #[inline(always)]
    pub fn open_with(mut header: Header, memory: &'a mut [u8]) -> Result<Self> {
        if header.capacity != memory.len() {
            Ubf::open_with(header, memory)?;
            header.capacity = checked_size(memory.len())?;
            header.write(memory);
        }
        if header.is_old() {
            return Self { header, memory }.upgrade();
        }
        Ok(Self { header, memory })
    }

    #[cold]
    fn upgrade(mut self) -> Result<Self> {
        let upgraded = self.view().upgraded()?;
        self.assign(Ubf::open(&upgraded)?)?;
        Ok(self)
    }

    #[inline]
    pub fn view(&self) -> Ubf<'_> {
        Ubf {
            header: self.header,
            bytes: &self.memory[..self.header.used],
        }
    }

    /// The run of a buffer that neither has nor needs a tail.
    #[inline(always)]
    fn small_run(&self) -> Option<Run<'_>> {
        (self.view().only_run()).filter(|_| self.header.used <= SMALL_BUFFER_LEN)
    }

    pub fn add(&mut self, id: FieldId, value: &Value) -> Result<()> {
        value.check_type(id)?;
        self.put(id, None, value.bytes())
    }

    /// Occurrences that are missing before this one are added as zero or empty.
    pub fn set(&mut self, id: FieldId, occurrence: usize, value: &Value) -> Result<()> {
        value.check_type(id)?;
        self.put(id, Some(occurrence), value.bytes())
    }

    /// [`Self::set`], or with no occurrence [`Self::add`], of a value in its stored form.
    #[inline(always)]
    pub fn put(&mut self, id: FieldId, occurrence: Option<usize>, bytes: &[u8]) -> Result<()> {
        check_whole_value(id.field_type(), bytes)?;
        let splice = Splice::of(id, Some(bytes));
        if let Some(run) = self.small_run() {
            match occurrence.map(|occurrence| run.locate(id, occurrence)) {
                Some(Ok(position)) => return self.splice_small(splice, position, 1),
                Some(Err(count)) if Some(count) != occurrence => {}
                _ => return self.splice_small(splice, run.end_position(id), 0),
            }
        }
        self.put_anywhere(id, occurrence, bytes)
    }

    /// Has a copy of the code made for each storage, in which most of it falls away.
    #[inline(always)]
    fn splice_small(&mut self, splice: Splice, position: usize, count: usize) -> Result<()> {
        let (memory, old, replaced) = (&mut *self.memory, self.header, position..position + count);
        let of = |storage| Splice { storage, ..splice };
        let header = match splice.storage {
            Storage::Wide => of(Storage::Wide).apply(memory, old, replaced)?,
            Storage::Aligned => of(Storage::Aligned).apply(memory, old, replaced)?,
            Storage::Packed => of(Storage::Packed).apply(memory, old, replaced)?,
            Storage::Inline => of(Storage::Inline).apply(memory, old, replaced)?,
        };
        self.commit(header);
        Ok(())
    }

    #[inline(never)]
    fn put_anywhere(&mut self, id: FieldId, occurrence: Option<usize>, bytes: &[u8]) -> Result<()> {
        let splice = Splice::of(id, Some(bytes));
        let Some(occurrence) = occurrence else {
            return self.replace(splice, usize::MAX..usize::MAX);
        };
        let empty = Value::empty(id.field_type())?;
        let splice = Splice {
            empty: empty.bytes(),
            empty_count: occurrence.saturating_sub(self.view().occurrences(id)),
            ..splice
        };
        self.replace(splice, occurrence..occurrence.saturating_add(1))
    }

    pub fn remove(&mut self, id: FieldId, occurrence: usize) -> Result<()> {
        if let Some(Ok(position)) = self.small_run().map(|run| run.locate(id, occurrence)) {
            return self.splice_small(Splice::of(id, None), position, 1);
        }
        self.remove_some(id, occurrence..occurrence.saturating_add(1))
    }

    pub fn remove_all(&mut self, id: FieldId) -> Result<()> {
        self.remove_some(id, 0..usize::MAX)
    }

    fn remove_some(&mut self, id: FieldId, occurrences: Range<usize>) -> Result<()> {
        match occurrences.start < self.view().occurrences(id) {
            true => self.replace(Splice::of(id, None), occurrences),
            false => Err(absent(id, occurrences.start)),
        }
    }

    /// Takes the fields of `source`, and keeps its own capacity.
    pub fn assign(&mut self, source: Ubf) -> Result<()> {
        if source.header.is_old() {
            return self.assign(Ubf::open(&source.upgraded()?)?);
        }
        let mut header = source.header;
        header.capacity = self.header.capacity;
        check_fits(header.used, header.capacity)?;
        self.memory[..header.used].copy_from_slice(source.bytes);
        header.write(self.memory);
        self.commit(header);
        Ok(())
    }

    /// Wipes what was freed: in a nested buffer, the free part travels with the message.
    #[inline(always)]
    fn commit(&mut self, header: Header) {
        if header.used < self.header.used {
            self.memory[header.used..self.header.used].fill(0);
        }
        header.write_contents(self.memory);
        self.header = header;
    }

    /// Replaces those of the occurrences that are there, in whichever run is cheapest.
    fn replace(&mut self, splice: Splice, occurrences: Range<usize>) -> Result<()> {
        let (split, storage) = (Split::of(self.header), splice.storage);
        let [main, tail] = split.runs(self.view().bytes);
        let among = |present: Range<usize>, skipped: usize| {
            let at = |occurrence: usize| occurrence.saturating_sub(skipped).min(present.len());
            present.start + at(occurrences.start)..present.start + at(occurrences.end)
        };
        let present = main.positions(splice.id);
        let (in_main, in_tail) = (
            among(present.clone(), 0),
            among(tail.positions(splice.id), present.len()),
        );
        let len_of = |run: Run, positions: &Range<usize>| match positions.is_empty() {
            true => Ok(0),
            false => (run.parts(storage, positions))
                .map(|parts| parts.iter().map(Range::len).sum::<usize>()),
        };
        let (freed, added) = (
            len_of(main, &in_main)? + len_of(tail, &in_tail)?,
            splice.len(),
        );
        let (used, capacity) = (self.header.used, self.header.capacity);
        check_fits(used.saturating_sub(freed).saturating_add(added), capacity)?;

        let grown = TailSize {
            count: tail.count + splice.count(),
            len: self.header.tail().len + added,
        };
        let may_grow = used > SMALL_BUFFER_LEN
            && used + added + WORD_LEN <= capacity
            && grown.suits(split.main.used);
        let header = if in_main.is_empty() && may_grow {
            split.edit_tail(self.memory, |run, old| splice.apply(run, old, in_tail))?
        } else if tail.count == 0 {
            splice.apply(self.memory, self.header, in_main)?
        } else if in_tail.is_empty() && freed == added {
            splice.apply(self.memory, split.main, in_main)?;
            self.header
        } else {
            let merged = merge_tail(self.memory, self.header)?;
            self.commit(merged);
            return self.replace(splice, occurrences);
        };
        self.commit(header);
        Ok(())
    }
}

#[inline(always)]
fn shift(memory: &mut [u8], block: Range<usize>, destination: usize) {
    if !block.is_empty() {
        memory.copy_within(block, destination);
    }
}

#[inline(always)]
fn check_fits(used: usize, capacity: usize) -> Result<()> {
    match used <= capacity {
        true => Ok(()),
        false => Err(ErrorKind::NoSpace
            .rarely(move || format!("the buffer has {capacity} bytes, and would need {used}"))),
    }
}

impl<'a> Splice<'a> {
    #[inline(always)]
    fn of(id: FieldId, last: Option<&'a [u8]>) -> Self {
        Self {
            id,
            storage: Storage::of(id),
            empty: &[],
            empty_count: 0,
            last,
        }
    }

    #[inline(always)]
    fn count(self) -> usize {
        self.empty_count.saturating_add(self.last.is_some().into())
    }

    /// The bytes that it takes among the values, the words and the ids.
    #[inline(always)]
    fn lens(self) -> [usize; 3] {
        let storage = self.storage;
        let empty_len = (self.empty_count).saturating_mul(storage.padded(self.empty.len()));
        [
            empty_len.saturating_add(self.last.map_or(0, |last| storage.padded(last.len()))),
            self.count().saturating_mul(storage.word_len()),
            self.count().saturating_mul(WORD_LEN),
        ]
    }

    #[inline(always)]
    fn len(self) -> usize {
        self.lens().into_iter().fold(0, usize::saturating_add)
    }

    /// Replaces these positions of the run in `memory`, and gives the header that it then needs.
    #[inline(always)]
    fn apply(self, memory: &mut [u8], old: Header, replaced: Range<usize>) -> Result<Header> {
        let run = Run::new(&memory[..old.used], old);
        let [values, words, ids] = run.parts(self.storage, &replaced)?;
        let freed = (values.end - values.start) + (words.end - words.start) + (ids.end - ids.start);
        let used = (old.used - freed).saturating_add(self.len());
        check_fits(used, old.capacity)?;
        let count = old.count - (replaced.end - replaced.start) + self.count();
        let new = Header::new(old.capacity, used, count).checked()?;

        let [values_len, words_len, ids_len] = self.lens();
        let step = values_len.wrapping_sub(values.end - values.start);
        if step != 0 {
            shift_offsets(memory, old, replaced.end..old.count, step);
        }
        // What follows each part moves. The block in front of the movement goes first.
        let after_values = values.start + values_len;
        let after_words = after_values + (words.start - values.end) + words_len;
        let after_ids = after_words + (ids.start - words.end) + ids_len;
        if new.used > old.used {
            shift(memory, ids.end..old.used, after_ids);
            shift(memory, words.end..ids.start, after_words);
            shift(memory, values.end..words.start, after_values);
        } else if new.used < old.used {
            shift(memory, values.end..words.start, after_values);
            shift(memory, words.end..ids.start, after_words);
            shift(memory, ids.end..old.used, after_ids);
        }

        let (mut offset, last_position) = (values.start, replaced.start + self.empty_count);
        for position in replaced.start..last_position {
            offset = write_value(
                memory,
                new,
                (position, offset),
                (self.id, self.storage, self.empty),
            );
        }
        if let Some(last) = self.last {
            write_value(
                memory,
                new,
                (last_position, offset),
                (self.id, self.storage, last),
            );
        }
        Ok(new)
    }
}
