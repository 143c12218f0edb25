//! Reading a buffer where it lies. Each call checks what it touches, and no more.

use std::cmp::Ordering;

use super::{
    Builder, Error, ErrorKind, FieldId, FieldType, Result, Value, index::out_of_order,
    layout::Header,
};

/// How many levels of buffers there may be, counting the outermost.
pub const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy)]
pub struct Ubf<'a> {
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

    pub fn header(self) -> Header {
        self.header
    }

    pub(super) fn position(self, id: FieldId, occurrence: usize) -> Result<usize> {
        let absent = || format!("{id} has no occurrence {occurrence}");
        let position = self.positions(id).nth(occurrence);
        position.ok_or_else(|| ErrorKind::NotPresent.because(absent()))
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
        match self.bytes_at(self.position(id, occurrence)?)? {
            (found, bytes) if found == id => Self::open_exact(bytes),
            _ => Err(out_of_order()),
        }
    }

    /// The first occurrence that passes the test.
    pub fn find(self, id: FieldId, is_wanted: impl Fn(&Value) -> Result<bool>) -> Result<usize> {
        for occurrence in 0..self.occurrences(id) {
            if is_wanted(&self.get(id, occurrence)?)? {
                return Ok(occurrence);
            }
        }
        Err(ErrorKind::NotPresent.because(format!("no occurrence of {id} has that value")))
    }

    /// The least id that the buffer has, of those whose codes are at least `least`.
    fn next_id(self, least: u32) -> Result<Option<FieldId>> {
        // The values of one type lie together and in order, but the types do not.
        for codes in FieldType::ALL.map(FieldType::codes) {
            let wanted = codes.start.max(least)..codes.end;
            if wanted.is_empty() {
                continue;
            }
            let position = self.first_position(wanted.start);
            if position < self.header.count && wanted.contains(&self.code_at(position)) {
                return Ok(Some(self.at(position)?.0));
            }
        }
        Ok(None)
    }

    /// The field and occurrence that follow `previous`, which need not be there, or the first.
    pub fn after(self, previous: Option<(FieldId, usize)>) -> Result<Option<(FieldId, usize)>> {
        match previous {
            Some((id, occurrence)) if occurrence + 1 < self.occurrences(id) => {
                Ok(Some((id, occurrence + 1)))
            }
            // Ids only rise, so a walk over a damaged buffer still ends.
            _ => {
                let least = previous.map_or(0, |(id, _)| id.code() + 1);
                Ok(self.next_id(least)?.map(|id| (id, 0)))
            }
        }
    }

    /// Every value of a sound buffer, in order of id and occurrence.
    pub fn values(self) -> impl Iterator<Item = Result<(FieldId, Value<'a>)>> {
        let of_type = move |field_type: FieldType| {
            let start = self.first_position(field_type.codes().start);
            let is_of_type = move |&at: &usize| field_type.codes().contains(&self.code_at(at));
            (start..self.header.count).take_while(is_of_type)
        };
        let positions = FieldType::ALL.into_iter().flat_map(of_type);
        positions.map(move |position| self.at(position))
    }

    /// Every value, with each field's occurrences in order.
    pub(super) fn stored_values(self) -> impl Iterator<Item = Result<(FieldId, Value<'a>)>> {
        (0..self.header.count).map(move |position| self.at(position))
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
    pub(super) fn walk(self, depth: usize, visit: &mut dyn FnMut(FieldId, &Value)) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        self.check_index()?;
        for entry in self.stored_values() {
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

pub(super) fn too_deep() -> Error {
    ErrorKind::InvalidArgument.because(format!("UBF buffers nest at most {MAX_DEPTH} deep"))
}
