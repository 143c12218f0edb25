use std::fmt::Display;

use crate::model;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    /// Not a UBF buffer, or a damaged one.
    NotFielded,
    NoSpace,
    NotPresent,
    BadField,
    BadType,
    BadName,
    /// The field's type does not allow it.
    BadOperation,
    /// A mistake in an expression or in the text form.
    Syntax,
    TableUnreadable,
    TableSyntax,
    InvalidArgument,
    NoMemory,
    System,
}

impl ErrorKind {
    pub fn because(self, message: impl Into<String>) -> Error {
        Error {
            kind: self,
            message: message.into(),
        }
    }

    /// [`Self::because`], with the writing of the message kept out of a call that must be fast.
    #[cold]
    #[inline(never)]
    pub fn rarely(self, message: impl FnOnce() -> String) -> Error {
        self.because(message())
    }
}

impl Error {
    #[cold]
    #[inline(never)]
    pub(super) fn damaged(problem: impl Display) -> Self {
        ErrorKind::NotFielded.because(format!("the UBF buffer is damaged: {problem}"))
    }

    /// Says where it happened.
    #[cold]
    #[inline(never)]
    pub fn at(self, place: impl Display) -> Self {
        self.kind.because(format!("{place}: {self}"))
    }
}

impl From<model::Error> for Error {
    fn from(error: model::Error) -> Self {
        let kind = match error.kind() {
            model::ErrorKind::InvalidArgument => ErrorKind::InvalidArgument,
            _ => ErrorKind::System,
        };
        kind.because(error.to_string())
    }
}

impl From<Error> for model::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::NoMemory => model::ErrorKind::Os,
            _ => model::ErrorKind::InvalidArgument,
        };
        kind.because(error.message)
    }
}
