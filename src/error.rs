//! What can stop a command, sorted by whose problem it is.

/// Why something could not be done.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request is wrong: bad syntax, a device that does not exist, or over a limit.
    #[error("{0}")]
    Input(String),
    /// The host lacks what the request needs, such as a GPU or free memory.
    #[error("{0}")]
    Unavailable(String),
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

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self::Unavailable(message.into())
    }

    /// Blames the host, and not the request, for a refusal.
    pub(crate) fn unavailable_if(self, host_is_to_blame: bool) -> Self {
        match self {
            Self::Input(message) if host_is_to_blame => Self::Unavailable(message),
            other => other,
        }
    }

    /// Takes a failure as a sign that the host lacks something.
    pub(crate) fn into_unavailable(self) -> Self {
        match self {
            Self::Failed(message) => Self::Unavailable(message),
            other => other,
        }
    }

    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::Failed(message.into())
    }

    pub(crate) fn exit_status(&self) -> u8 {
        match self {
            Self::Input(_) | Self::Unavailable(_) => 2,
            Self::Failed(_) => 4,
            Self::Interrupted => 130,
        }
    }

    /// Says where the error arose, keeping its kind.
    pub(crate) fn within(self, context: impl std::fmt::Display) -> Self {
        match self {
            Self::Input(message) => Self::Input(format!("{context}: {message}")),
            Self::Unavailable(message) => Self::Unavailable(format!("{context}: {message}")),
            Self::Failed(message) => Self::Failed(format!("{context}: {message}")),
            Self::Interrupted => Self::Interrupted,
        }
    }
}
