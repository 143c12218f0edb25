//! A message as JSON, with every field. Exports are kept, so a key never changes its meaning.

use std::fmt::Display;

use atmiq_proto::{
    format::ubf::Ubf,
    model::{
        BufferType, Content, CorrelationId, Durability, Expiry, Headers, Message, MessageId, Name,
        NewMessage, Placement, Priority, Timestamp, When, parse_time, rfc3339,
    },
    wire::{Browsed, ExportedHistory, MessageState},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, IgnoredAny},
};

use super::headers;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Default, Serialize, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "an object such as {\"body\": \"hello\"}"
)]
pub struct Record {
    id: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    state: Option<MessageState>,
    #[serde(rename = "type")]
    buffer_type: Option<String>,
    sender: Option<String>,
    enqueued_at: Option<Time>,
    #[serde(deserialize_with = "whole_number")]
    priority: Priority,
    durability: Option<Durability>,
    #[serde(skip_serializing_if = "is_default")]
    corrid: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    corrid_hex: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    group: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    unique_id: Option<String>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
    headers: serde_json::Map<String, serde_json::Value>,
    #[serde(skip_serializing_if = "is_default")]
    not_before: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    expires_at: Option<Time>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
    top: bool,
    #[serde(skip_serializing_if = "is_default")]
    before: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    reply_queue: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    failure_queue: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    reply_durability: Option<Durability>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "whole_number")]
    user_code: i64,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "whole_number")]
    app_key: i64,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
    annex_base64: String,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "whole_number")]
    failures: u32,
    #[serde(skip_serializing_if = "is_default")]
    failure_reason: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    failed_in: Option<Name>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
    holds_group: bool,
    #[serde(skip_serializing_if = "is_default")]
    body: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    body_base64: Option<String>,

    // What `browse --json` adds.
    #[serde(skip_serializing)]
    cut: Option<bool>,
    #[serde(skip_serializing, rename = "size")]
    _size: IgnoredAny,
    #[serde(skip_serializing, rename = "age_seconds")]
    _age_seconds: IgnoredAny,
    #[serde(skip_serializing, rename = "readable")]
    _readable: IgnoredAny,
}

/// Takes null for a key that is left out.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

/// Takes `90.0` too, as a table with gaps in a column writes it.
fn whole_number<'de, D: Deserializer<'de>, T>(input: D) -> Result<T, D::Error>
where
    T: TryFrom<i64, Error: Display> + Default,
{
    const EXACT_BELOW: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    let Some(number) = Option::<serde_json::Number>::deserialize(input)? else {
        return Ok(T::default());
    };
    let real = (number.as_f64()).filter(|real| real.fract() == 0.0 && real.abs() < EXACT_BELOW);
    let whole = (number.as_i64().or(real.map(|real| real as i64))).ok_or_else(|| {
        de::Error::custom(format!("{number} is not exactly a whole number of 64 bits"))
    })?;
    T::try_from(whole).map_err(de::Error::custom)
}

/// As text if `--corrid` could give it, and otherwise as hex.
pub fn correlation_text(id: &CorrelationId) -> Result<String, String> {
    match str::from_utf8(id.unpadded()) {
        Ok(text) if !text.contains(char::is_control) => Ok(text.to_owned()),
        _ => Err(hex::encode(id.as_bytes())),
    }
}

/// Reads the hex that [`correlation_text`] gives.
pub fn correlation_from_hex(digits: &str) -> Result<CorrelationId, &'static str> {
    let bytes = hex::decode(digits).ok().filter(|bytes| !bytes.is_empty());
    (bytes.and_then(|bytes| CorrelationId::new(&bytes).ok()))
        .ok_or("write 1 to 255 pairs of hex digits")
}

/// As text if it is text, and otherwise as base64.
pub(super) fn body_text(buffer_type: BufferType, data: &[u8]) -> Result<&str, String> {
    let text = str::from_utf8(data).ok();
    (text.filter(|text| buffer_type != BufferType::Ubf && !text.contains('\0')))
        .ok_or_else(|| BASE64_STANDARD.encode(data))
}

fn decode(key: &str, text: &str) -> Result<Vec<u8>, String> {
    (BASE64_STANDARD.decode(text)).map_err(|cause| format!("{key}: not base64: {cause}"))
}

impl From<&Message> for Record {
    fn from(message: &Message) -> Self {
        let content = &message.content;
        let body = body_text(content.buffer_type, &content.data);
        let corrid = message.correlation.as_ref().map(correlation_text);
        Self {
            id: Some(message.id.to_string()),
            buffer_type: Some(content.buffer_type.name().to_owned()),
            sender: Some(message.sender.clone()),
            enqueued_at: Some(Time(message.enqueued_at)),
            priority: message.priority,
            durability: Some(message.durability),
            corrid_hex: corrid.clone().and_then(Result::err),
            corrid: corrid.and_then(Result::ok),
            group: message.group.clone(),
            unique_id: message.unique_id.clone(),
            headers: headers::to_json(&content.headers),
            not_before: message.not_before.map(Time),
            expires_at: message.expires_at.map(Time),
            reply_queue: content.reply_queue.clone(),
            failure_queue: content.failure_queue.clone(),
            reply_durability: content.reply_durability,
            user_code: content.user_code,
            app_key: content.app_key,
            annex_base64: BASE64_STANDARD.encode(&content.annex),
            failures: message.failures,
            failure_reason: message.failure_reason.clone(),
            failed_in: message.failed_in.clone(),
            body_base64: body.as_ref().err().cloned(),
            body: body.ok().map(str::to_owned),
            ..Self::default()
        }
    }
}

impl From<&Browsed> for Record {
    fn from(browsed: &Browsed) -> Self {
        Self {
            state: Some(browsed.state),
            holds_group: browsed.holds_group,
            top: browsed.placement == Placement::Top,
            before: match browsed.placement {
                Placement::Before(id) => Some(id.to_string()),
                _ => None,
            },
            ..Self::from(&browsed.message)
        }
    }
}

impl Record {
    pub fn id(&self) -> Option<MessageId> {
        self.id.as_ref()?.parse().ok()
    }

    /// Gives too the id that it had, which a later one's `Placement::Before` may name.
    pub fn into_message(
        self,
        max_size: u64,
    ) -> Result<(Option<MessageId>, NewMessage, ExportedHistory), String> {
        if self.cut == Some(true) {
            return Err("cut: only the start of the body is here; browse with --full".to_owned());
        }
        if self.state == Some(MessageState::Damaged) {
            return Err("state: a damaged message has no body to import".to_owned());
        }
        let id = self.id();
        let data = match (self.body, self.body_base64) {
            (Some(text), None) => text.into_bytes(),
            (None, Some(encoded)) => decode("body_base64", &encoded)?,
            _ => return Err("give either `body` or `body_base64`".to_owned()),
        };
        let type_name = self.buffer_type.as_deref().unwrap_or("CARRAY");
        let buffer_type = BufferType::from_name(&type_name.to_uppercase())
            .ok_or("type: write CARRAY, STRING, JSON, UBF or NULL")?;
        let mut headers = Headers::default();
        for (name, value) in &self.headers {
            headers::append_json(&mut headers, name, value)?;
        }
        let content = Content {
            headers,
            reply_queue: self.reply_queue,
            failure_queue: self.failure_queue,
            reply_durability: self.reply_durability,
            user_code: self.user_code,
            app_key: self.app_key,
            annex: decode("annex_base64", &self.annex_base64)?.into(),
            ..Content::new(buffer_type, data)
        };
        content.check(max_size).map_err(|cause| cause.to_string())?;
        if buffer_type == BufferType::Ubf {
            Ubf::from_message(&content.data).map_err(|cause| format!("the UBF body: {cause}"))?;
        }
        let correlation = match (self.corrid, self.corrid_hex) {
            (Some(_), Some(_)) => return Err("give `corrid` or `corrid_hex`, not both".to_owned()),
            (Some(text), _) => Some(text.parse().map_err(|cause| format!("corrid: {cause}"))?),
            (_, Some(digits)) => Some(
                correlation_from_hex(&digits).map_err(|cause| format!("corrid_hex: {cause}"))?,
            ),
            _ => None,
        };
        let placement = match self.before {
            Some(id) => Placement::Before(id.parse().map_err(|cause| format!("before: {cause}"))?),
            None if self.top => Placement::Top,
            None => Placement::InOrder,
        };
        let expiry = match self.expires_at {
            Some(time) => Expiry::When(When::At(time.0)),
            // It was queued once without one.
            None if self.enqueued_at.is_some() => Expiry::Never,
            None => Expiry::QueueDefault,
        };
        let message = NewMessage {
            content,
            correlation,
            priority: self.priority,
            placement,
            not_before: self.not_before.map(|time| When::At(time.0)),
            expiry,
            durability: self.durability,
            group: self.group,
            unique_id: self.unique_id,
        };
        message.check_labels().map_err(|cause| cause.to_string())?;
        let past = ExportedHistory {
            sender: self.sender,
            enqueued_at: self.enqueued_at.map(|time| time.0),
            failures: self.failures,
            failure_reason: self.failure_reason,
            failed_in: self.failed_in,
            holds_group: self.holds_group,
        };
        past.check().map_err(|cause| cause.to_string())?;
        Ok((id, message, past))
    }
}

/// In UTC, or as microseconds since 1970, such as `-5us`, if it is before then or after the year
/// 9999. A bare number is refused, since its unit would be a guess.
#[derive(Clone, Copy, PartialEq)]
struct Time(Timestamp);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        const YEAR_10000: i64 = 253_402_300_800_000_000;
        match self.0.unix_micros() {
            0..YEAR_10000 => out.serialize_str(&rfc3339(self.0, 6)),
            micros => out.collect_str(&format_args!("{micros}us")),
        }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(input)?;
        let read = |text: &str| match text.strip_suffix("us") {
            Some(micros) => micros.parse().ok().map(Timestamp::from_unix_micros),
            None => parse_time(text),
        };
        let advice = "write a time such as 2026-01-31T09:00:00Z or 2026-01-31T10:00:00+01:00";
        (value.as_str().and_then(read).map(Self)).ok_or_else(|| de::Error::custom(advice))
    }
}
