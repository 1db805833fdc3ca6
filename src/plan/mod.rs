//! From what the user wrote to the tests that will run. Pure: it sees only the snapshot.

pub(crate) mod checks;
pub(crate) mod language;
mod transfer;
mod tuning;

pub(crate) use transfer::*;
pub(crate) use tuning::*;

/// Transfers that run at the same time.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Test {
    pub name: String,
    /// Where the user wrote it, such as `node.cfg:12`, for messages.
    pub origin: Option<String>,
    /// The `##` lines just above it in a file.
    pub comments: Vec<String>,
    pub transfers: Vec<Transfer>,
}
