//! The JSON notices that a sequencer writes.

use atmiq_proto::model::{BufferType, Content, IncidentKind, Name, Thread, Timestamp};
use serde::{Deserialize, Serialize};

use super::record::Label;
use crate::record::Body;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum GapCause {
    Timeout,
    LargeGap,
    Skip,
    Reset,
}

#[derive(Serialize)]
pub(super) struct GapNotice {
    pub stream: String,
    pub thread: Thread,
    pub first_missing: u64,
    pub last_missing: u64,
    pub cause: GapCause,
    pub given_up: bool,
}

/// A message inside a notice: as text if it is UTF-8, else as hex.
#[derive(Serialize, Deserialize)]
struct Enclosure {
    #[serde(flatten)]
    label: Label,
    buffer_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message_hex: Option<String>,
}

#[derive(Serialize)]
struct Notice<'a, T> {
    notice: &'a str,
    sequencer: &'a Name,
    at: String,
    #[serde(flatten)]
    subject: T,
}

/// The daemon vouches for a message's sender, so no client can pass off a notice.
fn author(sequencer: &Name) -> String {
    format!("sequencer={sequencer}")
}

fn write(notice: &str, sequencer: &Name, at: Timestamp, subject: impl Serialize) -> Body {
    let notice = Notice {
        notice,
        sequencer,
        at: at.to_utc(),
        subject,
    };
    let json = serde_json::to_vec(&notice).expect("text and numbers encode");
    Body {
        content: Content::new(BufferType::Json, json),
        sender: author(sequencer).into(),
    }
}

impl GapNotice {
    pub fn to_body(&self, sequencer: &Name, at: Timestamp) -> Body {
        write("gap", sequencer, at, self)
    }

    pub fn log(&self, sequencer: &Name) {
        let (first, last) = (self.first_missing, self.last_missing);
        let (stream, thread, cause) = (self.stream.as_str(), self.thread, self.cause);
        let outcome = match self.given_up {
            true => "were given up",
            false => "are missing, and the stream holds",
        };
        tracing::warn!(%sequencer, stream, %thread, ?cause, "numbers {first} to {last} {outcome}");
    }
}

pub(super) fn enclose(
    kind: IncidentKind,
    sequencer: &Name,
    at: Timestamp,
    label: &Label,
    content: &Content,
) -> Body {
    let text = str::from_utf8(&content.data).ok();
    let enclosure = Enclosure {
        label: label.clone(),
        buffer_type: content.buffer_type.name().to_owned(),
        message: text.map(str::to_owned),
        message_hex: text.is_none().then(|| hex::encode(&content.data)),
    };
    write(&kind.to_string(), sequencer, at, enclosure)
}

pub(super) fn is_notice(sequencer: &Name, body: &Body) -> bool {
    *body.sender == author(sequencer)
}

/// The message in a notice, if it has one.
pub(super) fn enclosed(notice: &Body) -> Option<Content> {
    let enclosure: Enclosure = serde_json::from_slice(&notice.content.data).ok()?;
    let data = match enclosure.message {
        Some(text) => text.into_bytes(),
        None => hex::decode(enclosure.message_hex?).ok()?,
    };
    let buffer_type = BufferType::from_name(&enclosure.buffer_type)?;
    Some(Content::new(buffer_type, data))
}
