//! Headers as JSON: an object with a member for each name, and an array for several values.

use atmiq_proto::model::{HeaderValue, Headers};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

pub(super) fn to_json(headers: &Headers) -> Map<String, Value> {
    let all: Vec<_> = headers.iter().collect();
    let member = |same: &[(&str, HeaderValue)]| {
        let value = match same {
            [(_, only)] => value_to_json(*only),
            _ => same
                .iter()
                .map(|&(_, value)| value_to_json(value))
                .collect(),
        };
        (same[0].0.to_owned(), value)
    };
    all.chunk_by(|a, b| a.0 == b.0).map(member).collect()
}

fn value_to_json(value: HeaderValue) -> Value {
    match value {
        HeaderValue::Text(text) => text.into(),
        HeaderValue::Integer(number) => number.into(),
        HeaderValue::Real(number) => number.into(),
        HeaderValue::Flag(flag) => flag.into(),
        HeaderValue::Bytes(bytes) => json!({ "base64": BASE64_STANDARD.encode(bytes) }),
    }
}

/// Adds one value, or each of an array. `null` is none.
pub fn append_json(headers: &mut Headers, name: &str, json: &Value) -> Result<(), String> {
    let several = json.as_array().map(Vec::as_slice);
    for json in several.unwrap_or(std::slice::from_ref(json)) {
        let bytes = (json.as_object().filter(|object| object.len() == 1))
            .and_then(|object| BASE64_STANDARD.decode(object.get("base64")?.as_str()?).ok());
        let value = match json {
            Value::Null => continue,
            Value::String(text) => Some(HeaderValue::Text(text)),
            Value::Bool(flag) => Some(HeaderValue::Flag(*flag)),
            Value::Number(number) if number.is_f64() => number.as_f64().map(HeaderValue::Real),
            Value::Number(number) => number.as_i64().map(HeaderValue::Integer),
            Value::Array(_) | Value::Object(_) => bytes.as_deref().map(HeaderValue::Bytes),
        };
        let value = value.ok_or_else(|| {
            format!(
                "the header {name:?} is not a string, a number of 64 bits, true, false or \
                 {{\"base64\": \"...\"}}"
            )
        })?;
        (headers.append(name, value)).map_err(|cause| cause.to_string())?;
    }
    Ok(())
}
