//! Why the command failed, and its exit code.

use std::{error::Error, fmt::Display, io, path::Path};

use atmiq::ErrorKind;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// Returns a failure with this formatted message.
macro_rules! fail {
    ($($message:tt)*) => { return Err(Failure::new(format!($($message)*))) };
}

pub(super) use fail;

pub struct Failure {
    pub code: u8,
    pub message: String,
}

impl Failure {
    pub const FAILED: u8 = 1;
    const USAGE: u8 = 2;
    const NO_MESSAGE: u8 = 3;
    const NO_DAEMON: u8 = 4;
    const UNKNOWN: u8 = 5;

    pub fn new(message: impl ToString) -> Self {
        let (code, message) = (Self::FAILED, message.to_string());
        Self { code, message }
    }

    pub fn usage(message: impl ToString) -> Self {
        let (code, message) = (Self::USAGE, message.to_string());
        Self { code, message }
    }

    /// Other words for `cause`, with its code.
    pub fn like(cause: &atmiq::Error, message: String) -> Self {
        cause.kind().because(message).into()
    }

    /// Turns a cause into `cannot ACTION PATH: CAUSE`.
    pub fn cannot<E: Display>(action: &str, path: &Path) -> impl Fn(E) -> Self + Copy {
        move |cause| Self::new(format!("cannot {action} {}: {cause}", path.display()))
    }

    pub fn output(cause: io::Error) -> Self {
        Self::new(format!("cannot write to standard output: {cause}"))
    }
}

/// From any error or text. Only a client's errors have codes of their own.
impl<E: Into<Box<dyn Error>>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let code = match error.downcast_ref().map(atmiq::Error::kind) {
            Some(ErrorKind::NoMessage) => Self::NO_MESSAGE,
            Some(ErrorKind::NoDaemon) => Self::NO_DAEMON,
            Some(kind) if kind.outcome_is_unknown() => Self::UNKNOWN,
            _ => Self::FAILED,
        };
        let message = error.to_string();
        Self { code, message }
    }
}
