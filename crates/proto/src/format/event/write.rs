//! Changing fields. Every check comes first, so that a refused change leaves nothing behind.

use super::{
    Code, Event, FieldType, Kind, MAX_DEPTH, MAX_ELEMENTS, Sequence, TypeDef, Value, Verdict,
    definition::{check_fields, expect, mismatch},
    envelope,
    path::{Path, Step},
    value::entry,
};

fn writable(text: &str) -> Verdict<Path<'_>> {
    let path = Path::parse(text)?;
    if path.in_envelope && envelope::is_read_only(path.first) {
        return Err(Code::NoPermission.because(format!("only the Broker sets {text}")));
    }
    Ok(path)
}

/// Whether the path can be made, and can end in `length` elements and `depth` more levels.
fn check_bounds(path: &Path, length: usize, depth: usize) -> Verdict<()> {
    let is_far = |step: &Step| matches!(step, Step::Index(index) if *index >= MAX_ELEMENTS);
    let problem = if length > MAX_ELEMENTS || path.rest.iter().any(is_far) {
        format!("a sequence holds at most {MAX_ELEMENTS} elements")
    } else if path.rest.len() + depth >= MAX_DEPTH {
        format!("fields nest at most {MAX_DEPTH} deep")
    } else {
        return Ok(());
    };
    Err(Code::OutOfRange.because(format!("field {}: {problem}", path.text)))
}

/// The elements of a sequence, made to be of `kind` and at least `length` in number.
fn grown(sequence: &mut Value, kind: Kind, length: usize) -> &mut Sequence {
    let Value::Sequence(elements) = sequence else {
        unreachable!("`find` has checked the path");
    };
    // An unchecked publisher may have sent strings where unicode strings are declared.
    elements.convert(kind);
    elements.resize(length.max(elements.len()));
    elements
}

impl Event {
    /// The value at a path that `find` has accepted. What is missing on the way is added.
    fn make(&mut self, path: &Path, kind: Kind) -> &mut Value {
        let kind_at = |at: usize| path.rest.get(at).map_or(kind, |step| step.container());
        let root = if path.in_envelope {
            &mut self.envelope
        } else {
            &mut self.fields
        };
        let mut value = entry(root, path.first, kind_at(0));
        for (at, &step) in path.rest.iter().enumerate() {
            let kind = kind_at(at + 1);
            value = match (step, value) {
                (Step::Field(name), Value::Struct(fields)) => entry(fields, name, kind),
                (Step::Index(index), sequence) => {
                    &mut grown(sequence, kind, index + 1).values_mut()[index]
                }
                _ => unreachable!("`find` has checked the path"),
            };
        }
        value
    }

    /// A byte in a sequence is no value of its own, so it is set through its sequence.
    fn put(&mut self, mut path: Path, value: Value) {
        match (path.rest.last(), value) {
            (Some(&Step::Index(index)), Value::Byte(byte)) => {
                path.rest.pop();
                let bytes = grown(self.make(&path, Kind::Sequence), Kind::Byte, index + 1);
                bytes.overwrite(index, Sequence::of_bytes(vec![byte.cast_unsigned()]));
            }
            (_, value) => {
                let slot = self.make(&path, value.kind());
                *slot = value;
            }
        }
    }

    pub fn set(&mut self, path: &str, value: Value, definition: Option<&TypeDef>) -> Verdict<()> {
        let path = writable(path)?;
        let found = self.find(&path, definition)?;
        let kind = found.kind.unwrap_or(value.kind());
        match found.declared {
            Some(declared) => declared.check(path.text, &value)?,
            None => expect(path.text, kind, value.kind())?,
        }
        check_bounds(&path, 0, value.depth())?;
        self.put(path, value.converted(kind));
        Ok(())
    }

    /// Overwrites or extends from `offset`, and never shortens.
    pub fn set_elements(
        &mut self,
        path: &str,
        offset: usize,
        mut given: Sequence,
        definition: Option<&TypeDef>,
    ) -> Verdict<()> {
        let path = writable(path)?;
        let found = self.find(&path, definition)?;
        let kind = found.element_kind(&path)?.or(given.kind());
        let kind = kind.ok_or_else(|| path.not_found())?;
        expect(path.text, kind, given.kind().unwrap_or(kind))?;
        let values = given.values();
        if let Some(element) = found.declared.and_then(FieldType::element) {
            values
                .iter()
                .try_for_each(|value| element.check(path.text, value))?;
        }
        let end = offset.saturating_add(given.len());
        let depth = values
            .iter()
            .map(Value::depth)
            .fold(kind.zero().depth(), usize::max);
        check_bounds(&path, end, depth + 1)?;
        given.convert(kind);
        grown(self.make(&path, Kind::Sequence), kind, end).overwrite(offset, given);
        Ok(())
    }

    pub fn resize(
        &mut self,
        path: &str,
        length: usize,
        definition: Option<&TypeDef>,
    ) -> Verdict<()> {
        let path = writable(path)?;
        let kind = self.find(&path, definition)?.element_kind(&path)?;
        // Without a type there is nothing to fill it with.
        let kind = kind.ok_or_else(|| path.not_found())?;
        check_bounds(&path, length, kind.zero().depth() + 1)?;
        grown(self.make(&path, Kind::Sequence), kind, 0).resize(length);
        Ok(())
    }

    /// Unsets a field. An element becomes zero instead, so that the others keep their places.
    pub fn clear_field(&mut self, path: &str, definition: Option<&TypeDef>) -> Verdict<()> {
        let mut path = writable(path)?;
        let found = self.find(&path, definition)?;
        let Some(kind) = found.value.map(Value::kind) else {
            return found.declared.map(drop).ok_or_else(|| path.not_found());
        };
        match path.rest.last().copied() {
            None if path.in_envelope => self.stamp(path.first, None),
            None => self.fields.retain(|(name, _)| name != path.first),
            Some(Step::Field(member)) => {
                path.rest.pop();
                if let Value::Struct(fields) = self.make(&path, Kind::Struct) {
                    fields.retain(|(name, _)| name != member);
                }
            }
            Some(_) => self.put(path, kind.zero()),
        }
        Ok(())
    }

    /// Unsets every field, and the envelope.
    pub fn clear(&mut self) {
        self.fields.clear();
        self.envelope.clear();
    }

    /// Replaces the fields with the members of a struct, and keeps the envelope.
    pub fn set_struct(&mut self, value: Value, definition: Option<&TypeDef>) -> Verdict<()> {
        let Value::Struct(fields) = value else {
            return Err(mismatch(&self.type_name, Kind::Struct, value.kind()));
        };
        if let Some(definition) = definition {
            check_fields(&definition.fields, &fields)?;
        }
        self.fields = fields;
        Ok(())
    }
}
