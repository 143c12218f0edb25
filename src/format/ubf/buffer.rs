//! Reading a buffer where it lies. Each call checks what it touches, and no more.

use std::{cmp::Ordering, ops::Range};

use super::{
    Error, ErrorKind, FieldId, FieldType, Result, Value,
    layout::{ENTRY_LEN, Entry, HEADER_LEN, Header, padded},
};

/// How many levels of buffers there may be, counting the outermost.
pub(crate) const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy)]
pub(crate) struct Ubf<'a> {
    pub(super) header: Header,
    /// The used part.
    pub(super) bytes: &'a [u8],
}

impl<'a> Ubf<'a> {
    /// Checks the header alone. `bytes` need only hold the used part.
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        let header = Header::read(bytes)?;
        let (used, len) = (header.used, bytes.len());
        let cut = || Error::damaged(format!("it uses {used} bytes, and only {len} are there"));
        let bytes = bytes.get(..used).ok_or_else(cut)?;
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

    /// A copy with no free space.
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
        let mut header = self.header;
        header.capacity = header.used;
        header.write(&mut copy);
        copy
    }

    pub fn header(self) -> Header {
        self.header
    }

    fn index(self) -> &'a [[u8; ENTRY_LEN]] {
        self.bytes[self.header.entry_offset(0)..].as_chunks().0
    }

    /// Where the field's occurrences are in the index, or where they would go.
    pub(super) fn positions(self, id: FieldId) -> Range<usize> {
        let (index, code) = (self.index(), id.code());
        let start = index.partition_point(|entry| Entry::read(entry).code < code);
        start..start + index[start..].partition_point(|entry| Entry::read(entry).code == code)
    }

    pub(super) fn position(self, id: FieldId, occurrence: usize) -> Result<usize> {
        let absent = || format!("{id} has no occurrence {occurrence}");
        let position = self.positions(id).nth(occurrence);
        position.ok_or_else(|| ErrorKind::NotPresent.because(absent()))
    }

    /// The offset of a value; for the position after the last, where the values end.
    pub(super) fn value_offset(self, position: usize) -> usize {
        match position.checked_sub(1) {
            Some(before) => padded(Entry::read(&self.index()[before]).end),
            None => HEADER_LEN,
        }
    }

    fn at(self, position: usize) -> Result<(FieldId, Value<'a>)> {
        let entry = Entry::read(&self.index()[position]);
        let id = FieldId::from_code(entry.code.into()).map_err(Error::damaged)?;
        let (start, values) = (self.value_offset(position), self.header.entry_offset(0));
        if start < HEADER_LEN || start > entry.end || entry.end > values {
            return Err(Error::damaged(format!("{id} lies outside the values")));
        }
        let value = Value::stored(id.field_type(), &self.bytes[start..entry.end]);
        Ok((id, value.map_err(|error| error.at(id))?))
    }

    pub fn occurrences(self, id: FieldId) -> usize {
        self.positions(id).len()
    }

    pub fn get(self, id: FieldId, occurrence: usize) -> Result<Value<'a>> {
        match self.at(self.position(id, occurrence)?)? {
            (found, value) if found == id => Ok(value),
            _ => Err(out_of_order()),
        }
    }

    /// The buffer in a ubf field.
    pub fn nested(self, id: FieldId, occurrence: usize) -> Result<Self> {
        let len = self.get(id, occurrence)?.bytes().len();
        let start = self.value_offset(self.position(id, occurrence)?);
        Self::open_exact(&self.bytes[start..][..len])
    }

    /// The first occurrence that equals `wanted`.
    pub fn find(self, id: FieldId, wanted: &Value) -> Result<usize> {
        for occurrence in 0..self.occurrences(id) {
            if self.get(id, occurrence)?.compare(wanted)?.is_eq() {
                return Ok(occurrence);
            }
        }
        Err(ErrorKind::NotPresent.because(format!("no occurrence of {id} has that value")))
    }

    /// The field and occurrence that follow `previous`, which need not be there, or the first.
    pub fn after(self, previous: Option<(FieldId, usize)>) -> Result<Option<(FieldId, usize)>> {
        let positions = previous.map_or(0..0, |(id, _)| self.positions(id));
        match previous {
            Some((id, occurrence)) if occurrence + 1 < positions.len() => {
                Ok(Some((id, occurrence + 1)))
            }
            _ if positions.end == self.header.count => Ok(None),
            // Ids only rise, so a walk over a damaged buffer still ends.
            _ => match self.at(positions.end)? {
                (next, _) if previous.is_none_or(|(id, _)| id < next) => Ok(Some((next, 0))),
                _ => Err(out_of_order()),
            },
        }
    }

    /// Every value, in order of id and occurrence.
    pub fn values(self) -> impl Iterator<Item = Result<(FieldId, Value<'a>)>> {
        (0..self.header.count).map(move |position| self.at(position))
    }

    /// Orders buffers by the first id or value in which they differ.
    pub fn compare(self, other: Ubf) -> Result<Ordering> {
        self.check()?;
        other.check()?;
        for (ours, theirs) in self.values().zip(other.values()) {
            let ((our_id, ours), (their_id, theirs)) = (ours?, theirs?);
            let order = match our_id.cmp(&their_id) {
                Ordering::Equal => ours.compare(&theirs)?,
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
        // Ptr and ubf fields sort last, so most buffers need no walk.
        let last = self.header.count.checked_sub(1).map(|last| self.at(last));
        if (last.transpose()?).is_none_or(|(id, _)| id.field_type().is_scalar()) {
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
    pub(super) fn walk(self, depth: usize, visit: &mut dyn FnMut(FieldId, &Value)) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        if !self
            .index()
            .is_sorted_by_key(|entry| Entry::read(entry).code)
        {
            return Err(out_of_order());
        }
        if self.value_offset(self.header.count) != self.header.entry_offset(0) {
            return Err(Error::damaged("its index does not follow its last value"));
        }
        for entry in self.values() {
            let (id, value) = entry?;
            match id.field_type() {
                FieldType::Ubf => value.buffer()?.walk(depth + 1, visit)?,
                FieldType::String if value.text().len() + 1 != value.bytes().len() => {
                    return Err(Error::damaged(format!("{id} has a NUL inside it")));
                }
                _ => visit(id, &value),
            }
        }
        Ok(())
    }
}

pub(super) fn out_of_order() -> Error {
    Error::damaged("its index is out of order")
}

pub(super) fn too_deep() -> Error {
    ErrorKind::InvalidArgument.because(format!("UBF buffers nest at most {MAX_DEPTH} deep"))
}
