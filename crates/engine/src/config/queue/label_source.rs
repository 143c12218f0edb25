//! Where a queue finds the group or the unique id of a message that was given none.

use std::{str::FromStr, sync::Arc};

use atmiq_proto::{
    format::{
        hl7::{FieldPath, Message},
        record::{Document, KeyFields},
    },
    model::{self, Content, CorrelationId, HeaderValue, Name, check_label, invalid},
};
use derive_more::Display;
use ring::digest::{SHA256, digest};

#[derive(Clone, Debug, Display, PartialEq)]
pub enum Grouping {
    #[display("{_0}")]
    By(Arc<LabelSource>),
    /// One message is in work at a time.
    #[display("queue")]
    WholeQueue,
}

impl FromStr for Grouping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().eq_ignore_ascii_case("queue") {
            true => Ok(Self::WholeQueue),
            false => text.parse().map(Arc::new).map(Self::By),
        }
    }
}

#[derive(Debug, Display, PartialEq)]
#[display("{written}")]
pub struct LabelSource {
    written: String,
    place: Place,
}

#[derive(Debug, PartialEq)]
enum Place {
    Header(Name),
    Correlation,
    /// Of JSON or UBF.
    Record(KeyFields),
    Hl7(FieldPath),
}

impl FromStr for LabelSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let written = text.trim().to_owned();
        let place = if let Some(name) = written.strip_prefix("header:") {
            name.trim().parse().map(Place::Header)
        } else if written.eq_ignore_ascii_case("corrid") {
            Ok(Place::Correlation)
        } else if written.starts_with('/') {
            KeyFields::parse(std::slice::from_ref(&written)).map(Place::Record)
        } else {
            written.parse().map(Place::Hl7).map_err(|_| {
                invalid(
                    "write header:NAME, corrid, a JSON or UBF path such as /account, \
                     or an HL7 field such as PID-3",
                )
            })
        };
        let place = place.map_err(|cause| cause.to_string())?;
        Ok(Self { written, place })
    }
}

impl LabelSource {
    pub fn reads_body(&self) -> bool {
        matches!(self.place, Place::Record(_) | Place::Hl7(_))
    }

    /// `None` if the message has nothing there. It fails for a body that cannot be read.
    pub fn label_of(
        &self,
        content: &Content,
        correlation: Option<&CorrelationId>,
    ) -> model::Result<Option<String>> {
        let value = match &self.place {
            Place::Header(name) => (content.headers.get(name.as_str())).map(|value| match value {
                HeaderValue::Bytes(bytes) => bytes.to_vec(),
                _ => value.to_string().into_bytes(),
            }),
            Place::Correlation => correlation.map(|id| id.unpadded().to_vec()),
            Place::Record(fields) => fields.value_in(&Document::of(content))?.map(Into::into),
            Place::Hl7(path) => Some(Message::parse(&content.data).map_err(invalid)?.get(path)),
        };
        Ok(value.filter(|value| !value.is_empty()).map(as_label))
    }
}

/// A value that is too long or is not text is known by its digest.
fn as_label(value: Vec<u8>) -> String {
    match str::from_utf8(&value) {
        Ok(text) if check_label("label", text).is_ok() => text.to_owned(),
        _ => format!("sha256:{}", hex::encode(digest(&SHA256, &value))),
    }
}
