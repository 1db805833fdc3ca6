//! What can stop a command, sorted by whose problem it is.

use crate::report::Status;

const BAD_INPUT: u8 = 2;

/// Why something could not be done.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request is wrong: bad syntax, a device that does not exist, or over a limit.
    #[error("{0}")]
    Input(String),
    /// A valid request could not be finished: a driver error, a lost peer or a deadline.
    #[error("{0}")]
    Failed(String),
    /// A signal asked the process to stop.
    #[error("interrupted")]
    Interrupted,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn input(message: impl Into<String>) -> Self {
        Self::Input(message.into())
    }

    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::Failed(message.into())
    }

    /// The status of a run that it cut short.
    pub(crate) fn status(&self) -> Status {
        if *self == Self::Interrupted { Status::Interrupted } else { Status::Error }
    }

    pub(crate) fn exit_status(&self) -> u8 {
        if matches!(self, Self::Input(_)) { BAD_INPUT } else { self.status().exit_status() }
    }

    /// Says where the error arose, keeping its kind.
    pub(crate) fn within(self, context: impl std::fmt::Display) -> Self {
        match self {
            Self::Input(message) => Self::Input(format!("{context}: {message}")),
            Self::Failed(message) => Self::Failed(format!("{context}: {message}")),
            Self::Interrupted => Self::Interrupted,
        }
    }
}
