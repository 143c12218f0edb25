//! What the C library of a sender tells that of a reader, beside the body.
//!
//! They are stored, so parts may only be added at the end. One that is missing has its default.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use atmiq_proto::model::{Content, Timestamp};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// No [`Unflagged`] is shorter, and no [`Notes`] as long, so the notes can stand alone.
const LEAST_UNFLAGGED_LEN: usize = 34;

#[derive(Default, PartialEq)]
pub struct Extras {
    pub unflagged: Unflagged,
    pub notes: Notes,
    pub numbers: UnflaggedNumbers,
}

/// Fields of a `TPQCTL` filled in without their flags. They mean nothing to the queue, but
/// Enduro/X hands them to the reader, and programs written for it may count on that.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Unflagged {
    pub corrid: [u8; 32],
    pub replyqueue: Vec<u8>,
    pub failurequeue: Vec<u8>,
}

/// Likewise. 0 is none.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct UnflaggedNumbers {
    pub priority: i64,
    pub delivery_qos: i64,
    pub reply_qos: i64,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Notes {
    /// The size of the sender's buffer, or 0 if any that holds the message is as large.
    pub room: u32,
    /// Whether the buffer was allocated as "FML".
    pub is_16_bit: bool,
    pub stamp: Stamp,
    /// What a server that forwarded the request has done to it, which the reply must undo.
    pub conversion: Option<Conversion>,
}

/// Tells a context from the others of its process, and from those of an earlier one with its pid.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    /// From 1.
    pub number: u64,
    pub made_at: i64,
}

impl Stamp {
    pub fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self {
            number: NEXT.fetch_add(1, Relaxed),
            made_at: Timestamp::now().unix_micros(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Conversion {
    JsonToUbf,
    UbfToJson,
}

fn take<T: Default + DeserializeOwned>(bytes: &mut &[u8]) -> T {
    let (part, rest) = postcard::take_from_bytes(bytes).unwrap_or_default();
    *bytes = rest;
    part
}

impl Extras {
    pub fn of(content: &Content) -> Self {
        let bytes = &mut &content.annex[..];
        match bytes.len() {
            0 => Self::default(),
            1..LEAST_UNFLAGGED_LEN => Self {
                notes: take(bytes),
                ..Self::default()
            },
            _ => Self {
                unflagged: take(bytes),
                notes: take(bytes),
                numbers: take(bytes),
            },
        }
    }

    pub fn edit(content: &mut Content, change: impl FnOnce(&mut Self)) {
        let mut extras = Self::of(content);
        change(&mut extras);
        let has_only_notes =
            extras.unflagged == Default::default() && extras.numbers == Default::default();
        let bytes = match has_only_notes {
            true if extras.notes == Notes::default() => Ok(Vec::new()),
            true => postcard::to_stdvec(&extras.notes),
            false => postcard::to_stdvec(&(extras.unflagged, extras.notes, extras.numbers)),
        };
        content.annex = bytes.unwrap_or_default().into();
    }
}
