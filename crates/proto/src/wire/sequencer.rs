//! Requests to sequencers.

use serde::{Deserialize, Serialize};

use crate::model::{
    Content, FirstNumber, Incident, MessageId, Name, Sequenced, SequencerStatus, StreamStatus,
    Thread,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SequencerRequest {
    /// One page of sequencers, in order of name.
    List {
        after: Option<Name>,
    },
    Call(Name, SequencerCall),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SequencerCall {
    Accept(Content),
    /// One page of streams, in order of name.
    Streams {
        after: Option<String>,
    },
    Recent,
    /// Gives up the first gap.
    Skip {
        stream: String,
        thread: Thread,
    },
    /// With no `next`, the stream is forgotten.
    Reset {
        stream: String,
        next: Option<FirstNumber>,
    },
    /// Of a message that was set aside.
    Resend(MessageId),
    ResendCopy(Content),
    /// Asks whether the message has the fields that the checks use, and changes nothing.
    Check(Content),
}

impl SequencerRequest {
    pub fn content(&self) -> Option<&Content> {
        match self {
            Self::Call(
                _,
                SequencerCall::Accept(content)
                | SequencerCall::ResendCopy(content)
                | SequencerCall::Check(content),
            ) => Some(content),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SequencerReply {
    Sequencers(Vec<SequencerStatus>),
    Accepted(Sequenced),
    Streams(Vec<StreamStatus>),
    Recent(Vec<Incident>),
    /// How many held messages were let go.
    Released(u64),
    Checked,
}
