//! Between a message's headers and the UBF buffer of `tpsetcallinfo`. Each field is the header of
//! its name, or of its id in decimal if no field table has it.

use atmiq_proto::{
    format::ubf::{Builder, FieldId, FieldNames, FieldType, Ubf, Value},
    model::{HeaderEntry, HeaderValue, Headers, Result, invalid},
};

/// Keeps those of `old` that a program cannot have seen, unless it gives no fields at all.
pub fn replace(old: &Headers, fields: Ubf, names: Option<&FieldNames>) -> Result<Headers> {
    let new = to_headers(fields, names)?;
    let is_kept = |entry: &HeaderEntry| {
        !new.is_empty() && new.get(entry.name).is_none() && to_field(entry, names).is_none()
    };
    Headers::from_entries(new.entries().chain(old.entries().filter(is_kept)))
}

fn to_headers(fields: Ubf, names: Option<&FieldNames>) -> Result<Headers> {
    let mut all = Vec::new();
    for field in fields.values().take(Headers::MAX_COUNT + 1) {
        let (id, value) = field?;
        let name = names.and_then(|names| names.name(id));
        let name = name.map_or(id.code().to_string(), |name| name.to_string_lossy().into());
        if !id.field_type().is_scalar() {
            let kind = id.field_type();
            return Err(invalid(format!(
                "{name} is a {kind}, which no header holds"
            )));
        }
        all.push((id, name, value.text().into_owned(), value));
    }
    Headers::from_entries(all.iter().map(|(id, name, text, value)| HeaderEntry {
        name,
        value: match (id.field_type(), str::from_utf8(text)) {
            (FieldType::Short | FieldType::Long, _) => value.integer().into(),
            (FieldType::Float | FieldType::Double, _) => value.real().into(),
            (FieldType::String | FieldType::Char, Ok(text)) if !text.contains('\0') => text.into(),
            (FieldType::String, _) => text.as_slice().into(),
            _ => value.bytes().into(),
        },
        field: Some(id.code()),
    }))
}

/// Gives a UBF message. It leaves out the headers that are no field's.
pub fn to_fields(headers: &Headers, names: Option<&FieldNames>) -> Result<Vec<u8>> {
    let mut builder = Builder::default();
    for (id, value) in (headers.entries()).filter_map(|entry| to_field(&entry, names)) {
        builder.field(id).push(value);
    }
    Ok(builder.finish()?)
}

/// `None` unless a field has its name, and can hold its value.
fn to_field<'a>(
    entry: &HeaderEntry<'a>,
    names: Option<&FieldNames>,
) -> Option<(FieldId, Value<'a>)> {
    let id = match entry.field.map(i64::from).or(entry.name.parse().ok()) {
        Some(code) => FieldId::from_code(code).ok()?,
        None => names?.id(entry.name).ok()?,
    };
    let (own_type, own) = match entry.value {
        HeaderValue::Text(text) => (FieldType::String, Value::string(text.as_bytes())),
        HeaderValue::Integer(number) => (FieldType::Long, Value::long(number)),
        HeaderValue::Real(number) => (FieldType::Double, Value::double(number)),
        HeaderValue::Flag(flag) => (FieldType::Long, Value::long(flag.into())),
        HeaderValue::Bytes(bytes) => (FieldType::Carray, Value::carray(bytes)),
    };
    let value = own.clone().convert(id.field_type()).ok()?;
    let is_same = match (entry.value, id.field_type()) {
        (HeaderValue::Text(text), FieldType::Float | FieldType::Double) => {
            text.parse() == Ok(value.real())
        }
        _ => entry.field.is_some() || value.clone().convert(own_type).ok()?.bytes() == own.bytes(),
    };
    is_same.then_some((id, value))
}
