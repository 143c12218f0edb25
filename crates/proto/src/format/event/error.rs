//! Why a Broker call fails.

use serde::{Deserialize, Serialize};

/// A major code, named as after `AW_ERROR_`.
// Variants travel by position: add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Code {
    BadState,
    BrokerFailure,
    BrokerNotRunning,
    ClientContention,
    ClientExists,
    CommFailure,
    ConnectionClosed,
    Corrupt,
    FieldNotFound,
    FieldTypeMismatch,
    FilterParse,
    FilterRuntime,
    HostNotFound,
    Interrupted,
    InvalidAcknowledgement,
    InvalidClient,
    InvalidClientId,
    InvalidDescriptor,
    InvalidEvent,
    InvalidEventTypeName,
    InvalidFieldName,
    InvalidFilter,
    InvalidName,
    InvalidSubscription,
    InvalidType,
    InvalidTypedef,
    NoMemory,
    NoPermission,
    NullParam,
    OutOfRange,
    Timeout,
    UnknownBrokerName,
    UnknownClientGroup,
    UnknownClientId,
    UnknownEventType,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Refusal {
    pub code: Code,
    pub message: String,
}

pub type Verdict<T> = Result<T, Refusal>;

impl Code {
    pub fn because(self, message: impl Into<String>) -> Refusal {
        let message = message.into();
        Refusal {
            code: self,
            message,
        }
    }
}

impl From<crate::model::Error> for Refusal {
    fn from(error: crate::model::Error) -> Self {
        use crate::model::ErrorKind as Kind;
        let code = match error.kind() {
            kind if kind.outcome_is_unknown() => Code::ConnectionClosed,
            Kind::NoDaemon => Code::BrokerNotRunning,
            Kind::PermissionDenied => Code::NoPermission,
            Kind::TimedOut => Code::Timeout,
            Kind::InvalidArgument => Code::OutOfRange,
            Kind::WrongState | Kind::TransactionEnded | Kind::RolledBack => Code::BadState,
            _ => Code::BrokerFailure,
        };
        code.because(error.to_string())
    }
}
