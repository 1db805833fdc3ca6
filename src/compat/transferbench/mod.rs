//! Standing in for TransferBench.

/// Takes the arguments after the program's name, and returns the exit status.
pub(super) fn main(_arguments: &[String]) -> u8 {
    0
}
