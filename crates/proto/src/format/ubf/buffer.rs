//! Reading a buffer where it lies. Each call checks what it touches, and no more.

use std::{cmp::Ordering, fmt};

use super::{
    Builder, Error, ErrorKind, FieldId, FieldType, Result, Value,
    layout::Header,
    run::{Run, out_of_order},
    tail::{Split, merge_tail},
};

/// How many levels of buffers there may be, counting the outermost.
pub const MAX_DEPTH: usize = 32;

/// A field, one of its occurrences, and the bytes of that value.
type Entry<'a> = (FieldId, usize, &'a [u8]);

#[derive(Clone, Copy)]
pub struct Ubf<'a> {
    pub(super) header: Header,
    /// The used part.
    pub(super) bytes: &'a [u8],
}

impl<'a> Ubf<'a> {
    /// Checks the header alone. `bytes` need only hold the used part.
    #[inline(always)]
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        Self::open_with(Header::read(bytes)?, bytes)
    }

    /// [`Self::open`] for a caller who has read the header of these bytes already.
    #[inline(always)]
    pub fn open_with(header: Header, bytes: &'a [u8]) -> Result<Self> {
        let (used, len) = (header.used, bytes.len());
        let cut =
            fmt::from_fn(move |f| write!(f, "it uses {used} bytes, and only {len} are there"));
        let bytes = bytes.get(..used).ok_or_else(|| Error::damaged(cut))?;
        Ok(Self { header, bytes })
    }

    /// Opens a message's body, and checks all of it. A body holds no address.
    pub fn from_message(body: &'a [u8]) -> Result<Self> {
        let buffer = Self::open_exact(body)?;
        if let Some((id, _)) = buffer.pointers()?.first() {
            return Err(ErrorKind::BadOperation.because(format!(
                "{id} holds an address, which cannot travel in a message; \
                 put the data in a ubf or carray field"
            )));
        }
        Ok(buffer)
    }

    /// The body that carries this buffer.
    pub fn to_message(self) -> Result<Vec<u8>> {
        let body = self.try_compact()?;
        Ubf::from_message(&body)?;
        Ok(body)
    }

    /// For a body or a nested buffer, whose capacity is its length.
    pub(super) fn open_exact(bytes: &'a [u8]) -> Result<Self> {
        let buffer = Self::open(bytes)?;
        match (buffer.header.capacity, bytes.len()) {
            (capacity, len) if capacity == len => Ok(buffer),
            (capacity, len) => Err(Error::damaged(format!(
                "it has {len} bytes, and claims {capacity}"
            ))),
        }
    }

    /// A copy with no free space, and no tail.
    pub fn compact(self) -> Vec<u8> {
        self.compact_into(Vec::new())
    }

    /// [`Ubf::compact`] for a buffer that may be larger than the memory that is left.
    pub fn try_compact(self) -> Result<Vec<u8>> {
        let (mut copy, len) = (Vec::new(), self.bytes.len());
        copy.try_reserve_exact(len).map_err(|_| {
            super::ErrorKind::NoMemory.because(format!("cannot allocate {len} bytes"))
        })?;
        Ok(self.compact_into(copy))
    }

    fn compact_into(self, mut copy: Vec<u8>) -> Vec<u8> {
        copy.extend_from_slice(self.bytes);
        // Damage is copied as it is, for whoever checks the copy to report.
        let mut header = merge_tail(&mut copy, self.header).unwrap_or(self.header);
        header.capacity = header.used;
        header.write(&mut copy);
        copy
    }

    /// A copy in the present version of the format, at every level. It is never larger.
    pub(super) fn upgraded(self) -> Result<Vec<u8>> {
        self.check()?;
        let mut fields = Builder::default();
        for entry in self.stored_values() {
            let (id, mut value) = entry?;
            if id.field_type() == FieldType::Ubf {
                value = Value::nested(Ubf::open(&value.buffer()?.upgraded()?)?);
            }
            fields.field(id).push(value);
        }
        fields.finish()
    }

    #[inline]
    pub fn header(self) -> Header {
        self.header
    }

    /// The usual case. Calls on it are inlined, and those on other buffers are not.
    #[inline(always)]
    pub(super) fn only_run(self) -> Option<Run<'a>> {
        (self.header.is_one_run()).then(|| Run::new(self.bytes, self.header))
    }

    /// The main run and the tail, which may be empty.
    #[inline(always)]
    pub(super) fn runs(self) -> [Run<'a>; 2] {
        let [main, tail] = Split::of(self.header).runs(self.bytes);
        match self.header.is_old() {
            true => [Run::old(self.bytes, main.count), tail],
            false => [main, tail],
        }
    }

    #[inline(always)]
    pub fn occurrences(self, id: FieldId) -> usize {
        match self.only_run() {
            Some(run) => run.positions(id).len(),
            None => self.occurrences_in_runs(id),
        }
    }

    #[inline(never)]
    fn occurrences_in_runs(self, id: FieldId) -> usize {
        self.runs().iter().map(|run| run.positions(id).len()).sum()
    }

    #[inline(always)]
    fn bytes_of(self, id: FieldId, occurrence: usize) -> Result<Option<&'a [u8]>> {
        match self.only_run() {
            Some(run) => bytes_in([run], id, occurrence),
            None => self.bytes_in_runs(id, occurrence),
        }
    }

    #[inline(never)]
    fn bytes_in_runs(self, id: FieldId, occurrence: usize) -> Result<Option<&'a [u8]>> {
        bytes_in(self.runs(), id, occurrence)
    }

    /// An occurrence, if it is there.
    #[inline(always)]
    pub fn try_get(self, id: FieldId, occurrence: usize) -> Result<Option<Value<'a>>> {
        let bytes = self.bytes_of(id, occurrence)?;
        Ok(bytes.map(|bytes| Value::of_field(id, bytes)))
    }

    #[inline]
    pub fn get(self, id: FieldId, occurrence: usize) -> Result<Value<'a>> {
        self.try_get(id, occurrence)?
            .ok_or_else(|| absent(id, occurrence))
    }

    /// The buffer in a ubf field.
    pub fn nested(self, id: FieldId, occurrence: usize) -> Result<Self> {
        Self::open_exact(
            self.bytes_of(id, occurrence)?
                .ok_or_else(|| absent(id, occurrence))?,
        )
    }

    /// The first occurrence that passes the test.
    pub fn find(self, id: FieldId, is_wanted: impl Fn(&Value) -> Result<bool>) -> Result<usize> {
        let mut occurrence = 0;
        for run in self.runs() {
            for position in run.positions(id) {
                match run.at(position)? {
                    (found, _) if found != id => return Err(out_of_order()),
                    (_, value) if is_wanted(&value)? => return Ok(occurrence),
                    _ => occurrence += 1,
                }
            }
        }
        Err(ErrorKind::NotPresent.because(format!("no occurrence of {id} has that value")))
    }

    /// The least id that the buffer has, of those whose codes are at least `least`.
    fn next_id(self, least: u32) -> Result<Option<FieldId>> {
        let least_in = |run: Run| run.least_from(least).map(|at| run.id_at(at)).transpose();
        let [main, tail] = self.runs();
        Ok(least_in(main)?.into_iter().chain(least_in(tail)?).min())
    }

    /// The field, occurrence and value that follow `previous`, which need not be there, or the first.
    #[inline(always)]
    pub fn after(self, previous: Option<(FieldId, usize)>) -> Result<Option<Entry<'a>>> {
        let Some(run) = self.only_run() else {
            return self.search_after(previous);
        };
        let next = match previous.map(|(id, occurrence)| run.locate(id, occurrence)) {
            None => run.least_from(0),
            Some(Ok(position)) => run.successor(position),
            Some(Err(_)) => return self.search_after(previous),
        };
        let Some(position) = next else {
            return Ok(None);
        };
        let id = run.id_at(position)?;
        let value = run.bytes_at(position, id)?;
        let same = previous.filter(|&(before, _)| before == id);
        Ok(Some((id, same.map_or(0, |(_, before)| before + 1), value)))
    }

    #[inline(never)]
    fn search_after(self, previous: Option<(FieldId, usize)>) -> Result<Option<Entry<'a>>> {
        if let Some((id, occurrence)) = previous
            && let Some(value) = self.bytes_of(id, occurrence + 1)?
        {
            return Ok(Some((id, occurrence + 1, value)));
        }
        let next = self.next_id(previous.map_or(0, |(id, _)| id.code() + 1))?;
        let first = |id| Ok((id, 0, self.bytes_of(id, 0)?.ok_or_else(out_of_order)?));
        next.map(first).transpose()
    }

    /// Every value of a sound buffer, in order of id and occurrence.
    pub fn values(self) -> impl Iterator<Item = Result<(FieldId, Value<'a>)>> {
        let runs = self.runs();
        let mut next = runs.map(|run| run.least_from(0));
        std::iter::from_fn(move || {
            let code =
                |side: usize| next[side].map_or(u64::MAX, |at| runs[side].code_at(at).into());
            let side = usize::from(code(1) < code(0));
            let (run, position) = (runs[side], next[side]?);
            next[side] = run.successor(position);
            Some(run.at(position))
        })
    }

    /// Every value, with each field's occurrences in order.
    pub(super) fn stored_values(self) -> impl Iterator<Item = Result<(FieldId, Value<'a>)>> {
        let of_run = |run: Run<'a>| (0..run.count).map(move |position| run.at(position));
        self.runs().into_iter().flat_map(of_run)
    }

    /// Orders buffers by the first id or value in which they differ. Floats and doubles that are
    /// closer than `tolerance` do not differ.
    pub fn compare(self, other: Ubf, tolerance: f64) -> Result<Ordering> {
        self.check()?;
        other.check()?;
        for (ours, theirs) in self.values().zip(other.values()) {
            let ((our_id, ours), (their_id, theirs)) = (ours?, theirs?);
            let order = match our_id.cmp(&their_id) {
                Ordering::Equal => ours.compare(&theirs, tolerance)?,
                order => order,
            };
            if order.is_ne() {
                return Ok(order);
            }
        }
        Ok(self.header.count.cmp(&other.header.count))
    }

    /// The addresses in ptr fields at every level, but for null ones.
    pub fn addresses(self) -> Result<Vec<u64>> {
        // Only ptr and ubf fields can hold one, so most buffers need no walk.
        let holder = self.next_id(FieldType::Ptr.codes().start)?;
        if holder.is_none_or(|id| id.field_type().is_scalar()) {
            return Ok(Vec::new());
        }
        let pointers = self.pointers()?.into_iter();
        Ok(pointers.map(|(_, address)| address).collect())
    }

    /// Checks the whole buffer on its way.
    fn pointers(self) -> Result<Vec<(FieldId, u64)>> {
        let mut pointers = Vec::new();
        self.walk(1, &mut |id, value| {
            let address = value.address().filter(|&address| address != 0);
            pointers.extend(address.map(|address| (id, address)));
        })?;
        Ok(pointers)
    }

    /// Checks every value at every level.
    pub fn check(self) -> Result<()> {
        self.walk(1, &mut |_, _| {})
    }

    /// Checks and visits every value of a buffer that is `depth` levels down.
    pub(super) fn walk(self, depth: usize, visit: &mut impl FnMut(FieldId, &Value)) -> Result<()> {
        match self.only_run() {
            _ if depth > MAX_DEPTH => Err(too_deep()),
            Some(run) => walk(run, depth, visit),
            None => (self.runs().into_iter()).try_for_each(|run| walk(run, depth, visit)),
        }
    }
}

#[inline(always)]
fn walk(run: Run, depth: usize, visit: &mut impl FnMut(FieldId, &Value)) -> Result<()> {
    run.check_index()?;
    for position in 0..run.count {
        let (id, value) = run.at(position)?;
        match id.field_type() {
            FieldType::Ubf => value.buffer()?.walk(depth + 1, visit)?,
            FieldType::String if value.bytes()[..value.bytes().len() - 1].contains(&0) => {
                return Err(Error::damaged(format!("{id} has a NUL inside it")));
            }
            _ => visit(id, &value),
        }
    }
    Ok(())
}

#[inline(always)]
fn bytes_in<const RUNS: usize>(
    runs: [Run<'_>; RUNS],
    id: FieldId,
    mut occurrence: usize,
) -> Result<Option<&[u8]>> {
    for run in runs {
        match run.locate(id, occurrence) {
            Ok(position) => return run.bytes_at(position, id).map(Some),
            Err(count) => occurrence = occurrence.checked_sub(count).ok_or_else(out_of_order)?,
        }
    }
    Ok(None)
}

pub fn absent(id: FieldId, occurrence: usize) -> Error {
    ErrorKind::NotPresent.rarely(move || format!("{id} has no occurrence {occurrence}"))
}

pub(super) fn too_deep() -> Error {
    ErrorKind::InvalidArgument.because(format!("UBF buffers nest at most {MAX_DEPTH} deep"))
}
