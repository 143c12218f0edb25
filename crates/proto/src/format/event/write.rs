//! Changing fields. Every check comes first, so that a refused change leaves nothing behind.

use super::{
    Code, Event, FieldType, Kind, MAX_DEPTH, MAX_ELEMENTS, TypeDef, Value, Verdict,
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
fn grown(sequence: &mut Value, kind: Kind, length: usize) -> &mut Vec<Value> {
    let Value::Sequence(own, elements) = sequence else {
        unreachable!("`find` has checked the path");
    };
    // An unchecked publisher may have sent strings where unicode strings are declared.
    if own.replace(kind) != Some(kind) {
        let old = std::mem::take(elements).into_iter();
        *elements = old.map(|element| element.converted(kind)).collect();
    }
    if elements.len() < length {
        elements.resize(length, kind.zero());
    }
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
                (Step::Index(index), sequence) => &mut grown(sequence, kind, index + 1)[index],
                _ => unreachable!("`find` has checked the path"),
            };
        }
        value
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
        *self.make(&path, kind) = value.converted(kind);
        Ok(())
    }

    /// Overwrites or extends from `offset`, and never shortens. The values are all of `given`.
    pub fn set_elements(
        &mut self,
        path: &str,
        given: Kind,
        offset: usize,
        values: Vec<Value>,
        definition: Option<&TypeDef>,
    ) -> Verdict<()> {
        let path = writable(path)?;
        let found = self.find(&path, definition)?;
        let kind = found.element_kind(&path)?.unwrap_or(given);
        expect(path.text, kind, given)?;
        if let Some(element) = found.declared.and_then(FieldType::element) {
            values
                .iter()
                .try_for_each(|value| element.check(path.text, value))?;
        }
        let end = offset.saturating_add(values.len());
        let depth = values
            .iter()
            .map(Value::depth)
            .fold(kind.zero().depth(), usize::max);
        check_bounds(&path, end, depth + 1)?;
        let elements = grown(self.make(&path, Kind::Sequence), kind, end);
        for (slot, value) in elements[offset..].iter_mut().zip(values) {
            *slot = value.converted(kind);
        }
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
        grown(self.make(&path, Kind::Sequence), kind, length).truncate(length);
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
            Some(_) => *self.make(&path, kind) = kind.zero(),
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
