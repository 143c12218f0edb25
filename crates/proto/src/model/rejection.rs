use serde::{Deserialize, Serialize};

use super::{MAX_REASON_CHARS, Result, When, invalid};

/// A reader's word on a message that it could not process. It counts as a failed try.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejection {
    /// What later readers and operators are told. At most 200 characters.
    pub reason: String,
    /// What becomes of the message.
    pub fate: Fate,
}

/// What becomes of a rejected message. One that has had its last try is parked in any case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// It comes again after its queue's back-off.
    Retry,
    /// It comes again at this time.
    RetryAt(When),
    /// It goes to the error queue now.
    Park,
}

impl Fate {
    /// The time that it asks for.
    #[doc(hidden)]
    pub fn due(self) -> Option<When> {
        match self {
            Self::RetryAt(due) => Some(due),
            Self::Retry | Self::Park => None,
        }
    }
}

impl Rejection {
    /// One with this fate and reason.
    pub fn new(fate: Fate, reason: impl Into<String>) -> Self {
        let reason = reason.into();
        Self { reason, fate }
    }

    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        check_reason(&self.reason)
    }
}

pub fn check_reason(reason: &str) -> Result<()> {
    match reason.chars().count() > MAX_REASON_CHARS {
        true => Err(invalid(format!(
            "a reason has at most {MAX_REASON_CHARS} characters"
        ))),
        false => Ok(()),
    }
}
