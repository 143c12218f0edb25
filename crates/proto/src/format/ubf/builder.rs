//! A new buffer made in one pass, with no capacity to mind.

use std::collections::BTreeMap;

use super::{
    FieldId, Result, Ubf, Value,
    layout::{HEADER_LEN, Header, Storage, checked_size, write_values},
};

#[derive(Default)]
pub struct Builder<'a> {
    fields: BTreeMap<FieldId, Vec<Value<'a>>>,
}

impl<'a> Builder<'a> {
    pub fn from_buffer(buffer: Ubf<'a>) -> Result<Self> {
        Self::default().concat(buffer)
    }

    /// The field's occurrences, to change at will. [`Self::finish`] checks them.
    pub fn field(&mut self, id: FieldId) -> &mut Vec<Value<'a>> {
        self.fields.entry(id).or_default()
    }

    /// Adds the occurrences of `source` after those that are here.
    pub fn concat(mut self, source: Ubf<'a>) -> Result<Self> {
        source.check()?;
        for entry in source.stored_values() {
            let (id, value) = entry?;
            self.field(id).push(value);
        }
        Ok(self)
    }

    /// Overwrites the occurrences that `source` has too, and adds its others.
    pub fn update(mut self, source: Ubf<'a>) -> Result<Self> {
        for (id, values) in Self::from_buffer(source)?.fields {
            let present = self.field(id);
            present.splice(..values.len().min(present.len()), values);
        }
        Ok(self)
    }

    pub fn retain(mut self, keep: impl Fn(FieldId) -> bool) -> Self {
        self.fields.retain(|&id, _| keep(id));
        self
    }

    /// The buffer, with no free space.
    pub fn finish(self) -> Result<Vec<u8>> {
        let mut fields = Vec::from_iter(&self.fields);
        fields.sort_by_key(|&(&id, _)| Storage::of(id));
        let values =
            (fields.iter()).flat_map(|&(&id, values)| values.iter().map(move |value| (id, value)));
        let mut header = Header::empty(0);
        for (id, value) in values.clone() {
            value.check_for(id)?;
            header.used += Storage::of(id).size(value.bytes().len());
            header.count += 1;
        }
        header.capacity = checked_size(header.used)?;
        let mut memory = vec![0; header.used];
        header.write(&mut memory);
        let values = values.map(|(id, value)| (id, value.bytes()));
        write_values(&mut memory, header, (0, HEADER_LEN), values);
        Ok(memory)
    }
}
