//! HL7 version 2 messages, as senders really write them.

mod ack;
mod batch;
mod boundaries;
mod delimiters;
mod encoding;
mod message;
pub mod mllp;
mod path;

#[cfg(test)]
mod tests;

pub use self::{
    ack::{Ack, Acking, Receipt, Stamp, Verdict},
    batch::{Batch, MAX_MESSAGES_IN_FRAME},
    message::Message,
    path::FieldPath,
};

/// Why some bytes are not a message that can be read. None quotes the message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hl7Error {
    #[error("it is empty: there is no HL7 message")]
    Empty,
    #[error("not HL7: it does not start with an MSH segment")]
    NoHeader,
    #[error("MSH-1 and MSH-2 are not five or six different punctuation marks")]
    Delimiters,
    #[error("the encoding {0} is not supported; use UTF-8, ASCII or ISO 8859")]
    Encoding(&'static str),
    #[error("MSH-10, the control id, is empty")]
    NoControlId,
    #[error("MSH-13, the sequence number, is not a whole number from -1 up")]
    SequenceNumber,
    #[error("the message has no {0} segment")]
    NoSegment(String),
    #[error("{0}-1 does not match the count of {2}, which is {1}")]
    Count(&'static str, usize, &'static str),
    #[error("there are more than {0} messages")]
    TooMany(usize),
    #[error("it is a batch or several messages, where one message is needed")]
    NotSingle,
    #[error("an MLLP frame is cut short: it has no end byte 0x1C")]
    CutShort,
}
