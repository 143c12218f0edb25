//! A new buffer made in one pass, with no capacity to mind.

use std::collections::BTreeMap;

use super::{
    FieldId, Result, Ubf, Value,
    layout::{HEADER_LEN, Header, Storage, checked_size, write_value},
    value::check_whole_value,
};

#[derive(Default)]
pub struct Builder<'a> {
    fields: BTreeMap<FieldId, Vec<Value<'a>>>,
}

impl<'a> Builder<'a> {
    pub fn from_buffer(buffer: Ubf<'a>) -> Result<Self> {
        buffer.check()?;
        let mut builder = Self::default();
        for entry in buffer.stored_values() {
            let (id, value) = entry?;
            builder.field(id).push(value);
        }
        Ok(builder)
    }

    /// The field's occurrences, to change at will. [`Self::finish`] checks them.
    pub fn field(&mut self, id: FieldId) -> &mut Vec<Value<'a>> {
        self.fields.entry(id).or_default()
    }

    /// The buffer, with no free space.
    pub fn finish(self) -> Result<Vec<u8>> {
        let mut fields = Vec::from_iter(&self.fields);
        fields.sort_by_key(|&(&id, _)| Storage::of(id));
        let values =
            (fields.iter()).flat_map(|&(&id, values)| values.iter().map(move |value| (id, value)));
        let mut header = Header::new(0, HEADER_LEN, 0);
        for (id, value) in values.clone() {
            value.check_type(id)?;
            check_whole_value(id.field_type(), value.bytes())?;
            header.used += Storage::of(id).size(value.bytes().len());
            header.count += 1;
        }
        header.capacity = checked_size(header.used)?;
        let mut memory = vec![0; header.used];
        header.write(&mut memory);
        let mut offset = HEADER_LEN;
        for (position, (id, value)) in values.enumerate() {
            offset = write_value(
                &mut memory,
                header,
                (position, offset),
                (id, Storage::of(id), value.bytes()),
            );
        }
        Ok(memory)
    }
}
