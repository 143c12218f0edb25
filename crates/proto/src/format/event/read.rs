//! Reading fields.

use super::{
    Code, Event, FieldType, Kind, Sequence, TypeDef, Value, Verdict,
    definition::{expect, mismatch},
    path::{Found, Path},
};

impl Event {
    /// The value, if the path is sound and it was set.
    pub fn lookup(&self, path: &str) -> Option<&Value> {
        self.find(&Path::parse(path).ok()?, None).ok()?.value
    }

    /// Fails unless the field is set or reads as zero, as a declared field of the body does.
    fn readable<'d>(
        &self,
        path: &Path,
        definition: Option<&'d TypeDef>,
    ) -> Verdict<(Found<'_, 'd>, Kind)> {
        let found = self.find(path, definition)?;
        let has_default = definition.is_some() && !path.in_envelope && !found.is_past_end;
        match found.kind {
            Some(kind) if has_default || found.value.is_some() => Ok((found, kind)),
            _ => Err(path.not_found()),
        }
    }

    /// As `wanted`, or else as the field's own kind.
    pub fn get(
        &self,
        path: &str,
        wanted: Option<Kind>,
        definition: Option<&TypeDef>,
    ) -> Verdict<Value> {
        let (found, kind) = self.readable(&Path::parse(path)?, definition)?;
        let wanted = wanted.unwrap_or(kind);
        expect(path, kind, wanted)?;
        let value = found.value.map_or_else(|| kind.zero(), Value::clone);
        Ok(value.converted(wanted))
    }

    /// At most `limit` elements from `offset`.
    pub fn get_elements(
        &self,
        path: &str,
        wanted: Option<Kind>,
        offset: usize,
        limit: usize,
        definition: Option<&TypeDef>,
    ) -> Verdict<Sequence> {
        let path = Path::parse(path)?;
        let (found, _) = self.readable(&path, definition)?;
        let own = found.element_kind(&path)?;
        if let (Some(own), Some(wanted)) = (own, wanted) {
            expect(path.text, own, wanted)?;
        }
        if offset > found.length() {
            let (name, length) = (path.text, found.length());
            let message = format!("offset {offset} is past the {length} elements of {name}");
            return Err(Code::OutOfRange.because(message));
        }
        let kind = wanted.or(own);
        let (Some(Value::Sequence(all)), Some(wanted)) = (found.value, kind) else {
            return Ok(Sequence::new(kind, Vec::new()));
        };
        let mut chosen = all.part(offset..all.len().min(offset.saturating_add(limit)));
        chosen.convert(wanted);
        Ok(chosen)
    }

    pub fn sequence_size(&self, path: &str, definition: Option<&TypeDef>) -> Verdict<usize> {
        let path = Path::parse(path)?;
        let (found, _) = self.readable(&path, definition)?;
        found.element_kind(&path)?;
        Ok(found.length())
    }

    pub fn is_set(&self, path: &str, definition: Option<&TypeDef>) -> Verdict<bool> {
        Ok(self.find(&Path::parse(path)?, definition)?.value.is_some())
    }

    pub fn field_kind(&self, path: &str, definition: Option<&TypeDef>) -> Verdict<Kind> {
        let path = Path::parse_query(path)?;
        let kind = self.find(&path, definition)?.kind;
        kind.ok_or_else(|| path.not_found())
    }

    /// The members of a struct, or of the event: those declared, or else those set.
    pub fn field_names(
        &self,
        path: Option<&str>,
        definition: Option<&TypeDef>,
    ) -> Verdict<Vec<String>> {
        fn names<T>(fields: &[(String, T)]) -> Verdict<Vec<String>> {
            Ok(fields.iter().map(|(name, _)| name.clone()).collect())
        }
        let path = match (path, definition) {
            (None, None) => return names(&self.fields),
            (None, Some(definition)) => return names(&definition.fields),
            (Some("_env"), _) => return names(&self.envelope),
            (Some(path), _) => Path::parse_query(path)?,
        };
        let found = self.find(&path, definition)?;
        match (found.declared, found.value, found.kind) {
            (Some(FieldType::Struct(fields)), ..) => names(fields),
            (None, Some(Value::Struct(fields)), _) => names(fields),
            (.., None | Some(Kind::Struct)) => Err(path.not_found()),
            (.., Some(kind)) => Err(mismatch(path.text, kind, Kind::Struct)),
        }
    }

    /// The fields, without the envelope.
    pub fn to_struct(&self) -> Value {
        Value::Struct(self.fields.clone())
    }
}
