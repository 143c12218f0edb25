//! The writes that a publish store of format 1 holds. Variants and fields go by position.

use std::time::Duration;

use atmiq_proto::model::{self, BufferType, Filter, Name, Publication};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) enum Command {
    Publish {
        topic: Name,
        buffer_type: BufferType,
        data: Bytes,
        key: Option<String>,
        is_delta: bool,
        lifetime: Option<Duration>,
    },
    Delete(Name, Deletion),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Deletion {
    Keys(Vec<String>),
    Like(BufferType, Bytes),
    Where {
        text: String,
        is_for_events: bool,
        fields: Vec<(String, u32)>,
    },
}

impl From<Command> for model::Command {
    fn from(old: Command) -> Self {
        match old {
            Command::Publish {
                topic,
                buffer_type,
                data,
                key,
                is_delta,
                lifetime,
            } => Self::Publish(Publication {
                key,
                is_delta,
                lifetime,
                ..Publication::new(topic, buffer_type, data)
            }),
            Command::Delete(topic, deletion) => Self::Delete(topic, deletion.into()),
        }
    }
}

impl From<Deletion> for model::Deletion {
    fn from(old: Deletion) -> Self {
        match old {
            Deletion::Keys(keys) => Self::Keys(keys),
            Deletion::Like(buffer_type, data) => Self::Like(buffer_type, data),
            Deletion::Where {
                text,
                is_for_events,
                fields,
            } => Self::Where(Filter {
                text,
                is_for_events,
                fields,
                dialect: None,
            }),
        }
    }
}
