//! The option `-x`: between JSON and UBF, in Enduro/X's form. An object has a member for each
//! field, by name. Several occurrences are an array, and a carray is base64.

use std::sync::Arc;

use atmiq_proto::{
    format::ubf::{self, Builder, FieldNames, FieldType, Ubf, Value},
    model::{BufferType, Content, Result, invalid},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value as Json};

use crate::xatmi::Conversion;

/// Reads the field tables, at the first need.
type Names = fn() -> ubf::Result<Arc<FieldNames>>;

/// Gives `None` for a buffer of another type than the one that it converts.
pub fn apply(conversion: Conversion, content: &Content, names: Names) -> Result<Option<Content>> {
    let converted = match (conversion, content.buffer_type) {
        (Conversion::JsonToUbf, BufferType::Json) => {
            let object = serde_json::from_slice(&content.data)
                .map_err(|cause| invalid(format!("it is not a JSON object: {cause}")))?;
            Content::new(BufferType::Ubf, to_fields(&object, &*names()?)?)
        }
        (Conversion::UbfToJson, BufferType::Ubf) => {
            let json = to_json(Ubf::from_message(&content.data)?, &*names()?)?;
            Content::new(BufferType::Json, json.to_string())
        }
        _ => return Ok(None),
    };
    let headers = content.headers.clone();
    Ok(Some(Content {
        headers,
        ..converted
    }))
}

/// For the reply to a request that was converted.
pub fn undo(conversion: Conversion, content: &Content, names: Names) -> Result<Option<Content>> {
    match conversion {
        Conversion::JsonToUbf => apply(Conversion::UbfToJson, content, names),
        Conversion::UbfToJson => apply(Conversion::JsonToUbf, content, names),
    }
}

fn to_fields(object: &Map<String, Json>, names: &FieldNames) -> Result<Vec<u8>> {
    let mut builder = Builder::default();
    for (name, member) in object {
        let id = names.id(name)?;
        let occurrences = match member {
            Json::Null => &[],
            Json::Array(several) => several.as_slice(),
            one => std::slice::from_ref(one),
        };
        for json in occurrences {
            let field_type = id.field_type();
            let value = match (json, field_type) {
                (Json::Object(inner), FieldType::Ubf) => {
                    Some(Value::nested(Ubf::from_message(&to_fields(inner, names)?)?))
                }
                _ => to_scalar(json, field_type),
            };
            let misfit = || format!("{name} is a {field_type}, and cannot hold that value");
            builder
                .field(id)
                .push(value.ok_or_else(|| invalid(misfit()))?);
        }
    }
    Ok(builder.finish()?)
}

/// Gives `None` unless the field holds the value whole.
fn to_scalar(json: &Json, field_type: FieldType) -> Option<Value<'static>> {
    let text = match json {
        Json::String(text) => text.clone(),
        Json::Number(number) => number.to_string(),
        Json::Bool(truth) => u8::from(*truth).to_string(),
        _ => return None,
    };
    let digits = text.strip_suffix(".0").unwrap_or(&text);
    Some(match field_type {
        FieldType::Short => Value::short(digits.parse().ok()?),
        FieldType::Long => Value::long(digits.parse().ok()?),
        FieldType::Float => Value::float(text.parse().ok().filter(|n: &f32| n.is_finite())?),
        FieldType::Double => Value::double(text.parse().ok().filter(|n: &f64| n.is_finite())?),
        FieldType::Char if text.len() <= 1 => Value::char(text.bytes().next().unwrap_or(0)),
        FieldType::String if !text.contains('\0') => Value::string(text.as_bytes()),
        FieldType::Carray => Value::carray(BASE64_STANDARD.decode(json.as_str()?).ok()?),
        _ => return None,
    })
}

fn to_json(fields: Ubf, names: &FieldNames) -> Result<Json> {
    let mut object = Map::new();
    for entry in fields.values() {
        let (id, value) = entry?;
        let name = names.name(id).map(|name| name.to_string_lossy());
        let name = name.ok_or_else(|| invalid(format!("no field table has {id}")))?;
        let json = match id.field_type() {
            FieldType::Ubf => Some(to_json(value.buffer()?, names)?),
            _ => from_scalar(&value),
        };
        let json = json.ok_or_else(|| invalid(format!("JSON cannot hold the value of {name}")))?;
        match object.get_mut(&*name) {
            None => drop(object.insert(name.into(), json)),
            Some(Json::Array(several)) => several.push(json),
            Some(first) => *first = Json::Array(vec![first.take(), json]),
        }
    }
    Ok(object.into())
}

fn from_scalar(value: &Value) -> Option<Json> {
    let real = |number| serde_json::Number::from_f64(number).map(Json::Number);
    match value.field_type() {
        FieldType::Short | FieldType::Long => Some(value.integer().into()),
        // By way of its shortest digits, or 0.1 would come out as 0.10000000149011612.
        FieldType::Float => real((value.real() as f32).to_string().parse().ok()?),
        FieldType::Double => real(value.real()),
        FieldType::Char | FieldType::String => {
            Some((str::from_utf8(&value.text()).ok()?.trim_end_matches('\0')).into())
        }
        FieldType::Carray => Some(BASE64_STANDARD.encode(value.bytes()).into()),
        _ => None,
    }
}
