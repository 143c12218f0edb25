//! Between a message's headers and the UBF buffer of `tpsetcallinfo`. Each field is the header of
//! its name, or of its id in decimal if no field table has it.

use atmiq_proto::{
    format::ubf::{Builder, FieldId, FieldNames, FieldType, Ubf, Value},
    model::{HeaderEntry, HeaderValue, Headers, Result, invalid},
};

pub fn to_headers(fields: Ubf, names: Option<&FieldNames>) -> Result<Headers> {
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
    for HeaderEntry { name, value, field } in headers.entries() {
        let id = match field.map(i64::from).or(name.parse().ok()) {
            Some(code) => FieldId::from_code(code).ok(),
            None => names.and_then(|names| names.id(name).ok()),
        };
        let value = match value {
            HeaderValue::Text(text) => Value::string(text.as_bytes()),
            HeaderValue::Integer(number) => Value::long(number),
            HeaderValue::Real(number) => Value::double(number),
            HeaderValue::Flag(flag) => Value::long(flag.into()),
            HeaderValue::Bytes(bytes) => Value::carray(bytes),
        };
        if let Some(id) = id
            && let Ok(value) = value.convert(id.field_type())
        {
            builder.field(id).push(value);
        }
    }
    Ok(builder.finish()?)
}
